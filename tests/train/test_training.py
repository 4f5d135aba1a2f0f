import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import textbook
import torch
from model_inputs import as_inputs
from support import (
    QUICK,
    Patches,
    as_targets,
    corpus_of,
    in_float64,
    make_images,
    outcome_of,
    random_model,
    toy_cache,
    words_of,
)

from show_attend_tell import (
    SatError,
    Settings,
    evaluate_run,
    extract_features,
    train_decoder,
    write_cache,
)
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.model import Model, load_trained
from show_attend_tell.shared.model.teacher_forcing import words_fed
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.trained_on import trained_on
from show_attend_tell.train import loop
from show_attend_tell.train.folder.initial import feature_statistics
from show_attend_tell.train.inputs import resident as resident_module
from show_attend_tell.train.inputs.batches import Batch, Batches
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.objectives.likelihood import Likelihood
from show_attend_tell.train.steps.optimizer import Optimizer, learning_rate

pytestmark = pytest.mark.usefixtures("without_java")
CPU = torch.device("cpu")


def test_the_toy_set_is_learned(toy_run):
    history = Run.open(toy_run).history()
    assert {"epoch", "loss", "val_bleu4", "captions_per_second"} <= history[0].keys()
    assert history[-1]["loss"] < history[0]["loss"] / 3
    assert evaluate_run(toy_run, split="test")["bleu2"] > 85


