import json
import shutil
from pathlib import Path

import pytest
from support import QUICK, toy_cache

from show_attend_tell import SatError, compare_runs, train_decoder, train_recipe
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import BEST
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
        patch.setattr(loop, "announce", announce)
        with pytest.raises(KeyboardInterrupt):
            train_recipe(*arguments, **flags)


def test_stages_equal_the_same_runs_made_one_by_one(toy, recipe):
    assert train_recipe(recipe, toy, **QUICK) == [OUT]
    first = train_decoder(toy, out="a", dropout=0.25, epochs=3, **QUICK)
    last = train_decoder(
        toy, out="b", init_from=first, objective="self-critical", epochs=2, **QUICK
    )
    assert (OUT / "stage-1" / BEST).read_bytes() == (first / BEST).read_bytes()
    assert (OUT / BEST).read_bytes() == (last / BEST).read_bytes() != (first / BEST).read_bytes()


@pytest.mark.parametrize(
    ("after", "how"),  # 1 epoch stops in the first stage, 3 between the two, and 4 in the last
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
    with pytest.raises(SatError, match="holds another run"):
        train_decoder(toy, out=OUT, **QUICK)
    assert Run.open(train_decoder(resume=True)).settings.seed == 0


def test_the_stored_stages_name_no_code_to_import(monkeypatch, toy, recipe):
    interrupted(monkeypatch, 1, recipe, toy, **QUICK)
    stored = json.loads((OUT / "stages.json").read_text())
    stored["stages"][1]["decoder"] = "absent:Decoder"
    (OUT / "stages.json").write_text(json.dumps(stored))
    with pytest.raises(SatError, match="If you trust that code, add --decoder absent:Decoder"):
        train_decoder(resume=True)


def test_damaged_stages_are_named(monkeypatch, toy, recipe):
    interrupted(monkeypatch, 1, recipe, toy, **QUICK)
    (OUT / "stages.json").write_text("[1")
    with pytest.raises(SatError, match="stages.json cannot be read"):
        train_decoder(resume=True)


def test_resuming_by_the_recipe_keeps_the_first_commands_flags_and_start(monkeypatch, toy, toy_run):
    Path("two.toml").write_text("fine_tunes = true\nhidden_size = 99" + RECIPE)
    interrupted(monkeypatch, 1, "two.toml", toy, init_from=toy_run, seed=7, clip=0.125)
    settings = Run.open(train_recipe("two.toml", resume=True)[0]).settings
    assert (settings.objective, settings.seed, settings.clip) == ("self-critical", 7, 0.125)


def test_a_refusal_or_more_epochs_leave_finished_stages_alone(monkeypatch, toy):
    three = "[[stages]]\nepochs = 1\n[[stages]]\nepochs = 2\ndropout = 0.1\n[[stages]]\nepochs = 1"
    Path("two.toml").write_text(three)
    interrupted(monkeypatch, 2, "two.toml", toy, **QUICK)
    with pytest.raises(SatError, match="has not reached its last stage.*stage-2"):
        Run.open(OUT)
    Path("two.toml").write_text(three.replace("0.1", "0.2"))
    with pytest.raises(SatError, match="its dropout is 0.1, not 0.2"):
        train_recipe("two.toml", toy, **QUICK)
    train_decoder(resume=True, epochs=3)
    folders = (OUT / "stage-1", OUT / "stage-2", OUT)
    assert [len(Run.open(folder).history()) for folder in folders] == [1, 3, 3]


def test_a_run_named_stage_1_is_not_taken_for_a_stage(toy):
    train_decoder(toy, out="runs/stage-1", epochs=1, **QUICK)
    other = train_decoder(toy, out="runs/other", epochs=1, **QUICK)
    assert train_decoder(resume=True) == other


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("hidden_size = 8", "Set hidden_size above"),
        ('decoder = "mine:Decoder"', "Set decoder above"),
        ("residual_dropout = 0.3", "needs --architecture transformer"),
    ],
)
def test_an_impossible_stage_is_refused_before_any_is_trained(toy, last, message):
    Path("two.toml").write_text(RECIPE + last)
    with pytest.raises(SatError, match=message):
        train_recipe("two.toml", toy, **QUICK)
    assert not OUT.exists()


def test_a_refused_first_stage_leaves_nothing(toy, recipe):
    with pytest.raises(SatError, match="No word occurs often enough"):
        train_recipe(recipe, toy, min_count=10**6)
    assert not (OUT / "stages.json").exists()


def test_a_renamed_folder_is_recognised(toy, recipe):
    train_recipe(recipe, toy, epochs=1, **QUICK)
    before = (OUT.rename("renamed") / BEST).stat().st_mtime_ns
    (folder,) = train_recipe(recipe, toy, out="renamed", epochs=1, **QUICK)
    assert (folder / BEST).stat().st_mtime_ns == before


def test_all_stages_learn_from_one_cache(monkeypatch, toy, recipe):
    shutil.copy(toy, "feats.h5")
    monkeypatch.setattr(
        loop, "announce", lambda *_: toy_cache(Path("feats.h5"), seed=1, overwrite=True)
    )
    train_recipe(recipe, epochs=1, **QUICK)
    assert Run.open(OUT).all_training_data == Run.open(OUT / "stage-1").all_training_data


def test_out_may_be_relative_or_absolute(toy, recipe):
    train_recipe(recipe, toy, epochs=1, **QUICK)
    assert train_recipe(recipe, toy, out=OUT.resolve(), epochs=1, **QUICK) == [OUT.resolve()]


def test_a_comparison_takes_last_stages_and_joins_their_seeds(toy):
    stages = "[[stages]]\ndropout = {}\n[[stages]]"
    for name, text in {"a": "seed = [0, 1]\n" + stages, "b": "seed = 2\n" + stages}.items():
        Path(f"{name}.toml").write_text(text.format(0.1 if name == "a" else 0.2))
        train_recipe(f"{name}.toml", toy, epochs=1, **QUICK)
    rows = compare_runs(["runs/a", "runs/b"])["rows"]
    assert [row["runs"] for row in rows] == [["runs/a/seed=0", "runs/a/seed=1"], ["runs/b"]]
    assert list(rows[0]["settings"]) == ["init_from"]
