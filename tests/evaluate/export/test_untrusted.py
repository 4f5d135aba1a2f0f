"""Untrusted runs: folders from anyone, and repositories on a local stand-in for the hub."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PureWindowsPath

import pytest
import torch
from huggingface_hub import constants, file_download, hf_hub_url
from support import QUICK

from show_attend_tell import SatError, evaluate_run, train_decoder
from show_attend_tell.evaluate.export.folder import export_run
from show_attend_tell.extract.encoder import encoder_of
from show_attend_tell.shared.store.hub import download
from show_attend_tell.shared.store.run import Run

pytestmark = pytest.mark.usefixtures("without_java")
CPU = torch.device("cpu")


class Hub(BaseHTTPRequestHandler):
    """Serves the folder `hub/OWNER/NAME` as that repository."""

    def do_HEAD(self):
        self.server.asked.append((self.command, self.path.rpartition("/")[2]))
        if self.server.down:
            return None
        repository, _, rest = self.path.lstrip("/").partition("/resolve/")
        folder, name = self.server.root / repository, rest.partition("/")[2]
        found, body = name and (folder / name).is_file(), b""
        if self.server.failures:
            self.send_response(self.server.failures.pop())
        elif found:
            body = (folder / name).read_bytes()
            self.send_response(200)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
        else:
            self.send_response(404)
            self.send_header("X-Error-Code", "EntryNotFound" if folder.exists() else "RepoNotFound")
        self.send_header("X-Repo-Commit", self.server.commit)
        self.send_header("Content-Length", self.server.sizes.get(name, len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        vars(server).update(asked=[], failures=[], sizes={}, down=False, commit="a" * 40)
        server.root, address = tmp_path / "hub", f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        for module in (constants, file_download):  # older clients keep a copy in the second
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        assert hf_hub_url("a/b", "c").startswith(address)  # or the tests would ask the real hub
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def shared(toy_run):
    return export_run(toy_run, out="hub/ann/toy")


def edit(folder, changes):
    stored = json.loads((file := folder / "run.json").read_text())
    for key, value in changes.items():
        stored[key] = stored[key] | value if isinstance(value, dict) else value
    file.write_text(json.dumps(stored))


def test_a_run_on_the_hub_is_scored_and_tuned_and_then_works_offline(hub, shared, toy_run, toy):
    (shared / "evil.py").write_text("raise SystemExit")
    wanted = evaluate_run(toy_run, split="test")
    wanted["wording"]["copied"] = None
    assert Run.open(Path("hf:ann/toy")).name == "hf:ann/toy"
    cached = set(Path("cache").rglob("*"))
    assert evaluate_run("hf:ann/toy", split="test", features=toy) == wanted
    assert set(Path("cache").rglob("*")) == cached
    assert [each for each in hub.asked if each[0] == "GET"].count(("GET", "best.safetensors")) == 1
    assert "evil.py" not in {name for _, name in hub.asked}
    hub.down = True
    assert evaluate_run("hf:ann/toy", split="test", features=toy) == wanted
    tuned = Run.open(train_decoder(toy, init_from="hf:ann/toy", epochs=1, **QUICK))
    assert (tuned.init_from, tuned.exported) == ("hf:ann/toy", False)


def test_a_new_upload_is_downloaded(hub, shared):
    (shared / "README.md").unlink()  # which a run can do without
    Run.open(Path("hf:ann/toy"))
    edit(shared, {"max_steps": 77})
    hub.commit = "b" * 40
    assert Run.open(Path("hf:ann/toy")).max_steps == 77


def test_the_name_survives_becoming_a_windows_path(hub, shared):
    assert Run.open(PureWindowsPath("hf:ann/toy")).name == "hf:ann/toy"


def test_a_run_for_long_text_lines_is_within_the_limits(shared):
    edit(shared, {"encoding": {"size": [64, 2048]}})
    assert Run.open(shared).encoding.size == (64, 2048)


def test_a_503_is_tried_again(hub, shared):
    hub.failures = [503]
    assert download("ann/toy", "run.json", None)[0].read_bytes().startswith(b"{")
    assert not hub.failures


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (
            "hf:ann/none",
            r"run.json of ann/none could not be .* fetch http://127.*/run.json by hand",
        ),
        ("hf:ann", "is written hf:OWNER/NAME"),
        ("hf:ann/my--toy", "is written hf:OWNER/NAME"),
        ("hf:../toy", "is written hf:OWNER/NAME"),
    ],
)
def test_a_wrong_name_gets_one_message(hub, name, message):
    with pytest.raises(SatError, match=message):
        Run.open(Path(name))


def test_huge_files_are_not_downloaded(hub, shared):
    edit(shared, {"encoding": {"encoder": "timm:resnet18.a1_in1k"}})
    hub.sizes = {"best.safetensors": 10**11, "model.safetensors": 10**11}
    with pytest.raises(SatError, match="100,000 MB, and a shared run may ask for 2,000"):
        Run.open(Path("hf:ann/toy"))
    Path("hub/timm/resnet18.a1_in1k").mkdir(parents=True)
    Path("hub/timm/resnet18.a1_in1k/model.safetensors").touch()
    with pytest.raises(SatError, match="model.safetensors has 100,000 MB.*--weights"):
        encoder_of(Run.open(shared), None, None, CPU, "float32")
    assert [name for method, name in hub.asked if method == "GET"] == ["run.json"]


@pytest.mark.parametrize("from_hub", [False, True])
def test_its_paths_are_not_followed(hub, shared, toy, toy_run, from_hub):
    caches = [{"features": [str(toy)], "training_data": ""}]
    paths = {"caches": caches, "init_from": str(toy_run), "encoding": {"weights_file": str(toy)}}
    edit(shared, paths | {"exported": not from_hub})
    run = Run.open(Path("hf:ann/toy") if from_hub else shared)
    assert (run.init_from, run.encoding.weights_file, run.read_only) == (None, None, True)
    with pytest.raises(SatError, match="is not known. Name a cache"):
        run.features_path()


def test_the_name_of_a_shipped_source_model_is_kept(toy_run):
    edit(toy_run, {"init_from": "general"})
    assert Run.open(export_run(toy_run, out="out")).init_from == "general"


def test_its_encoder_is_not_looked_for_on_this_disk(shared):
    Path("mine").mkdir()
    edit(shared, {"encoding": {"encoder": "hf:mine"}})
    with pytest.raises(SatError, match="no folder mine.*--weights"):
        encoder_of(Run.open(shared), None, None, CPU, "float32")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_steps": 10**9}, "max_steps: .* less than or equal to 2048"),
        ({"max_steps": 10**9, "exported": False}, "max_steps: .* less than or equal to 10000"),
        ({"max_steps": "9"}, "max_steps: .* valid integer"),
        ({"encoding": {"size": [224, 10**5]}}, "encoding.size"),
        ({"encoding": {"shape": [3, 3, 10**9]}}, "encoding.shape"),
        ({"encoding": {"size": [4096, 4096]}}, "size must have at most"),
        ({"encoding": {"shape": [2**20, 2**20, 8]}}, "shape must have at most"),
        ({"encoding": {"layer": -1}}, "encoding.layer"),
        ({"encoding": {"resize": "\x1b[2J"}}, "encoding.resize"),
        ({"encoding": {"scaling": "\x1b[2J"}}, "encoding.scaling"),
        ({"encoding": {"ordered": "yes"}}, "encoding.ordered"),
        ({"writing": {"ending": "." * 99}}, "writing.ending"),
        ({"repeat_costs": [1.0]}, "one number for each word"),
        ({"repeat_costs": [float("nan")]}, "repeat_costs.0"),
        ({"settings": {"grid_layer": 8192}}, "too small to hold them"),
        ({"encoding": {"revision": "../../x"}}, "encoding.revision"),
        ({"encoding": {"encoder": "hf:/home/you"}}, "names the path '/home/you'"),
        ({"encoding": {"encoder": "hf:.."}}, "names the path"),
        ({"settings": {"decoder": "a:B; echo"}}, "settings.decoder"),
        ({"settings": {"decoder": "a:B", "decoder_options": {"f": "~/a"}}}, "names the path"),
        ({"settings": {"hidden_size": 8192}}, "asks for a decoder of 269 million parameters"),
        (
            {"settings": {"architecture": "transformer", "embed_size": 8192, "layers": 64}},
            "too small to hold them",
        ),
        ({"vocabulary": ["a", "b", "c", "\x1b[2J"]}, "vocabulary.3"),
    ],
)
def test_values_beyond_the_limits_are_refused(shared, changes, message):
    edit(shared, changes)
    with pytest.raises(SatError, match=message):
        Run.open(shared)


@pytest.mark.parametrize("text", ["[" * 10**5, "[]", " " * (20 * 10**6 + 1)], ids=len)
def test_an_unreadable_run_json_gets_one_message(shared, text):
    (shared / "run.json").write_text(text)
    with pytest.raises(SatError, match="is damaged|over the limit of 20 MB"):
        Run.open(shared)


@pytest.mark.parametrize("name", ["best.safetensors", "run.json", "evaluations", "evaluations/a"])
def test_no_link_leads_out_of_a_run(toy_run, name):
    outside, link = Path("outside").resolve(), toy_run / name
    shutil.move(link, outside) if link.is_file() else outside.mkdir()
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(outside)
    with pytest.raises(SatError, match="is a link that leads out of the run"):
        Run.open(toy_run)


def test_a_run_may_itself_be_a_link(toy_run):
    Path("latest").symlink_to(toy_run)
    assert Run.open(Path("latest")).weights_digest() == Run.open(toy_run).weights_digest()