@pytest.mark.parametrize(
    "settings",
    [
        {"attention": "hard", "epochs": 25},
        {"attention": "none"},
        {"optimizer": "rmsprop", "learning_rate": 0.005, "schedule": "constant"},
        {"teacher_forcing": 0.7},
        {"location_share": 0.8},
        {"tokenizer": "chars", "epochs": 30},
        {"precision": "bfloat16"},
        pytest.param({"device": "cuda", "precision": "auto"}, marks=pytest.mark.gpu),
        pytest.param({"device": "cuda", "attention": "hard"}, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_each_kind_of_training_learns(toy, settings):
    run = train_decoder(toy, patience=30, dropout=0.1, **QUICK | {"epochs": 12} | settings)
    history = Run.open(run).history()
    assert history[-1]["loss"] < history[0]["loss"] / 2
    scores = evaluate_run(run, split="test")
    said = [each["caption"] for each in json.loads(next(run.rglob("captions.json")).read_text())]
    true = [example.captions[0].split()[1:3] for example in Cache(toy).examples[-9:]]
    named = sum(word in text.split() for text, own in zip(said, true, strict=True) for word in own)
    assert scores["bleu1"] > 55
    assert named >= 10  # of 18 colours and animals; a model that does not look gets 6


def test_a_seed_decides_the_run_and_leaves_the_callers_generator_alone(toy):
    torch.manual_seed(5)
    before = torch.get_rng_state()
    first, again, other = (train_decoder(toy, epochs=2, seed=s, **QUICK) for s in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), before)
    assert len({first, again, other}) == 3
    assert outcome_of(first) == outcome_of(again) != outcome_of(other)


def test_validation_is_free_running(toy):
    """It equals greedy decoding of the stored weights, which sees no reference."""
    run = train_decoder(toy, epochs=5, **QUICK)
    best = [record for record in Run.open(run).history() if record["best"]][-1]
    scores = evaluate_run(run, beam=1, precision="float32", device="cpu")
    assert 0 < scores["cider"] == pytest.approx(best["val_cider"])
    assert scores["bleu4"] == pytest.approx(best["val_bleu4"])


def test_early_stopping_keeps_the_best_epoch(toy, monkeypatch):
    scores, weights = iter([1.0, 3.0, 2.0, 2.5, 9.0]), []

    def validate(self):
        weights.append(self._trained.model.decoder.E.weight.detach().clone())
        return {"val_bleu4": next(scores), "val_cider": 0.0, "val_loss": 0.0}

    monkeypatch.setattr(loop.Validation, "__call__", validate)
    run = Run.open(train_decoder(toy, epochs=9, patience=2, select="bleu4", **QUICK))
    assert [record["best"] for record in run.history()] == [True, True, False, False]
    assert torch.equal(run.best_weights()["decoder.E.weight"], weights[1])


def test_cider_picks_the_epoch_while_bleu_is_only_smoothing(toy, monkeypatch):
    pairs = [(2e-11, 1.7), (3e-11, 0.0), (1e-11, 2.0), (5.0, 1.0)]
    scores = ({"val_bleu4": bleu, "val_cider": cider, "val_loss": 0.0} for bleu, cider in pairs)
    monkeypatch.setattr(loop.Validation, "__call__", lambda self: next(scores))
    run = Run.open(train_decoder(toy, epochs=4, select="bleu4", **QUICK))
    assert [record["best"] for record in run.history()] == [True, False, True, True]


@pytest.mark.parametrize(("select", "best"), [("auto", 3), ("bleu4", 1), ("cider", 2), ("loss", 3)])
def test_select_picks_the_epoch(toy, monkeypatch, select, best):
    names = ("val_bleu4", "val_cider", "val_loss")
    scores = iter([(9.0, 1.0, 3.0), (1.0, 9.0, 2.0), (2.0, 2.0, 1.0), (3.0, 3.0, 4.0)])
    monkeypatch.setattr(
        loop.Validation, "__call__", lambda _: dict(zip(names, next(scores), strict=True))
    )
    history = Run.open(train_decoder(toy, epochs=4, select=select, **QUICK)).history()
    assert max(record["epoch"] for record in history if record["best"]) == best


@pytest.mark.parametrize(("limits", "images"), [({}, 9), ({"val_limit": 4}, 4), ({"limit": 5}, 5)])
def test_the_validation_loss_is_the_textbooks(toy, limits, images):
    run, cache = Run.open(train_decoder(toy, epochs=1, **limits, **QUICK)), Cache(toy)
    pairs = [
        (row, text)
        for row in cache.sample(cache.rows("val"), images)
        for text in cache.examples[row].captions
    ]
    captions = [run.vocabulary.target(text) for _, text in pairs]
    grids = Inputs.read(cache, [row for row, _ in pairs]).features
    loss = textbook.soft_loss(in_float64(load_trained(run, CPU).model), grids, captions, 0)
    assert run.history()[0]["val_loss"] == pytest.approx(loss.item() / sum(map(len, captions)))


def test_a_limit_samples_the_whole_split():
    names = [f"{kind}/{n}.jpg" for kind in ("cat", "dog") for n in range(20)]
    captions, splits = [[name[:3]] for name in names], ["train", "val"] * 20
    grids = np.random.default_rng(0).random((40, 1, 2))
    cache = write_cache(grids, names, captions, splits=splits, encoder="x")
    run = Run.open(train_decoder(cache, epochs=1, limit=10, **QUICK))
    assert set(run.vocabulary.words[4:]) == {"cat", "dog"}
    (rows,) = Caches(cache).validation_rows(run, trained_on(run, []))
    assert (len(rows), {names[row][:3] for row in rows}) == (10, {"cat", "dog"})


def test_validation_leaves_out_what_the_source_trained_on(toy_run, monkeypatch):
    moved = toy_cache(Path("moved.h5"), splits=["val"] * 2 + ["train"] * 50 + ["val"] * 8)
    read, rows = Caches.read, set()
    monkeypatch.setattr(Caches, "read", lambda *a: rows.update(a[1]) or read(*a))
    train_decoder(moved, init_from=toy_run, epochs=1)
    assert rows == set(range(2, 60))


def test_validation_batches_shrink_with_the_batch_size(toy, monkeypatch):
    start, sizes = Model.start, []
    monkeypatch.setattr(Model, "start", lambda *a: sizes.append(len(a[1]) * a[2]) or start(*a))
    train_decoder(toy, epochs=1, **QUICK | {"batch_size": 3})
    assert max(sizes) <= 4 * 3  # three times the batch size, rounded up to whole images


def test_an_epoch_draws_one_view_of_each_image():
    images = make_images(Path("images"), 4)
    rows = ["000.png,a dog,train", "001.png,a bird,train", "002.png,a cat,val"]
    images["captions"].write_text("\n".join(["image,caption,split", *rows]))
    caches = Caches(extract_features(**images, encoder=Patches(), augment=["crop"]))
    batches, seen = Batches(caches, corpus_of(caches)[0], 2, CPU, Ranks()), set()
    for (batch,) in map(batches.epoch, range(30)):
        for row, grid in zip(batch.rows.tolist(), batch.inputs.features, strict=True):
            views = caches.views_of(row)
            seen |= {(row, v) for v in views if grid.equal(caches.read([row], [v]).features[0])}
    assert seen == {(row, view) for row in (0, 1) for view in caches.views_of(row)}
    assert len(seen) > 2


def test_grids_that_stay_on_the_device_give_the_same_batches(toy, monkeypatch):
    caches = Caches(toy)
    corpus = corpus_of(caches, Settings(limit=20))[0]
    streamed = list(Batches(caches, corpus, 8, CPU, Ranks()).epoch(0))
    monkeypatch.setattr(resident_module, "_fits", lambda *_: True)
    resident = Batches(caches, corpus, 8, CPU, Ranks())
    monkeypatch.delattr(Caches, "read")
    for found, wanted in zip(resident.epoch(0), streamed, strict=True):
        torch.testing.assert_close(found.tensors(), wanted.tensors(), rtol=0, atol=0)


def test_hard_attention_cools_from_the_first_temperature_to_the_last(monkeypatch):
    model, settings = random_model(attention="hard", start_temperature=2, end_temperature=0.5)
    start, seen = Model.start, []
    monkeypatch.setattr(Model, "start", lambda *a: seen.append(a[3].temperature) or start(*a))
    batch = Batch(as_inputs(torch.randn(1, 3, 6)), as_targets([[[4, 2]]]), None, None)
    for progress in (0, 0.5, 1):
        Likelihood(settings)(model, batch, torch.tensor(progress))
    assert torch.stack(seen).tolist() == [2, 1, 0.5]


def test_only_the_commands_retune_the_allocator(toy, monkeypatch):
    import ctypes

    from show_attend_tell.shared.runtime import memory

    monkeypatch.setattr(memory, "_tuned", False)  # another test may have run a command in here
    loaded, load = [], ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda *a, **k: loaded.append(own := load(*a, **k)) or own)
    train_decoder(toy, epochs=1, **QUICK)
    assert not [library for library in loaded if {"mallopt", "madvise"} & vars(library).keys()]


def test_text_without_spaces_is_trained_as_characters_unless_told(toy_run):
    captions = [["一只狗在草地上跑"], ["一只猫在沙发上睡觉"], ["一只狗在睡觉"]]
    grids = np.random.default_rng(0).random((3, 3, 3, 8))
    cache = write_cache(grids, list("abc"), captions, encoder="toy", channels_first=False)
    for given, wanted in (
        ({}, "chars"),
        ({"init_from": toy_run}, "chars"),
        ({"tokenizer": "words"}, "words"),
    ):
        assert (
            Run.open(train_decoder(cache, epochs=1, **given, **QUICK)).settings.tokenizer == wanted
        )


def test_tensorboard_gets_the_curves_and_some_captions(toy):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train_decoder(toy, epochs=2, tensorboard=True, **QUICK)
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    wanted = [(r["epoch"], pytest.approx(r["val_loss"])) for r in Run.open(run).history()]
    assert [(event.step, event.value) for event in events.Scalars("val_loss")] == wanted
    assert (
        events.Tensors("captions/text_summary")[-1]
        .tensor_proto.string_val[0]
        .startswith(b"    42.jpg: ")
    )


def test_the_vocabulary_comes_from_the_training_split_alone():
    splits = ["train", "restval", "val", "test"]
    cache = write_cache(
        np.arange(32).reshape(4, 4, 2),
        list("abcd"),
        [[s] for s in splits],
        splits=splits,
        encoder="x",
    )
    for restval, words in (True, ["restval", "train"]), (False, ["train"]):
        run = train_decoder(cache, epochs=1, restval=restval, **QUICK)
        assert Run.open(run).vocabulary.words[4:] == words
    assert evaluate_run(run, split="test")["bleu1"] < 1e-6


def test_silent_channels_standardise_to_ordinary_values():
    grids = np.random.default_rng(0).normal(2, 3, (40, 50, 3))
    grids[..., 1:] = 0
    grids[0, 0, 2] = 1e-3
    cache = Caches(write_cache(grids, list(map(str, range(40))), [["a"]] * 40, encoder="x"))
    mean, deviation = feature_statistics(cache, list(range(40)))
    assert (mean[0].item(), deviation[0].item()) == pytest.approx((2, 3), abs=0.15)
    assert ((torch.tensor([0, 0, 1]) - mean) / deviation).abs().max() < 20


def test_a_loss_of_nan_stops_and_keeps_the_last_good_epoch(toy, monkeypatch):
    step = loop.Update.__call__

    def poisoned(self, batch, progress):
        step(
            self,
            batch._replace(
                inputs=as_inputs(batch.inputs.features * (torch.nan if progress > 0.7 else 1))
            ),
            progress,
        )

    with monkeypatch.context() as patch:
        patch.setattr(loop.Update, "__call__", poisoned)
        with pytest.raises(SatError, match="NaN or infinite in epoch 3"):
            train_decoder(toy, out="run", epochs=3, **QUICK)
    assert "unfinished" in evaluate_run("run")["signature"]
    train_decoder(out="run", resume=True, device="cpu")
    assert outcome_of(Path("run")) == outcome_of(train_decoder(toy, epochs=3, **QUICK))


@pytest.mark.parametrize(("row", "value"), [(41, np.nan), (45, -np.inf)])
def test_a_damaged_grid_is_named_and_the_learning_rate_is_not_blamed(toy, row, value):
    with h5py.File(shutil.copy(toy, "feats.h5"), "r+") as file:
        file["features"][row, 1, 1, 1] = value
    with pytest.raises(SatError, match=f"feats.h5 is damaged: the features of {row}.jpg"):
        train_decoder(epochs=1, **QUICK)


def test_an_epoch_holds_each_caption_once_in_batches_of_like_length():
    random = np.random.default_rng(0)
    counts = [30, *random.integers(1, 6, 299)]
    captions = [
        [f"{f'p{row} ' * (1 + row % 20)} c{n}" for n in range(c)] for row, c in enumerate(counts)
    ]
    splits = ["train"] * 298 + ["val", "test"]
    grids = np.arange(300).reshape(300, 1, 1)
    cache = Caches(
        write_cache(grids, list(map(str, range(300))), captions, splits=splits, encoder="x")
    )
    corpus, vocabulary = corpus_of(cache)
    batches = Batches(cache, corpus, 32, CPU, Ranks())
    seen, places = [], 0
    for batch in batches.epoch(0):
        assert batch.all_words == batch.targets.count_nonzero()
        places += len(batch.targets) * int(batch.targets[0].count_nonzero())
        for grid, own in zip(
            batch.inputs.features, batch.targets.permute(1, 2, 0).tolist(), strict=True
        ):
            seen += [(int(grid), words_of(vocabulary, ids)) for ids in own if any(ids)]
    assert sorted(seen) == sorted((r, c.split()) for r in range(298) for c in captions[r])
    assert places < 1.1 * sum(len(words) + 1 for _, words in seen)


def test_init_from_keeps_the_rows_of_the_words_both_know(toy_run):
    other = toy_cache(Path("other.h5"), animals=("zebra", "dog", "ant"))
    run = Run.open(
        train_decoder(other, init_from=toy_run, keep_words=False, epochs=1, learning_rate=0)
    )
    source = Run.open(toy_run)
    ours, theirs = run.best_weights(), source.best_weights()
    assert run.settings.hidden_size == source.settings.hidden_size != Settings().hidden_size
    assert run.vocabulary.words != source.vocabulary.words
    for name in ("decoder.E.weight", "decoder.L_o.weight", "decoder.L_o.bias"):
        for word in ("dog", "red", "<end>"):
            assert torch.equal(
                ours[name][run.vocabulary.ids[word]], theirs[name][source.vocabulary.ids[word]]
            )
    assert torch.equal(ours["decoder.U.weight"], theirs["decoder.U.weight"])
    assert torch.equal(ours["feature_mean"], theirs["feature_mean"])


def test_fine_tuning_adds_to_the_words_known(toy_run):
    known = Run.open(toy_run).vocabulary.words
    zoo = toy_cache(Path("zoo.h5"), animals=("zebra", "dog", "ant"))
    second = train_decoder(zoo, init_from=toy_run, epochs=1)
    assert Run.open(second).vocabulary.words == [*known, "ant", "zebra"]
    farm = toy_cache(Path("farm.h5"), animals=("hen", "hen", "hen"))
    third = train_decoder(farm, init_from=second, max_words=len(known), epochs=1)
    assert Run.open(third).vocabulary.words == [*known, "ant", "zebra", "hen"]


def test_init_from_refuses_other_features_and_other_sizes(toy, toy_run):
    with pytest.raises(SatError, match="encoder arrays:toy against arrays:other"):
        train_decoder(toy_cache(Path("other.h5"), encoder="other"), init_from=toy_run)
    with pytest.raises(SatError, match="has other sizes"):
        train_decoder(toy, init_from=toy_run, hidden_size=5)
    assert list(Path("runs").iterdir()) == [toy_run.relative_to(Path.cwd())]


def test_a_run_finds_its_cache_after_both_have_moved():
    train_decoder(toy_cache(Path("here/feats.h5")), out="here/run", epochs=1, **QUICK)
    shutil.move("here", "there")
    assert evaluate_run("there/run")["images"] == 9
    assert Run.open(Path("there/run")).caches[0].features[0] == "../feats.h5"


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_weight_decay_is_decoupled_and_spares_biases(name):
    layer = torch.nn.Linear(3, 2)
    before = [parameter.detach().clone() for parameter in layer.parameters()]
    optimizer = Optimizer(layer, Settings(optimizer=name, weight_decay=0.5), CPU)
    optimizer.set_rate(0.1)
    (0 * layer(torch.ones(3)).sum()).backward()
    optimizer.step()
    torch.testing.assert_close(list(layer.parameters()), [0.95 * before[0], before[1]])


@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [("adam", torch.optim.AdamW, {}), ("rmsprop", torch.optim.RMSprop, {"alpha": 0.95})],
)
def test_the_optimizer_takes_the_steps_of_torchs_class(name, reference, options):
    layer, twin = (torch.manual_seed(0) and torch.nn.Linear(3, 2) for _ in range(2))
    optimizer = Optimizer(layer, Settings(optimizer=name, weight_decay=0), CPU)
    optimizer.set_rate(0.1)
    torchs = reference(twin.parameters(), lr=0.1, weight_decay=0, **options)
    for x in torch.randn(4, 3):
        for module, stepper in ((layer, optimizer), (twin, torchs)):
            module.zero_grad()
            module(x).square().sum().backward()
            stepper.step()
    torch.testing.assert_close(layer.state_dict(), twin.state_dict())


