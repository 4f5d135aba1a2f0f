"""An entry that lists several images is one example."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import Patches, make_images

from show_attend_tell import SatError, extract_features
from show_attend_tell.shared.store.cache import Cache

STUDIES = {"train": [[0, 1], [2], [3, 1, 4]], "val": [[5, 6]], "test": [[7]]}


def extract(studies=STUDIES, **arguments):
    make_images(Path("photos"), 9)
    entries = [
        {"image": [f"{number:03}.png" for number in study], "caption": "text", "split": split}
        for split in studies
        for study in studies[split]
    ]
    Path("studies.json").write_text(json.dumps(entries))
    Patches.seen = 0
    options = {"encoder": Patches(), "size": 32, "device": "cpu"} | arguments
    return Cache(extract_features(images="photos", captions="studies.json", **options))


def singles(**arguments):
    splits = {"train": range(5), "val": [5, 6], "test": [7]}
    return extract({split: [[n] for n in splits[split]] for split in splits}, **arguments)


@pytest.mark.parametrize("view", [0, 2])
def test_an_examples_images_follow_one_another_and_the_rest_is_masked(view):
    options = {"augment": "crop", "resize": "pad", "size": (64, 32)}
    alone, cache = singles(out="alone.h5", **options), extract(**options)
    features, mask = cache.read([0, 1, 2], [view] * 3), cache.mask([0, 1, 2], [view] * 3)
    for row, images in enumerate(STUDIES["train"]):
        views, end = [view] * len(images), 8 * len(images)
        assert np.allclose(
            features[row, :end], alone.read(images, views).reshape(end, 8), atol=0.01
        )
        assert np.array_equal(mask[row, :end], alone.mask(images, views).ravel())
        assert not features[row, end:].any()
        assert not mask[row, end:].any()


def test_an_image_in_two_examples_is_encoded_once():
    cache = extract()
    assert (Patches.seen, cache.parts, cache.max_parts) == (8, [2, 1, 3, 2, 1], 3)


def test_examples_with_equally_many_images_need_no_mask():
    cache = extract({"train": [[0, 1]], "val": [[2, 3]], "test": [[4, 5]]})
    assert (cache.mask([0, 1]), cache.read([0, 1]).shape) == (None, (2, 8, 8))


def test_plain_h5py_finds_each_examples_images():
    with h5py.File(extract().path) as file:
        assert file["features"].shape == (9, 2, 2, 8)
        assert file["image_counts"][:].tolist() == [2, 1, 3, 2, 1]
        assert list(file["image_names"].asstr()[3:6]) == ["003.png", "001.png", "004.png"]


def test_adding_an_image_to_an_example_encodes_only_that_image():
    before = extract().fingerprint([4])
    cache = extract(STUDIES | {"test": [[7, 8]]})
    assert Patches.seen == 2  # the other checks that the encoder is unchanged
    assert cache.fingerprint([4]) != before


def test_separate_examples_are_joined_only_with_overwrite():
    before = singles().path.read_bytes()
    with pytest.raises(SatError, match=r"000\.png, 001\.png as separate examples.*--overwrite"):
        extract()
    assert Path("feats.h5").read_bytes() == before
    assert len(extract(overwrite=True).examples) == 5


def test_an_example_with_a_missing_image_is_skipped_whole():
    cache = extract(STUDIES | {"test": [[7], [8, 99]]}, skip_bad=True)
    assert [cache.examples[row].id for row in cache.rows("test")] == ["007.png"]
