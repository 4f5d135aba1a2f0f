"""Stage one: encode every photo once."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from show_attend_tell.data.collect import collect
from show_attend_tell.data.photos import PhotoFiles, load_photo
from show_attend_tell.data.records import Collection
from show_attend_tell.data.splits import HELD_OUT
from show_attend_tell.extract import writer
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.filling import Task, fill
from show_attend_tell.extract.inventory import take_inventory
from show_attend_tell.extract.views import AUGMENTATIONS, keeps_sides
from show_attend_tell.shared.files import StrPath, optional_path, sole_writer
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.runtime.device import choose_device, product_dtype
from show_attend_tell.shared.runtime.ranks import join_ranks
from show_attend_tell.shared.settings import SPLITS
from show_attend_tell.shared.store.cache import Cache, Contents, Encoding, View, partial_path

DEFAULT_ENCODER = "vgg16"
# How far a photo's grid may lie from the stored one, as a share of its length. Devices round
# differently, and bfloat16 keeps only 8 bits.
_ROUNDING, _BFLOAT16_ROUNDING = 0.01, 0.1


def extract_features(
    dataset: str | None = None,
    *,
    root: StrPath | None = None,
    download: bool = False,
    images: StrPath | None = None,
    captions: StrPath | Sequence[StrPath] | None = None,
    splits: StrPath | None = None,
    encoder: str | nn.Module | None = None,
    weights: StrPath | None = None,
    resize: str | None = None,
    grid: int | None = None,
    pixels: int | None = None,
    augment: str | Sequence[str] = (),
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
    returns (B, channels, rows, columns) or (B, locations, channels). What is not said of the
    encoder is as the cache at `out` has it or, for a new one, VGG-16 on the whole photo.
    """
    target, where, views = Path(out).resolve(), choose_device(device), _views(augment)
    ranks = join_ranks(where)
    with ranks, ExitStack() as held:
        ranks.on_first(lambda: held.enter_context(sole_writer(target)))
        stored = ranks.on_first(lambda: writer.stored_contents(target))
        old = None if overwrite else stored
        paths = optional_path(root), optional_path(images), _paths(captions), optional_path(splits)
        known = old.entries if old else []
        photos = ranks.on_first(
            lambda: collect(dataset, *paths, download=download, limit=limit, known=known)
        )
        dtype = product_dtype(where, precision := _precision(precision, where, old))
        chosen = encoder if encoder is not None else _stored_encoder(target, stored, overwrite)
        like = stored.encoding if stored else None
        network = _encoder(
            chosen, like, where, optional_path(weights), resize, grid, pixels, precision
        )

        def plan() -> list[Task] | None:
            caches = writer.reusable_caches(target, network.encoding, overwrite)
            contents = _contents(photos, network.encoding, old, caches, views, skip_bad)
            contents = replace(contents, precision=str(dtype).removeprefix("torch."))
            return _plan(target, contents, caches, photos, network, overwrite)

        if (tasks := ranks.on_first(plan)) is None:
            note(f"{out} is up to date.")
        else:
            partial = partial_path(target)
            ranks.on_each(lambda: fill(partial, photos.photo_root, tasks, network, where, ranks))
            ranks.on_first(lambda: writer.publish(target))
            note(f"Wrote {out}, {_size(target.stat().st_size)}.")
    return Path(out)


def _paths(given: StrPath | Sequence[StrPath] | None) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given or ()))


def _views(augment: str | Sequence[str]) -> list[View]:
    asked = {augment} if isinstance(augment, str) else set(augment)
    if unknown := asked - AUGMENTATIONS.keys():
        raise SatError(f"augment must be {', '.join(AUGMENTATIONS)}, not {unknown.pop()!r}.")
    names = (name for kind, own in AUGMENTATIONS.items() if kind in asked for name in own)
    return [View(name, keeps_sides(name)) for name in names]


def _precision(asked: str, device: torch.device, old: Contents | None) -> str:
    """A cache goes on in bfloat16, or out of it. Its grids are float16, so that is as float32."""
    if asked != "auto" or old is None or old.precision is None:
        return asked
    if old.precision == "bfloat16":
        return "bfloat16"
    return "float32" if product_dtype(device) == torch.bfloat16 else "auto"


def _stored_encoder(out: Path, stored: Contents | None, overwrite: bool) -> str:
    name = stored.encoding.encoder if stored else DEFAULT_ENCODER
    if not name.startswith(("custom:", "arrays:")):
        return name
    if not overwrite:
        raise SatError(
            f"{out} was encoded by {name}, which is not built in. {writer.OVERWRITE_HINT}"
        )
    return DEFAULT_ENCODER


