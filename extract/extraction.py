"""Stage one: encode every image once."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from show_attend_tell.data.collect import collect
from show_attend_tell.extract import update_plan, writer
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.encoding_loop import Task, fill
from show_attend_tell.extract.views import AUGMENTATIONS, keeps_sides
from show_attend_tell.shared.files import StrPath, optional_path, sole_writer
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.runtime.device import choose_device, product_dtype
from show_attend_tell.shared.runtime.ranks import join_ranks
from show_attend_tell.shared.store.cache import Contents, View, partial_path

DEFAULT_ENCODER = "vgg16"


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
    """Write the feature cache, encoding only the images that it lacks, and return its path.

    The arguments are `sat-extract`'s flags, and `captions` may be a list of files. `encoder` may
    also be any module that takes (B, 3, pixels, pixels) images, normalised as for ImageNet, and
    returns (B, channels, rows, columns) or (B, locations, channels). What is not said of the
    encoder is as the cache at `out` has it or, for a new one, VGG-16 on the whole image.
    """
    target, where, views = Path(out).resolve(), choose_device(device), _views(augment)
    ranks = join_ranks(where)
    with ranks, ExitStack() as held:
        ranks.on_first(lambda: held.enter_context(sole_writer(target)))
        stored = ranks.on_first(lambda: writer.stored_contents(target))
        old = None if overwrite else stored
        paths = optional_path(root), optional_path(images), _paths(captions), optional_path(splits)
        known = old.examples if old else []
        photos = ranks.on_first(
            lambda: collect(
                dataset,
                *paths,
                download=download,
                limit=limit,
                known=known,
                image_column=image_column,
                caption_column=caption_column,
                split_column=split_column,
            )
        )
        precision = _precision(precision, where, old)
        dtype = product_dtype(where, precision)
        chosen = encoder if encoder is not None else _stored_encoder(target, stored, overwrite)
        name = chosen if isinstance(chosen, str) else f"custom:{type(chosen).__name__}"
        like = stored.encoding if stored and stored.encoding.encoder == name else None
        note(f"Loading {name}.")
        network = Encoder(
            chosen,
            where,
            weights=optional_path(weights),
            resize=resize,
            grid=grid,
            pixels=pixels,
            precision=precision,
            recorded=like if like and pixels in (None, like.pixels) else None,
        )

        def plan() -> list[Task] | None:
            caches = writer.reusable_caches(target, network.encoding, overwrite)
            stored_views = [] if overwrite else [v for each in caches for v in each.contents.views]
            contents = update_plan.wanted_contents(
                photos, network.encoding, old, views, stored_views, skip_bad
            )
            contents = replace(contents, precision=str(dtype).removeprefix("torch."))
            return update_plan.lay_out(target, contents, caches, photos, network, overwrite)

        if (tasks := ranks.on_first(plan)) is None:
            note(f"{out} is up to date.")
        else:
            partial = partial_path(target)
            ranks.on_each(lambda: fill(partial, photos.image_root, tasks, network, where, ranks))
            ranks.on_first(lambda: writer.publish(target))
            note(f"Wrote {out}, {update_plan.size_text(target.stat().st_size)}.")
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
