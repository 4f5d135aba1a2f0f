"""Reading a cache, and writing one from arrays."""

import pickle
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from support import toy_cache
from torch.utils.data import DataLoader

from show_attend_tell import FeatureDataset, SatError, write_cache
from show_attend_tell.shared.store.cache import Cache


@pytest.mark.parametrize("seed", range(5))
def test_any_rows_can_be_read(toy, seed):
    rows = np.random.default_rng(seed).integers(60, size=80).tolist()
    with h5py.File(toy) as file:
        assert np.array_equal(Cache(toy).read(rows), file["features"][:][rows].reshape(80, 9, 8))


@pytest.mark.parametrize("start", torch.multiprocessing.get_all_start_methods()[:2])
def test_the_dataset_works_in_worker_processes(toy, start):
    photos = FeatureDataset(toy, "val", "test")
    first = photos[0]
    loader = DataLoader(
        photos, 5, num_workers=1, multiprocessing_context=start, collate_fn=photos.collate
    )
    grids, captions, ids = zip(*loader, strict=True)
    assert torch.equal(torch.cat(grids), torch.stack([photos[n].grid for n in range(18)]))
    assert (grids[0].shape, captions[0][0], ids[0][0]) == ((5, 3, 3, 8), first.captions, "42.jpg")


def test_readers_take_no_lock_and_write_nothing(toy):
    before = {path: path.stat().st_mtime_ns for path in toy.parent.iterdir()}
    with h5py.File(toy):
        assert np.array_equal(Cache(toy).read([3]), Cache(toy).read([3]))
    assert {path: path.stat().st_mtime_ns for path in toy.parent.iterdir()} == before


def test_a_reader_keeps_its_file_when_the_path_is_replaced():
    cache = Cache(toy_cache(Path("feats.h5")))
    before, sent = cache.read([0]), pickle.loads(pickle.dumps(cache))
    toy_cache(Path("feats.h5"), seed=1, photos=70)
    assert np.array_equal(cache.read([0]), before)
    with pytest.raises(SatError, match="replaced while in use"):
        sent.read([0])


def test_features_are_streamed_in_and_out():
    grids = np.broadcast_to(np.float32(1), (1000, 49, 512))  # 50 MB as a cache
    tracemalloc.start()
    cache = Cache(write_cache(grids, list(map(str, range(1000))), [["a"]] * 1000, encoder="x"))
    assert cache.read([999]).min() == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cache.path.stat().st_size / 4


def test_other_files_are_refused(toy):
    Path("text.h5").write_text("hello")
    Path("short.h5").write_bytes(toy.read_bytes()[:-100])
    with h5py.File("foreign.h5", "w") as file:
        file["features"] = np.zeros(3)
    for name in ("text.h5", "short.h5", "foreign.h5"):
        with pytest.raises(SatError, match="not a feature cache, or is damaged"):
            Cache(Path(name))
    with pytest.raises(SatError, match="no cache at"):
        Cache(Path("absent.h5"))


@pytest.mark.parametrize(
    ("given", "stored"),
    [((4, 9, 2), (1, 9, 2)), ((4, 512, 64), (1, 512, 64)), ((4, 2, 2, 3), (2, 2, 3))],
)
def test_arrays_of_each_shape(given, stored):
    grids = torch.randn(given, requires_grad=True)
    cache = Cache(
        write_cache(grids, list("abcd"), ["one", ["two", "2"], ["x"], ["y"]], encoder="x")
    )
    assert cache.encoding.shape == stored
    assert np.array_equal(cache.read(range(4)), grids.detach().half().view(4, -1, given[-1]))
    assert [example.captions for example in cache.examples[:2]] == [("one",), ("two", "2")]


@pytest.mark.parametrize(
    ("grids", "ids", "message"),
    [
        (np.ones((3, 4)), "abc", "must be .N, L, D."),
        (np.ones((4, 4, 2)), "abc", "There are 4 grids"),
        (np.ones((3, 4, 2)), "aab", "an image id of its own"),
        (np.full((3, 4, 2), 1e6), "abc", "too large for float16"),
    ],
)
def test_bad_arrays_are_refused(grids, ids, message):
    with pytest.raises(SatError, match=message):
        write_cache(grids, list(ids), [["a"]] * 3, encoder="x")
    assert not Path("feats.h5").exists()


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ((512, 7, 7), (7, 7, 512)),
    ],
)
def test_channels_that_come_first_are_moved(given, stored):
    grids = torch.randn(3, *given)
    cache = Cache(write_cache(grids, list("abc"), list("abc"), encoder="x"))
    last = grids if given[-1] == stored[-1] else grids.movedim(1, -1)
    assert cache.encoding.shape == stored
    assert np.array_equal(cache.read(range(3)), last.half().reshape(3, -1, stored[-1]))


def test_columns_of_arrays_are_plain_json():
    columns = {"class": np.array([3, 4, 5]), "tags": [("x",), [], [float("nan")]]}
    cache = Cache(write_cache(np.ones((3, 4, 2)), "abc", "abc", encoder="x", columns=columns))
    assert [list(e.columns.values()) for e in cache.examples] == [[3, ["x"]], [4, []], [5, [None]]]
    with pytest.raises(SatError, match="give the column 'class' as many values"):
        write_cache(np.ones((3, 4, 2)), "abc", "abc", encoder="x", columns={"class": [1]})


def test_a_sample_is_fixed_spread_and_grows_by_adding(toy):
    cache, rows = Cache(toy), list(range(60))
    few, more = cache.sample(rows, 10), cache.sample(rows, 20)
    assert (len(few), few, cache.sample(rows, 0)) == (10, sorted(few), rows)
    assert min(few) < 20 < 40 < max(few)
    assert set(few) < set(more)
