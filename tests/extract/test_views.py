"""`--augment`, and the views of old caches."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, ROOT, Patches, datasets_of, make_images

from show_attend_tell import SatError, extract_features, train_decoder
from show_attend_tell.extract import writer
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run


def extract(count=20, **arguments):
    """Return the cache, and how many grids were encoded apart from the check of the encoder."""
    images, Patches.seen = make_images(Path("photos"), count), 0
    checks = len(list(Path().glob(arguments.get("out", "feats.h5") + "*")))
    cache = Cache(extract_features(**images, encoder=Patches(), device="cpu", **arguments))
    return cache, Patches.seen - checks


def test_each_training_image_gets_two_different_crops(capsys):
    cache, encoded = extract(augment="crop")
    assert (cache.views, cache.training_views) == (("crop-1", "crop-2"), [0, 1, 2])
    assert encoded == 20 + 2 * 16
    assert "32 augmented views" in capsys.readouterr().err
    for row in cache.rows("train"):
        plain, first, second = cache.read([row] * 3, range(3))
        for one, other in (plain, first), (plain, second), (first, second):
            assert not np.allclose(one, other, atol=0.1)
    with pytest.raises(IndexError, match="no view 1"):
        cache.read(cache.rows("val")[:1], [1])


def test_an_update_keeps_the_views_and_encodes_only_what_is_new():
    extract()
    assert extract(augment="crop")[1] == 32
    assert extract()[1] == 0
    grown, encoded = extract(21)
    assert (grown.examples[-1].split, encoded) == ("train", 3)
    fresh, _ = extract(21, augment="crop", out="fresh.h5")
    rows = sorted({*grown.rows("train")} & {*fresh.rows("train")})
    for view in range(3):
        found, expected = (cache.read(rows, [view] * len(rows)) for cache in (grown, fresh))
        assert np.allclose(found, expected, atol=0.01)
    assert extract(21, overwrite=True)[0].views == ()


def test_an_old_caches_mirrored_view_survives_an_update_but_is_not_trained_on():
    shutil.copy(ROOT / "tests/fixtures/v3/views.h5", "feats.h5")
    cache, _ = extract(6, augment="crop")
    assert (cache.views, cache.training_views) == (("mirror", "crop-1", "crop-2"), [0, 2, 3])
    for row in cache.rows("train"):
        plain, mirrored = cache.read([row] * 2, [0, 1]).reshape(2, 2, 2, 8)
        assert np.allclose(mirrored, plain[:, ::-1], atol=0.02)


@pytest.fixture
def run_on_an_old_cache():
    shutil.copy(ROOT / "tests/fixtures/v3/views.h5", "feats.h5")
    extract(augment="crop")
    return train_decoder("feats.h5", epochs=1, **QUICK)


def test_a_run_records_only_the_views_that_it_trained_on(run_on_an_old_cache):
    assert Run.open(run_on_an_old_cache).caches[0].views == ["crop-1", "crop-2"]


def test_a_run_that_did_train_on_mirrored_views_can_be_resumed(run_on_an_old_cache):
    description = run_on_an_old_cache / "run.json"
    stored = json.loads(description.read_text("utf-8"))
    stored["caches"][0]["views"] = ["mirror", "crop-1", "crop-2"]
    description.write_text(json.dumps(stored))
    resumed = train_decoder(out=run_on_an_old_cache, resume=True, epochs=2)
    assert Run.open(resumed).caches[0].views == ["mirror", "crop-1", "crop-2"]


def test_interrupted_views_are_continued(monkeypatch):
    write, written = writer.SlotWriter.write, []

    def failing(self, grids, values):
        if written:
            raise KeyboardInterrupt
        written.extend(grids)
        write(self, grids, values)

    with monkeypatch.context() as patch:
        patch.setattr(writer.SlotWriter, "write", failing)
        with pytest.raises(KeyboardInterrupt):
            extract(augment="crop")
    assert extract()[1] == 20 + 32 - len(written)
    extract(augment="crop", out="unbroken.h5")
    assert datasets_of("feats.h5") == datasets_of("unbroken.h5")


@pytest.mark.parametrize("kind", ["mirror", "turn"])
def test_views_that_can_make_a_caption_false_are_not_offered(kind):
    with pytest.raises(SatError, match=f"must be crop, not '{kind}'"):
        extract(augment=kind)


def test_overwriting_drops_the_views_of_an_interrupted_update(monkeypatch):
    extract()
    with monkeypatch.context() as patch:
        patch.setattr(writer, "publish", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            extract(augment="crop")
    assert extract(overwrite=True)[0].views == ()
