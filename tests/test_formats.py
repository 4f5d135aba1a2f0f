"""Files written by each format version open, whole. Never regenerate a folder under fixtures/."""

import json
import shutil
from pathlib import Path

import h5py
import pytest
from support import ROOT

from show_attend_tell import SatError, compare_runs, evaluate_run, train_decoder
from show_attend_tell.shared import cache, run
from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.run import Run

pytestmark = pytest.mark.usefixtures("without_java")


@pytest.fixture(params=range(1, max(cache.FORMAT_VERSION, run.FORMAT_VERSION) + 1))
def expected(request):
    shutil.copytree(ROOT / f"tests/fixtures/v{request.param}", Path(), dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_bytes())


def test_the_cache_opens(expected):
    opened = Cache(Path("feats.h5"))
    assert json.loads(json.dumps(opened.entries[-1])) == expected["last_entry"]
    assert opened.read([len(opened.entries) - 1]).flatten().tolist() == expected["last_grid"]


def test_the_run_says_what_it_said(expected):
    (kept,) = compare_runs("finished", split="test")["rows"]
    assert len(list(Path("finished/evaluations").iterdir())) == 1
    assert kept["scores"]["cider"]["mean"] == pytest.approx(expected["cider"])
    assert evaluate_run("finished", split="test", precision="float32")["cider"] == pytest.approx(
        expected["cider"]
    )


def test_an_interrupted_run_goes_on(expected):
    history = Run.open(train_decoder(out="interrupted", resume=True, device="cpu")).history()
    assert [record["loss"] for record in history] == pytest.approx(expected["losses"], rel=0.01)


def test_a_later_version_asks_for_an_upgrade(expected):
    with h5py.File("feats.h5", "r+") as file:
        file.attrs["format_version"] = 99
    Path("finished/run.json").write_text('{"format_version": 99}')
    for opening in (lambda: Cache(Path("feats.h5")), lambda: Run.open(Path("finished"))):
        with pytest.raises(SatError, match="Upgrade"):
            opening()


def test_a_later_key_asks_for_an_upgrade_too(expected):
    with h5py.File("feats.h5", "r+") as file:
        file.attrs["encoding"] = file.attrs["encoding"].replace("{", '{"new": 1,')
    run = Path("finished/run.json")
    run.write_text(run.read_text().replace('"attention":', '"new": 1, "attention":'))
    for opening in (lambda: Cache(Path("feats.h5")), lambda: Run.open(run.parent)):
        with pytest.raises(SatError, match="newer show-attend-tell"):
            opening()
