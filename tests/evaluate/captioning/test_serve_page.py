"""The page of `sat-serve`, driven in headless Chromium."""

import base64
import json
import shutil
import threading
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browser import PHONE
from pages import MARKUP, NAME, serving
from selenium.webdriver import ActionChains, Keys
from support import Patches

from show_attend_tell import Captioner, extract_features
from show_attend_tell.shared.store.cache import Cache

TYPED = "My sister, Rose, walks in New York."
SEND_FILE = """
    const [kind, name, content, text, target] = arguments, transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name));
    if (text) transfer.setData("text/plain", text);
    return (target ?? document.body).dispatchEvent(kind === "drop"
      ? new DragEvent(kind, { dataTransfer: transfer, bubbles: true, cancelable: true })
      : new ClipboardEvent(kind, { clipboardData: transfer, bubbles: true, cancelable: true }));
"""


class Page:
    """What a user does on the page, and what they see there."""

    def __init__(self, browser):
        self.browser = browser

    def open(self, url, **screen):
        """Open the page with nothing stored, and with downloads going to the current folder."""
        self.browser.get(f"{url}api/status")
        self.browser.execute_script("localStorage.clear(); sessionStorage.clear()")
        self.allow_downloads("allow")
        self.browser.visit(url, **screen)
        return self

    def allow_downloads(self, behavior):
        settings = {"behavior": behavior, "downloadPath": str(Path.cwd())}
        self.browser.execute_cdp_cmd("Browser.setDownloadBehavior", settings)

    def wait(self):
        """Wait until every file has been read and every request answered."""

        def idle():
            status, message = self.browser.texts("#status, #message")
            return status.startswith("Ready") and not message.startswith("Reading")

        self.browser.until(idle)

    def drag(self, x, y, **data):
        data = {"items": [], "dragOperationsMask": 1} | data
        for kind in ("dragEnter", "dragOver", "drop"):
            event = {"type": kind, "x": x, "y": y, "data": data}
            self.browser.execute_cdp_cmd("Input.dispatchDragEvent", event)

    def drop(self, *paths, wait=True):
        self.browser.execute_script("document.querySelector('#message').textContent = 'Reading'")
        x, y = self.browser.centre(self.browser.one("#drop"))
        self.drag(x, y, files=[str(Path(path).resolve()) for path in paths])
        self.browser.until(lambda: not self.browser.texts("#message")[0].startswith("Reading"))
        if wait:
            self.wait()

    def send(self, how, name, content, text="", target=None):
        """Drop or paste a file that is not on the disk. Return whether the browser may go on."""
        content = base64.b64encode(content).decode()
        return self.browser.execute_script(SEND_FILE, how, name, content, text, target)

    def button(self, label, index=0):
        buttons = self.browser.find_elements("xpath", f"//button[.='{label}']")
        button = [each for each in buttons if each.is_displayed()][index]
        self.browser.box(button, "center")
        return button

    def press(self, label, index=0):
        self.button(label, index).click()

    def type(self, *keys, card=0):
        self.browser.all("textarea")[card].send_keys(Keys.CONTROL, "a", Keys.NULL, *keys)

    def rows(self):
        """Each card's name, its caption and whether that is checked."""
        script = """return [...document.querySelectorAll(".card")].map((card) => [
            card.querySelector("h3 bdi").textContent,
            card.querySelector("textarea").value,
            card.querySelector("[type=checkbox]").checked])"""
        return [tuple(row) for row in self.browser.execute_script(script)]

    def names(self):
        return sorted(name for name, _, _ in self.rows())

    def downloaded(self, name):
        self.browser.until(lambda: Path(name).exists() and Path(name).stat().st_size)
        return Path(name).read_text("utf-8")

    def download(self):
        Path("captions.json").unlink(missing_ok=True)
        self.press("Download the captions")
        return json.loads(self.downloaded("captions.json"))

    def asks_before_leaving(self):
        script = "return !dispatchEvent(new Event('beforeunload', { cancelable: true }))"
        return self.browser.execute_script(script)


@pytest.fixture(scope="module")
def captioners(page_runs):
    runs = [page_runs.run("soft"), page_runs.run("hard", "whole")]
    return [Captioner(run, encoder=Patches()) for run in runs]


@pytest.fixture(scope="module")
def url(captioners):
    with serving(["runs/soft"], captioners[:1]) as url:
        yield url


