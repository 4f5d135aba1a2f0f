"""`sat-serve`, on a port of this machine that the test itself opens."""

import base64
import http.client
import io
import json
import shutil
import socket
import threading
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
from selenium.webdriver.support.ui import Select
from support import Patches
from werkzeug.datastructures import FileStorage
from werkzeug.test import encode_multipart

from show_attend_tell import Captioner, extract_features
from show_attend_tell.data import images
from show_attend_tell.evaluate.captioning import routes, server
from show_attend_tell.evaluate.captioning.routes import make_app
from show_attend_tell.evaluate.captioning.server import listen, trusted_hosts, url_of
from show_attend_tell.evaluate.commands.serve import main
from show_attend_tell.evaluate.views.limits import MOST_UPLOAD_BYTES
from show_attend_tell.shared.store.cache import Cache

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
def serving(names, loaded, port=0, origins=()):
    if not isinstance(loaded, Future):
        captioners, loaded = loaded, Future()
        loaded.set_result(captioners)
    app = make_app(names, loaded, trusted_hosts("127.0.0.1"), 3, origins)
    with listen("127.0.0.1", port) as listener, server.answering(listener, app):
        yield url_of(listener)


@pytest.fixture(scope="module")
def url(captioners):
    with serving(NAMES, captioners) as url:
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
        (b"words", {}, 400, "a.png is not an image"),
        (b"", {"name": str(path)}, 400, "not an image"),
        (None, {"image": str(path)}, 400, "as a file"),
        (photo[:60], {}, 400, "cannot be read"),
        (vast.getvalue(), {}, 400, "120,000,000 pixels"),
        (bytes(MOST_UPLOAD_BYTES + 200_000), {}, 413, "50 MB"),
        (photo, {"run": str(page_runs.run("soft"))}, 400, "from 0 to 2"),
        (photo, {"alternatives": -1}, 400, "from 0 to 20"),
        (photo, {"beam": 5}, 400, "no field 'beam'"),
        (photo, {"given": "a " * 200}, 400, "Shorten it"),
        (photo, {"route": "/api/picture", "maps": "alpha"}, 400, "evidence, attention"),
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


def test_a_page_of_an_allowed_origin_reads_the_answer(browser, url, captioners, page_runs):
    """The other site is the test's first server, on its own port."""
    script = """
        const [route, content, done] = arguments, body = new FormData();
        body.append("image", new Blob([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))]));
        fetch(route, { method: "POST", body, headers: { "X-Own": "1" } })
          .then((reply) => reply.json()).then(done, () => done("blocked"));
    """
    photo = page_runs.photo(0)
    content = base64.b64encode(photo.read_bytes()).decode()
    browser.visit(f"{url}api/status")  # which, unlike the page, may connect anywhere
    for origins, allowed in ([], False), (["http://site.invalid"], False), ([url[:-1]], True):
        with serving(["soft"], captioners[:1], origins=origins) as other:
            answer = browser.execute_async_script(script, f"{other}api/caption", content)
        assert answer == (captioners[0].caption(photo).as_json("blob") if allowed else "blocked")


def test_origins_are_taken_as_people_type_them(monkeypatch):
    served = []
    monkeypatch.setattr(server, "serve", lambda _, host, origins, *a, **k: served.extend(origins))
    typed = ["HTTPS://App.invalid:443/", "http://localhost:3000", "*"]
    CliRunner().invoke(main, ["--port=0", *(f"--allow-origin={each}" for each in typed)])
    assert served == ["https://app.invalid", "http://localhost:3000", "*"]
    for wrong in ("app.invalid", "https://app.invalid/page"):
        assert "with no path" in CliRunner().invoke(main, ["--allow-origin", wrong]).stderr


def test_a_large_image_is_scaled_down_as_it_is_read(url, monkeypatch):
    decoded, as_viewed = [], images.as_viewed
    monkeypatch.setattr(routes, "_AMPLE_SIDE", 100)
    monkeypatch.setattr(images, "as_viewed", lambda im: decoded.append(im.size) or as_viewed(im))
    for form in ("JPEG", "PNG"):
        Image.new("RGB", (1200, 800)).save(photo := io.BytesIO(), form)
        assert post(url, photo.getvalue(), view=1)[1]["view"]["size"] == [150, 100]
    assert decoded == [(150, 100), (1200, 800)]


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


def pick(browser, *paths):
    count = len(browser.all(".card"))
    browser.one("#files").send_keys("\n".join(map(str, paths)))
    browser.until(lambda: len(browser.all(".card")) > count)


def press(browser, label):
    button = browser.find_element("xpath", f"//button[.='{label}']")
    browser.box(button, "center")
    button.click()


def downloaded(browser, label, name):
    downloads = {"behavior": "allow", "downloadPath": str(Path.cwd())}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    press(browser, label)
    browser.until(lambda: Path(name).exists() and Path(name).stat().st_size)
    return Path(name).read_text("utf-8")


def retype(browser, *keys):
    browser.one("form input").send_keys(Keys.CONTROL, "a", Keys.NULL, *keys)


