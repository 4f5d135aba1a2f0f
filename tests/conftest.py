import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import QUICK, Patches, toy_cache

from show_attend_tell import extract_features, train_decoder
from show_attend_tell.evaluate import user_cache
from show_attend_tell.extract.catalog import ENCODERS

REAL_DATA = Path(os.environ["SAT_TEST_DATA"]).resolve() if os.environ.get("SAT_TEST_DATA") else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("java") and not shutil.which("java"):
        pytest.skip("needs Java")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def with_a_scratch_user_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "user-cache"
    monkeypatch.setattr(user_cache, "user_cache_path", lambda *_, **__: folder)


@pytest.fixture(scope="session")
def real_data():
    if REAL_DATA is None or not REAL_DATA.is_dir():
        pytest.skip("needs real data: set SAT_TEST_DATA")
    return REAL_DATA


@pytest.fixture
def without_java(monkeypatch):
    """METEOR takes ten seconds to start, which only its own tests pay."""
    monkeypatch.setenv("PATH", "")


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return toy_cache(tmp_path_factory.mktemp("toy") / "toy.h5")


@pytest.fixture(scope="session")
def _toy_run(toy):
    return train_decoder(toy, out=toy.parent / "run", epochs=25, patience=25, dropout=0, **QUICK)


@pytest.fixture
def toy_run(_toy_run, tmp_path):
    """A copy of a run that has learned the toy cache."""
    return Path(shutil.copytree(_toy_run, tmp_path / "runs" / "toy"))


@pytest.fixture(scope="session")
def shapes_run(tmp_path_factory):
    """A run on images, through the quick encoder."""
    folder = tmp_path_factory.mktemp("shapes")
    cache = extract_features(
        "shapes",
        root=folder / "photos",
        encoder=Patches(),
        resize="crop",
        limit=40,
        out=folder / "feats.h5",
    )
    return train_decoder(cache, out=folder / "run", epochs=4, **QUICK)


@pytest.fixture(scope="session")
def hub_cache(tmp_path_factory):
    """Holds seeded VGG-16 weights where the hub's client keeps the real ones."""
    from torchvision.models import vgg

    torch.manual_seed(0)
    layers, row = vgg.make_layers(vgg.cfgs["D"]), ENCODERS["vgg16"]
    for layer in layers:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    home = tmp_path_factory.mktemp("hub")
    folder = home / f"models--{row.repository.replace('/', '--')}/snapshots" / row.revision
    folder.mkdir(parents=True)
    safetensors.torch.save_file(layers.state_dict(prefix="features."), folder / "model.safetensors")
    return home


@pytest.fixture(scope="session")
def browser():
    from browser import Browser

    with Browser() as browser:
        yield browser


@pytest.fixture(scope="session")
def page_runs(tmp_path_factory):
    from pages import PageRuns

    return PageRuns(tmp_path_factory.mktemp("pages"))
