"""What a cache is to hold, which of its grids can be kept, and the work that remains."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from show_attend_tell.data.collect import Collection
from show_attend_tell.data.image_files import ImageFiles
from show_attend_tell.data.images import load_image
from show_attend_tell.data.splits import HELD_OUT
from show_attend_tell.extract import writer
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.encoding_loop import Task
from show_attend_tell.extract.image_scan import take_inventory
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.settings import SPLITS
from show_attend_tell.shared.store.cache import Cache, Contents, Encoding, View

# How far an image's grid may lie from the stored one, as a share of its length. Devices round
# differently, and bfloat16 keeps only 8 bits.
_ROUNDING, _BFLOAT16_ROUNDING = 0.01, 0.1


def wanted_contents(
    photos: Collection,
    encoding: Encoding,
    old: Contents | None,
    views: list[View],
    stored_views: list[View],
    skip_bad: bool,
) -> Contents:
    examples, source = take_inventory(photos, old, skip_bad), photos.source
    counts = Counter(example.split for example in examples)
    note(", ".join(f"{counts[s]:,} {s}" for s in (*SPLITS, "restval") if counts[s]) + " images.")
    found, listed = (
        len([e for e in each if e.split in HELD_OUT]) for each in (examples, photos.examples)
    )
    if source.splits == "published" and found < listed:
        source = replace(source, splits="given")
    contents = Contents(encoding, source, examples)
    if not contents.training_rows:
        if views:
            raise SatError("--augment adds views of training images, and there are none.")
        return contents
    return replace(contents, views=tuple(dict.fromkeys([*stored_views, *views])))


def lay_out(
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
        note("Every image is encoded already, so only what the cache says of them changes.")
    names = [None, *(view.name for view in contents.views)]
    return [
        Task((row, view), contents.examples[row].images[0], names[view])
        for row, view in sorted(missing)
    ]


def _difference(
    cache: Cache, contents: Contents, photos: Collection, encoder: Encoder, adding: bool
) -> str | None:
    """Why the cache's grids are not this encoder's, though its name and weights are the same."""
    images = {example.images[0].sha256: example.images[0] for example in contents.examples}
    hashes = [example.images[0].sha256 for example in cache.examples]
    row = next((r for r, sha in enumerate(hashes) if cache.filled[r] and sha in images), None)
    if row is None:
        return None
    then, now = cache.contents.precision, contents.precision
    if then and (then == "bfloat16") != (now == "bfloat16"):
        return f"was encoded in {then}, not {now}: leave out --precision to go on so"
    record = images[hashes[row]]
    photo = load_image(*ImageFiles(photos.image_root).fetch(record))
    again = encoder.encode(encoder.prepare(photo)[None]).flatten().float()
    grid = torch.from_numpy(cache.read([row])).flatten().float()
    # A cache that does not know its precision may be in bfloat16, which matters only if it grows.
    coarse = now == "bfloat16" or (then is None and not adding)
    if (again - grid).norm() <= grid.norm() * (_BFLOAT16_ROUNDING if coarse else _ROUNDING):
        return None
    return f"holds another grid for {record.name}: the encoder's code or --precision differs"


def _announce(contents: Contents, new: list[writer.Grid]) -> None:
    encoding, photos = contents.encoding, len(contents.examples)
    plain = [view for _, view in new].count(0)
    work = f"{plain:,} of {photos:,} images"
    disk = size_text(len(contents.grids) * contents.row_bytes)
    if contents.views:
        work += f" and {len(new) - plain:,} further views"
        disk += (
            f", {size_text((len(contents.grids) - photos) * contents.row_bytes)} of it for views"
        )
    shape = "×".join(map(str, encoding.shape))
    note(
        f"Encoding {work}: {encoding.encoder}, {encoding.resize}, {shape}. The cache takes {disk}."
    )


def size_text(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):,.1f} MB"
