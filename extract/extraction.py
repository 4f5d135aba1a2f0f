"""`extract_features`: encode every image once, into a cache."""

import functools
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from show_attend_tell.data.collect import Collection, collect
from show_attend_tell.extract import writer
from show_attend_tell.extract.catalog import RESIZES, require_encoder_name
from show_attend_tell.extract.views import AUGMENTATIONS
from show_attend_tell.shared.files import StrPath, optional_path, sole_writer
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.store.cache import Contents, View, partial_path

if TYPE_CHECKING:
    import torch

DEFAULT_ENCODER = "vgg16"
_LARGEST_SIDE = 4096  # the largest height or width that --size accepts, in pixels


def extract_features(
    dataset: str | None = None,
    *,
    root: StrPath | None = None,
    download: bool = False,
    images: StrPath | None = None,
    captions: StrPath | Sequence[StrPath] | None = None,
    splits: StrPath | None = None,
    image_column: str | None = None,
    caption_column: str | Sequence[str] | None = None,
    split_column: str | None = None,
    encoder: "str | torch.nn.Module | None" = None,
    weights: StrPath | None = None,
    resize: str | None = None,
    size: int | str | tuple[int, int] | None = None,
    layer: int | None = None,
    grid: int | None = None,
    augment: str | Sequence[str] = (),
    out: StrPath = "feats.h5",
    limit: int | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    precision: str = "auto",
    device: str | None = None,
) -> Path:
    """Write the feature cache, encoding only the images that it lacks, and return its path.

    The arguments are the flags of `sat-extract`. `captions` may be a list of files, and `size`
    may be (height, width). `encoder` may also be a module that takes (B, 3, height, width) images,
    normalised as for ImageNet, and returns (B, channels, rows, columns) or (B, patches, channels).

    Encoder options that are left out are taken from the existing cache at `out`. A new cache uses
    VGG-16 on the whole image.
    """
    target, views, input_size = Path(out).resolve(), _views(augment), _parse_size(size)
    _check_encoder_options(encoder, weights, resize, layer, grid)
    with ExitStack() as stack:

        @functools.cache
        def read_inputs() -> tuple[Contents | None, Collection]:
            stack.enter_context(sole_writer(target))
            stored = writer.stored_contents(target)
            return stored, collect(
                dataset,
                optional_path(root),
                optional_path(images),
                _paths(captions),
                optional_path(splits),
                download=download,
                limit=limit,
                known=stored.examples if stored and not overwrite else [],
                image_column=image_column,
                caption_column=caption_column,
                split_column=split_column,
            )

        # Unless several processes share the work, read the inputs now, so that mistakes in them are
        # reported before the slow import of torch.
        if os.environ.get("WORLD_SIZE", "1") == "1":
            read_inputs()
        from show_attend_tell.extract.encoder import Encoder
        from show_attend_tell.extract.encoding_loop import encode_images
        from show_attend_tell.extract.update_plan import plan_update
        from show_attend_tell.shared.runtime.device import announce_device, choose_device
        from show_attend_tell.shared.runtime.ranks import join_ranks

        chosen_device = choose_device(device)
        ranks = stack.enter_context(join_ranks(chosen_device))
        stored, collection = ranks.on_first(read_inputs)
        old = None if overwrite else stored
        network = _stored_encoder(target, stored, overwrite) if encoder is None else encoder
        name = network if isinstance(network, str) else f"custom:{type(network).__name__}"
        note(f"Loading {name}.")
        loaded = Encoder(
            network,
            chosen_device,
            weights=optional_path(weights),
            resize=resize,
            size=input_size,
            layer=layer,
            grid=grid,
            precision=_precision(precision, chosen_device, old),
            recorded=stored.encoding if stored and stored.encoding.encoder == name else None,
        )
        announce_device(chosen_device, loaded.dtype)
        tasks = ranks.on_first(
            lambda: plan_update(target, collection, loaded, old, views, skip_bad, overwrite)
        )
        if tasks is None:
            note(f"{out} is up to date.")
        else:
            partial, folder = partial_path(target), collection.image_root
            ranks.on_each(
                lambda: encode_images(partial, folder, tasks, loaded, chosen_device, ranks)
            )
            ranks.on_first(lambda: writer.publish(target))
            note(f"Wrote {out}, {writer.size_text(target.stat().st_size)}.")
    return Path(out)


def _paths(given: StrPath | Sequence[StrPath] | None) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given or ()))


def _views(augment: str | Sequence[str]) -> list[View]:
    kinds = [augment] if isinstance(augment, str) else augment
    if unknown := [kind for kind in kinds if kind not in AUGMENTATIONS]:
        raise SatError(f"augment must be {', '.join(AUGMENTATIONS)}, not {unknown[0]!r}.")
    return [View(name, keeps_sides=True) for kind in kinds for name in AUGMENTATIONS[kind]]


def _parse_size(size: int | str | tuple[int, int] | None) -> tuple[int, int] | None:
    """Return (height, width) for a size such as 224, "64x320" or (64, 320)."""
    if size is None:
        return None
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    if match := re.fullmatch(r"(\d+)(?:[xX×](\d+))?", text):
        height, width = int(match[1]), int(match[2] or match[1])
        if 0 < height <= _LARGEST_SIDE and 0 < width <= _LARGEST_SIDE:
            return height, width
    raise SatError(
        f"--size must be one number or HEIGHTxWIDTH, such as 224 or 64x320, with sides of 1 to "
        f"{_LARGEST_SIDE} pixels, not {size!r}."
    )


def _check_encoder_options(
    encoder: object, weights: StrPath | None, resize: str | None, layer: object, grid: object
) -> None:
    if isinstance(encoder, str):
        require_encoder_name(encoder)
    if weights is not None and not Path(weights).exists():
        raise SatError(f"There is no weights file at {weights}. Check --weights.")
    if resize not in (None, *RESIZES):
        raise SatError(f"resize must be one of {', '.join(RESIZES)}, not {resize!r}.")
    for name, value in ("layer", layer), ("grid", grid):
        if not isinstance(value, int | None):
            raise SatError(f"{name} must be a whole number, not {value!r}.")


def _precision(asked: str, device: "torch.device", old: Contents | None) -> str:
    """Choose the precision to encode in. With "auto", stay consistent with the existing cache.

    float16 and float32 count as the same, because features are stored in float16. bfloat16 is
    coarser, so it is not mixed with either.
    """
    import torch

    from show_attend_tell.shared.runtime.device import product_dtype

    if asked != "auto" or old is None or old.precision is None:
        return asked
    if old.precision == "bfloat16":
        return "bfloat16"
    return "float32" if product_dtype(device) == torch.bfloat16 else "auto"


def _stored_encoder(out: Path, stored: Contents | None, overwrite: bool) -> str:
    """Return the existing cache's encoder name, or the default one, for when the user gave none."""
    name = stored.encoding.encoder if stored else DEFAULT_ENCODER
    if not name.startswith(("custom:", "arrays:")):
        return name
    if not overwrite:
        raise SatError(
            f"{out} was encoded by {name}, which is not built in, so it cannot be loaded to "
            f"update the cache. {writer.OVERWRITE_HINT}"
        )
    return DEFAULT_ENCODER
