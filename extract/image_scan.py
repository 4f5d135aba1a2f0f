"""Checking every image before any is encoded, and assigning splits by the images' content."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from show_attend_tell.data.collect import Collection, assign_splits
from show_attend_tell.data.image_files import ImageFiles
from show_attend_tell.data.images import (
    BadImageError,
    ImageFacts,
    ImageSource,
    Scan,
    inspect_image,
    scan_image,
)
from show_attend_tell.data.splits import HELD_OUT
from show_attend_tell.shared.examples import Example, ExampleImage
from show_attend_tell.shared.messages import SatError, first_few, note, progress
from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.store import copies
from show_attend_tell.shared.store.cache import TRAINING, Contents

SKIP_HINT = "Repair or remove it, or add --skip-bad to leave out such images."
# With more images than this, the search for duplicates takes seconds, so the user is told.
_SLOW_FROM = 20_000


class Scanned(NamedTuple):
    examples: list[Example]  # the examples with readable images, with hashes and splits set
    # The SHA-256 of each scanned image whose pixels depend on the 8-bit conversion rules in
    # `deep_images`.
    rescaled: set[str]


def decoding_threads() -> int:
    """Return how many threads this process should use to decode images.

    Threads run in parallel here, because Pillow releases Python's global interpreter lock.
    """
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return min(16, max(1, (os.cpu_count() or 1) // ranks_here))


def scan_examples(collection: Collection, old: Contents | None, skip_bad: bool) -> Scanned:
    """Check and hash every image of a data set, and assign the splits that are missing.

    `old` is the contents of the feature cache that is being updated, if there is one.
    """
    stored = [image for example in old.examples for image in example.images] if old else []
    hashes = {i.sha256: i.perceptual_hash for i in stored if copies.is_current(i.perceptual_hash)}
    scans = _scan_images(collection, hashes, skip_bad)
    _note_adjustments(scans)

    def with_hashes(image: ExampleImage) -> ExampleImage:
        facts, scan = scans[image.name]
        return replace(image, **facts._asdict(), perceptual_hash=scan.perceptual_hash)

    examples = [
        replace(example, images=tuple(map(with_hashes, example.images)))
        for example in collection.examples
        if all(image.name in scans for image in example.images)
    ]
    if skipped := len(collection.examples) - len(examples):
        note(
            f"Skipped {skipped:,} of {len(collection.examples):,} examples, because an image "
            "of each is missing or unreadable."
        )
    before = _stored_splits(collection, examples, old) if old else {}
    examples = assign_splits(collection, examples, before, _find_copies)
    if moved := [e.id for e in examples if e.split in TRAINING and before.get(e.id) in HELD_OUT]:
        note(
            f"{len(moved):,} validation or test images are now in the training split: "
            f"{first_few(moved)}. This update of the cache changed their split, so scores may not "
            "be comparable with earlier ones."
        )
    return Scanned(examples, {facts.sha256 for facts, scan in scans.values() if scan.scaling})


def _scan_images(
    collection: Collection, hashes: Mapping[str, str], skip_bad: bool
) -> dict[str, tuple[ImageFacts, Scan]]:
    """Check and hash each image once, and return the results by name for the readable images.

    `hashes` maps a file's SHA-256 to its perceptual hash, for images that the feature cache already
    has. Those images are not decoded again.
    """
    root, files = collection.image_root, ImageFiles(collection.image_root)
    images = {image.name: image for example in collection.examples for image in example.images}
    missing = [name for name, image in images.items() if not files.has(image)]
    if len(missing) == len(images) or (missing and not skip_bad):
        raise SatError(
            f"{len(missing):,} of {len(images):,} images are not in {root}: {first_few(missing)}. "
            "Check the folder, or add --skip-bad to continue without them."
        )

    def scan(file: tuple[ImageSource, str]) -> tuple[ImageFacts, Scan] | BadImageError:
        try:
            facts = inspect_image(*file)
            known = hashes.get(facts.sha256)
            return facts, Scan(known, "", None) if known else scan_image(*file)
        except BadImageError as error:
            return error

    scans = {}
    outcomes = prefetch(scan, map(files.fetch, images.values()), decoding_threads())
    with progress("Checking images", len(images), "images") as bar:
        for name, outcome in zip(images, outcomes, strict=True):
            if not isinstance(outcome, BadImageError):
                scans[name] = outcome
            elif skip_bad:
                note(f"Skipped: {outcome}")
            else:
                raise SatError(f"{outcome} {SKIP_HINT}")
            bar.update()
    return scans


def _note_adjustments(scans: Mapping[str, tuple[ImageFacts, Scan]]) -> None:
    """Tell the user how unusual images, such as 16-bit ones, were converted, once for each kind."""
    names = defaultdict(list)
    for name, (_, scan) in scans.items():
        if scan.adjustment:
            names[scan.adjustment].append(name)
    for adjustment, adjusted in names.items():
        note(f"Images that {adjustment}: {first_few(adjusted)}.")


def _stored_splits(
    collection: Collection, examples: list[Example], old: Contents
) -> dict[str, str]:
    """Return each example's split in the old cache, even if the image was renamed or edited."""

    def content(example: Example) -> tuple[str, ...]:
        return tuple(image.sha256 for image in example.images)

    by_content = {content(example): example for example in old.examples}
    by_id = {example.id: example for example in old.examples}
    same_folder = old.source.image_root == collection.source.image_root
    splits = {}
    for example in examples:
        stored, same_id = by_content.get(content(example)), by_id.get(example.id)
        if same_id and (content(same_id) == content(example) or (same_folder and not stored)):
            stored = same_id
        if stored:
            splits[example.id] = stored.split
    return splits


def _find_copies(examples: Sequence[Example]) -> list[tuple[int, int]]:
    """Return the index pairs of examples whose images are identical or near-duplicates."""
    owners = [index for index, example in enumerate(examples) for _ in example.images]
    images = [image for example in examples for image in example.images]
    if len(images) > _SLOW_FROM:
        note(
            f"Looking for duplicates among {len(images):,} images, to keep them in the same split."
        )
    first: dict[str, int] = {}
    pairs = [(first.setdefault(image.sha256, n), n) for n, image in enumerate(images)]
    pairs += copies.copy_pairs(copies.as_array([image.perceptual_hash for image in images]))
    return [(owners[one], owners[other]) for one, other in pairs]
