"""`sat-serve`, on a port of this machine that the test itself opens."""

import base64
import http.client
import io
import json
import socket
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browser import PHONE
from click.testing import CliRunner
from pages import MARKUP, NAME
from PIL import Image
from selenium.webdriver import Keys
from support import Patches
from werkzeug.datastructures import FileStorage
from werkzeug.test import encode_multipart

from show_attend_tell import Captioner
from show_attend_tell.evaluate.captioning import server
from show_attend_tell.evaluate.captioning.routes import make_app
from show_attend_tell.evaluate.captioning.server import listen, trusted_hosts, url_of
from show_attend_tell.evaluate.commands.serve import main
from show_attend_tell.evaluate.views.limits import MOST_UPLOAD_BYTES

RUNS = [("soft", "crop"), ("hard", "whole"), ("transformer", "crop")]
NAMES = ["<b>soft", "hard", "transformer"]
GIVE_FILE = """
    const [kind, name, content] = arguments, files = new DataTransfer();
    files.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name));
    document.body.dispatchEvent(kind === "drop"
      ? new DragEvent(kind, { dataTransfer: files, bubbles: true })
      : new ClipboardEvent(kind, { clipboardData: files, bubbles: true }));
"""


@pytest.fixture(scope="module")
def captioners(page_runs):
    return [Captioner(page_runs.run(*each), encoder=Patches()) for each in RUNS]


@contextmanager
def serving(names, loaded):
    app = make_app(names, loaded, trusted_hosts("127.0.0.1"), 3)
    with listen("127.0.0.1", 0) as listener, server.answering(listener, app):
        yield url_of(listener)


@pytest.fixture(scope="module")
def url(captioners):
    (loaded := Future()).set_result(captioners)
    with serving(NAMES, loaded) as url:
        yield url


def post(url, content, name="a.png", route="/api/caption", headers=(), **fields):
    """The status, and the JSON or the bytes."""
    files = {} if content is None else {"image": FileStorage(io.BytesIO(content), name)}
    boundary, body = encode_multipart(fields | files)
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}", **dict(headers)}
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request("POST", route, body, headers)
        response = connection.getresponse()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.load(response) if is_json else response.read()


def test_twenty_at_once_each_get_what_the_captioner_gives(url, captioners, page_runs):
    asked = [(page_runs.photo(n), n % 2, ["", "a blue"][n % 5 == 0]) for n in range(20)]
    wanted = [
        (200, captioners[run].caption(photo, prefix=prefix, alternatives=2).as_json(photo.name))
        for photo, run, prefix in asked
    ]

    def ask(photo, run, prefix):
        return post(url, photo.read_bytes(), photo.name, run=run, prefix=prefix, alternatives=2)

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(ask, *zip(*asked, strict=True))) == wanted
    assert len({answer["score"] for _, answer in wanted}) > 5
    assert list(Path().iterdir()) == []


def test_bad_requests_are_refused_and_the_next_works(url, page_runs):
    path = page_runs.photo(0)
    photo = path.read_bytes()
    Image.new("1", (12_000, 12_000)).save(vast := io.BytesIO(), "PNG")
    for content, fields, status, message in [
        (b"words", {}, 400, "a.png is not a photo"),
        (b"", {"name": str(path)}, 400, "not a photo"),
        (None, {"image": str(path)}, 400, "as a file"),
        (photo[:60], {}, 400, "cannot be read"),
        (vast.getvalue(), {}, 400, "120,000,000 pixels"),
        (bytes(MOST_UPLOAD_BYTES + 200_000), {}, 413, "50 MB"),
        (photo, {"run": str(page_runs.run("soft"))}, 400, "from 0 to 2"),
        (photo, {"alternatives": -1}, 400, "from 0 to 20"),
        (photo, {"beam": 5}, 400, "no field 'beam'"),
        (photo, {"given": "a zebra"}, 400, "lacks 'zebra'"),
        (photo, {"given": "a", "prefix": "a"}, 400, "no search"),
        (photo, {"route": "/api/picture", "format": "eps"}, 400, "png, pdf, svg"),
    ]:
        code, answer = post(url, content, **fields)
        assert (code, message in answer["error"]) == (status, True), answer
    assert post(url, photo, given="A red wall.")[1]["words"] == ["a", "red", "wall"]


def test_other_sites_and_names_are_refused(url, page_runs):
    """Only the headers differ: every request goes to the test's own server."""
    photo, port = page_runs.photo(0).read_bytes(), urlsplit(url).port
    for headers, status in [
        ({"Origin": url.rstrip("/")}, 200),
        ({"Host": f"localhost:{port}"}, 200),
        ({"Origin": "http://site.invalid"}, 403),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "site.invalid", "Origin": "http://site.invalid"}, 403),
        ({"Host": "localhost.site.invalid"}, 403),
    ]:
        assert post(url, photo, headers=headers)[0] == status, headers


