import shutil
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, toy_cache

from show_attend_tell import SatError, evaluate_run, train_decoder, train_recipe
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run
from show_attend_tell.train.inputs.caches import Caches

pytestmark = pytest.mark.usefixtures("without_java")


@pytest.fixture
def farm():
    return toy_cache(Path("farm.h5"), photos=45, seed=1, animals=("cow", "pig", "hen"))


def test_rows_are_read_from_their_own_caches(toy, farm):
    wanted = [Cache(farm).read([0]), Cache(toy).read([59]), Cache(farm).read([44])]
    assert np.array_equal(
        Caches(toy, farm, toy).read([60, 59, 104]).features, np.concatenate(wanted)
    )


def test_one_run_learns_both_and_reports_each(toy, farm, capsys):
    run = Run.open(train_decoder([toy, farm], epochs=2, out="run", **QUICK))
    assert {"dog", "cow"} <= set(run.vocabulary.words)
    assert "farm.h5: loss" in capsys.readouterr().err
    best = [record for record in run.history() if record["best"]][-1]
    first, second = (scores["val_cider"] for scores in best["val_by_cache"])
    greedy = {"beam": 1, "precision": "float32", "device": "cpu"}
    assert evaluate_run("run", **greedy)["cider"] == pytest.approx(first)
    assert evaluate_run("run", features=farm, **greedy)["cider"] == pytest.approx(second)
    assert best["val_cider"] == pytest.approx((first + second) / 2) != first

    with pytest.raises(SatError, match="captions or splits differ"):
        train_decoder(toy, out="run", resume=True)
    assert len(Run.open(train_decoder(out="run", resume=True, epochs=3)).history()) == 3
    shutil.move(farm, "elsewhere.h5")
    with pytest.raises(SatError, match="no longer at .*farm.h5"):
        train_decoder(out="run", resume=True)


def test_other_encodings_and_shared_held_out_images_are_refused(toy):
    with pytest.raises(SatError, match="encoded in different ways: encoder arrays:toy against"):
        train_decoder([toy, toy_cache(Path("other.h5"), encoder="other")])
    moved = toy_cache(Path("moved.h5"), splits=["test"] * 2 + ["train"] * 40 + ["val"] * 18)
    for order in ([toy, moved], [moved, toy]):
        with pytest.raises(SatError, match="2 training images of .*toy.h5 are .* 0.jpg, 1.jpg"):
            train_decoder(order)
    assert not Path("runs").exists()


def test_a_recipe_sweeps_over_caches_and_flags_override_it(toy, farm):
    shutil.copy(toy, "toy.h5")
    Path("r.toml").write_text('epochs = 1\nfeatures = ["toy.h5", ["toy.h5", "farm.h5"]]')
    runs = [Run.open(folder) for folder in train_recipe("r.toml", **QUICK)]
    assert [run.folder.name for run in runs] == ["features=toy.h5", "features=toy.h5+farm.h5"]
    assert [len(run.features_paths()) for run in runs] == [1, 2]
    (together,) = train_recipe("r.toml", [farm, toy], **QUICK)
    assert [path.name for path in Run.open(together).features_paths()] == ["farm.h5", "toy.h5"]
