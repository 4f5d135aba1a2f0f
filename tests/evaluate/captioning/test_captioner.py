import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from support import Patches, run_command

from show_attend_tell import (
    Caption,
    Captioner,
    SatError,
    evaluate_run,
    extract_features,
    train_decoder,
)
from show_attend_tell.data.sets.shapes import Thing, paint, scene
from show_attend_tell.evaluate.captioning import captioner as module
from show_attend_tell.evaluate.captioning.captioner import viewed
from show_attend_tell.evaluate.commands.caption import main
from show_attend_tell.evaluate.views.pictures import Lights
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.resizing import seen_box
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.store.run import PRETRAINED, Run


def caption_of(attention, words=("thing",), cells=None):
    return Caption(
        text=" ".join(words),
        words=list(words),
        score=0,
        finished=True,
        attention=attention,
        gates=None,
        cells=cells,
        probabilities=[1] * len(words),
        alternatives=[],
    )


def test_a_moved_run_captions_images_as_it_did_their_cached_grids(shapes_run, without_java):
    run = Path(shutil.copytree(shapes_run, "moved"))
    shutil.rmtree(run / "evaluations", ignore_errors=True)
    evaluate_run(run, split="test")
    kept = json.loads(next(run.glob("evaluations/*/captions.json")).read_text())
    captioner = Captioner(run, encoder=Patches())
    paths = [shapes_run.parent / "photos" / each["image_id"] for each in kept]
    direct = list(captioner.caption_all(paths))
    assert [caption.text for caption in direct] == [each["caption"] for each in kept]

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
        Captioner(toy_run)


@pytest.mark.parametrize("resize", ["crop", "whole"])
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize(("size", "centre"), [((900, 400), (570, 90)), ((300, 700), (60, 440))])
def test_the_light_falls_on_an_object_that_lies_off_centre(resize, hard, size, centre):
    """The map is the cell whose features the object changes most, so the whole path is tested."""
    x, y = centre
    photo = paint([Thing("black", "circle", (x - 18, y - 18, x + 18, y + 18))], size)
    encoder = Encoder(Patches(), choose_device("cpu"), resize=resize)
    grid = encoder.encode(encoder.prepare(photo)[None])[0].float().numpy()
    change = np.abs(grid - grid[-1, -1]).sum(-1)
    cell = np.unravel_index(change.argmax(), change.shape)
    caption = caption_of(change[None], cells=[cell] if hard else None)

    lit = np.asarray(
        Lights.of(caption, "attention").on(
            Image.new("RGB", size, "grey"), 0, seen_box(size, encoder.encoding)
        )
    )
    rows, columns = np.nonzero(lit[..., 0] == lit.max())
    cell_size = np.array(size) / 14 if resize == "whole" else min(size) / 16
    assert (np.abs(np.array([columns.mean(), rows.mean()]) - centre) < 0.7 * cell_size).all()
    assert (len(np.unique(lit)) == 2) == hard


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
    a, theirs = warm.vocabulary.ids["a"], Run.open(PRETRAINED)
    learned = theirs.best_weights()["decoder.E.weight"][theirs.vocabulary.ids["a"]]
    np.testing.assert_allclose(warm.best_weights()["decoder.E.weight"][a], learned, atol=0.01)


def test_the_pretrained_decoder_sees_dogs_and_tells_one_from_its_ball(real_data):
    photos, captioner = real_data / "flickr8k/Flicker8k_Dataset", Captioner("pretrained")
    assert "dogs" in captioner.caption(photos / "1032122270_ea6f0beedb.jpg").words

    photo = photos / "255266148_7ba7df1a88.jpg"
    dog, ball = (captioner.caption(photo, given=text) for text in ("a dog", "a ball"))
    np.testing.assert_allclose(dog.attention, ball.attention, atol=1e-6)
    peaks = [np.unravel_index(each.evidence[1].argmax(), (14, 14)) for each in (dog, ball)]
    assert np.hypot(*np.subtract(*peaks)) > 2


def test_sampling_varies_from_call_to_call_and_follows_the_seed(shapes_run):
    def said():
        captioner = Captioner(shapes_run, encoder=Patches(), sample=True, seed=3)
        return [captioner.caption(Image.new("RGB", (8, 8))).text for _ in range(4)]

    assert said() == said()
    assert len(set(said())) > 1


@pytest.fixture(scope="module")
def captioner(shapes_run):
    return Captioner(shapes_run, encoder=Patches(), precision="float32")


