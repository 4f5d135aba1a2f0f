"""`write_cache`: a cache from features that were computed elsewhere."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from show_attend_tell.data.arrays import examples_of
from show_attend_tell.extract import writer
from show_attend_tell.extract.features import as_float16, as_tensor
from show_attend_tell.extract.update_checks import require_safe_update
from show_attend_tell.shared.examples import ExampleImage
from show_attend_tell.shared.files import StrPath, sole_writer
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Contents, Source, partial_path
from show_attend_tell.shared.store.encoding import Encoding

_ROWS_AT_ONCE = 64
# A 3-channel array with at least this height and width is assumed to be an image, not features.
_SMALLEST_IMAGE = 24


def write_cache(
    features: Any,
    image_ids: Sequence[str],
    captions: Sequence[Sequence[str]],
    *,
    encoder: str,
    splits: Sequence[str] | None = None,
    columns: Mapping[str, Sequence[Any]] | None = None,
    channels_first: bool | None = None,
    ordered: bool = False,
    out: StrPath = "feats.h5",
    overwrite: bool = False,
) -> Path:
    """Store features that were computed elsewhere as a cache, and return its path.

    `features` holds an array for each id: one vector (D,), a list of vectors (L, D), or a grid
    (rows, columns, D). L may differ between examples. `features` may be one large array, tensor
    or h5py dataset, a list, a generator, or a mapping from id to array. It is read one example
    at a time.

    `encoder` is your name for the model that made the features. A run refuses a cache of another
    name. Without `splits`, they are drawn with a fixed seed. `columns` holds other values by
    name, one for each id.

    `channels_first` says whether D comes first, as in torchvision. Grids need it, unless they are
    square and have more channels than rows. `ordered=True` says that the L vectors are a
    sequence, such as the frames of a video, so that the model is told their order.
    """
    target = Path(out).resolve()
    with sole_writer(target), ExitStack() as stack:
        old = None if overwrite else writer.stored_contents(target)
        old_splits = {example.id: example.split for example in old.examples} if old else {}
        examples, split_kind = examples_of(
            Path(out), image_ids, captions, splits, columns, old_splits
        )
        ids = list(image_ids)
        # An iterator can be read only once, but the features are read twice, so save them to disk.
        if isinstance(features, Iterator):
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=target.parent))
            features = _spool(features, ids, Path(folder))
        read = _reader(features, ids, channels_first)

        shapes = []
        for row, example in enumerate(examples):
            array = read(row)
            shapes.append(array.shape)
            image = ExampleImage(example.id, sha256(array.tobytes()).hexdigest())
            examples[row] = replace(example, images=(image,))
        shape, lengths = _part_shape(shapes, ids)
        if ordered and len(shapes[0]) != 2:
            raise SatError("ordered=True is for sequences: give each example an (L, D) array.")
        encoding = Encoding(
            f"arrays:{encoder}", "", "whole", (0, 0), (), (), shape, ordered=ordered
        )
        contents = Contents(encoding, Source("own", None, split_kind), examples, lengths=lengths)

        caches = writer.reusable_caches(target, encoding, overwrite)
        for cache in [] if overwrite else caches:
            require_safe_update(cache, contents)
        if (missing := writer.prepare_file(target, contents, caches)) is not None:
            with closing(writer.SlotWriter(partial_path(target))) as slots:
                for start in range(0, len(missing), _ROWS_AT_ONCE):
                    # Each example has one array here, so a slot number in the cache is also an
                    # example index.
                    rows = missing[start : start + _ROWS_AT_ONCE]
                    slots.write(rows, map(read, rows))
            writer.publish(target)
    return Path(out)


class _Spooled(list[Path]):
    """A list of arrays that are stored in files."""

    def __getitem__(self, row: Any) -> Any:
        return np.load(super().__getitem__(row))


def _spool(arrays: Iterator[Any], ids: Sequence[str], folder: Path) -> _Spooled:
    """Save each array of a generator to a file in `folder`."""
    files = _Spooled()
    for row, array in enumerate(itertools.islice(arrays, len(ids) + 1)):
        name = f"row {row}"
        tensor = as_tensor(array, name)
        files.append(path := folder / f"{row}.npy")
        # Keep integer dtypes, so that uint8 images passed by mistake can be detected later.
        np.save(path, as_float16(tensor, name) if tensor.is_floating_point() else tensor.cpu())
    return files


def _reader(
    features: Any, ids: Sequence[str], channels_first: bool | None
) -> Callable[[int], NDArray[np.float16]]:
    """Return a function from an example's index to its features, in float16 with channels last."""
    by_id = isinstance(features, Mapping)
    if isinstance(features, str | bytes) or not hasattr(features, "__getitem__"):
        raise SatError(
            "features must be an array, a list or generator of arrays, or a mapping from id to "
            f"array, not {type(features).__name__}."
        )
    if by_id and (missing := [name for name in ids if name not in features]):
        raise SatError(f"features has no array for {len(missing):,} ids, such as {missing[0]!r}.")
    if not by_id and len(features) != len(ids):
        raise SatError(
            f"There are {len(features):,} arrays of features and {len(ids):,} ids. "
            "Give one array for each id."
        )

    def read(row: int) -> NDArray[np.float16]:
        array = as_tensor(features[ids[row] if by_id else row], ids[row])
        if not 1 <= array.ndim <= 3 or array.numel() == 0:
            raise SatError(
                f"The features of {ids[row]} have the shape {tuple(array.shape)}. Each example "
                "needs a non-empty array of (D,), (L, D) or (rows, columns, D)."
            )
        is_first = (
            _grid_channels_first(array, channels_first) if array.ndim == 3 else channels_first
        )
        return as_float16(array.movedim(0, -1) if is_first else array, ids[row])

    return read