@pytest.fixture
def page(browser, url):
    browser.get("about:blank")
    browser.get_log("browser")
    yield Page(browser).open(url)
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture
def files(page_runs):
    """Copy distinct images to these paths."""

    def copy(*paths, first=0):
        for number, path in enumerate(map(Path, paths), first):
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(page_runs.image(number), path)
        return list(paths)

    return copy


@pytest.fixture
def slow(captioners, monkeypatch):
    """A semaphore, of which each caption takes one permit."""
    permits, caption = threading.Semaphore(0), captioners[0].caption
    monkeypatch.setattr(
        captioners[0], "caption", lambda *a, **k: permits.acquire(timeout=30) and caption(*a, **k)
    )
    yield permits
    permits.release(100)


def test_runs_stand_side_by_side(page, browser, captioners, page_runs):
    image = page_runs.image(1)
    with serving(["<b>soft", "hard"], captioners) as url:
        page.open(url)
        browser.one("#files").send_keys(str(image))
        browser.until(lambda: browser.all(".caption"))
        assert browser.texts(".caption") == [each.caption(image).text for each in captioners]
        assert browser.texts(".tags") == ["<b>soft", "hard"]
        assert len({frame.rect["y"] for frame in browser.all(".frame")}) == 1
        page.type("a blue")
        page.press("Finish it")
        page.wait()
    wanted = [each.caption(image, prefix="a blue").text for each in captioners]
    assert browser.texts(".caption") == wanted
    assert page.rows() == [(f"{NAME} 01.png", wanted[0], False)]


def test_the_evidence_of_a_typed_word_depends_on_it_and_attention_does_not(page, browser, files):
    page.drop(*files("a.png"))
    maps = {"attention": set(), "evidence": set()}
    for text in ("a red", "a black"):
        page.type(text, Keys.ENTER)
        page.wait()
        browser.all(".word")[1].click()
        for kind, seen in maps.items():
            browser.choose(maps=kind)
            seen.add(browser.execute_script("return document.querySelector('canvas').toDataURL()"))
    assert (len(maps["attention"]), len(maps["evidence"])) == (1, 2)


def test_an_album_is_labelled_in_two_sittings(page, browser, files):
    names = files(*(f"mine/{name}.png" for name in ("a", "b", "c", "d", "deep/a")))
    Path("mine/notes.txt").touch()
    page.drop("mine")
    assert browser.one("#message").text.startswith("Skipped 1 file")
    page.type('=My "café", at last!')
    page.type("Second.", card=1)
    first = page.download()
    assert [(row["image"], row["checked"]) for row in first] == [
        (name, name in names[:2]) for name in names
    ]
    assert browser.one("#message").text.startswith("2 of 5 captions are checked")

    page.open(browser.current_url)  # as in another browser
    page.drop("mine", "captions.json")
    assert page.download() == first
    page.type("Third.", card=2)
    page.press("Keep", 3)
    page.download()
    cache = Cache(extract_features(images="mine", captions="captions.json", encoder=Patches()))
    wanted = ['=My "café", at last!', "Second.", "Third.", first[3]["caption"]]
    assert {example.id: example.captions for example in cache.examples} == {
        f"{name}.png": (text,) for name, text in zip("abcd", wanted, strict=True)
    }


def test_corrections_outlive_a_refused_download_and_a_reload(page, browser, files):
    files("mine/a.png", "mine/b.png")
    page.drop("mine")
    page.type(TYPED, card=1)
    page.allow_downloads("deny")
    page.press("Download the captions")
    browser.refresh()
    assert page.rows() == [("mine/b.png", TYPED, True)]
    page.drop("mine")
    assert sorted(page.rows())[1:] == [("mine/b.png", TYPED, True)]
    assert TYPED in browser.texts(".caption")


def test_a_second_tab_neither_misses_nor_overwrites_the_first_tabs_work(page, browser, url, files):
    page.drop(*files("a.png"))
    first_tab = browser.current_window_handle
    browser.switch_to.new_window("tab")
    browser.get(url)
    page.drop(*files("b.png", first=1))
    page.type("Two.")
    browser.close()
    browser.switch_to.window(first_tab)
    browser.until(lambda: page.names() == ["a.png", "b.png"])
    page.type("One.")
    browser.refresh()
    assert page.rows() == [("a.png", "One.", True), ("b.png", "Two.", True)]


def test_it_warns_when_the_browser_cannot_store_corrections(page, browser, files):
    page.drop(*files("a.png"))
    page.type("Stored.")
    assert not page.asks_before_leaving()
    browser.execute_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    page.type("Not stored.")
    assert page.asks_before_leaving()
    assert browser.one("#unsaved").is_displayed()
    page.press("Remove all")  # so that the browser lets the next test leave


