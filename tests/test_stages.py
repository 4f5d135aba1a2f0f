import json
from pathlib import Path

import pytest
from support import QUICK

from show_attend_tell import SatError, train_decoder, train_recipe
from show_attend_tell.shared.run import BEST, Run
from show_attend_tell.train import loop

RECIPE = """
dropout = 0.25
[[stages]]
epochs = 3
[[stages]]
objective = "self-critical"
epochs = 2
"""
OUT = Path("runs/two")


@pytest.fixture
def recipe():
    Path("two.toml").write_text(RECIPE)
    return "two.toml"


def interrupted(monkeypatch, after, *arguments, **flags):
    left = iter(range(after - 1))

    def announce(*_):
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_announce", announce)
        with pytest.raises(KeyboardInterrupt):
            train_recipe(*arguments, **flags)


def test_stages_equal_the_same_runs_made_one_by_one(toy, recipe):
    assert train_recipe(recipe, toy, **QUICK) == [OUT]
    first = train_decoder(toy, out="a", dropout=0.25, epochs=3, **QUICK)
    last = train_decoder(
        toy, out="b", init_from=first, dropout=0.25, objective="self-critical", epochs=2, **QUICK
    )
    assert (OUT / "stage-1" / BEST).read_bytes() == (first / BEST).read_bytes()
    assert (OUT / BEST).read_bytes() == (last / BEST).read_bytes() != (first / BEST).read_bytes()


@pytest.mark.parametrize(
    ("after", "how"),  # so many epochs: within the first stage, between the two, within the last
    [(1, "same command"), (1, "named"), (3, "newest"), (3, "recipe"), (4, "newest"), (4, "recipe")],
)
def test_any_way_of_resuming_ends_as_the_unbroken_training(monkeypatch, toy, recipe, after, how):
    (whole,) = train_recipe(recipe, toy, out="whole", **QUICK)
    interrupted(monkeypatch, after, recipe, toy, **QUICK)
    resume = {
        "same command": lambda: train_recipe(recipe, toy, **QUICK)[0],
        "newest": lambda: train_decoder(resume=True),
        "named": lambda: train_decoder(resume=True, out=OUT.resolve()),
        "recipe": lambda: train_recipe(recipe, resume=True, **QUICK)[0],
    }
    assert resume[how]().resolve() == OUT.resolve()
    assert len(Run.open(OUT).history()) == 2
    assert (OUT / BEST).read_bytes() == (whole / BEST).read_bytes()


def test_flags_and_sweeps_reach_every_stage_and_the_start_only_the_first(toy, toy_run):
    Path("two.toml").write_text("seed = [0, 1]" + RECIPE)
    folders = train_recipe("two.toml", toy, init_from=toy_run, epochs=1, jobs=2)
    first, last = Run.open(folders[1] / "stage-1"), Run.open(folders[1])
    assert [(run.settings.seed, len(run.history())) for run in (first, last)] == [(1, 1)] * 2
    assert (first.init_from, last.init_from) == (toy_run.as_posix(), "runs/two/seed=1/stage-1")


def test_another_training_is_refused_and_changes_nothing(monkeypatch, toy, toy_run, recipe):
    with pytest.raises(SatError, match="holds another run"):
        train_recipe(recipe, toy, out=toy_run, **QUICK)
    assert not (toy_run / "stage-1").exists()

    interrupted(monkeypatch, 1, recipe, toy, **QUICK)
    with pytest.raises(SatError, match="its seed is 0, not 7"):
        train_recipe(recipe, toy, seed=7, **QUICK)
    assert Run.open(train_decoder(resume=True)).settings.seed == 0


def test_the_stored_stages_name_no_code_to_import(monkeypatch, toy, recipe):
    interrupted(monkeypatch, 1, recipe, toy, **QUICK)
    first, last = json.loads((OUT / "stages.json").read_text())
    (OUT / "stages.json").write_text(json.dumps([first, last | {"decoder": "absent:Decoder"}]))
    assert Run.open(train_decoder(resume=True)).settings.decoder == ""


def test_damaged_stages_are_named(monkeypatch, toy, recipe):
    interrupted(monkeypatch, 1, recipe, toy, **QUICK)
    (OUT / "stages.json").write_text("[1")
    with pytest.raises(SatError, match="stages.json cannot be read"):
        train_decoder(resume=True)
