"""The report, driven in headless Chromium."""

import json
import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from support import QUICK, Patches, make_photos

from show_attend_tell import SatError, evaluate_run, extract_features, train_decoder

CAPTION = '<script>document.title = "run"</script> a "dog" & {{ 1 + 1 }}'
FOLDER = "it's &amp; {{x}}"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in (
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        *quiet,
        *as_root,
    ):
        options.add_argument(flag)
    options.add_argument("--window-size=1300,1600")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def open_report(browser, monkeypatch):
    make_photos(Path("photos", FOLDER), 30)
    rows = [{"image": f"{FOLDER}/{n:03}.png", "caption": CAPTION} for n in range(30)]
    Path("captions.json").write_text(json.dumps(rows))
    extract_features(images="photos", captions="captions.json", encoder=Patches())

    def open_report(**settings):
        monkeypatch.setenv("PATH", "")
        evaluate_run(train_decoder(epochs=10, **QUICK | settings), report="out/report.html")
        browser.get(Path("out/report.html").resolve().as_uri())
        return browser.find_element(By.TAG_NAME, "figure")

    return open_report


@pytest.mark.parametrize("attention", ["soft", "hard"])
def test_pointing_or_tabbing_to_a_word_shows_its_attention(browser, open_report, attention):
    figure = open_report(attention=attention)
    frame, overlay = (figure.find_element(By.CLASS_NAME, name) for name in ("frame", "overlay"))
    words = figure.find_elements(By.CLASS_NAME, "word")
    plain = frame.screenshot_as_png
    assert not overlay.is_displayed()

    ActionChains(browser).send_keys(Keys.TAB).perform()
    assert overlay.get_attribute("src") == words[0].get_attribute("data-shade")
    assert frame.screenshot_as_png != plain
    shown = set()
    for word in words:
        ActionChains(browser, duration=0).move_to_element(word).perform()
        assert overlay.get_attribute("src") == word.get_attribute("data-shade")
        shown.add(frame.screenshot_as_png)
    assert len(shown) > 1 or attention == "hard"


def test_captions_and_names_stay_text_and_nothing_is_fetched(browser, open_report):
    figure = open_report()
    assert figure.find_element(By.TAG_NAME, "li").text == CAPTION
    assert FOLDER in figure.text
    assert figure.find_element(By.CLASS_NAME, "photo").get_attribute("alt").startswith(FOLDER)
    assert len(browser.find_elements(By.TAG_NAME, "script")) == 1
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert "Xu et al. (2015), soft" in browser.find_element(By.TAG_NAME, "table").text
    assert not browser.find_elements(By.CLASS_NAME, "notice")


def test_it_works_without_the_photos_and_says_so(browser, open_report):
    shutil.rmtree("photos")
    figure = open_report(attention="none")
    assert "gone or have changed" in browser.find_element(By.CLASS_NAME, "notice").text
    assert "Photo not found" in figure.text


def test_it_cannot_take_the_place_of_another_kind_of_file(toy_run):
    with pytest.raises(SatError, match=r"FILE\.html"):
        evaluate_run(toy_run, report="feats.h5")
