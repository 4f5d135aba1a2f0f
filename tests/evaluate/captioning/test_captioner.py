import io
import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from pages import caption_of
from PIL import Image
from support import QUICK, Patches, run_command

from show_attend_tell import (
    Captioner,
    SatError,
    evaluate_run,
    extract_features,
    train_decoder,
    write_cache,
)
from show_attend_tell.data.sets.shapes import Thing, paint, scene
from show_attend_tell.evaluate.captioning import captioner as module
from show_attend_tell.evaluate.captioning.image_input import read_image
from show_attend_tell.evaluate.commands.caption import main
from show_attend_tell.evaluate.views.maps import Backdrop, WordMaps
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.resizing import seen_box
from show_attend_tell.shared.model.model import load_trained
from show_attend_tell.shared.model.search.decoding import cached_batches, decode
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import PRETRAINED


def test_a_moved_run_captions_images_as_it_did_their_cached_grids(shapes_run, without_java):
    run = Path(shutil.copytree(shapes_run, "moved"))
    shutil.rmtree(run / "evaluations", ignore_errors=True)
    evaluate_run(run, split="test", precision="float32")
    saved = json.loads(next(run.glob("evaluations/*/captions.json")).read_text())
    captioner = Captioner(run, encoder=Patches(), precision="float32")
    paths = [shapes_run.parent / "photos" / each["image_id"] for each in saved]
    direct = list(captioner.caption_all(paths))
    assert [caption.text for caption in direct] == [each["caption"] for each in saved]

    one = captioner.caption(Image.open(paths[0]))
    assert one.attention.shape == (len(one.words), 14, 14) == (len(one.gates), 14, 14)
    np.testing.assert_allclose(one.attention, direct[0].attention, atol=0.01)
    np.testing.assert_allclose(one.attention.sum((1, 2)), 1, atol=1e-3)


def test_it_refuses_to_encode_another_way(shapes_run, toy_run):
    with pytest.raises(SatError, match="not built in"):
        Captioner(shapes_run)
    with pytest.raises(SatError, match="other features.*weights"):
        Captioner(shapes_run, encoder=Patches(1))
    with pytest.raises(SatError, match="arrays made elsewhere"):
        Captioner(toy_run).caption(Image.new("RGB", (8, 8)))


@pytest.mark.parametrize(
    ("resize", "encoder_size"), [("crop", (224, 224)), ("whole", (128, 256)), ("pad", (192, 256))]
)
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize(("size", "centre"), [((900, 400), (570, 90)), ((300, 700), (60, 440))])
def test_a_map_lies_on_an_object_that_is_off_centre(resize, encoder_size, hard, size, centre):
    """The map is the cell whose features the object changes most, so the whole path is tested."""
    x, y = centre
    images = [paint([Thing("black", "circle", (x - 18, y - 18, x + 18, y + 18))], size)]
    images.append(paint([], size))
    encoder = Encoder(Patches(), choose_device("cpu"), resize=resize, size=encoder_size)
    grids = encoder.encode(torch.stack([encoder.prepare(image) for image in images])).float()
    change = (grids[0] - grids[1]).abs().sum(-1).numpy()
    cell = np.unravel_index(change.argmax(), change.shape)
    caption = caption_of("thing", attention=change[None], cells=[cell] if hard else None)

    backdrop = Backdrop.of(Image.new("RGB", size, "grey"), encoder.encoding)
    drawn = np.asarray(WordMaps.of(caption, "attention").overlay([backdrop], 0))
    rows, columns = np.nonzero(drawn[..., 0] == drawn.max())
    cell_size = np.subtract(backdrop.box[2:], backdrop.box[:2]) / change.shape[::-1]
    assert (np.abs(np.array([columns.mean(), rows.mean()]) - centre) < 0.7 * cell_size).all()
    assert (len(np.unique(drawn)) == 2) == hard


@pytest.mark.parametrize("cache_name", ["pairs", "pad"])
def test_examples_get_the_same_captions_from_images_as_from_the_cache(page_runs, cache_name):
    folder = page_runs.run("soft", cache_name)
    run = Run.open(folder)
    cache = Cache(run.features_path())
    batches = cached_batches(cache, range(4), Decoding())
    cached = decode(
        [load_trained(run, torch.device("cpu"))], batches, Decoding(precision="float32")
    )
    examples = [
        [page_runs.folder / "images" / image.name for image in example.images]
        for example in cache.examples[:4]
    ]
    captioner = Captioner(folder, encoder=Patches(), precision="float32", repeats="allow")
    together = captioner.caption_all(examples)
    for example, wanted, in_batch in zip(examples, cached, together, strict=True):
        for caption in (in_batch, captioner.caption(example)):
            assert (caption.text, caption.score) == (wanted.text, pytest.approx(wanted.score, 0.01))
            np.testing.assert_allclose(caption.attention, wanted.attention, atol=0.01)
            assert caption.evidence.shape == wanted.attention.shape
            assert caption.attention.shape[-2:] == run.encoding.shape[:2]


