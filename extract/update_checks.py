"""Checks that stop a wrong flag or caption file from removing features from an existing cache."""

from collections import Counter
from pathlib import Path

from show_attend_tell.extract.writer import OVERWRITE_HINT
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.store.cache import Cache, Contents, Source


def require_safe_update(cache: Cache, contents: Contents) -> None:
    """Raise an error if updating the cache to `contents` would merge examples or drop many.

    Dropping a few examples is allowed, as is dropping examples whose image files were deleted.
    """
    slots = zip(cache.contents.slots, cache.filled, strict=True)
    encoded = [cache.examples[row] for row in sorted({s.row for s, filled in slots if filled})]
    _refuse_merged_examples(cache, encoded, contents)
    old, new = cache.contents.source, contents.source
    if not (lost := _lost_examples(encoded, old, contents)):
        return
    summary = f"{len(lost):,} of its {len(encoded):,} images"
    if len(lost) == len(encoded) or (old.dataset, old.limit) != (new.dataset, new.limit):
        raise SatError(
            f"{cache.path} was made from another data set or with another --limit, and would "
            f"lose {summary}. {OVERWRITE_HINT}"
        )
    left_out = Counter(example.split for example in _not_deleted(lost, old, new))
    remaining = {example.split for example in contents.examples}
    sizes = Counter(example.split for example in encoded)
    for split, count in Counter(example.split for example in lost).items():
        if 2 * left_out[split] > sizes[split] or split not in remaining:
            raise SatError(
                f"{cache.path} would lose {summary}, including {count:,} of the "
                f"{sizes[split]:,} in its {split} split. Check that the caption files are "
                f"complete. {OVERWRITE_HINT}"
            )
    names = first_few(example.id for example in lost)
    note(f"Dropping {len(lost):,} of the {len(encoded):,} images in {cache.path}: {names}.")


def _refuse_merged_examples(cache: Cache, encoded: list[Example], contents: Contents) -> None:
    """Raise an error if the update would merge single-image examples into a multi-image one.

    Models that were trained on this cache rely on those examples being separate.
    """

    def single_images(examples: list[Example]) -> set[str]:
        return {example.images[0].sha256 for example in examples if len(example.images) == 1}

    no_longer_single = single_images(encoded) - single_images(contents.examples)
    for example in contents.examples:
        if len({image.sha256 for image in example.images} & no_longer_single) > 1:
            names = first_few(image.name for image in example.images)
            raise SatError(
                f"{cache.path} holds {names} as separate examples, but the caption file lists "
                "them in one entry, which makes them one example. To keep them separate, give "
                "each image its own row. To join them, add --overwrite or choose another --out."
            )


def _lost_examples(encoded: list[Example], old: Source, contents: Contents) -> list[Example]:
    """Return the cache's examples that the update would remove, not counting edited images."""
    hashes = {image.sha256 for example in contents.examples for image in example.images}
    captions = {example.id: example.captions for example in contents.examples}
    changed = [e for e in encoded if any(image.sha256 not in hashes for image in e.images)]
    # An image with the same name but new content may have been edited, or may belong to another
    # data set. Treat it as edited only if the image folder is the same, and at least one example's
    # images or captions are unchanged.
    same_data = old.image_root == contents.source.image_root and (
        len(changed) < len(encoded) or any(captions.get(e.id) == e.captions for e in encoded)
    )
    return [example for example in changed if not (same_data and example.id in captions)]


def _not_deleted(lost: list[Example], old: Source, new: Source) -> list[Example]:
    """Of the examples that an update would remove, return those whose images may still exist.

    If the image folder has changed, deletion cannot be confirmed, so all of them are returned.
    """
    unused_tables = {*old.image_tables} - {*new.image_tables}
    root = old.image_root
    if root is None or root != new.image_root or any(Path(t).exists() for t in unused_tables):
        return lost
    return [e for e in lost if all(Path(root, image.name).exists() for image in e.images)]
