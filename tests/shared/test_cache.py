"""Reading a cache."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from support import toy_cache
from torch.utils.data import DataLoader

from show_attend_tell import FeatureDataset, SatError
from show_attend_tell.shared.store.cache import Cache


@pytest.mark.parametrize("seed", range(5))
def test_any_rows_can_be_read(toy, seed):
    rows = np.random.default_rng(seed).integers(60, size=80).tolist()
    with h5py.File(toy) as file:
        assert np.array_equal(Cache(toy).read(rows), file["features"][:][rows].reshape(80, 9, 8))


@pytest.mark.parametrize("start", torch.multiprocessing.get_all_start_methods()[:2])
def test_the_dataset_works_in_worker_processes(toy, start):
    dataset = FeatureDataset(toy, "val", "test")
    first = dataset[0]
    loader = DataLoader(
        dataset, 5, num_workers=1, multiprocessing_context=start, collate_fn=dataset.collate
    )
    grids, captions, ids = zip(*loader, strict=True)
    assert torch.equal(torch.cat(grids), torch.stack([dataset[n].grid for n in range(18)]))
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


def test_a_sample_is_fixed_spread_and_grows_by_adding(toy):
    cache, rows = Cache(toy), list(range(60))
    few, more = cache.sample(rows, 10), cache.sample(rows, 20)
    assert (len(few), few, cache.sample(rows, 0)) == (10, sorted(few), rows)
    assert min(few) < 20 < 40 < max(few)
    assert set(few) < set(more)