def _encoder(
    network: str | nn.Module,
    like: Encoding | None,
    device: torch.device,
    weights: Path | None,
    resize: str | None,
    grid: int | None,
    pixels: int | None,
    precision: str,
) -> Encoder:
    """What is None is as in `like`, if that is the same network's."""
    name = network if isinstance(network, str) else f"custom:{type(network).__name__}"
    if like is not None and like.encoder == name and pixels in (None, like.pixels):
        if weights is None and like.weights_file and Path(like.weights_file).exists():
            weights = Path(like.weights_file)
        rows, columns, _ = like.shape
        grid = rows if grid is None and rows == columns else grid
        resize, pixels = resize or like.resize, like.pixels
    else:
        like = None
    note(f"Loading {name}.")
    return Encoder(
        network,
        device,
        weights=weights,
        resize=resize or "whole",
        grid=grid,
        pixels=pixels,
        precision=precision,
        recorded=like,
    )


def _contents(
    photos: Collection,
    encoding: Encoding,
    old: Contents | None,
    caches: list[Cache],
    views: list[View],
    skip_bad: bool,
) -> Contents:
    entries, source = take_inventory(photos, old, skip_bad), photos.source
    counts = Counter(entry.split for entry in entries)
    note(", ".join(f"{counts[s]:,} {s}" for s in (*SPLITS, "restval") if counts[s]) + " photos.")
    found, listed = (sum(e.split in HELD_OUT for e in each) for each in (entries, photos.records))
    if source.splits == "published" and found < listed:
        source = replace(source, splits="given")
    contents = Contents(encoding, source, entries)
    if not contents.training_rows:
        if views:
            raise SatError("--augment adds views of training photos, and there are none.")
        return contents
    stored = [view for cache in caches for view in cache.contents.views]
    return replace(contents, views=tuple(dict.fromkeys(stored + views)))


def _plan(
    out: Path,
    contents: Contents,
    caches: list[Cache],
    photos: Collection,
    encoder: Encoder,
    overwrite: bool,
) -> list[Task] | None:
    """Lay the cache out with the grids that can be kept, and return the work that remains."""
    for cache in [] if overwrite else caches:
        writer.require_an_update(cache, contents)
    adding = bool(writer.new_grids(contents, caches))
    for cache in list(caches):
        if difference := _difference(cache, contents, photos, encoder, adding):
            if not overwrite:
                raise SatError(f"{cache.path} {difference}. {writer.OVERWRITE_HINT}")
            caches.remove(cache)
            cache.close()
    if with_grids := [cache for cache in caches if cache.filled.any()]:
        contents = replace(contents, precision=with_grids[0].contents.precision)
    if new := writer.new_grids(contents, caches):
        _announce(contents, new)
    if (missing := writer.plan(out, contents, caches)) is None:
        return None
    if not missing:
        note("Every photo is encoded already, so only what the cache says of them changes.")
    records, entries = {record.image: record for record in photos.records}, contents.entries
    names = [None, *(view.name for view in contents.views)]
    return [
        Task((row, view), records[entries[row].image_id], entries[row].sha256, names[view])
        for row, view in sorted(missing)
    ]


def _difference(
    cache: Cache, contents: Contents, photos: Collection, encoder: Encoder, adding: bool
) -> str | None:
    """Why the cache's grids are not this encoder's, though its name and weights are the same."""
    names = {entry.sha256: entry.image_id for entry in contents.entries}
    stored = (row for row, e in enumerate(cache.entries) if cache.filled[row] and e.sha256 in names)
    if (row := next(stored, None)) is None:
        return None
    then, now = cache.contents.precision, contents.precision
    if then and (then == "bfloat16") != (now == "bfloat16"):
        return f"was encoded in {then}, not {now}: leave out --precision to go on so"
    name = names[cache.entries[row].sha256]
    record = next(record for record in photos.records if record.image == name)
    photo = load_photo(*PhotoFiles(photos.photo_root).fetch(record))
    again = encoder.encode(encoder.prepare(photo)[None]).flatten().float()
    grid = torch.from_numpy(cache.read([row])).flatten().float()
    # A cache that does not know its precision may be in bfloat16, which matters only if it grows.
    coarse = now == "bfloat16" or (then is None and not adding)
    if (again - grid).norm() <= grid.norm() * (_BFLOAT16_ROUNDING if coarse else _ROUNDING):
        return None
    return (
        f"holds another grid for {name} than it gets now: the encoder's code or --precision differs"
    )


def _announce(contents: Contents, new: list[writer.Grid]) -> None:
    encoding, photos = contents.encoding, len(contents.entries)
    plain = sum(view == 0 for _, view in new)
    work = f"{plain:,} of {photos:,} photos"
    disk = _size(len(contents.grids) * contents.row_bytes)
    if contents.views:
        work += f" and {len(new) - plain:,} further views"
        disk += f", {_size((len(contents.grids) - photos) * contents.row_bytes)} of it for views"
    shape = "×".join(map(str, encoding.shape))
    note(
        f"Encoding {work}: {encoding.encoder}, {encoding.resize}, {shape}. The cache takes {disk}."
    )


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):,.1f} MB"