def test_an_older_caption_file_replaces_no_correction(page, browser, files):
    page.drop(*files("a.png"))
    page.type("Newer.")
    Path("old.json").write_text(json.dumps([{"image": "a.png", "caption": "Older."}]))
    page.drop("old.json")
    assert page.rows() == [("a.png", "Newer.", True)]
    assert "another caption for 1 of them" in browser.one("#message").text
    page.press("Undo")
    assert page.rows() == [("a.png", "Older.", True)]


@pytest.mark.parametrize("content", ["{", "{}", "[null]", '[{"image": "a.png", "caption": 1}]'])
def test_another_kind_of_json_file_is_refused(page, browser, content):
    Path("other.json").write_text(content)
    page.drop("other.json")
    assert browser.one("#message").text.startswith("other.json was not loaded")
    assert page.rows() == []


def test_a_double_click_removes_one_card_and_undo_restores_it(page, browser, files):
    page.drop(*files("a.png", "b.png", "c.png"))
    page.type(TYPED)
    before = page.rows()
    ActionChains(browser, duration=0).double_click(page.button("×")).perform()
    assert page.rows() == before[1:]
    page.press("Undo")
    assert page.rows() == before


def test_remove_all_can_be_undone_after_a_reload(page, browser, files):
    page.drop(*files("a.png"))
    page.type(TYPED)
    page.press("Remove all")
    browser.refresh()
    assert page.rows() == []
    page.press("Undo")
    assert page.rows() == [("a.png", TYPED, True)]


def test_choosing_an_alternative_over_typed_text_can_be_undone(page, browser, files):
    page.drop(*files("a.png"))
    page.type(TYPED)
    second, third = browser.texts(".alternatives button")[1:]
    for alternative in (second, third):
        page.press(alternative)
        page.wait()
        assert page.rows() == [("a.png", alternative, True)]
    page.press("Undo")
    assert page.rows() == [("a.png", TYPED, True)]


@pytest.mark.parametrize("action", ["alternative", "Finish it", "first caption"])
def test_a_late_answer_does_not_overwrite_typing(page, browser, files, slow, action):
    page.drop(*files("a.png", "b.png"), wait=False)
    if action != "first caption":
        slow.release()
        browser.until(lambda: browser.all(".alternatives button"))
        page.press(browser.texts(".alternatives button")[1] if action == "alternative" else action)
    page.type(TYPED)
    slow.release(10)
    page.wait()
    assert page.rows()[0] == ("a.png", TYPED, True)


def test_typed_words_come_back_as_typed(page, browser, files):
    page.drop(*files("a.png"))
    page.type(TYPED)
    page.press("SVG")
    assert f">{TYPED}</text>" in page.downloaded("a.runs-soft.evidence.svg")
    assert browser.texts(".caption") == [TYPED]
    assert browser.texts(".word") == ["My", "sister", "Rose", "walks", "in", "New", "York"]
    assert "Rose" in browser.texts(".unknown")
    page.press("Finish it")
    page.wait()
    assert page.rows()[0][1].startswith(TYPED)


def test_an_erased_caption_is_not_checked(page, files):
    page.drop(*files("a.png"))
    page.type(Keys.DELETE)
    assert page.rows() == [("a.png", "", False)]
    page.press("Keep")
    page.wait()
    ((_, proposed, checked),) = page.rows()
    assert (bool(proposed), checked) == (True, False)


def test_downloading_an_unfinished_album_asks_first(page, browser, files, slow):
    slow.release(3)
    page.drop(*files(*(f"{number}.png" for number in range(20))), wait=False)
    browser.until(lambda: browser.one("#tally").text.startswith("3 of 20 images captioned"))
    page.press("Download the captions")
    assert "3 of 20" in browser.switch_to.alert.text
    browser.switch_to.alert.accept()
    rows = json.loads(page.downloaded("captions.json"))
    assert [bool(row["caption"]) for row in rows] == [True] * 3 + [False] * 17
    page.press("Remove all")
    slow.release()  # for the request under way; the other 16 must never be sent
    page.wait()
    assert page.rows() == []


