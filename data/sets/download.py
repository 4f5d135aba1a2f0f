"""Downloading the missing files of a known data set."""

import posixpath
import shutil
import zipfile
from pathlib import Path
from typing import NamedTuple

from show_attend_tell.data.sets.layouts import COCO_PARTS, Layout
from show_attend_tell.shared.files import sole_writer
from show_attend_tell.shared.messages import SatError, note


class Remote(NamedTuple):
    address: str
    md5: str | None = None  # None for Hugging Face Hub files, which the Hub's client verifies
    only: str = ""  # if set, only this file is unpacked from the archive


_FLICKR8K = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k/"
_KARPATHY = "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip"
_COCO = "http://images.cocodataset.org/zips/"
_HUB_SET = "nlphuji/flickr30k"
_HUB = f"https://huggingface.co/datasets/{_HUB_SET}/resolve/main/"
_RETRIES = 3
TIMEOUT = 60  # seconds without data, after which a download fails

# The files to download for each data set. A "text" entry holds both captions and splits.
REMOTES = {
    "flickr8k images": Remote(
        _FLICKR8K + "Flickr8k_Dataset.zip", "f18a1e2920de5bd84dae7cf08ec78978"
    ),
    "flickr8k text": Remote(_FLICKR8K + "Flickr8k_text.zip", "bf6c1abcb8e4a833b7f922104de18627"),
    "flickr30k images": Remote(_HUB + "flickr30k-images.zip"),
    "flickr30k text": Remote(_HUB + "flickr_annotations_30k.csv"),
    "coco train2014": Remote(_COCO + "train2014.zip", "0da8c0bd3d6becc4dcb32757491aca88"),
    "coco val2014": Remote(_COCO + "val2014.zip", "a3d79f5ed8d289b7a7554ce06a5782b3"),
    "coco text": Remote(_KARPATHY, "4fa8c08369d22fe16e41dc124bd1adc2", only="dataset_coco.json"),
}


def download_missing(dataset: str, root: Path, need_splits: bool) -> None:
    # Download into a hidden folder, so that partial files are never taken for the data set.
    staging = root / ".download"
    with sole_writer(staging):
        for part in _missing_parts(Layout.find(dataset, root), need_splits):
            remote = REMOTES[f"{dataset} {part}"]
            staging.mkdir(exist_ok=True)
            file = _fetch(remote, staging, root)
            ready = _unpack(file, remote.only) if file.suffix == ".zip" else [file]
            for path in ready:
                _move_in(path, root / path.name)
            shutil.rmtree(staging)


def _missing_parts(layout: Layout, need_splits: bool) -> list[str]:
    text = ["text"] if not layout.captions or (need_splits and not layout.splits) else []
    if layout.dataset != "coco":
        return text if layout.image_folders else [*text, "images"]
    present = [posixpath.basename(folder).lower() for folder in layout.image_folders]
    return text + [part for part in COCO_PARTS["2014"] if len(present) < 2 and part not in present]


def _fetch(remote: Remote, staging: Path, root: Path) -> Path:
    import pooch
    from huggingface_hub import hf_hub_download

    name = posixpath.basename(remote.address)
    try:
        if remote.md5 is None:
            note(f"Downloading {remote.address}")
            return Path(hf_hub_download(_HUB_SET, name, repo_type="dataset", local_dir=staging))
        checksums, urls = {name: f"md5:{remote.md5}"}, {name: remote.address}
        fetcher = pooch.Pooch(staging, "", checksums, urls, retry_if_failed=_RETRIES)
        downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16, timeout=TIMEOUT)
        return Path(fetcher.fetch(name, downloader=downloader))
    except Exception as error:  # pooch and huggingface_hub raise unrelated error types
        raise SatError(
            f"{name} could not be downloaded from {remote.address}: {error}\n"
            f"Try again, or download it yourself and unpack it in {root}."
        ) from None


def _unpack(archive: Path, only: str) -> list[Path]:
    """Unpack an archive into a folder beside it, and return its top-level files and folders."""
    folder = archive.with_suffix(".unpacked")
    with zipfile.ZipFile(archive) as file:
        names = [n for n in file.namelist() if n.endswith(only) and not n.startswith("__MACOSX")]
        note(f"Unpacking {archive.name}.")
        file.extractall(folder, names)
    return sorted(folder.iterdir())


def _move_in(source: Path, target: Path) -> None:
    """Move `source` to `target`, merging folders and keeping any file that already exists."""
    if not target.exists():
        source.rename(target)
    elif source.is_dir():
        for child in source.iterdir():
            _move_in(child, target / child.name)
