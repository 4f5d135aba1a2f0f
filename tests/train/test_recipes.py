import functools
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock
from support import QUICK, ROOT, TINY

from show_attend_tell import SatError, train_decoder, train_recipe
from show_attend_tell.shared.store.run import Run
from show_attend_tell.train import loop, runner
from show_attend_tell.train.recipe import SHIPPED, read_recipe


def written(content):
    path = Path("mine.toml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_recipes_train_and_flags_override_them(toy, toy_run, name):
    flags = {"epochs": 1, "embed_size": 16, "hidden_size": 24}
    start = toy_run if "fine" in name else None
    (folder,) = train_recipe(name, toy, init_from=start, **flags)
    recipe = read_recipe(Path(name))
    wanted = recipe.settings | (recipe.stages or [{}])[-1] | flags
    settings = Run.open(folder).settings
    assert all(getattr(settings, k) == v for k, v in wanted.items() if settings.applies(k))


def test_lists_run_each_combination_and_skip_the_finished(toy):
    first = train_recipe(written("epochs = 1\ngate = [true, false]\nseed = [0]"), toy, **QUICK)
    stamps = [(folder / "last.safetensors").stat().st_mtime_ns for folder in first]
    every = train_recipe(written("epochs = 1\ngate = [true, false]\nseed = [0, 1]"), toy, **QUICK)
    assert every[0] == Path("runs/mine/gate=True,seed=0")
    settings = [Run.open(folder).settings for folder in every]
    assert [(s.gate, s.seed) for s in settings] == [(True, 0), (True, 1), (False, 0), (False, 1)]
    assert [(folder / "last.safetensors").stat().st_mtime_ns for folder in first] == stamps


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", ["hard-finetune", "hard-finetune.toml", "mine.toml"])
def test_a_fine_tuning_recipe_never_starts_from_scratch(toy, name, resume):
    written(SHIPPED["hard-finetune"].read_bytes())
    with pytest.raises(SatError, match="no run to resume" if resume else f"{name} fine-tunes a"):
        train_recipe(name, toy, resume=resume, **QUICK)
    assert not Path("runs").exists()


def test_a_fine_tuning_recipe_resumes_without_its_start(toy, toy_run):
    (folder,) = train_recipe("hard-finetune", toy, init_from=toy_run, epochs=1, **QUICK)
    assert train_recipe("hard-finetune", toy, resume=True, epochs=2, **QUICK) == [folder]
    assert len(Run.open(folder).history()) == 2


def test_the_source_runs_sizes_override_the_recipes(toy, toy_run):
    small = written("hidden_size = 8\ndropout = 0.1")
    (folder,) = train_recipe(small, toy, init_from=toy_run, epochs=1)
    settings = Run.open(folder).settings
    assert (settings.hidden_size, settings.dropout) == (TINY["hidden_size"], 0.1)
    assert train_recipe(small, resume=True, epochs=2) == [folder]
    with pytest.raises(SatError, match="has other sizes"):
        train_recipe(small, toy, init_from=toy_run, hidden_size=5)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_run_that_diverges_blocks_no_other(toy, jobs):
    settings = {name: value for name, value in QUICK.items() if name != "learning_rate"}
    recipe = written("epochs = 2\nlearning_rate = [1e30, 0.02]")
    with pytest.raises(SatError, match=r"1 of 2 runs failed.\n.*learning_rate=1e\+30: .*NaN"):
        train_recipe(recipe, toy, jobs=jobs, **settings)
    found = Run.open(Path("runs/mine/learning_rate=0.02")).history()
    wanted = Run.open(train_decoder(toy, epochs=2, **QUICK)).history()
    assert [r["loss"] for r in found] == pytest.approx([r["loss"] for r in wanted], rel=1e-4)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_stops_jobs_that_ran_together_and_leaves_them_resumable(toy):
    recipe = written("epochs = 9999\npatience = 9999\nhidden_size = 8\nseed = [0, 1, 2]")
    line = [Path(sys.executable).with_name("sat-train"), "--features", toy, "--config", recipe]
    # Tests that a shell started in the background would pass on that SIGINT is ignored.
    allow_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*line, "--jobs=2"], stderr=subprocess.DEVNULL, preexec_fn=allow_sigint
    ) as sweep:
        while len(list(Path("runs").rglob("metrics.jsonl"))) < 2 and sweep.poll() is None:
            time.sleep(0.05)
        sweep.send_signal(signal.SIGINT)
    folders = sorted(Path("runs/mine").glob("seed*"))
    assert (sweep.returncode, [folder.name for folder in folders]) == (1, ["seed=0", "seed=1"])
    for folder in folders:  # a job that still ran would hold its lock
        epochs = len(Run.open(folder).history()) + 2
        assert (
            len(Run.open(train_decoder(out=folder, resume=True, epochs=epochs)).history()) == epochs
        )


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_jobs_end_when_their_parent_is_killed(toy):
    line = [Path(sys.executable).with_name("sat-train"), "--features", toy, "--out", "runs/two"]
    line += ["--seeds=2", "--jobs=2", "--epochs=99999", "--patience=99999", "--hidden-size=8"]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as parent:
        while len(list(Path("runs").rglob("run.json"))) < 2 and parent.poll() is None:
            time.sleep(0.05)
        parent.kill()
    locks = list(Path("runs").rglob(".run.json.lock"))
    assert len(locks) == 2
    for lock in locks:
        FileLock(lock).acquire(timeout=30)  # which a job holds for as long as it lives


