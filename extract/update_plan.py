"""Deciding what a cache will hold, which stored features can be reused, and what to encode."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from show_attend_tell.data.collect import Collection
from show_attend_tell.data.deep_images import SCALING
from show_attend_tell.data.image_files import ImageFiles
from show_attend_tell.data.images import load_image
from show_attend_tell.data.splits import HELD_OUT
from show_attend_tell.extract import writer
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.encoding_loop import Task
from show_attend_tell.extract.image_scan import scan_examples
from show_attend_tell.extract.resizing import image_extent
from show_attend_tell.extract.update_checks import require_safe_update
from show_attend_tell.extract.views import view_size
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.settings import SPLITS
from show_attend_tell.shared.store.cache import Cache, Contents, Slot, View
from show_attend_tell.shared.store.encoding import Encoding

# The relative error allowed between an image's stored features and the same image encoded again.
# Devices round differently, and bfloat16 has only 8 bits of precision.
_TOLERANCE, _BFLOAT16_TOLERANCE = 0.01, 0.1


def plan_update(
    out: Path,
    collection: Collection,
    encoder: Encoder,
    old: Contents | None,
    views: list[View],
    skip_bad: bool,
    overwrite: bool,
) -> list[Task] | None:
    """Prepare the cache file. Return the images to encode, or None if the cache is up to date."""
    caches = writer.reusable_caches(out, encoder.encoding, overwrite)
    examples, rescaled = scan_examples(collection, old, skip_bad)
    # Images already in the cache are not decoded again, so also check whether the cache recorded
    # that some of them needed the 8-bit conversion rules.
    is_rescaled = bool(rescaled) or (old is not None and old.encoding.scaling == SCALING)
    encoding = replace(encoder.encoding, scaling=SCALING if is_rescaled else None)
    stored_views = [] if overwrite else [view for cache in caches for view in cache.contents.views]
    contents = _new_contents(collection, examples, encoding, views, stored_views)
    contents = replace(contents, precision=encoder.precision)

    for cache in [] if overwrite else caches:
        require_safe_update(cache, contents)
    for cache in list(caches):
        problem = _scaling_problem(cache, rescaled)
        if problem := problem or _encoder_problem(cache, contents, collection, encoder):
            if not overwrite:
                raise SatError(f"{cache.path} {problem}. {writer.OVERWRITE_HINT}")
            caches.remove(cache)
            cache.close()
    if reused := [cache for cache in caches if cache.filled.any()]:
        contents = replace(contents, precision=reused[0].contents.precision)

    if (empty := writer.prepare_file(out, contents, caches)) is None:
        return None
    tasks = _tasks(contents, empty)
    _announce(contents, tasks)
    return tasks


def _new_contents(
    collection: Collection,
    examples: list[Example],
    encoding: Encoding,
    views: list[View],
    stored_views: list[View],
) -> Contents:
    counts = Counter(example.split for example in examples)
    unit = "images" if all(len(example.images) == 1 for example in examples) else "examples"
    note(", ".join(f"{counts[s]:,} {s}" for s in (*SPLITS, "restval") if counts[s]) + f" {unit}.")
    source = replace(collection.source, dropped_columns=dict(collection.dropped_columns))
    listed = sum(example.split in HELD_OUT for example in collection.examples)
    if source.splits == "published" and sum(counts[split] for split in HELD_OUT) < listed:
        # Some validation or test images were skipped, so these are no longer the published splits.
        source = replace(source, splits="given")

    contents = Contents(encoding, source, examples)
    if contents.training_rows:
        contents = replace(contents, views=tuple(dict.fromkeys([*stored_views, *views])))
    elif views:
        raise SatError(
            "--augment adds random crops of the training images, but this data set has no "
            "training images. Leave out --augment."
        )
    if encoding.resize == "pad":
        contents = replace(contents, extents=[_extent(contents, slot) for slot in contents.slots])
    return contents


def _extent(contents: Contents, slot: Slot) -> list[int]:
    image = contents.image_in(slot)
    size = view_size((image.width, image.height), contents.view_in(slot), image.sha256)
    return image_extent(size, contents.encoding)


def _scaling_problem(cache: Cache, rescaled: set[str]) -> str | None:
    """Return a message if the cache has images converted to 8 bits by an older rule, else None."""
    names = [i.name for example in cache.examples for i in example.images if i.sha256 in rescaled]
    if not names or cache.encoding.scaling == SCALING:
        return None
    return (
        f"holds {len(names):,} images that an earlier version converted to 8-bit colour by "
        f"another rule ({first_few(names)}), so they must be encoded again"
    )


def _encoder_problem(
    cache: Cache, contents: Contents, collection: Collection, encoder: Encoder
) -> str | None:
    """Check that the encoder still gives the cached features, by encoding one cached image again.

    Returns a message that describes the mismatch, or None if there is none.
    """
    images = {image.sha256: image for example in contents.examples for image in example.images}
    stored = writer.filled_slots([cache])
    if not (key := next((key for key in stored if key[0] in images and not key[1]), None)):
        return None
    before, now = cache.contents.precision, contents.precision
    if before and (before == "bfloat16") != (now == "bfloat16"):
        return f"was encoded in {before}, not {now}. To add to it, leave out --precision"
    image = images[key[0]]
    pixels = encoder.prepare(load_image(*ImageFiles(collection.image_root).fetch(image)))
    found = encoder.encode(pixels[None]).float()
    expected = torch.from_numpy(cache.read_slot(stored[key][1])).float()
    # An old cache that did not record its precision may be in bfloat16. Allow it the looser
    # bfloat16 tolerance, unless new features are about to be added to it.
    grows = not stored.keys() >= set(writer.slot_keys(contents))
    coarse = now == "bfloat16" or (before is None and not grows)
    if (found - expected).norm() <= expected.norm() * (
        _BFLOAT16_TOLERANCE if coarse else _TOLERANCE
    ):
        return None
    return (
        f"holds other features for {image.name} than the encoder gives now, so the encoder's "
        "code or --precision has changed"
    )


def _tasks(contents: Contents, empty_slots: list[int]) -> list[Task]:
    """Return one encoding task for each distinct image and each augmented version of it.

    The tasks for the same image are adjacent, so that it only needs to be read once.
    """
    tasks: dict[writer.SlotKey, Task] = {}
    for number in sorted(empty_slots, key=contents.slots.__getitem__):
        slot = contents.slots[number]
        image, view = contents.image_in(slot), contents.view_in(slot)
        tasks.setdefault((image.sha256, view), Task(image, view, [])).slots.append(number)
    return list(tasks.values())


def _announce(contents: Contents, tasks: list[Task]) -> None:
    if not tasks:
        note("Every image is already encoded, so only captions and other details are updated.")
        return
    encoding, images = contents.encoding, sum(len(example.images) for example in contents.examples)
    plain = sum(task.view is None for task in tasks)
    work, disk = f"{plain:,} of {images:,} images", writer.size_text(contents.feature_bytes)
    if contents.views:
        work += f" and {len(tasks) - plain:,} augmented views"
        view_bytes = contents.feature_bytes - images * contents.part_bytes
        disk += f", {writer.size_text(view_bytes)} of it for views"
    size, shape = ("×".join(map(str, numbers)) for numbers in (encoding.size, encoding.shape))
    note(
        f"Encoding {work} with {encoding.encoder}, from {size} pixels ({encoding.resize}) "
        f"to {shape} features. The cache takes {disk}."
    )
