"""`--download`, against a server on loopback."""

import hashlib
import io
import os
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import test_layouts as layouts
from data_support import collect, lay_out
from support import run_command

from show_attend_tell import SatError
from show_attend_tell.data.sets import download


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path.rsplit("/", 1)[1]
        content = self.server.files.get(name, b"")
        status = 200 if content else 404
        if self.server.busy:
            self.server.busy -= 1
            content, status = b"", 503
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        return content

    def do_GET(self):
        self.server.fetched.append(self.path.rsplit("/", 1)[1])
        content = self.do_HEAD()
        if "images" in self.path:
            content = content[: self.server.cuts.pop(0) if self.server.cuts else None]
            self.server.sent += len(content)
        self.wfile.write(content)
        if "images" in self.path:
            self.server.may_close.wait(10)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Every remote points at it, so no test can reach a real address."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.fetched = {}, []
    server.busy, server.cuts, server.sent = 0, [], 0
    server.may_close = threading.Event()
    server.may_close.set()
    server.address = f"http://127.0.0.1:{server.server_port}"
    remotes = {}
    monkeypatch.setattr(download, "REMOTES", remotes)
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def offer(part, files, only=""):
        name = part.replace(" ", "-") + ".zip"
        server.files[name] = zipped(files)
        md5 = hashlib.md5(server.files[name]).hexdigest()
        remotes[part] = download.Remote(f"{server.address}/{name}", md5, only)

    server.offer = offer
    offer("flickr8k images", layouts.image_files("Flicker8k_Dataset") | layouts.MAC)
    offer("flickr8k text", layouts.flickr8k_text(""))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.may_close.set()
    server.shutdown()
    server.server_close()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_it_fetches_once(server):
    for _ in range(2):
        assert layouts.sizes(collect("flickr8k", download=True)) == (2, 1, 1)
    assert set(server.fetched) == {"flickr8k-text.zip", "flickr8k-images.zip"}
    assert not list(Path("data").rglob("*.zip"))


def test_it_fetches_only_what_is_missing_and_replaces_nothing(server):
    edited = layouts.TOKENS.replace("Caption", "Mine")
    root = lay_out(layouts.image_files("Images") | {"Flickr8k.token.txt": edited})
    found = collect("flickr8k", root, download=True)
    assert set(server.fetched) == {"flickr8k-text.zip"}
    assert (found.source.splits, list(found.examples[0].captions)) == ("given", ["Mine, 1.jpg"])


def test_coco_takes_its_own_file_from_karpathys_archive(server):
    files = layouts.coco(2014, annotations=False)
    server.offer(
        "coco text",
        {"dataset_coco.json": layouts.karpathy(True), "other.json": ""},
        "dataset_coco.json",
    )
    server.offer(
        "coco val2014", {k.removeprefix("images/"): v for k, v in files.items() if "/val" in k}
    )
    root = lay_out({name: "" for name in files if "/train" in name})
    found = collect("coco", root, download=True)
    assert [(root / example.id).is_file() for example in found.examples] == [True] * 4
    assert not (root / "other.json").exists()


@pytest.mark.parametrize(("served", "message"), [(b"PK other", "MD5 hash"), (b"", "404")])
def test_a_bad_download_is_refused_and_can_be_repeated(server, served, message):
    good, server.files["flickr8k-images.zip"] = server.files["flickr8k-images.zip"], served
    with pytest.raises(
        SatError, match=f"(?s)images.zip could not .* from http://127.*{message}.*unpack it in data"
    ):
        collect("flickr8k", download=True)
    server.files["flickr8k-images.zip"] = good
    assert len(collect("flickr8k", download=True).examples) == 4


def test_a_busy_server_and_a_dropped_connection_are_tried_again(server):
    server.busy, server.cuts = 2, [100]
    assert len(collect("flickr8k", download=True).examples) == 4
    assert Counter(server.fetched) == {"flickr8k-text.zip": 3, "flickr8k-images.zip": 2}


def test_a_whole_archive_that_was_not_unpacked_is_not_fetched_again(server):
    staging = lay_out(layouts.flickr8k_text(""), Path("data/flickr8k")) / ".download"
    staging.mkdir()
    (staging / "flickr8k-images.zip").write_bytes(server.files["flickr8k-images.zip"])
    assert (len(collect("flickr8k", download=True).examples), server.sent) == (4, 0)


def test_a_silent_server_times_out(server, monkeypatch):
    lay_out(layouts.flickr8k_text(""), Path("data/flickr8k"))
    monkeypatch.setattr(download, "TIMEOUT", 0.1)
    server.cuts = [0] * 4
    server.may_close.clear()
    with pytest.raises(SatError, match="timed out"):
        collect("flickr8k", download=True)


def test_nothing_is_unpacked_outside_the_target(server):
    server.offer("flickr8k text", {"../../../escaped.txt": "x"})
    with pytest.raises(SatError, match="no flickr8k captions"):
        collect("flickr8k", download=True)
    assert list(Path().rglob("escaped.txt")) == [Path("data/flickr8k/escaped.txt")]


def test_flickr30k_comes_from_the_hub_though_it_is_busy(server):
    text, images = layouts.HUB.encode(), zipped(layouts.image_files("flickr30k-images"))
    server.files |= {"flickr_annotations_30k.csv": text, "flickr30k-images.zip": images}
    server.busy = 1
    script = (
        "from show_attend_tell.data.collect import collect;"
        "print(len(collect('flickr30k', download=True).examples))"
    )
    hub = {"HF_ENDPOINT": server.address, "HF_HOME": "hub", "HF_HUB_OFFLINE": "0"}
    assert run_command("python", "-c", script, env=os.environ | hub).stdout == "4\n"
