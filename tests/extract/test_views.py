"""`--augment`."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import Patches, datasets_of, make_images

from show_attend_tell import SatError, extract_features
from show_attend_tell.extract import extraction, writer
from show_attend_tell.shared.store.cache import Cache


def extract(count=20, **arguments):
    """The cache, and how many grids were encoded beside the one that checks the encoder."""
    photos, Patches.seen = make_images(Path("photos"), count), 0
    checks = len(list(Path().glob(arguments.get("out", "feats.h5") + "*")))
    cache = Cache(extract_features(**photos, encoder=Patches(), device="cpu", **arguments))
    return cache, Patches.seen - checks


def test_each_view_is_what_its_name_says(capsys):
    cache, encoded = extract(augment=["turn", "crop"])
    assert cache.views == ("crop-1", "crop-2", "turn-90", "turn-180", "turn-270")
    assert cache.keeps_sides == (True, True, True, False, False, False)
    assert encoded == 20 + 5 * 16
    assert "80 further views" in (said := capsys.readouterr().err)
    assert "takes 0.3 MB, 0.3 MB of it for views" in said
    for row in cache.rows("train"):
        plain, *crops, left, over, right = cache.read_finite([row] * 6, range(6)).reshape(
            6, 14, 14, 8
        )
        for turns, grid in enumerate([left, over, right], 1):
            assert np.allclose(grid, np.rot90(plain, turns), atol=0.05)
        assert not any(np.allclose(crop, plain, atol=0.1) for crop in crops)
    with pytest.raises(IndexError, match="no view 1"):
        cache.read(cache.rows("val")[:1], [1])


def test_only_what_is_new_is_encoded_and_silent_flags_keep_the_views():
    extract()
    assert extract(augment="turn")[1] == 48
    assert extract(augment="crop")[1] == 32
    assert extract()[1] == 0
    grown, encoded = extract(21)
    assert (grown.examples[-1].split, encoded) == ("train", 6)
    fresh, _ = extract(21, augment=["turn", "crop"], out="fresh.h5")
    rows = sorted({*grown.rows("train")} & {*fresh.rows("train")})
    for view in range(1):
        assert np.array_equal(*(each.read(rows, [view] * len(rows)) for each in (grown, fresh)))
    assert extract(21, overwrite=True)[0].views == ()


def test_interrupted_views_are_continued(monkeypatch):
    write, written = writer.GridWriter.write, []

    def failing(self, grids, values):
        if written:
            raise KeyboardInterrupt
        written.extend(grids)
        write(self, grids, values)

    with monkeypatch.context() as patch:
        patch.setattr(writer.GridWriter, "write", failing)
        with pytest.raises(KeyboardInterrupt):
            extract(augment="turn")
    assert extract()[1] == 20 + 48 - len(written)
    extract(augment="turn", out="unbroken.h5")
    assert datasets_of("feats.h5") == datasets_of("unbroken.h5")


def test_an_unknown_augmentation_is_refused():
    with pytest.raises(SatError, match="crop, turn, not 'flip'"):
        extract(augment="flip")


def test_overwriting_drops_the_views_of_an_interrupted_update(monkeypatch):
    extract()
    with monkeypatch.context() as patch:
        patch.setattr(extraction, "fill", mock.Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            extract(augment="turn")
    assert extract(overwrite=True)[0].views == ()