def test_training_does_not_import_torchs_compiler(toy):
    script = f"""
import sys, show_attend_tell
show_attend_tell.train_decoder({str(toy)!r}, epochs=1, **{QUICK})
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_embeddings_learn_faster_and_decay_no_faster():
    layers = torch.nn.Sequential(torch.nn.Embedding(2, 1), torch.nn.Linear(1, 1, bias=False))
    optimizer = Optimizer(layers, Settings(embedding_boost=5, weight_decay=0.5), CPU)
    optimizer.set_rate(0.1)
    for weight in layers.parameters():
        weight.grad = torch.ones_like(weight.data.fill_(1))
    optimizer.step()
    assert [w.mean().item() for w in layers.parameters()] == pytest.approx([0.45, 0.85])


@pytest.mark.parametrize(
    ("schedule", "points"),
    [("one-cycle", (0.05, 0.1, 0.7, 1)), ("linear", (0.025, 0.05, 0.7625, 1))],
)
def test_a_schedule_rises_then_falls_to_zero(schedule, points):
    rates = [learning_rate(Settings(learning_rate=1, schedule=schedule), p) for p in points]
    assert rates == pytest.approx([0.5, 1, 0.25, 0])


def test_word_dropout_hides_its_share_of_real_words_from_the_decoder():
    (model, settings), fed = random_model(word_dropout=0.3), []
    model.embed = lambda words: fed.append(words) or model.decoder.embed(words)
    targets = as_targets([[[4] * 9 + [2], [5, 2]]] * 100)
    Likelihood(settings)(model, Batch(as_inputs(torch.randn(100, 3, 6)), targets, None, None), None)
    true = words_fed(targets)
    assert torch.equal(fed[0][true < 4], true[true < 4])
    assert (fed[0][true >= 4] == 3).float().mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 0}, "epochs should be greater than or equal to 1"),
        ({"epochs": True}, "epochs should be a valid integer"),
        ({"dropout": float("nan")}, "dropout should be a finite number"),
        ({"attention": "firm"}, "'soft', 'hard' or 'none'"),
        ({"epoch": 3}, "Did you mean epochs"),
        ({"min_count": 10**6}, "No word occurs often enough"),
        ({"device": "cuda:99"}, "no NVIDIA GPU|no cuda:99"),
        ({"objective": "self-critical"}, "--init-from"),
    ],
    ids=str,
)
def test_bad_settings_are_refused_before_a_folder_is_made(toy, settings, message):
    with pytest.raises(SatError, match=message):
        train_decoder(toy, **settings)
    assert not Path("runs").exists()