@pytest.mark.parametrize("name", ["seeds", "jobs"])
@pytest.mark.parametrize("value", [1.5, "2", True, 0])
def test_a_count_that_is_no_positive_whole_number_is_refused(toy, name, value):
    with pytest.raises(SatError, match=f"{name} must be a whole number from 1"):
        train_decoder(toy, **{name: value})


def test_a_list_of_seeds_beside_the_seeds_flag_is_refused(toy):
    with pytest.raises(SatError, match=r"Both seed = \[7, 42, 99\] and --seeds 2"):
        train_recipe(written("seed = [7, 42, 99]"), toy, seeds=2)


def test_all_seeds_and_stages_share_one_opened_cache(toy, monkeypatch):
    monkeypatch.setattr(runner, "Caches", opening := mock.Mock(wraps=runner.Caches))
    folders = train_recipe(written("[[stages]]\n[[stages]]"), toy, seeds=2, epochs=1, **QUICK)
    assert (len(folders), opening.call_count) == (2, 1)


def test_two_workers_train_four_runs_as_one_process_does(toy, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", starting := mock.Mock(wraps=subprocess.Popen))
    flags = {"seeds": 4, "epochs": 1, **QUICK}
    parallel = train_recipe(None, toy, out="parallel", jobs=2, **flags)
    assert starting.call_count == 2
    losses = [
        [Run.open(folder).history()[0]["loss"] for folder in folders]
        for folders in (parallel, train_recipe(None, toy, out="serial", **flags))
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_a_sweep_that_gains_a_list_keeps_its_runs(toy):
    first = train_recipe(written("epochs = 1\ngate = [true, false]"), toy, **QUICK)
    every = train_recipe(written("epochs = 1\ngate = [true, false]"), toy, seeds=2, **QUICK)
    assert every[::2] == first
    assert len(list(Path("runs").rglob("run.json"))) == 4


def interrupted(*arguments, **flags):
    with (
        mock.patch.object(loop, "announce", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        train_recipe(*arguments, **flags)


@pytest.mark.parametrize("again", [{"out": "runs/both"}, {"seeds": 2}])
def test_seeds_are_resumed_together_and_as_they_were_set(toy, again):
    interrupted(None, toy, out="runs/both", seeds=2, seed=3, epochs=2, **QUICK)
    for flags, message in [
        ({"learning_rate": 0.5}, "its learning_rate is 0.02, not 0.5"),
        ({"seeds": 3}, "has 2 of these 3 runs"),
        ({"samples": 9}, "samples does not apply"),
    ]:
        with pytest.raises(SatError, match=message):
            train_decoder(out="runs/both", resume=True, **flags)
    assert train_decoder(resume=True, **again) == Path("runs/both")
    runs = [Run.open(path.parent) for path in Path("runs").rglob("run.json")]
    assert [(run.settings.learning_rate, len(run.history())) for run in runs] == [(0.02, 2)] * 2


@pytest.mark.parametrize("by_recipe", [False, True])
def test_resuming_a_sweep_over_decoders_leaves_each_its_own(toy, monkeypatch, by_recipe):
    monkeypatch.syspath_prepend(ROOT / "tests/decoders")
    gru = "released_gru:GRUDecoder"
    recipe = written(f'epochs = 2\ndecoder = ["{gru}", ""]')
    interrupted(recipe, toy, **QUICK)
    again = (
        {"recipe": recipe} if by_recipe else {"recipe": None, "out": "runs/mine", "decoder": gru}
    )
    folders = train_recipe(resume=True, **again)
    assert [Run.open(folder).settings.decoder for folder in folders] == [gru, ""]


def test_under_ranks_an_error_that_others_may_not_share_ends_the_sweep(toy, monkeypatch):
    monkeypatch.setattr(runner, "rank_count", lambda: 2)
    monkeypatch.setattr(runner, "fit", mock.Mock(side_effect=OSError("full")))
    with pytest.raises(OSError, match="full"):
        train_decoder(toy, seeds=2, **QUICK)
    assert runner.fit.call_count == 1


def test_a_recipe_may_have_a_byte_order_mark_and_flag_spellings():
    content = b"\xef\xbb\xbf# mine\r\nHidden-Size = 8\r\ndropout = 0\r\n"
    assert read_recipe(written(content)).settings == {"hidden_size": 8, "dropout": 0}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epoch = 3", "mine.toml: There is no setting 'epoch'. Did you mean epochs"),
        ('epochs = "3"', "epochs should be a valid integer"),
        ("epochs = [1, 0]", "epochs should be greater than or equal to 1"),
        ('fine_tunes = "no"', "fine_tunes must be true or false"),
        ("features = 3", "features must be a cache's path"),
        ('features = ["a/b", "a-b"]', "would share the folder features=a-b"),
        ("decoder_options = 3", "must be a table"),
        ("stages = 2", "each stage as a table"),
        ("[[stages]]\nseed = [0, 1]", "Set seed above the first"),
        ("seed = [0, 1]\n[[stages]]\nseed = 2", "seed is swept"),
        ("[[stages]]\nepoch = 1", "no setting 'epoch'"),
        ("seed = []", "from 1 to 1,000 runs"),
        ("seed = 1\nSeed = [2]", "one setting twice"),
        ("epochs = 1\ndropout = 0,5", "line 2"),
        ("[train]\nepochs = 1", "no setting 'train'"),
        ("epochs = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(content, message):
    with pytest.raises(SatError, match=message):
        read_recipe(written(content))
