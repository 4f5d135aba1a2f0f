"""`--size`, `--resize pad`, `--layer` and `--grid`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import Patches, make_images
from torchvision import transforms

from show_attend_tell import FeatureDataset, SatError, extract_features
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.resizing import image_mask, resize_image, seen_box
from show_attend_tell.shared.store.cache import Cache

CPU = torch.device("cpu")


class Darkness(torch.nn.Module):
    """Gives each 8×8 cell's darkest red value, or 0 if the cell is white."""

    def forward(self, images):
        return torch.nn.functional.max_pool2d((1 - 0.485) / 0.229 - images[:, :1], 8)


@pytest.mark.parametrize("resize", ["whole", "crop", "pad"])
@pytest.mark.parametrize("image_size", [(300, 40), (90, 200), (640, 128)])
def test_the_cell_that_sees_a_dot_is_drawn_over_that_dot(resize, image_size):
    encoder = Encoder(Darkness(), CPU, resize=resize, size=(32, 96), precision="float32")
    left, top, right, bottom = seen_box(image_size, encoder.encoding)
    width, height = (right - left) / 12, (bottom - top) / 4
    cells = np.argwhere(np.ones((4, 12)))
    centres = [(left + (c + 0.5) * width, top + (r + 0.5) * height) for r, c in cells]
    inside = [n for n, centre in enumerate(centres) if (np.add(centre, 2) < image_size).all()]
    assert len(inside) >= 8
    for cell in inside:
        image, (x, y) = Image.new("RGB", image_size, "white"), map(int, centres[cell])
        image.paste("black", (x - 1, y - 1, x + 2, y + 2))
        assert encoder.encode(encoder.prepare(image)[None]).argmax() == cell


@pytest.mark.parametrize("grid", [None, 5])
def test_the_mask_keeps_exactly_the_cells_that_show_the_image_in_every_view(grid):
    Path("photos").mkdir()
    sizes = np.random.default_rng(0).integers(20, 200, (12, 2)).tolist()
    for number, size in enumerate(sizes):
        Image.new("RGB", tuple(size), (0, 20 * number, 0)).save(f"photos/{number:02}.png")
        Path(f"photos/{number:02}.txt").write_text("a caption")
    options = {"size": "40x80", "resize": "pad", "augment": "crop", "precision": "float32"}
    cache = Cache(extract_features(images="photos", encoder=Darkness(), grid=grid, **options))
    rows = cache.rows("train")
    for view in range(3):
        mask, features = (read(rows, [view] * len(rows)) for read in (cache.mask, cache.read))
        shows_image = features[..., 0] > 0.01
        assert not mask.all()
        # Pooled cells can overlap their neighbours, and so see a little of the image.
        assert (shows_image >= mask).all() if grid else (shows_image == mask).all()
    assert np.array_equal(cache.mask(range(12)), [image_mask(s, cache.encoding) for s in sizes])


def test_padding_keeps_the_aspect_ratio_and_is_white():
    pixels = resize_image(Image.new("RGB", (30, 10)), "pad", (20, 100))
    assert (pixels[:, :60].max(), pixels[:, 60:].min()) == (0, 255)


@pytest.mark.parametrize("image_size", [(500, 375), (333, 500), (256, 256)])
def test_the_crop_is_torchvisions(image_size):
    noise = np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8)
    image = Image.fromarray(noise).resize(image_size)
    expected = np.array(transforms.CenterCrop(224)(transforms.Resize(256)(image)))
    assert abs(resize_image(image, "crop", (224, 224)) - expected.astype(int)).max() <= 1


@pytest.mark.parametrize("size", ["32x96", "32×96", (32, 96)])
def test_a_size_is_height_by_width(size):
    cache = Cache(extract_features(**make_images(Path("photos"), 3), encoder=Patches(), size=size))
    assert (cache.encoding.size, cache.encoding.shape) == ((32, 96), (2, 6, 8))
    assert cache.mask([0]) is None


@pytest.mark.parametrize("size", ["wide", "0", "32x", "1x2x3", 5000, 22.4, (32, -1)])
def test_a_malformed_size_is_refused(size):
    with pytest.raises(SatError, match="--size must be one number or HEIGHTxWIDTH"):
        extract_features(images="photos", size=size)


def test_a_size_that_the_cells_do_not_tile_is_refused():
    with pytest.raises(SatError, match="multiples of 8. Try --size 48x200"):
        Encoder("resnet18", CPU, size=(50, 200), layer=2)


def test_pooling_keeps_the_proportions_of_the_grid():
    assert Encoder(Patches(), CPU, size=(64, 320), grid=10).encoding.shape == (2, 10, 8)


def test_an_update_keeps_the_size_the_padding_and_the_layer():
    images = make_images(Path("photos"), 3)
    options = {"encoder": "resnet18", "size": "32x96", "resize": "pad", "layer": 2, "grid": 6}
    before = Cache(extract_features(**images, **options)).encoding
    after = Cache(extract_features(**make_images(Path("photos"), 4)))
    assert (after.encoding, len(after.examples), before.shape) == (before, 4, (2, 6, 128))
    with pytest.raises(SatError, match="layer 2 against 1"):
        extract_features(**images, layer=1)


def test_naming_the_default_size_and_layer_changes_nothing():
    named = Encoder("resnet18", CPU, size=(224, 224), layer=4)
    assert named.encoding == Encoder("resnet18", CPU).encoding


def test_a_layer_that_does_not_exist_is_refused():
    with pytest.raises(SatError, match="--layer must be from 1 to 4 for resnet18, not 5"):
        Encoder("resnet18", CPU, layer=5)


def test_a_module_has_no_layers_to_choose_from():
    with pytest.raises(SatError, match="layer= is for an encoder given by name"):
        Encoder(Patches(), CPU, layer=1)


def test_the_dataset_gives_the_mask_of_a_padded_image():
    images = make_images(Path("photos"), 3)  # 16 wide and 12 high
    item = FeatureDataset(extract_features(**images, encoder=Patches(), size=64, resize="pad"))[0]
    assert item.grid.shape == (1, 4, 4, 8)
    assert item.mask.sum(2).tolist() == [[4, 4, 4, 0]]
