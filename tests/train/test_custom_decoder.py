"""The decoders in the docs, run as they are printed there."""

import importlib
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from model_inputs import as_inputs
from support import QUICK, ROOT

from show_attend_tell import SatError, compare_runs, evaluate_run, train_decoder, train_recipe
from show_attend_tell.shared.model.model import load_trained
from show_attend_tell.shared.store.run import Run
from show_attend_tell.train.command import main

pytestmark = pytest.mark.usefixtures("without_java")
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "tests/decoders")])
    yield
    for module in ("normed", "mine"):
        sys.modules.pop(module, None)


def save_example(module):
    page = (ROOT / "docs/decoders.md").read_text(encoding="utf-8")
    (code,) = re.findall(rf"```python\n(# {module}\.py\n.*?)```", page, re.DOTALL)
    assert len(code.splitlines()) < 40
    Path(f"{module}.py").write_text(code, encoding="utf-8")


@pytest.mark.parametrize(
    "decoder",
    ["released_gru:GRUDecoder", "released_dot_product:DotProductDecoder"],
)
def test_it_trains_and_is_imported_only_when_asked(toy, decoder):
    module = decoder.partition(":")[0]
    run = train_decoder(toy, decoder=decoder, epochs=15, patience=15, dropout=0, **QUICK)
    del sys.modules[module]

    for load in (
        lambda: evaluate_run(run),
        lambda: evaluate_run(run, decoder="another:Class"),
        lambda: train_decoder(out=run, resume=True, epochs=20),
        lambda: train_decoder(toy, init_from=run),
    ):
        with pytest.raises(SatError, match=f"add --decoder {decoder}"):
            load()
    assert module not in sys.modules
    assert evaluate_run(run, decoder=decoder)["bleu2"] > 70


def test_self_critical_training_raises_its_reward(toy):
    settings = QUICK | {"decoder": "released_gru:GRUDecoder"}
    start = train_decoder(toy, epochs=3, **settings)
    settings |= {"objective": "self-critical", "learning_rate": 0.01, "epochs": 8, "patience": 8}
    history = Run.open(train_decoder(toy, init_from=start, **settings)).history()
    assert -history[-1]["loss"] > 1.3 * -history[0]["loss"] > 0


