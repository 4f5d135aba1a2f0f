"""`write_cache`, and checking the features of one example."""

import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from show_attend_tell import FeatureDataset, SatError, write_cache
from show_attend_tell.extract.features import example_features
from show_attend_tell.shared.store.cache import Cache

REGIONS = [np.random.default_rng(length).random((length, 4)) for length in (2, 5, 3)]


def written(features, ids="abc", **arguments):
    arguments = {"splits": ["train"] * (len(ids) - 1) + ["val"]} | arguments
    return Cache(write_cache(features, list(ids), [["x"]] * len(ids), encoder="x", **arguments))


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ((6,), (1, 1, 6)),
        ((16, 32), (1, 16, 32)),
        ((512, 64), (1, 512, 64)),
        ((7, 7, 512), (7, 7, 512)),
    ],
)
def test_arrays_are_stored_as_given(given, stored):
    features = torch.randn(3, *given, requires_grad=True)
    cache = written(features)
    assert (cache.encoding.shape, cache.needs_mask) == (stored, False)
    assert np.array_equal(cache.read(range(3)), features.detach().half().view(3, -1, stored[-1]))


@pytest.mark.parametrize(
    ("given", "first", "stored"),
    [((512, 7, 7), None, (7, 7, 512)), ((6, 5, 8), True, (5, 8, 6)), ((6, 9), True, (1, 9, 6))],
)
def test_channels_that_come_first_are_moved(given, first, stored):
    features = torch.randn(3, *given)
    cache = written(features, channels_first=first)
    assert cache.encoding.shape == stored
    assert np.array_equal(cache.read(range(3)), features.movedim(1, -1).half().flatten(1, -2))


@pytest.mark.parametrize("shape", [(7, 7, 7), (256, 5, 8), (1, 128, 400), (14, 14, 8)])
def test_an_ambiguous_grid_needs_channels_first(shape):
    with pytest.raises(SatError, match="Pass channels_first"):
        written(np.ones((3, *shape)))
    assert written(np.ones((3, *shape)), channels_first=False).encoding.shape == shape


@pytest.mark.parametrize(
    ("shape", "dtype", "first"),
    [((3, 64, 64), "u1", None), ((3, 64, 64), "f4", True), ((48, 64, 1), "u1", None)],
)
def test_pixels_are_refused(shape, dtype, first):
    with pytest.raises(SatError, match="pixels of images.*sat-extract"):
        written(np.ones((3, *shape), dtype), channels_first=first)


@pytest.mark.parametrize("kind", ["list", "generator", "dict", "npz", "h5py"])
def test_arrays_of_different_lengths_are_read_back_with_a_mask(kind):
    by_id = dict(zip("cba", REGIONS[::-1], strict=True))
    np.savez("regions.npz", **by_id)
    with h5py.File("regions.h5", "w") as group, np.load("regions.npz") as npz:
        group.update(by_id)
        kinds = {"list": REGIONS, "generator": iter(REGIONS), "dict": by_id}
        cache = written((kinds | {"npz": npz, "h5py": group})[kind])
    features, mask = cache.read([2, 0]), cache.mask([2, 0])
    assert mask.tolist() == [[True, True, True], [True, True, False]]
    assert np.array_equal(features[mask], np.float16(np.concatenate([REGIONS[2], REGIONS[0]])))
    assert not features[~mask].any()


def test_an_update_of_uneven_arrays_keeps_every_vector():
    written(REGIONS)
    grown = [np.ones((7, 4)), *REGIONS]
    cache = written(grown, "zabc")
    for row, expected in enumerate(grown):
        assert np.array_equal(cache.read([row])[0], np.float16(expected))


def test_the_dataset_pads_a_batch_and_gives_its_mask():
    dataset = FeatureDataset(written(REGIONS).path)
    grids, captions, ids, mask = FeatureDataset.collate([dataset[0], dataset[1]])
    assert (grids.shape, captions, ids) == ((2, 5, 1, 1, 4), [["x"], ["x"]], ["a", "b"])
    assert mask.flatten(1).sum(1).tolist() == [2, 5]


def test_a_sequence_is_another_encoding_than_a_set():
    assert written(REGIONS, ordered=True).encoding.ordered
    with pytest.raises(SatError, match="ordered True against False"):
        written(REGIONS)


@pytest.mark.parametrize("lazily", [False, True])
def test_features_are_never_all_in_memory(lazily):
    features = np.broadcast_to(np.float32(1), (300, 49, 512))  # 15 MB as a cache
    written(np.ones((3, 2)), out="imports.h5")
    tracemalloc.start()
    cache = written(map(np.array, features) if lazily else features, list(map(str, range(300))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cache.read([299]).min() == 1
    assert peak < cache.path.stat().st_size / 4


@pytest.mark.parametrize(
    ("features", "arguments", "message"),
    [
        (np.ones(3), {}, r"needs a non-empty array of \(D,\)"),
        ([np.ones((0, 4)), *REGIONS[1:]], {}, "features of a have the shape"),
        (np.ones((4, 4, 2)), {}, "4 arrays of features and 3 ids"),
        (iter(REGIONS[:2]), {}, "2 arrays of features and 3 ids"),
        (np.full((3, 4, 2), 1e6), {}, "too large for float16"),
        ({"a": np.ones(2)}, {}, "no array for 2 ids, such as 'b'"),
        ([np.ones((2, 5)), *REGIONS[1:]], {}, "may differ only in the L"),
        (["x", "y", "z"], {}, "not an array of numbers"),
        ("features.npy", {}, "must be an array"),
        (np.ones((3, 2, 2, 8)), {"ordered": True}, "ordered=True is for sequences"),
    ],
)
def test_bad_features_are_refused_and_nothing_is_written(features, arguments, message):
    with pytest.raises(SatError, match=message):
        written(features, **arguments)
    assert not list(Path().glob("[!.]*"))


def test_captions_and_columns_are_stored():
    columns = {"class": np.array([3, 4, 5]), "tags": [("x",), [], [float("nan")]]}
    captions = ["one", ["two", "2"], ["x"]]
    cache = Cache(write_cache(np.ones((3, 2)), "abc", captions, encoder="x", columns=columns))
    assert [example.captions for example in cache.examples] == [("one",), ("two", "2"), ("x",)]
    assert [list(e.columns.values()) for e in cache.examples] == [[3, ["x"]], [4, []], [5, [None]]]


@pytest.mark.parametrize("features", [REGIONS, np.random.rand(3, 4), np.random.rand(3, 2, 2, 8)])
def test_one_examples_features_are_converted_as_the_cache_stores_them(features):
    cache = written(features)
    assert np.array_equal(example_features(features[1], cache.encoding), cache.read([1])[0])


@pytest.mark.parametrize("shape", [(8, 2, 2), (5, 8), (4, 7), (3, 2, 2, 8)])
def test_one_examples_features_must_have_the_runs_shape(shape):
    with pytest.raises(SatError, match=r"takes the features of one example as \(2, 2, 8\)"):
        example_features(np.ones(shape), written(np.ones((3, 2, 2, 8))).encoding)