def test_an_example_of_two_images_is_drawn_with_both(page_runs):
    captioner = Captioner(page_runs.run("soft", "pairs"), encoder=Patches())
    images = [Image.new("RGB", (64, 32), colour) for colour in ("lime", "fuchsia")]
    caption = captioner.caption(images, given="a wall")
    assert caption.attention.shape == (2, 2, 4, 4)
    for picture in captioner.draw(images, caption), Image.open(io.BytesIO(caption._repr_png_())):
        pixels = np.asarray(picture.convert("RGB"), int)
        for colour in (0, 255, 0), (255, 0, 255):
            assert (np.abs(pixels - colour).max(-1) < 5).mean() > 0.02
    with pytest.raises(SatError, match="of 2 images, but 1"):
        captioner.draw(images[0], caption)


def test_features_are_captioned_as_they_were_in_the_cache(without_java):
    arrays = [np.random.default_rng(n).normal(n % 2, 0.1, (2 + n % 3, 4)) for n in range(16)]
    captions = [[("Zero.", "One, here!")[row % 2]] for row in range(16)]
    splits = ["val"] * 4 + ["train"] * 12
    cache = write_cache(arrays, list(map(str, range(16))), captions, encoder="x", splits=splits)
    captioner = Captioner(train_decoder(cache, epochs=25, patience=25, dropout=0, **QUICK))
    for array, (text,) in zip(arrays[:3], captions, strict=False):
        caption = captioner.caption(features=array)
        assert caption.text == text
        assert caption.evidence.shape == (len(caption.words), 1, len(array))
    assert captioner.draw(None, caption).width > 500
    for arguments in {}, {"image": "a.png", "features": arrays[0]}, {"features": np.ones((3, 5))}:
        with pytest.raises(SatError):
            captioner.caption(**arguments)


def test_the_command_with_the_pretrained_decoder():
    for name in ("a/one.png", "a/deep/one.JPG"):
        Path(name).parent.mkdir(exist_ok=True)
        paint(scene(name)).save(name, "PNG")
    Path("a/bad.jpg").write_text("not an image")
    Path("a/notes.txt").touch()
    line = "a absent.jpg --run pretrained --json --attention-maps maps"
    result = CliRunner().invoke(main, line.split())
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [Path(line["image"]).as_posix() for line in lines] == ["a/one.png", "a/deep/one.JPG"]
    assert all(len(line["caption"].split()) > 3 for line in lines)
    assert sorted(p.name for p in Path("maps").iterdir()) == [
        "one-2.attention.png",
        "one.attention.png",
    ]
    assert result.exit_code == 1
    for words in ("Using the pretrained", "bad.jpg is not an image", "absent.jpg", "2 of 4 images"):
        assert words in result.stderr


def test_the_pretrained_decoder_is_small_and_gives_a_head_start():
    assert sum(path.stat().st_size for path in PRETRAINED.iterdir()) < 15e6
    extract_features("shapes", encoder="dinov2-small", resize="whole", limit=4)
    warm = Run.open(train_decoder(epochs=1, init_from="pretrained"))
    assert warm.init_from == "pretrained"
    a, source = warm.vocabulary.ids["a"], Run.open(PRETRAINED)
    learned = source.best_weights()["decoder.E.weight"][source.vocabulary.ids["a"]]
    np.testing.assert_allclose(warm.best_weights()["decoder.E.weight"][a], learned, atol=0.01)


def test_the_pretrained_decoder_sees_dogs_and_tells_one_from_its_ball(real_data):
    images, captioner = real_data / "flickr8k/Flicker8k_Dataset", Captioner("pretrained")
    assert "dogs" in captioner.caption(images / "1032122270_ea6f0beedb.jpg").words

    image = images / "255266148_7ba7df1a88.jpg"
    dog, ball = (captioner.caption(image, given=text) for text in ("a dog", "a ball"))
    np.testing.assert_allclose(dog.attention, ball.attention, atol=1e-6)
    peaks = [np.unravel_index(each.evidence[1].argmax(), (14, 14)) for each in (dog, ball)]
    assert np.hypot(*np.subtract(*peaks)) > 2


def test_sampling_varies_from_call_to_call_and_follows_the_seed(shapes_run):
    def texts():
        captioner = Captioner(shapes_run, encoder=Patches(), sample=True, seed=3)
        return [captioner.caption(Image.new("RGB", (8, 8))).text for _ in range(4)]

    assert texts() == texts()
    assert len(set(texts())) > 1


@pytest.fixture(scope="module")
def captioner(shapes_run):
    return Captioner(shapes_run, encoder=Patches(), precision="float32")


