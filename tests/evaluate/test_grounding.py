"""Scoring attention maps against bounding boxes."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from support import as_targets, random_model

from show_attend_tell import SatError, evaluate_run
from show_attend_tell.data.sets.boxes import read_boxes
from show_attend_tell.data.sets.shapes import paint, scene
from show_attend_tell.evaluate.commands.evaluate import main
from show_attend_tell.evaluate.scores import grounding
from show_attend_tell.extract.resizing import seen_box
from show_attend_tell.shared.examples import Example, ExampleImage
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.search.decoding import decode
from show_attend_tell.shared.model.search.evidence import find_evidence
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.cache import Cache, Contents, Source, create_cache
from show_attend_tell.shared.store.encoding import Encoding
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.as_written import WrittenVocabulary
from show_attend_tell.shared.text.tokenizer import SPECIAL_TOKENS, Vocabulary
from show_attend_tell.shared.text.writing import Writing

CAPTION = "A dog chases two balls, on the grass in the sun."
SENTENCES = (
    "[/EN#1/animals A cat] that is not among the image's captions .\n"
    "[/EN#1/animals A dog] chases [/EN#2/other two balls] , on [/EN#3/scene the grass] in "
    "[/EN#4/other/scene the sun] .\n"
)
VOCABULARY = Vocabulary([*SPECIAL_TOKENS, "a", "dog", "two", "balls"])
LOOKS = {
    "a": [0.45, 0.55, 0, 0],
    "dog": [0.4, 0.1, 0.2, 0.3],
    "two": [1, 0, 0, 0],
    "balls": [0, 0.2, 0.2, 0.6],
}
EXAMPLE = Example(
    "in/77_abc.jpg",
    (ExampleImage("in/77_abc.jpg", "", 0, 512, 256),),
    (CAPTION, "Not annotated."),
    "val",
)


def annotate(size, boxes):
    """Write annotations. A box is (object ids, left, top, right, bottom), as in a Python slice."""
    objects = "".join(
        "<object>"
        + "".join(f"<name>{name}</name>" for name in names)
        + f"<bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
        + f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for names, left, top, right, bottom in boxes
    )
    files = {
        "Sentences/77.txt": SENTENCES,
        "Annotations/77.xml": f"<annotation><size><width>{size[0]}</width><height>{size[1]}"
        f"</height></size>{objects}<object><name>4</name><scene>1</scene></object></annotation>",
    }
    for name, text in files.items():
        Path("boxes", name).parent.mkdir(parents=True, exist_ok=True)
        Path("boxes", name).write_text(text)
    return Path("boxes")


def scores(boxes, resize="whole", shape=(2, 2), decoding=None, vocabulary=VOCABULARY, **settings):
    """Score a random model on one image with annotations and one without."""
    encoding = Encoding("any", "", resize, (224, 224), (), (), (*shape, 6))
    examples = [replace(EXAMPLE, id="78.jpg"), EXAMPLE]
    create_cache(
        Path("feats.h5"), Contents(encoding, Source("caption_with_maps", None, "given"), examples)
    )
    cache = Cache(Path("feats.h5"), unfinished=True)
    grids = np.random.default_rng(0).normal(size=(2, shape[0] * shape[1], 6)).astype(np.float16)
    cache.read = lambda rows, views=None: grids[list(rows)]
    model = TrainedModel(*random_model(words=8, **settings), 20)
    model.model.tokenizer = vocabulary
    decoding = decoding or Decoding(precision="float32")
    found = grounding.box_scores(model, cache, [0, 1], boxes, decoding)
    inputs = Inputs.read(cache, [1])
    (caption_with_maps,) = decode([model], [inputs], decoding, given="a dog")
    find_evidence([caption_with_maps.trace], inputs)
    return found, caption_with_maps, model, inputs


@pytest.fixture
def fixed_attention(monkeypatch):
    alpha = torch.tensor([LOOKS.get(word, [0, 0, 1, 0]) for word in VOCABULARY.words])
    monkeypatch.setattr(
        grounding,
        "_maps",
        lambda _, grids, words, decoding: {"attention": alpha[words].unflatten(3, (2, 2)).numpy()},
    )


def without_falls(figures):
    return {name: value for name, value in figures.items() if "fall" not in name}


def test_a_whole_image_on_a_worked_example(fixed_attention):
    # The dog covers [[.6, 0], [0, 0]] of the cells. The balls overlap, and cover [[1/8, 1/4],
    # [1/4, 1]]. The grass fills the image, and the sun has no box.
    boxes = [("1", 0, 0, 120, 100), ("2", 150, 50, 300, 200), ("23", 250, 100, 400, 200)]
    found, *_ = scores(annotate((400, 200), [*boxes, ("3", 0, 0, 400, 200)]))
    assert without_falls(found["attention"]) == pytest.approx(
        {
            "correctness": (0.45 * 0.6 + (0.2 / 4 + 0.2 / 4 + 0.6)) / 2,  # at "a" and at "balls"
            "uniform": (0.6 / 4 + 1.625 / 4) / 2,
            "pointing": 1,
            "centre": 0.5,
            "phrases": 2,
        }
    )


def test_phrases_are_found_in_captions_that_are_learned_as_written(fixed_attention):
    boxes = annotate((400, 200), [("1", 0, 0, 120, 100), ("2", 0, 0, 100, 100)])
    written = WrittenVocabulary(VOCABULARY.words, Writing(capitalized=True, ending="."))
    found, *_ = scores(boxes, vocabulary=written)
    # Each phrase's first word has the most attention in its box.
    assert found["attention"]["correctness"] == pytest.approx((0.45 * 0.6 + 1 * 0.5) / 2)


def test_a_cropped_image_on_a_worked_example(fixed_attention):
    # The crop keeps x from 288 to 736 and y from 32 to 480. There the dog covers [[1/4, 0], [0, 0]]
    # and the balls [[1/8, 1/2], [1/4, 1]]. The grass fills the crop, and the sun is outside it.
    boxes = [("1", 0, 0, 344, 256), ("2", 456, 144, 1024, 512)]
    boxes += [("3", 200, 0, 800, 512), ("4", 800, 0, 1024, 100)]
    found, *_ = scores(annotate((1024, 512), boxes), "crop")
    assert without_falls(found["attention"]) == pytest.approx(
        {
            "correctness": (0.45 / 4 + (0.2 / 2 + 0.2 / 4 + 0.6)) / 2,
            "uniform": (0.25 / 4 + 1.875 / 4) / 2,
            "pointing": 0.5,
            "centre": 0.5,
            "phrases": 2,
        }
    )


@pytest.mark.parametrize("seed", range(8))
def test_any_boxes_on_any_grid_equal_a_count_of_pixels(seed):
    draw, mask, boxes = random.Random(seed), np.zeros((60, 120)), []
    for _ in range(draw.randint(1, 4)):
        (left, right), (top, bottom) = (sorted(draw.sample(range(n), 2)) for n in (121, 61))
        mask[top:bottom, left:right] = 1
        boxes.append(("1", left, top, right, bottom))
    rows, columns = draw.choice([2, 3, 5]), draw.choice([2, 3, 6])
    kind = ({}, {"attention": "hard"}, {"architecture": "transformer"})[seed % 3]
    decoding = Decoding(precision="float32", hard_read=("location", "expected")[seed % 2])
    found, caption_with_maps, *_ = scores(
        annotate((120, 60), boxes), "whole", (rows, columns), decoding, **kind
    )
    cover = mask.reshape(rows, 60 // rows, columns, -1).mean((1, 3))
    for kind in ("attention", "evidence"):
        inside = (getattr(caption_with_maps, kind) * cover).sum((1, 2)).max()
        assert found[kind]["uniform"] == pytest.approx(mask.mean())
        assert found[kind]["correctness"] == pytest.approx(inside, 1e-4)


def test_the_fall_is_that_of_the_named_word_without_the_maps_top_tenth():
    found, caption_with_maps, trained, grid = scores(
        annotate((120, 60), [("1", 0, 0, 50, 30)]), shape=(4, 5)
    )
    targets = as_targets([[VOCABULARY.encode("a dog")]])

    def fall(cells):
        hidden = grid.example(0)
        hidden.features[0, cells] = trained.model.feature_mean.half()
        whole, rest = (teacher_forced(trained.model, g, targets).log_p()[0] for g in (grid, hidden))
        return pytest.approx((whole[1].exp() - rest[1].exp()).item(), rel=1e-3)

    for kind in ("attention", "evidence"):
        assert found[kind]["fall"] == fall(getattr(caption_with_maps, kind)[1].argsort(None)[-2:])
        assert found[kind]["random_fall"] == fall(
            np.random.default_rng(0).random(20).argsort()[-2:]
        )


def test_a_zip_reads_as_its_folder():
    folder = annotate((400, 200), [("12", 0, 0, 100, 100)])
    ((caption,),) = plain = read_boxes(folder, [EXAMPLE])
    named = [(caption.text[start:end], boxes) for start, end, boxes in caption.phrases]
    assert named == [(words, [(0, 0, 0.25, 0.5)]) for words in ("A dog", "two balls")]
    flat, nested = (
        shutil.make_archive("a", "zip", folder),
        shutil.make_archive("b", "zip", ".", folder),
    )
    for path in (flat, nested, "."):
        assert read_boxes(Path(path), [EXAMPLE]) == plain


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("Annotations/77.xml", b"<annotation><size>", "77.xml is damaged"),
        ("Annotations/77.xml", b"<annotation/>", "it has no size/width"),
        ("Annotations/77.xml", None, "77.xml is missing"),
        ("Sentences/77.txt", b"\xff\xfe", "77.txt is damaged"),
        ("Sentences/77.txt", b" " * 1_000_001, "over 1,000,000 bytes"),
        ("Sentences/77.txt", b"[/EN#1/animals Ein Hund]", "no boxes for these images' captions"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_annotations_are_named(name, content, message):
    folder = annotate((400, 200), [("1", 0, 0, 100, 100)])
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    for path in (folder, Path(shutil.make_archive("boxes", "zip", folder))):
        with pytest.raises(SatError, match=message):
            scores(path)


def test_what_cannot_be_measured_is_refused():
    folder = annotate((400, 200), [("1", 0, 0, 100, 100)])
    with pytest.raises(SatError, match="no attention"):
        scores(folder, attention="none")
    with pytest.raises(SatError, match="zip file at absent.zip"):
        scores(Path("absent.zip"))
    with pytest.raises(SatError, match="lacks the folders"):
        scores(folder / "Sentences")


def test_shapes_gives_its_own_boxes(shapes_run, without_java):
    run = Run.open(Path(shutil.copytree(shapes_run, "run")))
    run.caches[0].features.pop(0)
    run.save()
    found = evaluate_run("run", boxes="shapes", precision="float32")["attention"]

    cache = Cache(run.features_path())
    seen, areas = tuple(map(round, seen_box((224, 224), cache.encoding))), []
    for example in (cache.examples[row] for row in cache.rows("val")):
        for thing in scene(example.id):
            square = paint([thing._replace(shape="square", colour="black")]).crop(seen)
            areas += [(np.asarray(square)[..., 0] < 100).mean()] * len(example.captions)
    assert (found["phrases"], found["uniform"]) == (len(areas), pytest.approx(np.mean(areas)))

    printed = CliRunner().invoke(main, ["--run", "run", "--boxes", "shapes"]).stdout
    assert f"Attention on {len(areas)} phrases: correctness 0." in printed


def test_the_published_annotations(real_data):
    caption = "A little girl in a pink dress going into a wooden cabin ."
    example = replace(EXAMPLE, id="1000268201_693b08cb0e.jpg", captions=(caption,))
    ((found,),) = read_boxes(real_data / "flickr30k-entities/annotations.zip", [example])
    assert [(found.text[start:end], boxes) for start, end, boxes in found.phrases] == [
        ("A little girl", [(7 / 375, 151 / 500, 108 / 375, 340 / 500)]),
        ("a pink dress", [(7 / 375, 190 / 500, 86 / 375, 299 / 500)]),
    ]