def test_two_images_of_one_name_get_the_paths_that_find_them(page, browser, files):
    first, second = files("monday/IMG_0001.png", "friday/IMG_0001.png")
    page.drop(first)
    page.type("Monday.")
    page.drop(second)
    assert page.rows() == [("IMG_0001.png", "Monday.", True)]
    assert browser.one("#conflicts").is_displayed()
    page.drop("monday", "friday")
    assert page.names() == [second, first]
    assert (first, "Monday.", True) in page.rows()
    assert not browser.one("#conflicts").is_displayed()


def test_an_image_that_is_added_again_keeps_its_one_row(page, files):
    (path,) = files("mine/a.png")
    page.drop("mine")
    page.type(TYPED)
    page.drop(path)
    page.drop("mine")
    assert page.rows() == [(path, TYPED, True)]


def test_an_edited_image_keeps_its_row_and_must_be_checked_again(page, browser, files):
    (path,) = files("mine/a.png")
    page.drop("mine")
    page.type(TYPED)
    browser.refresh()
    page.drop(*files(path, first=1))
    page.press("Replace the image")
    page.wait()
    assert page.rows() == [(path, TYPED, False)]
    assert browser.texts(".caption") == [TYPED]


def test_pasted_images_get_names_of_their_own(page, browser, page_runs):
    for number in (0, 1, 1):
        page.send("paste", "image.png", page_runs.image(number).read_bytes())
        page.wait()
    assert len(page.names()) == 2
    name = page.rows()[0][0]
    page.press("Save the image under this name")
    browser.until(lambda: Path(name).exists() and Path(name).stat().st_size)
    assert Path(name).read_bytes() == page_runs.image(1).read_bytes()


def test_text_that_is_pasted_or_dragged_into_a_field_goes_in_alone(page, browser, files):
    page.drop(*files("a.png"))
    field = browser.one("textarea")
    assert page.send("paste", "image.png", b"pixels", "words", field)
    page.type(Keys.DELETE)
    page.drag(*browser.centre(field), items=[{"mimeType": "text/plain", "data": "Dragged."}])
    browser.until(lambda: page.rows() == [("a.png", "Dragged.", True)])


def test_a_caption_is_copied(page, browser, files):
    page.drop(*files("a.png", "b.png"))
    page.type(TYPED)
    page.press("Copy")
    page.type(Keys.CONTROL, "v", card=1)
    assert page.rows()[1] == ("b.png", TYPED, True)


def test_a_file_that_is_no_image_or_was_moved_says_so(page, browser, files):
    page.drop(*files("a.png"))
    Path("a.png").rename("moved.png")
    page.press("Keep")
    page.send("drop", "<i>notes.txt", b"words")
    page.wait()
    not_an_image, moved = browser.texts(".card .message")
    assert not_an_image.startswith("<i>notes.txt is not an image")
    assert moved.startswith("a.png cannot be read. If it was moved")


def test_the_page_follows_a_server_that_restarts_with_another_run(page, browser, captioners, files):
    with serving(["soft"], captioners[:1]) as url:
        page.open(url).drop(*files("a.png"))
    browser.until(lambda: "does not answer" in browser.one("#status").text)
    with serving(["hard"], captioners[1:], urlsplit(url).port):
        page.drop(*files("b.png", first=1))
        assert browser.texts(".tags") == ["hard", "soft"]
        assert browser.one("#models").text == "hard, on custom:Patches"


def test_images_wait_while_the_model_loads(page, browser, captioners, page_runs):
    image, loaded, name = page_runs.image(2), Future(), MARKUP.replace("/", "").replace("\\", "")
    with serving(["soft"], loaded) as url:
        page.open(url, width=PHONE).send("drop", name, image.read_bytes())
        browser.until(lambda: browser.all(".card"))
        assert browser.texts("#status, .card .message") == ["Loading the model…", "Working…"]
        loaded.set_result(captioners[:1])
        page.wait()
    assert page.rows() == [(name, captioners[0].caption(image).text, False)]


def test_a_tap_on_a_word_shows_its_map_on_a_phone(page, browser, url, files):
    page.open(url, width=PHONE).drop(*files("a.png"))
    browser.tap(browser.one(".word"))
    browser.until(browser.one(".map").is_displayed)


def test_a_narrow_phone_shows_the_whole_caption_and_the_menu(page, browser, url, files):
    page.open(url, width=320).drop(*files("a.png"))
    page.type(f"{TYPED} {TYPED}")
    field, menu = browser.one("textarea"), browser.one("#maps")
    assert field.get_property("scrollHeight") <= field.get_property("clientHeight")
    assert menu.rect["width"] > 80
    assert not browser.overflows()
