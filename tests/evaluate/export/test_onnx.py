"""Each export takes seconds, so one run of each kind answers for several things."""

import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from model_inputs import as_inputs
from support import QUICK, QUICK_TRANSFORMER, ROOT, Patches
from torch import nn

from show_attend_tell import Captioner, SatError, Step, train_decoder
from show_attend_tell.evaluate.export import folder
from show_attend_tell.evaluate.export.folder import export_run
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.shared.model.model import load_trained
from show_attend_tell.shared.model.search.decoding import decode
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import GENERAL, Run
from show_attend_tell.shared.text.tokenizer import SPECIAL_TOKENS, Vocabulary

pytest.importorskip("onnxscript")
EXAMPLE = str(ROOT / "examples/caption_onnx.py")


@dataclass(frozen=True)
class Seen:
    grids: torch.Tensor


class Own(nn.Module):
    """With a memory of its own class, `len`, a state that grows, and no attention."""

    def __init__(self, settings, words, channels):
        super().__init__()
        self.embedding, self.see = nn.Embedding(words, 256), nn.Linear(channels, 256)
        self.out = nn.Linear(256, words)

    def start(self, grids):
        return Seen(grids), (grids.new_zeros(len(grids), 1, 256),)

    def embed(self, words):
        return self.embedding(words)

    def step(self, memory, state, word, live):
        said = torch.cat([state[0], word[:, :, None]], 2)
        seen = self.see(memory.grids.amax(1)).view(len(word), 1, -1)
        return Step((said,), (said.mean(2) + word + seen).tanh())

    def logits(self, output, previous):
        return self.out(output)


class Untraceable(Own):
    def step(self, memory, state, word, live):
        return super().step(memory, state, word * (1 + torch.compiler.is_exporting()), live)


def trained(shapes_run, **settings):
    return train_decoder(Run.open(shapes_run).features_path(), epochs=3, **settings)


def images_of(shapes_run):
    return sorted((shapes_run.parent / "photos").rglob("*.png"))[:12]


@pytest.mark.parametrize(
    "settings",
    [QUICK | {"attention": "hard"}, QUICK_TRANSFORMER | {"tokenizer": "chars"}],
    ids=["hard", "transformer"],
)
def test_the_example_gives_torchs_captions_and_attention(shapes_run, settings, tmp_path):
    run = trained(shapes_run, **settings)
    out = export_run(run, out="out", onnx=True, encoder=Patches())
    ours = Captioner(run, encoder=Patches(), precision="float32")
    theirs = runpy.run_path(EXAMPLE)["Captioner"](out)
    for photo in images_of(shapes_run):
        wanted, (text, attention) = ours.caption(photo), theirs.caption(photo)
        assert text == wanted.text
        np.testing.assert_allclose(attention, wanted.attention, atol=1e-3)
    everything = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    for place in (tmp_path, ROOT, sys.prefix):
        assert str(place).encode() not in everything
    assert "caption_onnx.py" in (out / "README.md").read_text("utf-8")
    assert "caption_onnx.py" not in (export_run(out, out="plain") / "README.md").read_text("utf-8")


def test_the_example_avoids_repeats_as_general_does(monkeypatch):
    """SigLIP is too large for a test, so the grids are seeded, and its encoder is never run."""
    run = Run.open(GENERAL)
    general = load_trained(run, torch.device("cpu"))
    noise = torch.randn(12, 1, 768, generator=torch.Generator().manual_seed(0))
    grids = general.model.feature_mean + general.model.feature_deviation * noise.expand(-1, 196, -1)
    stand_in = Encoder(nn.Conv2d(3, 768, 16, 16), torch.device("cpu"), precision="float32")
    monkeypatch.setattr(folder, "encoder_of", lambda *_: stand_in)
    example = runpy.run_path(EXAMPLE)
    theirs = example["Captioner"](export_run("general", out="out", onnx=True))
    starts = (example["run"](theirs.start, {"grids": grid[None].numpy()}) for grid in grids)
    found = [general.model.tokenizer.decode(theirs.search(start)[0]) for start in starts]
    avoiding, allowing = (
        [
            each.text
            for each in decode(
                [general], [as_inputs(grids)], Decoding(repeats=rule, precision="float32")
            )
        ]
        for rule in ("avoid", "allow")
    )
    assert found == avoiding != allowing


def test_a_decoder_of_ones_own_in_8_bits_from_the_command_line(shapes_run, monkeypatch, capsys):
    name, photo = "test_onnx:Own", images_of(shapes_run)[0]
    run = trained(shapes_run, decoder=name, precision="float32", learning_rate=0.02)
    with pytest.raises(SatError, match=f"add --decoder {name}"):
        export_run(run, out="out", onnx=True, encoder=Patches())
    out = export_run(run, out="out", int8=True, encoder=Patches(), decoder=name)
    wanted = Captioner(run, encoder=Patches(), decoder=name, precision="float32").caption(photo)
    assert (out / "onnx/step.onnx.data").stat().st_size < (
        run / "best.safetensors"
    ).stat().st_size / 2
    monkeypatch.setattr(sys, "argv", [EXAMPLE, str(out), str(photo)])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out == f"{photo}\t{wanted.text}\n"


def test_files_that_differ_from_torch_are_not_published(shapes_run):
    name = "test_onnx:Untraceable"
    run = trained(shapes_run, decoder=name, precision="float32")
    with pytest.raises(SatError, match="step.onnx and torch differ in log_p"):
        export_run(run, out="share/out", onnx=True, encoder=Patches(), decoder=name)
    assert list(Path("share").iterdir()) == []


@pytest.mark.parametrize(
    ("unit", "words"), [("words", ["'s", "it", "n't", "2.5", "."]), ("chars", [" ", "猫", "a"])]
)
def test_joined_pieces_are_the_tokenizers_text(unit, words, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    from show_attend_tell.evaluate.export.onnx_files import _pieces

    vocabulary = Vocabulary([*SPECIAL_TOKENS, *words], unit)
    pieces = _pieces(vocabulary)
    for ids in np.random.default_rng(0).integers(4, len(vocabulary), (200, 4)).tolist():
        assert "".join(pieces[index] for index in ids).strip() == vocabulary.decode(ids)
