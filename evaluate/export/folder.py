"""Writes a run as a folder to share, without its owner's paths, file names or captions."""

import hashlib
import importlib.util
import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from show_attend_tell.shared.files import StrPath, optional_path, require_file
from show_attend_tell.shared.messages import SatError, note, shell_command
from show_attend_tell.shared.store.hub import repository_of
from show_attend_tell.shared.store.run import Run, Trusted
from show_attend_tell.shared.store.run_files import (
    BEST,
    CARD,
    DESCRIPTION,
    METRICS,
    holds_run,
    locate_run,
)
from show_attend_tell.shared.store.trained_on import shareable_record
from show_attend_tell.shared.store.untrusted import public_source, replace_paths

if TYPE_CHECKING:
    from torch import nn

ONNX = "onnx"  # the subfolder of an export that holds the ONNX files


def export_run(
    run: StrPath | None = None,
    *,
    out: StrPath,
    onnx: bool = False,
    int8: bool = False,
    overwrite: bool = False,
    weights: StrPath | None = None,
    encoder: "nn.Module | None" = None,
    decoder: Trusted = None,
) -> Path:
    """Export a run as a folder that works on another machine, and return the folder's path.

    The arguments are `sat-export`'s flags. If the run's features were extracted with a custom
    encoder, pass that module as `encoder` to export to ONNX.
    """
    folder, onnx = Path(out), onnx or int8
    run = locate_run(run)
    if weights is not None and not Path(weights).is_dir():
        require_file(Path(weights), "file of encoder weights")
    _require_free(folder, overwrite)
    if onnx and not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise SatError(
            '--onnx needs more packages. In the project\'s folder, run: pip install ".[onnx]"'
        )

    # These modules import torch, which is slow, so import them after the arguments are checked.
    from show_attend_tell.evaluate.export.card import model_card
    from show_attend_tell.evaluate.members import open_members

    [source] = open_members([run])
    source.require_trained()
    beside = folder.resolve().parent
    beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".sat-export-", dir=beside) as scratch:
        shared = _write_run(source, Path(scratch))
        (shared.folder / CARD).write_bytes(model_card(source, shared, onnx).encode())
        if onnx:
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # turn off onnxruntime's telemetry
            from show_attend_tell.evaluate.export.onnx_files import write_onnx

            write_onnx(shared.folder / ONNX, source, encoder, optional_path(weights), decoder, int8)
        _publish(shared.folder, folder)

    if source.encoding.weights_file:
        note(
            "The encoder's weights came from your own file, which is not in the export. "
            "Send that file too. Its recipient passes it with --weights."
        )
    note(
        f"The model is in {folder}. Add your terms of use to its {CARD}. To upload it, run:"
        f"\n  {shell_command('hf', 'upload', 'OWNER/NAME', folder, '.')}"
    )
    return folder


def _require_free(folder: Path, overwrite: bool) -> None:
    """Raise an error unless the folder is new, empty, or an export that `overwrite` may replace."""
    for path in folder, *folder.parents:
        if path.exists() and not path.is_dir():
            raise SatError(f"{path} is a file, but an export is a folder. Choose another --out.")
    if not folder.exists() or not any(folder.iterdir()):
        return
    if repository_of(folder) or not (holds_run(folder) and Run.open(folder).exported):
        raise SatError(f"{folder} holds other files. Choose a new folder as --out.")
    if not overwrite:
        raise SatError(
            f"{folder} holds an earlier export. Choose another --out, or add --overwrite, which "
            "also replaces its model card."
        )


def _write_run(source: Run, folder: Path) -> Run:
    """Copy the run to `folder` without local paths or other private data, and return the copy."""
    record = shareable_record(source)
    # The training data's fingerprint is a hash of captions, which may be private. Replace it with a
    # hash of only the data that the export contains anyway.
    shared = [sorted(record.public.tolist()), source.vocabulary.words, source.repeat_costs]
    fingerprint = hashlib.sha256(json.dumps(shared).encode()).hexdigest()
    options = replace_paths(source.settings.decoder_options, _file_name)
    replace(
        source,
        folder=folder,
        settings=replace(source.settings, decoder_options=options),
        encoding=replace(source.encoding, weights_file=None),
        caches=[replace(cache, features=[], training_data=fingerprint) for cache in source.caches],
        init_from=public_source(source.init_from),
        exported=True,
    ).save()
    # Copy the weights at full precision, so that they reproduce the scores on the model card.
    shutil.copyfile(source.folder / BEST, folder / BEST)
    if (source.folder / METRICS).exists():
        shutil.copyfile(source.folder / METRICS, folder / METRICS)
    record.save(folder)
    if not record.complete:
        note(
            "The export cannot recognise all of its training images, so later evaluations may "
            "include some and give inflated scores. If you can, export the original run while its "
            "feature cache is unchanged and in its original place."
        )
    try:
        # Reopen the export, to check that it passes the limits that apply when others load it.
        return Run.open(folder)
    except SatError as error:
        raise SatError(str(error).replace(str(folder), source.name)) from None


def _file_name(path: str) -> str:
    name = PureWindowsPath(path).name  # PureWindowsPath splits at both / and \
    note(
        f"A decoder option names the file {path}. The export stores only the name {name}, "
        "not the file. Send that file with the model."
    )
    return name


def _publish(scratch: Path, folder: Path) -> None:
    """Move the exported files from the temporary folder to their destination.

    `run.json` is moved last, so that a half-written folder is not mistaken for a complete run.
    """
    folder.mkdir(exist_ok=True)
    (folder / DESCRIPTION).unlink(missing_ok=True)
    if (folder / ONNX).exists():  # remove the old ONNX files, which hold the old weights
        shutil.move(folder / ONNX, scratch / ".replaced")
    for path in sorted(scratch.glob("[!.]*"), key=lambda path: path.name == DESCRIPTION):
        path.replace(folder / path.name)