def test_each_call_may_change_the_decoding(captioner):
    photo = paint(scene("any"))
    plain = captioner.caption(photo)
    steered = captioner.caption(photo, prefix="The SCENE", alternatives=4, sentence=True)
    assert steered.words[:2] == ["the", "scene"] != plain.words[:2]
    assert steered.text == " ".join(steered.words).capitalize() + "."
    assert [text[:9] + text[-1] for text, _ in steered.alternatives] == ["The scene."] * 4
    assert captioner.caption(photo, given=steered.text).score == pytest.approx(steered.score, 1e-4)
    assert captioner.caption(photo).as_json("x") == plain.as_json("x")

    drawn = [captioner.caption(photo, sample=True, seed=seed).text for seed in (1, 2, 1)]
    assert drawn[0] == drawn[2] != drawn[1]
    with pytest.raises(SatError, match="Did you mean alternatives"):
        captioner.caption(photo, alternative=2)


def test_an_image_is_the_same_in_every_form():
    photo = paint(scene("any"), (230, 120))
    photo.save("photo.png")
    with Path("photo.png").open("rb") as file:
        for form in ("photo.png", Path("photo.png").read_bytes(), file, file, Image.open(file)):
            assert viewed(form) == photo
    array = np.asarray(photo)
    tensor = torch.tensor(array).permute(2, 0, 1)
    opaque = np.asarray(photo.convert("RGBA"))
    forms = [array, array / 255, array.astype(int), opaque, tensor.numpy(), tensor, tensor / 255]
    for form in [*forms, (tensor / 255).requires_grad_(), torch.tensor(array)]:
        assert viewed(form) == photo
    grey = np.asarray(photo.convert("L"))
    assert viewed(grey) == viewed(torch.tensor(grey)[None]) == photo.convert("L").convert("RGB")


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        (torch.zeros(2, 3, 8, 8), r"not \(2, 3, 8, 8\)"),
        (np.zeros((0, 8, 3)), "shape"),
        (np.zeros((8, 8, 2)), "shape"),
        (torch.full((3, 8, 8), -2.1), "normalisation"),
        (np.full((8, 8), 255.0), "from 0 to 1"),
        (np.full((8, 8), np.nan), "from 0 to 1"),
        (np.full((8, 8), 4000), "0 to 255"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)), "Scale it down"),
        (["a.jpg"], "not list"),
        (b"words", "not an image"),
        (io.StringIO("words"), "not StringIO"),
    ],
)
def test_what_is_no_image_is_refused(photo, message):
    with pytest.raises(SatError, match=message):
        viewed(photo)


def test_a_caption_shows_its_own_picture_in_a_notebook(captioner):
    photos = [Image.new("RGB", (900, 300), colour) for colour in ("red", "blue")]
    assert captioner.seen_box(photos[0]) == seen_box((900, 300), captioner.encoding)
    _, caption = captioner.caption_all(photos, given="a cross")
    kept = pickle.dumps(caption)
    shown = np.asarray(Image.open(io.BytesIO(pickle.loads(kept)._repr_png_())).convert("RGB"))
    drawn = np.asarray(captioner.draw(photos[1], caption))
    assert np.abs(shown.mean((0, 1)) - drawn.mean((0, 1))).max() < 2
    assert len(kept) < 10_000


def test_evidence_is_found_when_read_and_kept_captions_give_up_their_grids(captioner, monkeypatch):
    photos = [paint(scene(str(number))) for number in range(20)]
    one = captioner.caption(photos[0])
    assert one.trace.maps is None
    assert (one.evidence.shape, one.trace.inputs) == (one.attention.shape, None)

    monkeypatch.setattr(module, "_MOST_GRIDS", 16)
    captioner._unread.clear()
    kept = list(captioner.caption_all(photos))
    assert [each.trace.inputs is None for each in kept] == [True] * 16 + [False] * 4
    np.testing.assert_allclose(kept[0].evidence, one.evidence, atol=1e-4)
    with pytest.raises(SatError, match="one of evidence, attention"):
        captioner.draw(photos[0], one, maps="alpha")


def test_one_caption_imports_only_what_it_needs():
    paint(scene("any")).save("a.png")
    script = (
        "import sys; from show_attend_tell.evaluate.commands.caption import main;"
        "main(['a.png', '--run', 'pretrained'], standalone_mode=False);"
        "print({'numba', 'nltk', 'matplotlib', 'pyarrow', 'flask'} & sys.modules.keys())"
    )
    caption, imported = run_command("python", "-c", script).stdout.splitlines()
    assert (caption[:6], imported) == ("a.png\t", "set()")
