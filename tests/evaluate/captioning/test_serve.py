"""The API of `sat-serve`, on a port of this machine that the test itself opens."""

import base64
import http.client
import io
import json
import socket
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
from click.testing import CliRunner
from pages import serving
from PIL import Image
from support import Patches
from werkzeug.datastructures import FileStorage
from werkzeug.test import encode_multipart

from show_attend_tell import Captioner
from show_attend_tell.evaluate.captioning import routes, server
from show_attend_tell.evaluate.captioning.routes import make_app
from show_attend_tell.evaluate.captioning.server import trusted_hosts
from show_attend_tell.evaluate.commands.serve import main
from show_attend_tell.evaluate.views.limits import MAX_UPLOAD_BYTES

RUNS = [("soft", "crop"), ("hard", "whole")]
NAMES = ["<b>soft", "hard"]


@pytest.fixture(scope="module")
def captioners(page_runs):
    return [Captioner(page_runs.run(*each), encoder=Patches()) for each in RUNS]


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
    asked = [(page_runs.image(n), n % 2, ["", "a blue"][n % 5 == 0]) for n in range(20)]
    wanted = [
        (200, captioners[run].caption(image, prefix=prefix, alternatives=2).as_json(image.name))
        for image, run, prefix in asked
    ]

    def ask(image, run, prefix):
        return post(url, image.read_bytes(), image.name, run=run, prefix=prefix, alternatives=2)

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(ask, *zip(*asked, strict=True))) == wanted
    assert len({answer["score"] for _, answer in wanted}) > 5
    assert list(Path().iterdir()) == []


def test_bad_requests_are_refused_and_the_next_works(url, page_runs):
    path = page_runs.image(0)
    image = path.read_bytes()
    Image.new("1", (12_000, 12_000)).save(vast := io.BytesIO(), "PNG")
    for content, fields, status, message in [
        (b"words", {}, 400, "a.png is not an image"),
        (b"", {"name": str(path)}, 400, "not an image"),
        (None, {"image": str(path)}, 400, "as a file"),
        (image[:60], {}, 400, "cannot be read"),
        (vast.getvalue(), {}, 400, "120,000,000 pixels"),
        (bytes(MAX_UPLOAD_BYTES + 200_000), {}, 413, "50 MB"),
        (image, {"run": str(page_runs.run("soft"))}, 400, "from 0 to 1"),
        (image, {"alternatives": -1}, 400, "from 0 to 20"),
        (image, {"beam": 5}, 400, "no field 'beam'"),
        (image, {"given": "a " * 200}, 400, "Shorten it"),
        (image, {"route": "/api/picture", "maps": "alpha"}, 400, "evidence, attention"),
        (image, {"given": "a", "prefix": "a"}, 400, "no caption is generated"),
        (image, {"route": "/api/picture", "format": "eps"}, 400, "png, pdf, svg"),
    ]:
        code, answer = post(url, content, **fields)
        assert (code, message in answer["error"]) == (status, True), answer
    assert post(url, image, given="A red wall.")[1]["caption"] == "A red wall."


def test_other_sites_and_names_are_refused(url, page_runs):
    """Only the headers differ: every request goes to the test's own server."""
    image, port = page_runs.image(0).read_bytes(), urlsplit(url).port
    for headers, status in [
        ({"Origin": url.rstrip("/")}, 200),
        ({"Host": f"localhost:{port}"}, 200),
        ({"Origin": "http://site.invalid"}, 403),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "site.invalid", "Origin": "http://site.invalid"}, 403),
        ({"Host": "localhost.site.invalid"}, 403),
    ]:
        assert post(url, image, headers=headers)[0] == status, headers


def test_a_page_of_an_allowed_origin_reads_the_answer(browser, url, captioners, page_runs):
    """The other site is the test's first server, on its own port."""
    script = """
        const [route, content, done] = arguments, body = new FormData();
        body.append("image", new Blob([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))]));
        fetch(route, { method: "POST", body, headers: { "X-Own": "1" } })
          .then((reply) => reply.json()).then(done, () => done("blocked"));
    """
    image = page_runs.image(0)
    content = base64.b64encode(image.read_bytes()).decode()
    browser.visit(f"{url}api/status")  # unlike the page, this has no content security policy
    for origins, allowed in ([], False), (["http://site.invalid"], False), ([url[:-1]], True):
        with serving(["soft"], captioners[:1], origins=origins) as other:
            answer = browser.execute_async_script(script, f"{other}api/caption", content)
        assert answer == (captioners[0].caption(image).as_json("blob") if allowed else "blocked")


def test_origins_are_taken_as_people_type_them(monkeypatch):
    served = []
    monkeypatch.setattr(server, "serve", lambda _, host, origins, *a, **k: served.extend(origins))
    typed = ["HTTPS://App.invalid:443/", "http://localhost:3000", "*"]
    CliRunner().invoke(main, ["--port=0", *(f"--allow-origin={each}" for each in typed)])
    assert served == ["https://app.invalid", "http://localhost:3000", "*"]
    for wrong in ("app.invalid", "https://app.invalid/page"):
        assert "with no path" in CliRunner().invoke(main, ["--allow-origin", wrong]).stderr


def test_a_large_image_is_scaled_down_as_it_is_read(url, monkeypatch):
    monkeypatch.setattr(routes, "_REDUCED_SIDE", 100)
    for file_format in ("JPEG", "PNG"):
        Image.new("RGB", (1200, 800)).save(image := io.BytesIO(), file_format)
        assert post(url, image.getvalue(), view=1)[1]["view"]["size"] == [150, 100]


def test_opened_to_other_machines_it_answers_to_its_own_name_alone():
    client = make_app(
        ["a"], Future(), trusted_hosts("0.0.0.0"), 3
    ).test_client()  # this opens no socket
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
    image, answers = page_runs.image(1), []

    def use_then_interrupt(seconds):
        answers.append(post(capsys.readouterr().out.strip(), image.read_bytes()))
        raise KeyboardInterrupt

    monkeypatch.setattr(server, "sleep", use_then_interrupt)
    main(["--port", "0", "--run", "pretrained"], standalone_mode=False)
    ((status, answer),) = answers
    assert status == 200
    assert len(answer["caption"].split()) == len(answer["probabilities"]) > 3


def test_the_status_does_not_wait_behind_uploads(url, captioners, page_runs, monkeypatch):
    queued, release, submit = [], threading.Event(), ThreadPoolExecutor.submit
    caption = captioners[0].caption
    monkeypatch.setattr(captioners[0], "caption", lambda *a, **k: release.wait(60) and caption(*a))
    with ThreadPoolExecutor(12) as pool:
        monkeypatch.setattr(ThreadPoolExecutor, "submit", lambda *a: queued.append(a) or submit(*a))
        uploads = [submit(pool, post, url, page_runs.image(0).read_bytes()) for _ in range(12)]
        while len(queued) < 4:  # as many as waitress has threads by default
            time.sleep(0.01)
        try:
            with urlopen(f"{url}api/status", timeout=30) as reply:
                assert json.load(reply)["ready"]
            assert not any(upload.done() for upload in uploads)
        finally:
            release.set()
    assert [upload.result()[0] for upload in uploads] == [200] * 12