def test_opened_to_other_machines_it_answers_to_its_own_name_alone():
    client = make_app(
        ["a"], Future(), trusted_hosts("0.0.0.0"), 3
    ).test_client()  # which opens no socket
    for name, status in (
        (socket.gethostname().lower(), 200),
        ("192.0.2.1", 200),
        ("site.invalid", 403),
    ):
        assert client.get("/api/status", headers={"Host": name}).status_code == status


def test_a_busy_port_and_a_missing_run_are_clear_messages(url):
    busy = CliRunner().invoke(main, ["--port", str(urlsplit(url).port)])
    assert (busy.exit_code, "is in use" in busy.stderr) == (1, True)
    missing = CliRunner().invoke(main, ["--port", "0", "--run", "nowhere"])
    assert (missing.exit_code, "nowhere is not a run" in missing.stderr) == (1, True)


def test_it_serves_a_shipped_run_until_interrupted(monkeypatch, capsys, page_runs):
    photo, answers = page_runs.photo(1), []

    def use_then_interrupt(seconds):
        answers.append(post(capsys.readouterr().out.strip(), photo.read_bytes()))
        raise KeyboardInterrupt

    monkeypatch.setattr(server, "sleep", use_then_interrupt)
    main(["--port", "0", "--run", "pretrained"], standalone_mode=False)
    ((status, answer),) = answers
    assert status == 200
    assert len(answer["caption"].split()) == len(answer["probabilities"]) > 3


def give(browser, how, name, content):
    browser.execute_script(GIVE_FILE, how, name, base64.b64encode(content).decode())


def settled(browser):
    browser.until(lambda: browser.one("#status").text.startswith("Ready"))
    return browser.texts(".card:first-child .caption")


def test_runs_side_by_side_finish_and_look_for_typed_words(browser, url, captioners, page_runs):
    photo = page_runs.photo(1)
    browser.visit(url)
    browser.one("#files").send_keys(str(photo))
    browser.until(lambda: browser.all(".card"))
    assert settled(browser) == [each.caption(photo).text for each in captioners]
    assert browser.texts(".facts") == NAMES
    assert browser.one("h3 bdi").text == f"{NAME} 01.png"
    assert len({frame.rect["y"] for frame in browser.all(".frame")}) == 1
    for pane in browser.all(".pane"):
        frame = pane.find_element("class name", "frame")
        plain = browser.brightness(frame)
        pane.find_element("class name", "word").click()
        assert (browser.brightness(frame) != plain).any()

    second = captioners[0].caption(photo, alternatives=3).alternatives[1].text
    browser.all(".alternatives button")[1].click()
    assert settled(browser)[0] == second
    typed = browser.one("form input")
    typed.send_keys("a blue", Keys.ENTER)
    assert settled(browser) == [each.caption(photo, prefix="a blue").text for each in captioners]
    typed.send_keys(Keys.TAB, Keys.TAB, Keys.ENTER)
    assert settled(browser) == ["a blue"] * 3
    typed.send_keys(" zebra", Keys.ENTER)
    assert settled(browser) == ["a blue"] * 3
    assert "lacks 'zebra'" in browser.one(".message").text

    downloads = {"behavior": "allow", "downloadPath": str(Path.cwd())}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    browser.all(".saves button")[2].click()
    saved = Path(f"{NAME} 01.attention.svg")
    browser.until(saved.exists)
    assert ">a blue</text>" in saved.read_text("utf-8")


def test_on_a_phone_it_says_that_it_loads_and_takes_drops_and_pastes(
    browser, captioners, page_runs
):
    photo, loaded = page_runs.photo(2), Future()
    with serving(["soft"], loaded) as url:
        browser.visit(url, width=PHONE)
        give(browser, "drop", MARKUP, photo.read_bytes())
        assert browser.texts("#status, .message") == ["Loading the model…", "Working…"]
        loaded.set_result(captioners[:1])
        assert settled(browser) == [captioners[0].caption(photo).text]
        assert browser.one("h3 bdi").text == MARKUP
        assert not browser.overflows()
        browser.tap(browser.one(".word"))
        browser.until(browser.one(".light").is_displayed)

        give(browser, "paste", "<i>notes.txt", b"words")
        assert settled(browser) == []
        assert browser.one(".message").text.startswith("<i>notes.txt is not a photo")
        browser.tap(browser.one("h3 button"))
        browser.until(lambda: len(browser.all(".card")) == 1)