def test_each_call_may_change_the_decoding(captioner):
    image = paint(scene("any"))
    plain = captioner.caption(image)
    steered = captioner.caption(image, prefix="The SCENE", alternatives=4, sentence=True)
    assert not plain.text.startswith("The SCENE")
    assert [text[:9] + text[-1] for text, _ in steered.alternatives] == ["The SCENE."] * 4
    assert captioner.caption(image, given=steered.text).score == pytest.approx(steered.score, 1e-4)
    assert captioner.caption(image).as_json("x") == plain.as_json("x")

    sampled = [captioner.caption(image, sample=True, seed=seed).text for seed in (1, 2, 1)]
    assert sampled[0] == sampled[2] != sampled[1]
    with pytest.raises(SatError, match="Did you mean alternatives"):
        captioner.caption(image, alternative=2)


def test_an_old_run_refuses_a_deep_image_that_it_would_have_read_differently(shapes_run):
    Image.fromarray(np.arange(29_000, 30_024, dtype=np.uint16).reshape(32, 32)).save("thermal.png")
    run = Run.open(Path(shutil.copytree(shapes_run, "old")))
    assert Captioner("old", encoder=Patches()).caption("thermal.png").words
    replace(run, encoding=replace(run.encoding, scaling="brightest-pixel")).save()
    captioner = Captioner("old", encoder=Patches())
    assert captioner.caption(paint(scene("any"))).words
    with pytest.raises(SatError, match=r"thermal\.png"):
        captioner.caption("thermal.png")


def test_an_image_is_the_same_in_every_form():
    image = paint(scene("any"), (230, 120))
    image.save("image.png")
    with Path("image.png").open("rb") as file:
        for form in ("image.png", Path("image.png").read_bytes(), file, file, Image.open(file)):
            assert read_image(form) == image
    array = np.asarray(image)
    tensor = torch.tensor(array).permute(2, 0, 1)
    opaque = np.asarray(image.convert("RGBA"))
    forms = [array, array / 255, array.astype(int), opaque, tensor.numpy(), tensor, tensor / 255]
    for form in [*forms, (tensor / 255).requires_grad_(), torch.tensor(array)]:
        assert read_image(form) == image
    grey = np.asarray(image.convert("L"))
    assert (
        read_image(grey)
        == read_image(torch.tensor(grey)[None])
        == image.convert("L").convert("RGB")
    )


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.zeros(2, 3, 8, 8), r"not \(2, 3, 8, 8\)"),
        (np.zeros((0, 8, 3)), "shape"),
        (np.zeros((8, 8, 2)), "shape"),
        (torch.full((3, 8, 8), -2.1), "normalisation"),
        (np.full((8, 8), 255.0), "from 0 to 1"),
        (np.full((8, 8), np.nan), "from 0 to 1"),
        (np.full((8, 8), 4000), "0 to 255"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)), "Scale it down"),
        ({"a.jpg"}, "not set"),
        (b"words", "not an image"),
        (io.StringIO("words"), "not StringIO"),
    ],
)
def test_what_is_no_image_is_refused(image, message):
    with pytest.raises(SatError, match=message):
        read_image(image)


def test_a_caption_shows_its_own_picture_in_a_notebook(captioner):
    images = [Image.new("RGB", (900, 300), colour) for colour in ("red", "blue")]
    assert captioner.seen_box(images[0]) == seen_box((900, 300), captioner.encoding)
    _, caption = captioner.caption_all(images, given="a cross")
    saved = pickle.dumps(caption)
    shown = np.asarray(Image.open(io.BytesIO(pickle.loads(saved)._repr_png_())).convert("RGB"))
    drawn = np.asarray(captioner.draw(images[1], caption))
    assert np.abs(shown.mean((0, 1)) - drawn.mean((0, 1))).max() < 2
    assert len(saved) < 10_000


def test_evidence_is_found_when_read_and_old_captions_release_their_features(
    captioner, monkeypatch
):
    images = [paint(scene(str(number))) for number in range(20)]
    one = captioner.caption(images[0])
    assert one.trace.maps is None
    assert (one.evidence.shape, one.trace.inputs) == (one.attention.shape, None)

    monkeypatch.setattr(module, "_MAX_PENDING", 16)
    captioner._pending.clear()
    saved = list(captioner.caption_all(images))
    assert [each.trace.inputs is None for each in saved] == [True] * 16 + [False] * 4
    np.testing.assert_allclose(saved[0].evidence, one.evidence, atol=1e-4)
    with pytest.raises(SatError, match="one of evidence, attention"):
        captioner.draw(images[0], one, maps="alpha")


def test_one_caption_imports_only_what_it_needs():
    paint(scene("any")).save("a.png")
    script = (
        "import sys; from show_attend_tell.evaluate.commands.caption import main;"
        "main(['a.png', '--run', 'pretrained'], standalone_mode=False);"
        "print({'numba', 'nltk', 'matplotlib', 'pyarrow', 'flask'} & sys.modules.keys())"
    )
    caption, imported = run_command("python", "-c", script).stdout.splitlines()
    assert (caption[:6], imported) == ("a.png\t", "set()")
