import pytest
import torch
from model_inputs import as_inputs
from support import QUICK, QUICK_TRANSFORMER, corpus_of, random_model

from show_attend_tell import SatError, train_decoder
from show_attend_tell.shared.model.model import load_trained
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.store.run import Run
from show_attend_tell.train.inputs import batches, resident
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.objectives.likelihood import Likelihood
from show_attend_tell.train.steps import update
from show_attend_tell.train.steps.graphs import Graphs, _Graph


def batch(number, steps):
    return Batch(
        as_inputs(torch.full((1, 1, 1), number)),
        torch.zeros(steps, 1, 1),
        torch.zeros(1),
        torch.ones(()),
    )


def test_each_batch_is_run_once_whether_eagerly_or_replayed():
    ran, captured = [], []
    replayed = Graphs()

    def capture(step, fixed):
        captured.append(len(fixed.targets))
        return _Graph(lambda: ran.append(int(fixed.inputs.features)), fixed, None)

    replayed._capture = capture
    for number, steps in enumerate([4, 8, 4, 4, 12, 8, 4]):
        replayed(lambda batch: ran.append(int(batch.inputs.features)), batch(number, steps))
    assert (ran, captured) == (list(range(7)), [4, 8])


def test_a_failed_capture_falls_back_with_one_note(capsys):
    ran = []
    replayed = Graphs()

    def capture(step, fixed):
        raise RuntimeError("not permitted")

    replayed._capture = capture
    for number in range(4):
        replayed(lambda batch: ran.append(int(batch.inputs.features)), batch(number, 4))
    assert ran == [0, 1, 2, 3]
    assert capsys.readouterr().err.count("without graphs") == 1


def test_a_failed_capture_reports_its_first_cause_on_any_rank(monkeypatch, capsys):
    def capture(*_):
        try:
            raise RuntimeError("operation not permitted when stream is capturing")
        finally:
            raise RuntimeError("operation failed due to a previous error")

    monkeypatch.setenv("RANK", "1")
    graphs = Graphs()
    graphs._capture = capture
    for number in range(2):
        graphs(len, batch(number, 4))
    assert "not permitted when stream is capturing" in capsys.readouterr().err


def test_long_captions_need_few_graphs():
    lengths = {steps: batches.round_up_steps(steps) for steps in range(1, 257)}
    assert all(steps <= rounded <= 1.25 * steps + 3 for steps, rounded in lengths.items())
    assert len(set(lengths.values())) == 20


def test_a_capture_that_breaks_the_device_names_the_way_out():
    def broken(*_):
        raise RuntimeError("offset increment outside graph capture")

    graphed = Graphs()
    graphed._capture = broken
    graphed(lambda batch: None, batch(0, 4))
    with pytest.raises(SatError, match="offset increment.*again with --no-graphs"):
        graphed(lambda batch: broken(), batch(1, 4))


