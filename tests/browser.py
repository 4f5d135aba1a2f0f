"""Headless Chromium, and the actions that the tests of the pages use."""

import io
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import WebDriverWait

PROGRAM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
DESK, PHONE = 1280, 390


class Browser(webdriver.Chrome):
    def __init__(self):
        if not (PROGRAM and DRIVER):
            pytest.skip("needs chromium and chromedriver")
        options = webdriver.ChromeOptions()
        options.binary_location = PROGRAM
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        plain = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
        for flag in (*plain, *quiet, *as_root):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        super().__init__(options, webdriver.ChromeService(DRIVER))

    def visit(self, url, width=DESK, theme="light", height=900):
        screen = {
            "width": width,
            "height": height,
            "deviceScaleFactor": 1,
            "mobile": width <= PHONE,
        }
        scheme = {"name": "prefers-color-scheme", "value": theme}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": width <= PHONE})
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
        self.point(0, 0)
        self.get(url)

    def one(self, selector):
        return self.find_element("css selector", selector)

    def all(self, selector):
        return self.find_elements("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
        return self.execute_script(script, selector)

    def until(self, condition):
        return WebDriverWait(self, 30, poll_frequency=0.02).until(lambda _: condition())

    def box(self, element, scroll="nearest"):
        """Scroll to the element, and return its rectangle on the screen."""
        script = "arguments[0].scrollIntoView({block: arguments[1]});"
        script += "return arguments[0].getBoundingClientRect().toJSON()"
        return self.execute_script(script, element, scroll)

    def centre(self, element):
        box = self.box(element)
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def point(self, x, y):
        self.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", "x": x, "y": y})

    def tap(self, element):
        x, y = self.centre(element)
        for kind, points in ("touchStart", [{"x": x, "y": y}]), ("touchEnd", []):
            self.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def press(self, *keys):
        ActionChains(self, duration=0).send_keys(*keys).perform()

    def brightness(self, element):
        self.box(element, "center")
        return np.asarray(Image.open(io.BytesIO(element.screenshot_as_png)).convert("L"), int)

    def on_screen(self, selector):
        """Whether the whole element is in the window, without scrolling to it."""
        script = "const box = arguments[0].getBoundingClientRect();"
        script += "return box.top >= 0 && box.bottom <= innerHeight"
        return self.execute_script(script, self.one(selector))

    def choose(self, **values):
        """Set the controls that have these ids."""
        script = """for (const [id, value] of Object.entries(arguments[0])) {
            const control = Object.assign(document.getElementById(id), { value });
            for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));
        }"""
        self.execute_script(script, values)

    def overflows(self):
        return self.execute_script(
            "return document.documentElement.scrollWidth > document.documentElement.clientWidth"
        )
