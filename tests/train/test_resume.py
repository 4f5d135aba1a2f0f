import errno
import shutil
from pathlib import Path

import pytest
from support import QUICK, QUICK_TRANSFORMER, outcome_of, toy_cache

from show_attend_tell import SatError, train_decoder
from show_attend_tell.shared.files import sole_writer
from show_attend_tell.shared.store.run import Run
from show_attend_tell.train import loop
from show_attend_tell.train.folder import checkpoint


@pytest.fixture
def interrupted(monkeypatch):
    """Trains until the given number of files have been written."""

    def train(writes, error, *arguments, **settings):
        left, write = iter(range(writes)), checkpoint.write_bytes

        def failing(path, content):
            if next(left, None) is None:
                raise error
            write(path, content)

        with monkeypatch.context() as patch:
            patch.setattr(checkpoint, "write_bytes", failing)
            with pytest.raises(type(error)):
                train_decoder(*arguments, **settings)

    return train


@pytest.mark.parametrize("writes", range(7))
def test_the_same_command_continues_after_a_full_disk_at_any_write(toy, interrupted, writes):
    settings = {"epochs": 3, "attention": "hard", "end_temperature": 0.5, **QUICK}
    interrupted(writes, OSError(errno.ENOSPC, "full"), toy, out="run", **settings)
    resumed = train_decoder(toy, out="run", **settings)
    assert outcome_of(resumed) == outcome_of(train_decoder(toy, **settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"captions_per_photo": 2, "location_share": 0.5, "word_dropout": 0.1, "embedding_boost": 5},
        {"optimizer": "rmsprop"},
        {"teacher_forcing": 0.5},
        {"objective": "self-critical"},
    ],
    ids=str,
)
def test_resuming_equals_an_unbroken_run(toy, toy_run, interrupted, settings):
    settings = {"epochs": 3, "init_from": toy_run, **QUICK, **settings}
    interrupted(4, KeyboardInterrupt(), toy, **settings)
    resumed = train_decoder(resume=True, device="cpu")
    assert outcome_of(resumed) == outcome_of(train_decoder(toy, out="unbroken", **settings))


def test_a_transformer_resumes_too(toy, interrupted):
    settings = QUICK_TRANSFORMER | {"epochs": 3, "residual_dropout": 0.1, "location_share": 0.5}
    interrupted(4, KeyboardInterrupt(), toy, **settings)
    resumed = train_decoder(resume=True, device="cpu")
    assert outcome_of(resumed) == outcome_of(train_decoder(toy, out="unbroken", **settings))


@pytest.mark.parametrize(
    ("disturb", "message", "folder"),
    [
        (lambda: Path("run").rename("renamed"), "run was moved or removed", "renamed"),
        (lambda: shutil.copyfile("other.h5", "feats.h5"), "feats.h5 was written to", "run"),
    ],
)
def test_moving_the_run_or_changing_the_cache_during_training_is_an_error(
    toy, monkeypatch, disturb, message, folder
):
    shutil.copy(toy, "feats.h5")
    toy_cache(Path("other.h5"), seed=1)
    monkeypatch.setattr(loop, "announce", lambda *_: disturb())
    with pytest.raises(SatError, match=message):
        train_decoder(out="run", epochs=3, **QUICK)
    assert [path.parent.name for path in Path().glob("*/last.safetensors")] == [folder]
    assert len(Run.open(Path(folder)).history()) == 1


def test_without_a_folder_the_same_command_finds_its_unfinished_run(toy, interrupted):
    interrupted(4, KeyboardInterrupt(), toy, epochs=3, **QUICK)
    (unfinished,) = Path("runs").iterdir()
    assert train_decoder(toy, epochs=3, seed=1, **QUICK) != unfinished
    with sole_writer(unfinished / "run.json"):  # as if it were still training
        assert train_decoder(toy, epochs=3, **QUICK) != unfinished
    assert train_decoder(toy, epochs=3, **QUICK) == unfinished


def test_a_finished_run_has_nothing_to_do_unless_given_more_epochs(toy, capsys):
    run = train_decoder(toy, epochs=2, **QUICK)
    before = outcome_of(run)
    train_decoder(resume=True)
    assert "nothing to do" in capsys.readouterr().err
    assert outcome_of(run) == before

    train_decoder(resume=True, epochs=4)
    assert "a new learning-rate schedule starts from its last weights" in capsys.readouterr().err
    history = outcome_of(run)["history"]
    assert (len(history), history[:2]) == (4, before["history"])
    assert history[3][1] < history[1][1]
    assert Run.open(run).schedule_start == 2


def test_a_mistyped_folder_starts_nothing(toy, toy_run):
    with pytest.raises(SatError, match="no run to resume in runs/tyo"):
        train_decoder(toy, out="runs/tyo", resume=True)
    assert not Path("runs/tyo").exists()


def test_a_source_run_is_recognised_by_its_weights_and_not_its_path(toy, toy_run):
    tuned = train_decoder(toy, init_from=toy_run, out="tuned", epochs=1)
    assert train_decoder(toy, init_from=toy_run.rename("moved"), out=tuned, epochs=1) == tuned
    train_decoder(toy, out=toy_run, epochs=1, **QUICK)
    with pytest.raises(SatError, match="the weights of .*toy have changed"):
        train_decoder(toy, init_from=toy_run, out=tuned, epochs=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "holds another run .its embed_size is 16, not 256"),
        ({"resume": True, "seed": 4}, "its seed is 0, not 4"),
        ({"resume": True, "init_from": "pretrained"}, "its init_from is None, not pretrained"),
        ({"resume": True, "epochs": 99, "features": "other.h5"}, "captions or splits differ"),
    ],
)
def test_a_run_is_never_continued_as_another(toy, toy_run, flags, message):
    toy_cache(Path("other.h5"), seed=1)
    before = outcome_of(toy_run)
    with pytest.raises(SatError, match=message):
        train_decoder(out=toy_run, **{"features": toy} | flags)
    assert outcome_of(toy_run) == before


def test_a_run_that_another_command_is_writing_is_refused(toy_run):
    with sole_writer(toy_run / "run.json"), pytest.raises(SatError, match="Another command"):
        train_decoder(out=toy_run, resume=True, epochs=99)


def test_resuming_does_not_cut_a_run_short(toy, interrupted):
    interrupted(7, KeyboardInterrupt(), toy, epochs=9, out="run", **QUICK)
    with pytest.raises(SatError, match="has done 2 epochs already"):
        train_decoder(resume=True, out="run", epochs=2)
    assert Run.open(Path("run")).settings.epochs == 9