def asks_before_leaving(browser):
    return not browser.execute_script(
        "return dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    )


def test_runs_side_by_side_keep_finish_and_light_typed_words(browser, url, captioners, page_runs):
    photo = page_runs.photo(1)
    browser.visit(url)
    pick(browser, photo)
    assert settled(browser) == [each.caption(photo).text for each in captioners]
    assert browser.texts(".facts") == NAMES
    assert browser.one("h3 bdi").text == f"{NAME} 01.png"
    assert len({frame.rect["y"] for frame in browser.all(".frame")}) == 1
    for pane in browser.all(".pane"):
        pane.find_element("class name", "word").click()
    assert browser.texts(".kind") == ["evidence"] * 3

    second = captioners[0].caption(photo, alternatives=3).alternatives[1].text
    browser.all(".alternatives button")[1].click()
    assert settled(browser)[0] == second == browser.one("form input").get_property("value")
    retype(browser, "a blue", Keys.ENTER)
    assert settled(browser) == ["a blue"] * 3
    press(browser, "Finish it")
    assert settled(browser) == [each.caption(photo, prefix="a blue").text for each in captioners]

    lights = []
    for text in ("a red", "a black"):
        retype(browser, text, Keys.ENTER)
        settled(browser)
        browser.all(".word")[1].click()
        for kind in ("attention", "evidence"):
            Select(browser.one("#maps")).select_by_value(kind)
            lights.append(
                browser.execute_script("return document.querySelector('canvas').toDataURL()")
            )
    assert (lights[0] == lights[2], lights[1] == lights[3]) == (True, False)

    retype(browser, "a wall of my Dad")  # and the picture is saved with no Enter
    picture = downloaded(browser, "SVG", f"{NAME} 01.b-soft.evidence.svg")
    assert ">a wall of my Dad</text>" in picture
    assert settled(browser) == ["a wall of my Dad"] * 3
    assert browser.texts(".pane:first-child .unknown") == ["my", "Dad"]


def test_a_dropped_folder_is_corrected_and_comes_back_as_a_caption_file(
    browser, captioners, page_runs
):
    names = [f"mine/{name}.png" for name in ("a", "b", "c", "d", "deep/a")]
    Path("mine/deep").mkdir(parents=True)
    for number, name in enumerate(names):
        shutil.copy(page_runs.photo(number), name)
    Path("mine/notes.txt").touch()
    with serving(["runs/soft"], captioners[:1]) as url:
        browser.visit(url)
        browser.until(lambda: browser.one("#models").text == "runs/soft, on custom:Patches")
        assert not asks_before_leaving(browser)
        dragged = {"items": [], "files": [str(Path("mine").resolve())], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            event = {"type": kind, "x": 300, "y": 150, "data": dragged}
            browser.execute_cdp_cmd("Input.dispatchDragEvent", event)
        browser.until(lambda: browser.texts("h3 bdi") == names)
        settled(browser)
        assert browser.one("#passed").text.endswith("1 file.")

        correction = '=My "café", at last!'
        retype(browser, correction)
        press(browser, "Copy")
        browser.all("form input")[1].send_keys(Keys.CONTROL, "a", "v")
        assert browser.one("#tally").text == "5 captions, 2 corrected"
        assert asks_before_leaving(browser)
        downloaded(browser, "Download the captions", "captions.json")
        assert not asks_before_leaving(browser)

        Path(names[0]).rename("moved.png")
        press(browser, "Keep")
        settled(browser)
        assert browser.one(".card .message").text.startswith(
            "a.png cannot be read. If it was moved"
        )
        Path("moved.png").rename(names[0])

    cache = Cache(extract_features(images="mine", captions="captions.json", encoder=Patches()))
    said = [correction] * 2 + [captioners[0].caption(name).text for name in names[2:]]
    wanted = {name.removeprefix("mine/"): [text] for name, text in zip(names, said, strict=True)}
    assert {example.id: list(example.captions) for example in cache.examples} == wanted


def test_removed_images_leave_the_queue_and_a_new_server_is_named(
    browser, captioners, page_runs, monkeypatch
):
    asked, go_on, caption = [], threading.Event(), captioners[0].caption

    def slowly(photo, **wanted):
        asked.append(photo)
        go_on.wait(30)
        return caption(photo, **wanted)

    monkeypatch.setattr(captioners[0], "caption", slowly)
    with serving(["soft"], captioners[:1]) as url:
        browser.visit(url)
        pick(browser, *map(page_runs.photo, range(20)))
        browser.until(lambda: asked)
        press(browser, "Remove all")
        go_on.set()
        assert (settled(browser), len(asked)) == ([], 1)
        pick(browser, page_runs.photo(1))
        settled(browser)
    browser.until(lambda: "does not answer" in browser.one("#status").text)

    sampling = Captioner(
        page_runs.run(*RUNS[1]), encoder=Patches(), sample=True, hard_read="location"
    )
    with serving(["hard"], [sampling], urlsplit(url).port):
        pick(browser, page_runs.photo(2))
        settled(browser)
        assert browser.texts(".facts") == ["hard", "soft"]
        assert browser.one("#models").text.startswith("hard, on")
        Select(browser.one("#maps")).select_by_value("attention")
        downloaded(browser, "SVG", f"{NAME} 02.hard.attention.svg")


def test_on_a_phone_it_says_that_it_loads_and_takes_drops_and_pastes(
    browser, captioners, page_runs
):
    photo, loaded = page_runs.photo(2), Future()
    with serving(["soft"], loaded) as url:
        browser.visit(url, width=PHONE)
        give(browser, "drop", MARKUP.replace("/", ""), photo.read_bytes())
        browser.until(lambda: browser.all(".card"))
        assert browser.texts("#status, .card .message") == ["Loading the model…", "Working…"]
        loaded.set_result(captioners[:1])
        assert settled(browser) == [captioners[0].caption(photo).text]
        assert browser.one("h3 bdi").text == MARKUP.replace("/", "")
        assert not browser.overflows()
        browser.tap(browser.one(".word"))
        browser.until(browser.one(".light").is_displayed)

        give(browser, "paste", "<i>notes.txt", b"words")
        assert settled(browser) == []
        assert browser.one(".card .message").text.startswith("<i>notes.txt is not an image")
        browser.tap(browser.one(".remove"))
        browser.until(lambda: len(browser.all(".card")) == 1)