def test_a_replaced_layer_trains_and_options_are_swept(toy):
    save_example("normed")
    page = (ROOT / "docs/decoders.md").read_text(encoding="utf-8")
    Path("eps.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    folders = train_recipe("eps.toml", toy, epochs=1, **QUICK)
    assert [folder.name for folder in folders] == ["eps=1e-05", "eps=0.001"]
    layer = load_trained(Run.open(folders[1]), CPU, "normed:NormedContext").model.decoder.Z[0]
    assert layer.eps == 1e-3
    assert layer.bias.abs().min() > 0  # it began at zero


def variant(body):
    """The released GRU, with some of it overridden."""
    head = "from released_gru import *\n\nclass Mine(GRUDecoder):\n"
    Path("mine.py").write_text(head + textwrap.indent(body, "    "))
    sys.modules.pop("mine", None)
    shutil.rmtree("__pycache__", ignore_errors=True)
    importlib.invalidate_caches()
    return "mine:Mine"


def test_options_and_the_vocabulary_reach_the_constructor(toy):
    decoder = variant(
        "def __init__(self, settings, words, channels, vocabulary, depth=1, file='', on=False):\n"
        "    super().__init__(settings, words, channels)\n"
        "    self.got = vocabulary, depth, file, on\n"
    )
    line = f"--features {toy} --out run --epochs 1 --hidden-size 8 --decoder {decoder}".split()
    options = [f"--decoder-option={each}" for each in ("depth=2", "file=a=b.txt", "on=true")]
    assert CliRunner().invoke(main, [*line, *options]).exit_code == 0
    run = Run.open(Path("run"))
    got = load_trained(run, CPU, decoder).model.decoder.got
    assert got == (run.vocabulary.words, 2, "a=b.txt", True)
    with pytest.raises(SatError, match="'deep'. Its options, .* are: depth, file, on"):
        train_decoder(toy, decoder=decoder, decoder_options={"deep": 2})
    with pytest.raises(SatError, match="decoder_options does not apply.*a custom --decoder"):
        train_decoder(toy, decoder_options={"depth": 2})


def test_an_error_in_one_runs_code_stops_no_other_and_a_flags_list_is_no_sweep(toy):
    decoder = variant(
        "def __init__(self, *arguments, heads, sizes, vocabulary=None):\n"
        "    super().__init__(*arguments)\n"
        "    assert sizes == [1, 2] and 'dog' in vocabulary\n"
        "    self.sequence = nn.MultiheadAttention(8, heads)  # a layer, not the method\n"
    )
    Path("r.toml").write_text("epochs = 1\n[decoder_options]\nheads = [3, 4]")
    with pytest.raises(SatError, match=r"1 of 2 runs failed.\n.*heads=3: \w+Error"):
        train_recipe("r.toml", toy, decoder=decoder, decoder_options={"sizes": [1, 2]}, **QUICK)
    assert len(Run.open(Path("runs/r/heads=4")).history()) == 1


def test_runs_of_different_code_are_not_seeds_of_one(toy):
    runs = [
        train_decoder(toy, decoder=variant(f"size = {n}"), seed=n, epochs=1, **QUICK)
        for n in (0, 1)
    ]
    rows = compare_runs(runs, decoder="mine:Mine")["rows"]
    assert [list(row["settings"]) for row in rows] == [["decoder_code"]] * 2


STEP = "def step(self, *a):\n    step = super().step(*a)\n    return "


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def start(self, g):\n    return g", r"start must return a pair"),
        ("def start(self, g):\n    return g, g[:, 0]", r"start must give its state as a tuple"),
        (STEP + "step._replace(state=step.output)", r"step must give its state as a tuple"),
        (STEP + "tuple(step)", r"step must return Step\(state, output\), not a tuple"),
        (
            STEP + "step._replace(output=step.output.flatten(0, 1))",
            r"its output as \(images, captions, ...\) = \(2, 3, ...\), not \(6, 24\)",
        ),
        (STEP + "step._replace(alpha=step.alpha[..., None])", r"alpha as .*not \(2, 3, 9, 1\)"),
        (
            "def logits(self, o, p):\n    return o",
            r"logits must give its result as \(rows, words\)",
        ),
        ("def embed(self, w):\n    return w @ w", r"embed failed at .*mine.py, line 5"),
        ("def step(self, memory, state, word):\n    pass", r"step failed.*4 positional"),
        (
            "def logits(self, o, p):\n    return "
            "super().logits(o, p) * (1 if self.training else torch.nan)",
            "logits gives NaN or infinity outside training",
        ),
        (
            "def logits(self, o, p):\n    return super().logits(nn.functional.dropout(o, 0.5), p)",
            "logits draws random numbers outside training",
        ),
        (
            "def losses(self, m, whole, c):\n    return whole.output.sum()",
            "losses must return a dict",
        ),
        ("def sequence(self, m, s, w, live):\n    return Step(s, w)", "must give what step gives"),
    ],
)
def test_a_broken_contract_is_named_before_a_folder_is_made(toy, body, message):
    with pytest.raises(SatError, match=f"mine:Mine.*{message}"):
        train_decoder(toy, decoder=variant(body), **QUICK)
    assert not Path("runs").exists()


def test_a_subclass_of_the_lstm_can_use_hard_attention_and_no_other_decoder_can(toy):
    save_example("normed")
    run = train_decoder(toy, decoder="normed:NormedContext", attention="hard", epochs=1, **QUICK)
    model = load_trained(Run.open(run), CPU, "normed:NormedContext").model
    assert model.start(as_inputs(torch.zeros(1, 9, 8)), 1)[0].policy is not None
    with pytest.raises(SatError, match="not a subclass of LSTMDecoder"):
        train_decoder(toy, decoder="released_gru:GRUDecoder", attention="hard")


def test_changed_code_is_not_called_finished(toy, capsys):
    settings = {"out": "run", "epochs": 1, **QUICK}
    train_decoder(toy, decoder=variant("size = 1"), **settings)
    train_decoder(toy, decoder=variant("size = 1"), **settings)
    with pytest.raises(SatError, match="the code of mine:Mine has changed"):
        train_decoder(toy, decoder=variant("size = 2"), **settings)
    train_decoder(out="run", decoder="mine:Mine", resume=True)
    assert "The code of mine:Mine has changed" in capsys.readouterr().err


def test_init_from_names_the_new_weights_and_needs_a_shared_one(toy, toy_run, capsys):
    save_example("normed")
    train_decoder(toy, decoder="normed:NormedContext", init_from=toy_run, epochs=1)
    assert "Z.0.weight, Z.0.bias, Z.1.weight" in capsys.readouterr().err
    for other in ({"decoder": "released_gru:GRUDecoder"}, {"architecture": "transformer"}):
        with pytest.raises(SatError, match="shares no weight"):
            train_decoder(toy, init_from=toy_run, **other)


@pytest.mark.parametrize(
    ("decoder", "message"),
    [
        ("nowhere:Class", "Cannot import"),
        ("json", "module:Class"),
        ("json:loads", "torch.nn.Module"),
        ("torch.nn:GRU", "has no method start"),
    ],
)
def test_a_wrong_name_is_explained(toy, decoder, message):
    with pytest.raises(SatError, match=message):
        train_decoder(toy, decoder=decoder)