def test_float16_survives_an_empty_first_batch_and_half_a_step(toy, toy_run, monkeypatch):
    """As on a rank that has no share, and after a failed capture."""
    monkeypatch.setattr(update, "product_dtype", lambda device, precision: torch.float16)
    run, cache, cpu = Run.open(toy_run), Caches(toy), torch.device("cpu")
    model, corpus = load_trained(run, cpu, None).model, corpus_of(cache)[0]
    step = update.Update(model, Likelihood(run.settings), run.settings, Ranks())
    full = next(batches.Batches(cache, corpus, 20, cpu, Ranks()).epoch(0))
    step(full._replace(rows=full.rows[:0]), 0.5)
    with monkeypatch.context() as patch:
        patch.setattr(update, "_clip", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            step(full, 0.5)
    before = model.decoder.L_o.bias.clone()
    step(full, 0.5)
    assert 0 < (model.decoder.L_o.bias - before).abs().max() < 0.1


def first_batches(toy):
    cache = Caches(toy)
    epoch = batches.Batches(cache, corpus_of(cache)[0], 20, torch.device("cpu"), Ranks()).epoch(0)
    first = next(epoch)
    return [first._replace(inputs=as_inputs(first.inputs.features + shift)) for shift in range(4)]


def update_of(ranks=None, **settings):
    model, settings = random_model(words=20, channels=8, **{"precision": "float32"} | settings)
    return update.Update(model, Likelihood(settings), settings, ranks or Ranks())


@pytest.mark.parametrize(("limit", "dtype"), [(0.1, "float32"), (1e3, "float32"), (0.1, "float16")])
def test_clipping_shortens_only_a_gradient_past_the_limit(toy, monkeypatch, limit, dtype):
    """In float16 the limit is on the true gradient, not on the scaled one."""
    batch, free = first_batches(toy)[0], update_of(clip=0)
    monkeypatch.setattr(update, "product_dtype", lambda *_: getattr(torch, dtype))
    clipped = update_of(clip=limit)
    clipped._scaler._init_scale = 256  # or the first steps would overflow
    seen = []
    for step in (free, clipped):
        step(batch, 0.5)
        seen.append(torch.cat([weight.grad.flatten() for weight in step.model.parameters()]))
    assert 0.1 < seen[0].norm() < 1e3
    wanted = seen[0] * min(1, limit / seen[0].norm())
    assert (seen[1] - wanted).norm() < (0.02 if dtype == "float16" else 1e-4) * wanted.norm()


def test_under_ranks_a_graph_holds_the_gradients_and_not_their_exchange(toy, monkeypatch):
    events = []

    def capture(work, fixed):
        def replay():
            """As a graph does, it writes into tensors and leaves Python's references alone."""
            before = [weight.grad for weight in graphed.model.parameters()]
            events.append("replay begins")
            work(fixed)
            events.append("replay ends")
            for weight, gradient in zip(graphed.model.parameters(), before, strict=True):
                weight.grad = gradient

        return _Graph(replay, fixed, None)

    monkeypatch.setattr(Ranks, "add_up", lambda _, message: events.append("exchange"))
    alone, graphed = update_of(), update_of(Ranks(0, 2))
    graphed._graphs = Graphs()
    graphed._graphs._capture = capture
    for each in first_batches(toy):
        alone(each, 0.5)
        graphed(each, 0.5)
    assert events == ["exchange", *["replay begins", "replay ends", "exchange"] * 3]
    torch.testing.assert_close(graphed.model.state_dict(), alone.model.state_dict())
    torch.testing.assert_close(graphed.reported, alone.reported)


def test_it_says_how_steps_will_be_run():
    assert (
        update_of().prepare(as_inputs(torch.zeros(2, 9, 8)))
        == "cpu, float32, CPU kernels, no graphs"
    )


def losses(toy, **settings):
    run = Run.open(train_decoder(toy, **{"epochs": 3, "dropout": 0, "word_dropout": 0} | settings))
    return [record[name] for record in run.history() for name in ("loss", "val_loss")]


@pytest.mark.gpu
@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("settings", [QUICK, QUICK_TRANSFORMER], ids=["lstm", "transformer"])
def test_graphs_follow_eager_training_which_follows_the_cpus(toy, monkeypatch, settings, fits):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(g) or replay(g))
    monkeypatch.setattr(resident, "_fits", lambda *_: fits)
    eager = losses(toy, **settings | {"device": "cuda", "graphs": False})
    assert not replays
    assert eager == pytest.approx(losses(toy, **settings), rel=0.02)
    assert losses(toy, **settings | {"device": "cuda"}) == pytest.approx(eager, rel=0.005)
    assert replays


@pytest.mark.gpu
def test_torchs_own_triton_product_is_off_since_it_needs_a_c_compiler():
    overrides = pytest.importorskip("torch.backends.python_native")
    choose_device("cuda")
    assert overrides.is_operation_disabled("bmm")


@pytest.mark.gpu
def test_self_critical_graphs_follow_eager_training(toy, monkeypatch):
    start = train_decoder(toy, epochs=3, **QUICK)
    settings = {"init_from": start, "objective": "self-critical", "epochs": 2, "device": "cuda"}
    settings |= {"batch_size": 35, "learning_rate": 0.005, "precision": "float32"}
    replayed, replay = set(), torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replayed.add(id(g)) or replay(g))
    eager, graphed = (
        [each["loss"] for each in Run.open(train_decoder(toy, graphs=on, **settings)).history()]
        for on in (False, True)
    )
    assert graphed == pytest.approx(eager, rel=1e-3)
    assert len(replayed) >= 2  # one graph samples, and another updates


@pytest.mark.gpu
def test_a_graph_that_ends_at_the_gradients_follows_eager_training(toy, monkeypatch, capsys):
    """That is the graph of several ranks, and of RMSprop in float16."""
    monkeypatch.setattr(update, "product_dtype", lambda *_: torch.float16)
    settings = QUICK | {"device": "cuda", "optimizer": "rmsprop", "learning_rate": 0.002}
    eager = losses(toy, **settings | {"graphs": False})
    assert losses(toy, **settings) == pytest.approx(eager, rel=0.02)
    assert "without graphs" not in capsys.readouterr().err
