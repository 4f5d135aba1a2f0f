"""Stage one: encode every photo once."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from show_attend_tell.data.collect import collect
from show_attend_tell.data.photos import BadPhotoError, PhotoFile, PhotoFiles, load_photo
from show_attend_tell.data.records import Collection, Record
from show_attend_tell.extract import writer
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.inventory import SKIP_HINT, take_inventory
from show_attend_tell.shared.files import StrPath, optional_path, sole_writer
from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.runtime.ranks import Ranks, join_ranks
from show_attend_tell.shared.store.cache import Contents, partial_path

Batch = list[tuple[int, Record]]  # rows, and their photos


def extract_features(
    dataset: str | None = None,
    *,
    root: StrPath | None = None,
    download: bool = False,
    images: StrPath | None = None,
    captions: StrPath | Sequence[StrPath] | None = None,
    splits: StrPath | None = None,
    encoder: str | nn.Module = "vgg19",
    weights: StrPath | None = None,
    resize: str = "crop",
    grid: int | None = None,
    pixels: int | None = None,
    out: StrPath = "feats.h5",
    limit: int | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    precision: str = "auto",
    device: str | None = None,
) -> Path:
    """Write the feature cache, encoding only the photos that it lacks, and return its path.

    The arguments are `sat-extract`'s flags, and `captions` may be a list of files. `encoder` may
    also be any module that takes (B, 3, pixels, pixels) photos, normalised as for ImageNet, and
    returns (B, channels, rows, columns) or (B, locations, channels).
    """
    target, where = Path(out).resolve(), choose_device(device)
    ranks = join_ranks(where)
    with ranks, ExitStack() as held:
        ranks.on_first(lambda: held.enter_context(sole_writer(target)))
        paths = optional_path(root), optional_path(images), _paths(captions), optional_path(splits)
        photos = ranks.on_first(lambda: collect(dataset, *paths, download=download, limit=limit))
        network = Encoder(
            encoder,
            where,
            weights=optional_path(weights),
            resize=resize,
            grid=grid,
            pixels=pixels,
            precision=precision,
        )
        missing = ranks.on_first(lambda: _plan(target, photos, network, skip_bad, overwrite))
        if missing is None:
            note(f"{out} is up to date.")
        else:
            ranks.on_each(lambda: _fill(target, photos.photo_root, missing, network, where, ranks))
            ranks.on_first(lambda: writer.publish(target))
    return Path(out)


def _paths(given: StrPath | Sequence[StrPath] | None) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given or ()))


def _plan(
    out: Path, photos: Collection, encoder: Encoder, skip_bad: bool, overwrite: bool
) -> Batch | None:
    caches = writer.reusable_caches(out, encoder.encoding, overwrite)
    entries = take_inventory(photos, {sha for sha, _ in writer.filled_grids(caches)}, skip_bad)
    source, held_out = photos.source, ("val", "test")
    found, listed = (sum(e.split in held_out for e in each) for each in (entries, photos.records))
    if source.splits == "published" and found < listed:
        source = replace(source, splits="given")
    contents = Contents(encoder.encoding, source, entries)
    for cache in [] if overwrite else caches:
        writer.require_an_update(cache, contents)
    rows = writer.plan(out, contents, caches)
    if rows is None:
        return None
    shape = "×".join(map(str, encoder.encoding.shape))
    note(f"Encoding {len(rows):,} of {len(entries):,} photos: {encoder.encoding.encoder}, {shape}.")
    by_name = {record.image: record for record in photos.records}
    return [(row, by_name[entries[row].image_id]) for row, _ in rows]


def _fill(
    out: Path, root: Path, missing: Batch, encoder: Encoder, device: torch.device, ranks: Ranks
) -> None:
    # One thread decodes faster than a CPU encodes; a GPU needs several.
    size, threads = (16, 1) if device.type == "cpu" else (64, min(8, os.cpu_count() or 1))
    batches = [missing[start : start + size] for start in range(0, len(missing), size)]
    batches = batches[ranks.rank :: ranks.count]
    # Fetched in this thread and so in order, which Parquet needs.
    files = PhotoFiles(root)
    fetched = ([files.fetch(record) for _, record in batch] for batch in batches)

    def decode(batch: list[tuple[PhotoFile, str]]) -> Tensor:
        try:
            return torch.stack([encoder.prepare(load_photo(*file)) for file in batch])
        except BadPhotoError as error:
            raise SatError(f"{error} {SKIP_HINT} The work so far is kept.") from None

    with (
        closing(writer.GridWriter(partial_path(out))) as rows_out,
        progress("Encoding", sum(map(len, batches)), "photos") as bar,
    ):
        for batch, squares in zip(batches, prefetch(decode, fetched, threads), strict=True):
            rows_out.write([(row, 0) for row, _ in batch], encoder.encode(squares).numpy())
            bar.update(len(batch))
