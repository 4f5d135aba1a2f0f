"""Files written by each format version open, whole. Never regenerate a folder under fixtures/."""

import json
import shutil
from dataclasses import astuple
from pathlib import Path

import h5py
import pytest
from support import ROOT

from show_attend_tell import SatError, Settings, compare_runs, evaluate_run, train_decoder
from show_attend_tell.shared.store import cache, run
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.migrations import runs as migrations
from show_attend_tell.shared.store.run import Run

pytestmark = pytest.mark.usefixtures("without_java")


@pytest.fixture(params=range(1, max(cache.FORMAT_VERSION, run.FORMAT_VERSION) + 1))
def expected(request):
    shutil.copytree(ROOT / f"tests/fixtures/v{request.param}", Path(), dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_bytes())


def test_the_cache_opens(expected):
    opened = Cache(Path("feats.h5"))
    last = opened.examples[-1]
    (image,) = last.images
    found = [last.id, last.split, list(last.captions), last.coco_id, *astuple(image)[1:5]]
    assert [*found, image.perceptual_hash, last.columns] == [*expected["last_entry"], "", {}][:10]
    assert opened.read([len(opened.examples) - 1]).flatten().tolist() == expected["last_grid"]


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


@pytest.fixture
def kinds(monkeypatch):
    """Format 2's hard, staged and own-decoder runs, all trained on its cache."""
    shutil.copytree(ROOT / "tests/fixtures/v2-kinds", Path(), dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/fixtures/v2/feats.h5", "feats.h5")
    monkeypatch.syspath_prepend(ROOT / "tests/decoders")
    return json.loads(Path("expected.json").read_bytes())


@pytest.mark.parametrize("read", ["location", "expected"])
def test_an_old_hard_run_says_what_it_said(kinds, read):
    scores = evaluate_run("hard", split="test", hard_read=read, precision="float32")
    assert scores["cider"] == pytest.approx(kinds["hard"][read])


def test_an_old_run_of_ones_own_decoder_says_what_it_said(kinds):
    decoder = "released_gru:GRUDecoder"
    scores = evaluate_run("own", split="test", decoder=decoder, precision="float32")
    assert scores["cider"] == pytest.approx(kinds["own"])


def test_old_stages_go_on_with_the_defaults_of_their_time(kinds):
    train_decoder(out="staged", resume=True, device="cpu")
    for folder, losses in zip(["staged/stage-1", "staged"], kinds["staged"], strict=True):
        history = Run.open(Path(folder)).history()
        assert [record["loss"] for record in history] == pytest.approx(losses, rel=0.002)


def test_a_run_whose_critic_was_the_greedy_caption_goes_on(kinds):
    assert len(Run.open(train_decoder(out="greedy-critic", resume=True)).history()) == 2


def test_an_old_run_gets_no_setting_from_todays_defaults():
    stored = json.loads((ROOT / "tests/fixtures/v1/finished/run.json").read_bytes())
    assert migrations.run(stored, 1)["settings"].keys() == vars(Settings()).keys()


@pytest.mark.parametrize("expected", [1, 2, 3], indirect=True)
def test_an_old_run_with_a_limit_still_trains_on_the_first_rows(expected):
    description = Path("finished/run.json")
    stored = json.loads(description.read_bytes())
    stored["settings"] |= {"limit": 3} | ({"sample_limits": False} if "caches" in stored else {})
    description.write_text(json.dumps(stored))
    features = Cache(Path("feats.h5"))
    assert Run.open(description.parent).training_rows(features) == features.rows("train")[:3]


def test_format_3s_views_and_plan_open():
    shutil.copytree(ROOT / "tests/fixtures/v3", Path(), dirs_exist_ok=True)
    expected, views = json.loads(Path("expected.json").read_bytes()), Cache(Path("views.h5"))
    (row,) = views.rows("train")
    assert views.read([row], [1]).flatten().tolist() == expected["mirrored"]
    assert views.examples[row].images[0].perceptual_hash == expected["hash"]
    train_decoder("feats.h5", out="sweep", resume=True, device="cpu")
    last = Run.open(Path("sweep/seed=1")).settings
    assert (last.seed, last.attention, last.hidden_size) == (1, "hard", 8)


@pytest.mark.parametrize("expected", [4], indirect=True)
def test_format_4s_examples_of_several_padded_images_open(expected):
    assert Cache(Path("studies.h5")).mask([0, 1]).tolist() == expected["mask"]
    scores = evaluate_run("exported", features="studies.h5", precision="float32")
    assert scores["edit"] == pytest.approx(expected["studies"])


@pytest.mark.parametrize("expected", [4], indirect=True)
def test_format_4s_sequences_of_different_lengths_open(expected):
    assert Cache(Path("frames.h5")).read([1])[0].tolist() == expected["frames"]


def test_an_old_run_keeps_the_fixed_list_of_words_that_search_avoided():
    stored = json.loads((ROOT / "tests/fixtures/v3/finished/run.json").read_bytes())
    stored["vocabulary"][4:8] = words = ["dog", "with", "hund", "stove"]
    costs = dict(zip(words, migrations.run(stored, 3)["repeat_costs"][4:], strict=False))
    assert costs == {"dog": 3, "with": 0, "hund": 0, "stove": 3}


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
