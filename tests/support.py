"""Small stand-ins that the tests share."""

import configparser
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import torch
from PIL import Image

from show_attend_tell import Settings, write_cache
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.store.run import read_tensors
from show_attend_tell.shared.store.run_files import LAST
from show_attend_tell.shared.text.tokenizer import SPECIAL_TOKENS, Vocabulary, commonest_words
from show_attend_tell.shared.text.words import tokenize
from show_attend_tell.train.inputs.corpus import Corpus

ROOT = Path(__file__).resolve().parents[1]
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")
_SCRIPTS = SETUP["options.entry_points"]["console_scripts"].strip().splitlines()
COMMANDS = dict(line.removesuffix(":main").split(" = ") for line in _SCRIPTS)
TINY = {"embed_size": 16, "hidden_size": 24, "attention_size": 12}
QUICK = {**TINY, "batch_size": 16, "learning_rate": 0.02, "precision": "float32", "device": "cpu"}
TINY_TRANSFORMER = {
    "architecture": "transformer",
    "embed_size": 16,
    "hidden_size": 24,
    "layers": 2,
    "heads": 2,
    "residual_dropout": 0,
}
QUICK_TRANSFORMER = {k: v for k, v in QUICK.items() if k not in TINY} | TINY_TRANSFORMER
ANIMALS, COLOURS = ("dog", "cat", "bird"), ("red", "green", "blue")


class Patches(torch.nn.Module):
    """A quick encoder: a seeded projection of each 16×16 patch. It counts the images it sees."""

    seen = 0

    def __init__(self, seed=0):
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.register_buffer("weight", torch.randn(8, 3, 1, 1, generator=generator))

    def forward(self, photos):
        Patches.seen += int(photos.flatten(1).std(1).gt(0.3).sum())  # not the blank that sizes it
        pooled = torch.nn.functional.avg_pool2d(photos, 16)
        return (pooled.unsqueeze(1) * self.weight).sum(2).tanh()


def make_images(folder, count, start=0):
    """Noise images, and a CSV of their captions."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(start, start + count):
        pixels = np.random.default_rng(number).integers(256, size=(12, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number:03}.png")
    rows = [f"{path.name},image number {path.stem}" for path in sorted(folder.glob("*.png"))]
    captions = folder.parent / "captions.csv"
    captions.write_text("\n".join(["image,caption", *rows]))
    return {"images": folder, "captions": captions}


def toy_cache(path, photos=60, seed=0, animals=ANIMALS, encoder="toy", **arguments):
    """Grids in which one cell says which animal there is, and of what colour."""
    random = np.random.default_rng(seed)
    grids, captions = random.normal(0, 0.1, (photos, 9, 8)), []
    grids[..., 7] = 0  # a channel that never fires
    for row, grid in enumerate(grids):
        animal, colour = row % 3, row // 3 % 3
        grid[random.integers(9), [animal, 3 + colour, 6]] = 3
        thing = f"{COLOURS[colour]} {animals[animal]}"
        wordings = [f"A {thing} is here.", f"a {thing} is here today", f"See the {thing}"]
        captions.append(wordings[: 1 + row % 4])
    splits = ["train"] * (photos - 18) + ["val"] * 9 + ["test"] * 9
    ids = [f"{row}.jpg" for row in range(photos)]
    arguments = {"splits": splits, "encoder": encoder, "out": path, **arguments}
    return write_cache(grids.reshape(photos, 3, 3, 8), ids, captions, **arguments)


def vocabulary_of(size, unit="words"):
    return Vocabulary(
        [*SPECIAL_TOKENS, *"abcdefghijklmnopqrstuvwxyz", *map(str, range(size))][:size], unit
    )


def words_of(vocabulary, ids):
    return [vocabulary.words[index] for index in vocabulary.without_special(ids)]


def random_model(seed=0, words=11, channels=6, **settings):
    """With no weight left at a value, such as zero, that could hide a fault."""
    torch.manual_seed(seed)
    sizes = TINY_TRANSFORMER if settings.get("architecture") == "transformer" else TINY
    settings = Settings(**{**sizes, "dropout": 0, "word_dropout": 0, **settings})
    model = Model(settings, vocabulary_of(words, settings.tokenizer), channels)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.feature_mean.normal_()
    model.feature_deviation.uniform_(0.5, 2)
    return model, settings


def in_float64(model):
    return {k: v.detach().cpu().double().requires_grad_() for k, v in model.state_dict().items()}


def as_targets(captions, steps=None):
    """Each image's list of captions into (steps, images, captions)."""
    steps = steps or max(len(caption) for own in captions for caption in own)
    targets = torch.zeros(steps, len(captions), max(map(len, captions)), dtype=torch.long)
    for image, own in enumerate(captions):
        for column, caption in enumerate(own):
            targets[: len(caption), image, column] = torch.tensor(caption)
    return targets


def datasets_of(cache):
    with h5py.File(cache) as file:
        return {name: file[name][:].tolist() for name in file} | dict(file.attrs)


def outcome_of(run):
    """All of a run that does not depend on the clock."""
    history = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    last = {k: v for k, v in read_tensors(run / LAST).items() if k != "resume/history"}
    return {
        "history": [[r[k] for k in ("epoch", "loss", "val_bleu4", "best")] for r in history],
        "best": (run / "best.safetensors").read_bytes(),
        "last": {name: tensor.tolist() for name, tensor in last.items()},
    }


def run_command(name, *arguments, **options):
    """An installed command, in a process of its own."""
    program = Path(sys.executable).with_name(name)
    return subprocess.run(
        [program, *map(str, arguments)], capture_output=True, text=True, **options
    )


def corpus_of(caches, settings=None):
    """The training captions as ids, and their vocabulary."""
    settings = settings or Settings()
    vocabulary = Vocabulary(commonest_words(map(tokenize, caches.training_captions(settings)), 1))
    captions = {row: caches.examples[row].captions for row in caches.training_rows(settings)}
    return Corpus(captions, vocabulary), vocabulary