def _grid_channels_first(grid: torch.Tensor, given: bool | None) -> bool:
    """Return whether a 3-D feature array has its channels on the first axis.

    Raises an error if the array looks like an image's pixels, or if its shape is ambiguous.
    """
    first, middle, last = shape = tuple(grid.shape)
    # Features may have a single channel or four, but not with the type of an 8-bit image.
    colours = (1, 3, 4) if grid.dtype == torch.uint8 else (3,)
    pixels_first = given is not False and first in colours and min(middle, last) >= _SMALLEST_IMAGE
    pixels_last = not given and last in colours and min(first, middle) >= _SMALLEST_IMAGE
    if pixels_first or pixels_last:
        raise SatError(
            f"Arrays of shape {shape} are the pixels of images, not features. "
            "Save them as image files, and encode those with sat-extract."
        )
    if given is not None:
        return given
    if first > middle == last or first == middle < last:
        return first > last
    raise SatError(
        f"In grids of shape {shape}, the channels could come first or last. "
        "Pass channels_first=True or channels_first=False."
    )


def _part_shape(
    shapes: Sequence[tuple[int, ...]], ids: Sequence[str]
) -> tuple[tuple[int, ...], list[int]]:
    """Return the (rows, columns, channels) shape to store in the cache, and the sequence lengths.

    If all examples have the same shape, the list of lengths is empty. If they are (L, D) arrays
    with different L, the shape is that of one vector, (1, 1, D), and the list has each L.
    """
    first = shapes[0]
    for name, shape in zip(ids, shapes, strict=True):
        if shape != first and not (len(shape) == len(first) == 2 and shape[1] == first[1]):
            raise SatError(
                f"The features of {ids[0]} have the shape {first}, but the features of {name} "
                f"have the shape {shape}. "
                "Shapes may differ only in the L of (L, D), the number of vectors. Reshape each "
                "array to (L, D), with the same feature size D."
            )
    if len(set(shapes)) == 1:
        return (1, 1, *first)[-3:], []
    return (1, 1, first[1]), [length for length, _ in shapes]
