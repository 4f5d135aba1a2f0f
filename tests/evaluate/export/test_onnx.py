"""The ONNX files give torch's captions. An export takes seconds, so each run combines options."""

import json
import runpy
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from imagecodecs import png_encode
from model_inputs import as_inputs
from PIL import Image
from support import QUICK, QUICK_TRANSFORMER, ROOT, Patches
from templates import photograph
from torch import nn

from show_attend_tell import Captioner, SatError, Step, extract_features, train_decoder, write_cache
from show_attend_tell.evaluate.export.folder import export_run
from show_attend_tell.evaluate.export.onnx_settings import onnx_settings
from show_attend_tell.extract.resizing import image_mask, resize_image
from show_attend_tell.shared.model.model import load_trained
from show_attend_tell.shared.model.search.decoding import decode
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import GENERAL
from show_attend_tell.shared.text.as_written import (
    WrittenVocabulary,
    split_as_written,
    written_words,
)
from show_attend_tell.shared.text.tokenizer import SPECIAL_TOKENS, Vocabulary
from show_attend_tell.shared.text.writing import Writing

pytest.importorskip("onnxscript")
EXAMPLE = str(ROOT / "examples/caption_onnx.py")


@dataclass(frozen=True)
class Seen:
    grids: torch.Tensor


class Custom(nn.Module):
    """A decoder with a custom memory class, a call to `len`, a growing state and no attention."""

    def __init__(self, settings, words, channels):
        super().__init__()
        self.embedding, self.see = nn.Embedding(words, 256), nn.Linear(channels, 256)
        self.out = nn.Linear(256, words)

    def start(self, grids):
        return Seen(grids), (grids.new_zeros(len(grids), 1, 256),)

    def embed(self, words):
        return self.embedding(words)

    def step(self, memory, state, word, live):
        history = torch.cat([state[0], word[:, :, None]], 2)
        seen = self.see(memory.grids.amax(1)).view(len(word), 1, -1)
        return Step((history,), (history.mean(2) + word + seen).tanh())

    def logits(self, output, previous):
        return self.out(output)


class Untraceable(Custom):
    def step(self, memory, state, word, live):
        return super().step(memory, state, word * (1 + torch.compiler.is_exporting()), live)


def trained(shapes_run, **settings):
    return train_decoder(Run.open(shapes_run).features_path(), epochs=3, **settings)


def images_of(shapes_run):
    return sorted((shapes_run.parent / "photos").rglob("*.png"))[:12]


def example():
    return runpy.run_path(EXAMPLE)


def assert_same(found, wanted):
    text, attention = found
    assert text == wanted.text
    np.testing.assert_allclose(attention, wanted.attention, atol=1e-3)


@pytest.fixture(scope="module")
def hard_export(shapes_run, tmp_path_factory):
    root = tmp_path_factory.mktemp("hard")
    run = trained(shapes_run, out=root / "run", attention="hard", **QUICK)
    return export_run(run, out=root / "out", onnx=True, encoder=Patches())


def test_hard_attention_on_cropped_images_gives_torchs_captions(shapes_run, hard_export):
    in_torch = Captioner(hard_export, encoder=Patches(), precision="float32")
    in_onnx = example()["Captioner"](hard_export)
    for path in images_of(shapes_run):
        assert_same(in_onnx.caption(path), in_torch.caption(path))


def test_the_files_hold_no_local_path(hard_export):
    everything = b"".join(path.read_bytes() for path in hard_export.rglob("*") if path.is_file())
    for place in (hard_export.parent, ROOT, sys.prefix):
        assert str(place).encode() not in everything


