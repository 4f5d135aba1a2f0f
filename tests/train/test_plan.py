"""Which settings a run gets. The size of the data is given to the planner, so nothing trains."""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from support import ROOT

from show_attend_tell import SatError, Settings
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.migrations import runs as migrations
from show_attend_tell.shared.store.run import Run
from show_attend_tell.train.defaults import Facts
from show_attend_tell.train.plan import make_plan
from show_attend_tell.train.recipe import Recipe, read_recipe, with_seeds


def plan_of(recipe=None, source=None, images=6000, seeds=None, **flags):
    recipe = read_recipe(Path(recipe)) if isinstance(recipe, str) else recipe or Recipe()
    facts = Facts(images, 5 * images, "words", None, False)
    flags, init_from = with_seeds(recipe, flags, seeds), source and Path("base")
    with mock.patch.object(Run, "open", return_value=SimpleNamespace(settings=source)):
        return make_plan(recipe, flags, lambda *_: facts, None, init_from, resume=False)


def settings_of(*arguments, **flags):
    return plan_of(*arguments, **flags).trainings[0].stages[-1]


def test_the_defaults_at_flickr8ks_size_are_the_papers_model():
    settings = settings_of()
    assert settings == Settings(
        text="normalized", avoid_repeats=True, dropout=0.45, weight_decay=0.2, penalty=0.01
    )
    assert (settings.gate, settings.deep_output, settings.location_share) == (True, True, 1)
    assert settings.penalty > 0


def test_batch_epochs_and_sizes_depend_on_the_number_of_images():
    tiny, usual, coco = (settings_of(images=images) for images in (50, 6000, 113_000))
    assert tiny.batch_size < usual.batch_size
    assert tiny.epochs > usual.epochs
    assert coco.hidden_size > usual.hidden_size


@pytest.mark.parametrize(
    ("images", "source", "avoided"),
    [(6000, None, True), (73, None, False), (73, Settings(avoid_repeats=True), True)],
)
def test_repeats_are_avoided_on_a_large_set_or_if_the_source_run_did(images, source, avoided):
    assert settings_of(images=images, source=source).avoid_repeats == avoided


def test_flags_override_the_recipe_which_overrides_the_source_and_the_defaults():
    source = Settings(hidden_size=99, min_count=7, gate=False, dropout=0.9, keep_words=False)
    common = {"hidden_size": 5, "min_count": 2, "clip": 1.0, "epochs": 2, "patience": 2}
    recipe = Recipe(Path("r"), common, [{"clip": 2.0, "epochs": 3}])
    found = settings_of(recipe, source, images=73, epochs=4)
    assert (found.learning_rate, found.keep_words, found.dropout) == (2e-4, True, 0.3)
    assert (found.hidden_size, found.gate) == (99, False)
    assert (found.min_count, found.patience, found.clip, found.epochs) == (2, 2, 2.0, 4)


def test_self_critical_training_needs_no_recipe():
    found = settings_of(source=Settings(), objective="self-critical")
    assert (found.learning_rate, found.weight_decay, found.epochs) == (1e-4, 0, 2)


@pytest.mark.parametrize("attention", ["soft", "hard"])
@pytest.mark.parametrize("images", [100, 6000, 113_000])
def test_the_papers_recipes_depend_on_no_new_default(attention, images):
    stored = json.loads((ROOT / "tests/fixtures/v1/finished/run.json").read_bytes())
    written = read_recipe(Path(f"paper-{attention}")).settings
    released = migrations.run(stored | {"settings": written}, 1)["settings"]
    found = vars(settings_of(f"paper-{attention}", images=images))
    assert {name for name in found if found[name] != released[name]} == {
        "keep_words",
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"reinforce": 0.5}, "reinforce does not apply.*--attention hard"),
        ({"samples": 9}, "samples does not apply.*self-critical"),
        ({"attention": "hard", "penalty": 1}, "penalty does not apply"),
        ({"architecture": "transformer", "gate": False}, "gate does not apply.*an LSTM"),
        ({"architecture": "transformer", "attention": "hard"}, "attention does not apply"),
        ({"heads": 2}, "heads does not apply.*transformer"),
        ({"source": Settings(), "objective": "self-critical", "dropout": 0.1}, "dropout does not"),
        ({"recipe": Recipe(Path("r"), {"entropy": 0.5})}, "entropy does not apply"),
    ],
    ids=str,
)
def test_a_setting_without_effect_is_refused(flags, message):
    with pytest.raises(SatError, match=message):
        plan_of(**flags)


def test_a_setting_that_some_run_or_stage_can_use_goes_to_those():
    sweep = Recipe(Path("r"), {"attention": ["soft", "hard"], "reinforce": 0.5})
    assert [each.stages[0].reinforce for each in plan_of(sweep).trainings] == [0.1, 0.5]
    assert [stage.samples for stage in plan_of("best", samples=9).trainings[0].stages] == [5, 9]


def test_a_recipes_lstm_settings_are_ignored_when_the_source_run_is_a_transformer():
    transformer = Settings(architecture="transformer")
    assert settings_of("paper-soft", transformer).architecture == "transformer"
    assert settings_of("quick", transformer).location_share == 0.33


def test_combinations_that_differ_to_no_effect_are_trained_once():
    ablation = {"attention": ["soft", "none"], "penalty": [0.05, 0]}
    plan = plan_of(Recipe(Path("ablation.toml"), ablation), seeds=2)
    found = [training.stages[0] for training in plan.trainings]
    assert [each.seed for each in found if each.attention == "none"] == [0, 1]
    assert len(found) == 6


def test_seeds_reach_every_stage_of_every_run():
    recipe = Recipe(Path("r.toml"), {"gate": [True, False], "seed": 4}, [{"seed": 1}, {}])
    runs = plan_of(recipe, seeds=2).trainings
    assert [[stage.seed for stage in run.stages] for run in runs] == [[4, 4], [5, 5]] * 2
    assert runs[1].folder == Path("runs/r/gate=True,seed=5")


def test_more_seeds_go_to_the_same_folder_and_other_settings_to_another():
    plain, more, other = (plan_of(seeds=2), plan_of(seeds=3), plan_of(seeds=2, epochs=1))
    assert plain.sweep == more.sweep != other.sweep


def test_numpy_scalars_are_accepted_as_settings():
    settings = settings_of(seed=np.int64(1), learning_rate=np.float32(0.5), gate=np.False_)
    assert json.dumps([settings.seed, settings.learning_rate, settings.gate]) == "[1, 0.5, false]"
    assert type(Decoding(beam=np.int64(2)).beam) is int
