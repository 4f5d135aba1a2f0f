"""Looking at every image before any is encoded, and settling its split by what it shows."""

import os
from collections.abc import Mapping, Sequence

from show_attend_tell.data.collect import Collection, assign_splits
from show_attend_tell.data.image_files import ImageFiles
from show_attend_tell.data.images import (
    BadImageError,
    ImageFacts,
    ImageSource,
    hash_image,
    inspect_image,
)
from show_attend_tell.data.splits import HELD_OUT
from show_attend_tell.shared.examples import Example, ExampleImage
from show_attend_tell.shared.messages import SatError, first_few, note, progress
from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.store.cache import TRAINING, Contents
from show_attend_tell.shared.store.copies import as_array, copy_pairs

SKIP_HINT = "Mend or remove it, or add --skip-bad to leave such images out."

Seen = dict[str, tuple[ImageFacts, str]]  # by name: each readable image's facts and perceptual hash


def decoding_threads() -> int:
    """Pillow decodes without Python's lock, so threads share the work."""
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return min(16, max(1, (os.cpu_count() or 1) // ranks_here))


def take_inventory(photos: Collection, old: Contents | None, skip_bad: bool) -> list[Example]:
    """The cache's examples. `old` is what the cache holds so far."""
    stored = [example.images[0] for example in old.examples] if old else []
    hashes = {image.sha256: image.perceptual_hash for image in stored}
    seen = _look(photos, hashes, skip_bad)
    examples = [each for each in photos.examples if each.id in seen]
    for each in examples:
        (facts, hashed), first = seen[each.id], each.images[0]
        each.images = (ExampleImage(first.name, *facts, hashed, first.stored),)
    if skipped := len(photos.examples) - len(examples):
        note(f"Skipped {skipped:,} of {len(photos.examples):,} images.")
    before = _splits_before(photos, seen, old) if old else {}
    examples = assign_splits(
        photos, examples, before, lambda pool: _copies([seen[e.id] for e in pool])
    )
    if moved := [e.id for e in examples if e.split in TRAINING and before.get(e.id) in HELD_OUT]:
        note(f"{len(moved):,} held-out images are now given for training: {first_few(moved)}.")
    return examples


def _look(photos: Collection, hashes: Mapping[str, str], skip_bad: bool) -> Seen:
    """An image is decoded unless `hashes` has its perceptual hash, under its content's."""
    root, records, files = photos.image_root, photos.examples, ImageFiles(photos.image_root)
    missing = [record.id for record in records if not files.has(record.images[0])]
    if len(missing) == len(records) or (missing and not skip_bad):
        raise SatError(
            f"{len(missing):,} of {len(records):,} images are not in {root}: {first_few(missing)}. "
            "Check the folder, or add --skip-bad to go on without them."
        )

    def look(file: tuple[ImageSource, str]) -> tuple[ImageFacts, str] | BadImageError:
        try:
            facts = inspect_image(*file)
            return facts, hashes.get(facts.sha256) or hash_image(*file)
        except BadImageError as error:
            return error

    seen = {}
    outcomes = prefetch(look, (files.fetch(r.images[0]) for r in records), decoding_threads())
    with progress("Checking images", len(records), "photos") as bar:
        for record, outcome in zip(records, outcomes, strict=True):
            if not isinstance(outcome, BadImageError):
                seen[record.id] = outcome
            elif skip_bad:
                note(f"Skipped: {outcome}")
            else:
                raise SatError(f"{outcome} {SKIP_HINT}")
            bar.update()
    return seen


def _splits_before(photos: Collection, seen: Seen, old: Contents) -> dict[str, str]:
    """The splits that the cache has for these images, though they were moved or edited."""
    by_content = {example.images[0].sha256: example for example in old.examples}
    by_name = {example.id: example for example in old.examples}
    same_place = old.source.photo_root == photos.source.photo_root
    splits = {}
    for name, (facts, _) in seen.items():
        example, namesake = by_content.get(facts.sha256), by_name.get(name)
        if namesake and (
            namesake.images[0].sha256 == facts.sha256 or (same_place and example is None)
        ):
            example = namesake
        if example:
            splits[name] = example.split
    return splits


def _copies(photos: Sequence[tuple[ImageFacts, str]]) -> list[tuple[int, int]]:
    first: dict[str, int] = {}
    identical = [(first.setdefault(facts.sha256, n), n) for n, (facts, _) in enumerate(photos)]
    return [*identical, *copy_pairs(as_array([each for _, each in photos]))]
