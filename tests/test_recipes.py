from pathlib import Path

import pytest
from support import QUICK

from show_attend_tell import SatError, train_recipe
from show_attend_tell.shared.run import Run
from show_attend_tell.train.recipe import SHIPPED, read_recipe


def written(content):
    path = Path("mine.toml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_recipes_train_and_flags_override_them(toy, toy_run, name):
    (folder,) = train_recipe(name, toy, init_from=toy_run, epochs=1, **QUICK)
    wanted = read_recipe(Path(name)).settings | QUICK | {"epochs": 1}
    del wanted["device"]
    assert wanted.items() <= vars(Run.open(folder).settings).items()


def test_lists_run_each_combination_and_skip_the_finished(toy):
    first = train_recipe(written("epochs = 1\ngate = [true, false]\nseeds = [0]"), toy, **QUICK)
    stamps = [(folder / "last.safetensors").stat().st_mtime_ns for folder in first]
    every = train_recipe(written("epochs = 1\ngate = [true, false]\nseeds = [0, 1]"), toy, **QUICK)
    assert every[0] == Path("runs/mine/gate=True,seed=0")
    settings = [Run.open(folder).settings for folder in every]
    assert [(s.gate, s.seed) for s in settings] == [(True, 0), (True, 1), (False, 0), (False, 1)]
    assert [(folder / "last.safetensors").stat().st_mtime_ns for folder in first] == stamps


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", ["hard-finetune", "hard-finetune.toml", "mine.toml"])
def test_a_fine_tuning_recipe_never_starts_from_scratch(toy, name, resume):
    written(SHIPPED["hard-finetune"].read_bytes())
    with pytest.raises(SatError, match=f"{name} fine-tunes a trained run"):
        train_recipe(name, toy, resume=resume, **QUICK)
    assert not Path("runs").exists()


def test_a_fine_tuning_recipe_resumes_without_its_start(toy, toy_run):
    (folder,) = train_recipe("hard-finetune", toy, init_from=toy_run, epochs=1, **QUICK)
    assert train_recipe("hard-finetune", toy, resume=True, epochs=2, **QUICK) == [folder]
    assert len(Run.open(folder).history()) == 2


def test_a_recipe_as_windows_saves_it():
    content = b"\xef\xbb\xbf# mine\r\nHidden-Size = 8\r\ndropout = 0\r\n"
    assert read_recipe(written(content)).settings == {"hidden_size": 8, "dropout": 0}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epoch = 3", "mine.toml: There is no setting 'epoch'. Did you mean epochs"),
        ('epochs = "3"', "epochs must be a whole number"),
        ("epochs = [1, 0]", "epochs must be 1 or more"),
        ('fine_tunes = "no"', "fine_tunes must be true or false"),
        ("seed = []", "from 1 to 1,000 runs"),
        ("seed = 1\nseeds = [2]", "sets seed twice"),
        ("epochs = 1\ndropout = 0,5", "line 2"),
        ("[train]\nepochs = 1", "no setting 'train'"),
        ("epochs = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_mistakes_are_named(content, message):
    with pytest.raises(SatError, match=message):
        read_recipe(written(content))