def test_the_card_mentions_onnx_only_if_the_export_has_it(hard_export):
    assert "caption_onnx.py" in (hard_export / "README.md").read_text("utf-8")
    plain = export_run(hard_export, out="plain")
    assert "caption_onnx.py" not in (plain / "README.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["grey.png", "colour.png", "colour.tif", "infrared.tif"])
def test_the_example_refuses_an_image_that_it_cannot_scale(hard_export, name, monkeypatch):
    values = np.arange(0, 4080, 85, dtype=np.uint16).reshape(4, 4, 3)
    Path("grey.png").write_bytes(png_encode(values[..., 0].copy()))
    Path("colour.png").write_bytes(png_encode(values))
    tifffile.imwrite("colour.tif", values, photometric="rgb")
    tifffile.imwrite("infrared.tif", np.full((5, 5, 4), 90, np.uint8), photometric="rgb")
    monkeypatch.setattr(sys, "argv", [EXAMPLE, str(hard_export), name])
    with pytest.raises(SystemExit, match=f"{name} has more than 8 bits or extra bands"):
        runpy.run_path(EXAMPLE, run_name="__main__")


@pytest.mark.parametrize("resize", ["crop", "whole", "pad"])
def test_the_example_resizes_and_masks_as_extraction_does(hard_export, resize):
    in_onnx = example()["Captioner"](hard_export)
    in_onnx.settings |= {"resize": resize, "pixels": [48, 112], "grid": [3, 7]}
    encoding = replace(
        Run.open(hard_export).encoding, resize=resize, size=(48, 112), shape=(3, 7, 8)
    )
    for size in (301, 227), (40, 90), (500, 21):
        image = photograph(0, size)
        pixels, mask = in_onnx.resize(image)
        assert np.array_equal(pixels, resize_image(image, resize, (48, 112)))
        wanted = image_mask(size, encoding)
        assert mask.all() if wanted is None else np.array_equal(mask.ravel(), wanted)


@pytest.mark.parametrize("decoder", [QUICK, QUICK_TRANSFORMER], ids=["lstm", "transformer"])
def test_several_padded_images_with_text_as_written_give_torchs_captions(decoder):
    colours, entries = ["red", "green", "blue"], []
    for number in range(36):
        shown = [colours[number // 3**place % 3] for place in range(1 + number % 2 * 2)]
        paths = [f"{number}-{place}.png" for place in range(len(shown))]
        for path, colour in zip(paths, shown, strict=True):
            Image.new("RGB", (20 + 3 * number, 50), colour).save(path)
        caption = f"See ({', '.join(shown)}): ${len(shown)}."
        entries.append(
            {"image": paths, "caption": caption, "split": "train" if number < 30 else "val"}
        )
    Path("captions.json").write_text(json.dumps(entries))
    options = {"encoder": Patches(), "resize": "pad", "size": "32x64"}
    cache = extract_features(images=".", captions="captions.json", **options)
    run = train_decoder(cache, epochs=8, positions="grid", grid_layer=8, **decoder)
    in_onnx = example()["Captioner"](export_run(run, out="out", onnx=True, encoder=Patches()))
    in_torch = Captioner(run, encoder=Patches(), precision="float32")
    for entry in entries[::5]:
        assert_same(in_onnx.caption(*entry["image"]), in_torch.caption(entry["image"]))


def test_sequences_of_vectors_and_characters_give_torchs_captions():
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(2 + number % 5, 6)) for number in range(30)]
    captions = [f"{len(array)} Frames" for array in arrays]
    cache = write_cache(arrays, list(map(str, range(30))), captions, encoder="clip", ordered=True)
    run = train_decoder(cache, epochs=3, tokenizer="chars", **QUICK_TRANSFORMER)
    in_onnx = example()["Captioner"](export_run(run, out="out", onnx=True))
    in_torch = Captioner(run, precision="float32")
    assert not Path("out/onnx/encoder.onnx").exists()
    for array in *arrays[:5], rng.normal(size=(11, 6)):
        assert_same(in_onnx.caption_features(array), in_torch.caption(features=array))


def test_the_example_avoids_repeats_as_general_does(monkeypatch):
    """SigLIP is too large for a test, so the encoder is left out and the grids are random."""
    run = Run.open(GENERAL)
    general = load_trained(run, torch.device("cpu"))
    noise = torch.randn(12, 1, 768, generator=torch.Generator().manual_seed(0))
    grids = general.model.feature_mean + general.model.feature_deviation * noise.expand(-1, 196, -1)
    grids = grids.half()
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("show_attend_tell.evaluate.export.onnx_files.encoder_of", lambda *_: None)
    in_onnx = example()["Captioner"](export_run("general", out="out", onnx=True))
    found = [in_onnx.caption_features(grid.numpy())[0] for grid in grids]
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


def test_a_custom_decoder_in_8_bits_gives_torchs_caption(shapes_run, monkeypatch, capsys):
    name, image = "test_onnx:Custom", images_of(shapes_run)[0]
    run = trained(shapes_run, decoder=name, precision="float32", learning_rate=0.02)
    with pytest.raises(SatError, match=f"add --decoder {name}"):
        export_run(run, out="out", onnx=True, encoder=Patches())
    out = export_run(run, out="out", int8=True, encoder=Patches(), decoder=name)
    wanted = Captioner(run, encoder=Patches(), decoder=name, precision="float32").caption(image)
    assert (out / "onnx/step.onnx.data").stat().st_size < (
        run / "best.safetensors"
    ).stat().st_size / 2
    monkeypatch.setattr(sys, "argv", [EXAMPLE, str(out), str(image)])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out == f"{image}\t{wanted.text}\n"


def test_files_that_differ_from_torch_are_not_published(shapes_run):
    name = "test_onnx:Untraceable"
    run = trained(shapes_run, decoder=name, precision="float32")
    with pytest.raises(SatError, match="step.onnx and torch differ in log_p"):
        export_run(run, out="share/out", onnx=True, encoder=Patches(), decoder=name)
    assert list(Path("share").iterdir()) == []


WRITTEN = ["A dog's (big) Dog, $2.75.", "DOG and iPhone!", "dog: \\frac{a}{B}", "It is.", "Is it."]


@pytest.mark.parametrize(
    "vocabulary",
    [
        Vocabulary([*SPECIAL_TOKENS, "'s", "it", "n't", "2.5", "."], "words"),
        Vocabulary([*SPECIAL_TOKENS, " ", "猫", "a"], "chars"),
        WrittenVocabulary(
            written_words(
                [split_as_written(text, "words", Writing.of(WRITTEN, True)) for text in WRITTEN],
                Writing.of(WRITTEN, True),
                min_count=1,
            ),
            Writing.of(WRITTEN, True),
        ),
    ],
    ids=["words", "characters", "as written"],
)
def test_the_example_spells_any_ids_as_the_tokenizer_does(hard_export, vocabulary):
    in_onnx = example()["Captioner"](hard_export)
    in_onnx.settings = onnx_settings(Run.open(hard_export), vocabulary)
    for ids in np.random.default_rng(0).integers(4, len(vocabulary), (500, 5)).tolist():
        assert in_onnx.text(ids) == vocabulary.decode(ids)
