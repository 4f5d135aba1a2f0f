"""Turning `sat-extract`'s data flags into a list of examples with their splits."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from show_attend_tell.data.custom import read_custom
from show_attend_tell.data.formats.captions import is_parquet, is_shard
from show_attend_tell.data.formats.columns import ColumnRequest
from show_attend_tell.data.names import ExampleIndex
from show_attend_tell.data.sets.download import download_missing
from show_attend_tell.data.sets.layouts import DATASETS, Layout
from show_attend_tell.data.sets.shapes import make_shapes
from show_attend_tell.data.splits import (
    apply_splits,
    draw_splits,
    is_published,
    linked_groups,
    read_splits,
    splits_kind,
    splits_to_draw,
)
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.store.cache import Source, sample_key


@dataclass(frozen=True)
class Collection:
    """A data set whose captions have been read, but whose images have not been opened."""

    image_root: Path
    examples: list[Example]
    source: Source
    # The splits ("val", "test") that the data lacks, and that `assign_splits` must create.
    drawn: tuple[str, ...]
    dropped_columns: dict[str, str]  # maps each dropped column's name to the reason


def collect(
    dataset: str | None = None,
    root: Path | None = None,
    images: Path | None = None,
    captions: Path | Sequence[Path] | None = None,
    splits: Path | None = None,
    *,
    download: bool = False,
    limit: int | None = None,
    known: Sequence[Example] = (),
    image_column: str | None = None,
    caption_column: str | Sequence[str] | None = None,
    split_column: str | None = None,
) -> Collection:
    """Read a data set's captions, and the train/val/test splits that come with it.

    `known` holds the examples of the feature cache that is being updated, if there is one.
    """
    if limit is not None and limit < 1:
        raise SatError(f"limit must be 1 or more, not {limit}.")
    captions = [captions] if isinstance(captions, Path) else captions or []
    if not images and captions and all(is_parquet(p.name) or is_shard(p.name) for p in captions):
        images = captions[0].parent
    dropped: dict[str, str] = {}
    if dataset is None and images and not (root or download):
        # With --splits, --split-column names a column of the splits file, not of the captions.
        column = None if splits else split_column
        request = ColumnRequest.from_flags(image_column, caption_column, column)
        folder, (examples, dropped) = images, read_custom(images, captions, request)
    elif dataset not in DATASETS or images or captions:
        raise SatError(
            f"Give either --dataset ({', '.join(DATASETS)}), optionally with --root and "
            "--download, or --images DIR, with --captions FILE unless the folder has captions."
        )
    elif caption_column or (not splits and (image_column or split_column)):
        raise SatError(
            "The column flags do not apply to --dataset, whose caption files have fixed columns. "
            "To choose columns, give the data with --images and --captions instead."
        )
    elif dataset == "shapes":
        folder = root or Path("data", dataset)
        examples = make_shapes(folder, limit)
    else:
        root = root or Path("data", dataset)
        if download:
            download_missing(dataset, root, need_splits=splits is None)
        layout = Layout.find(dataset, root)
        folder, examples = layout.read()
        splits = splits or layout.splits

    if splits is not None:
        listed = read_splits(splits, ColumnRequest("splits", image_column, split=split_column))
        examples = apply_splits(examples, listed, splits)
    drawn = splits_to_draw(examples)
    kind = "published" if is_published(dataset, examples) else splits_kind(drawn)
    if limit:
        # --limit takes N examples from each split, so missing splits must be assigned now, before
        # the images have been opened and checked.
        cached = _cached_splits(examples, known)
        if drawn:
            draw_splits(linked_groups(_pool(examples, drawn)), drawn, cached)
        examples = _sample(examples, limit, cached)
    # Sort images that are stored in Parquet files by row, because reading in order is much faster.
    examples.sort(key=lambda example: ((example.images[0].stored or ())[:2], example.id))
    files = {each.images[0].stored.file.as_posix() for each in examples if each.images[0].stored}
    source = Source(dataset or "own", folder.resolve().as_posix(), kind, limit, sorted(files))
    return Collection(folder, examples, source, drawn, dropped)


def assign_splits(
    collection: Collection,
    readable: list[Example],
    cached: Mapping[str, str],
    find_copies: Callable[[list[Example]], Iterable[tuple[int, int]]],
) -> list[Example]:
    """Create the missing validation or test splits, and return the examples to use.

    Duplicate images are kept in the same split. `readable` holds the examples whose images could be
    opened. `cached` maps example ids to their splits in an existing feature cache. `find_copies`
    takes a list of examples, and returns the index pairs of those with duplicate images.
    """
    expected = {example.split for example in collection.examples} - {"", "restval"}
    if collection.drawn:
        pool = _pool(readable, collection.drawn)
        groups = linked_groups(pool, find_copies(pool))
        if collection.source.limit is None:
            draw_splits(groups, collection.drawn, cached)
        elif strays := _copies_in_other_splits(groups, cached):
            names = first_few(sorted(strays))
            note(
                f"Left {names} out of the --limit sample, because they duplicate images in "
                "another split."
            )
            readable = [example for example in readable if example.id not in strays]
    if empty := expected - {example.split for example in readable}:
        raise SatError(
            f"No usable image is left in the {' or '.join(sorted(empty))} split. "
            "Repair that split's unreadable images, or add more images (raise --limit if you set "
            "it)."
        )
    return readable


def _pool(examples: Iterable[Example], drawn: tuple[str, ...]) -> list[Example]:
    """Return the examples to divide between training and the newly created held-out splits."""
    return [example for example in examples if example.split in ("", "train", *drawn)]


def _copies_in_other_splits(groups: list[list[Example]], cached: Mapping[str, str]) -> set[str]:
    """Return the ids of the examples that are in the wrong split.

    Each group holds examples with duplicate images. An example belongs in the split that the
    feature cache has for it or, if it is new, in the same split as the rest of its group.
    """
    strays = set()
    for group in groups:
        split = next((cached[each.id] for each in group if each.id in cached), group[0].split)
        strays |= {each.id for each in group if each.split != cached.get(each.id, split)}
    return strays


def _cached_splits(examples: list[Example], known: Sequence[Example]) -> dict[str, str]:
    index = ExampleIndex(examples)
    found = ((index.matches(example.id), example.split) for example in known)
    return {matches[0].id: split for matches, split in found if len(matches) == 1}


def _sample(examples: list[Example], limit: int, cached: Container[str]) -> list[Example]:
    """Return up to `limit` examples of each split, preferring those already in the cache.

    The choice is deterministic.
    """
    taken: Counter[str] = Counter()
    sample = []
    for example in sorted(examples, key=lambda each: (each.id not in cached, sample_key(each.id))):
        taken[example.split] += 1
        if taken[example.split] <= limit:
            sample.append(example)
    return sample
