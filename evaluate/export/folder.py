"""A run as a folder to share, which holds no path, image name or caption of its owner's."""

import importlib.util
import os
import shlex
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from torch import nn

from show_attend_tell.evaluate.export.card import model_card
from show_attend_tell.evaluate.members import load_members, open_members
from show_attend_tell.extract.encoder import encoder_of
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.search.repeats import for_run
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.hub import repository_of
from show_attend_tell.shared.store.run import (
    BEST,
    CARD,
    DESCRIPTION,
    METRICS,
    Run,
    Trusted,
    holds_run,
    newest_run,
)
from show_attend_tell.shared.store.trained_on import record_trained_on
from show_attend_tell.shared.store.untrusted import public_source, replace_paths

ONNX = "onnx"  # the folder's name


def export_run(
    run: StrPath | None = None,
    *,
    out: StrPath,
    onnx: bool = False,
    int8: bool = False,
    overwrite: bool = False,
    weights: StrPath | None = None,
    encoder: nn.Module | None = None,
    decoder: Trusted = None,
) -> Path:
    """Write a folder that gives the run's captions and scores anywhere, and return it.

    The arguments are `sat-export`'s flags. With `onnx`, `encoder` is the module, if the cache was
    made with your own.
    """
    folder, onnx = Path(out), onnx or int8
    [source] = open_members([newest_run() if run is None else Path(run)])
    source.require_trained()
    _require_free(folder, overwrite)
    if onnx and not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise SatError('--onnx needs an extra. In the project\'s folder: pip install ".[onnx]"')

    beside = folder.resolve().parent
    beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".sat-export-", dir=beside) as scratch:
        shared = _write_run(source, Path(scratch))
        (shared.folder / CARD).write_bytes(model_card(source, shared, onnx).encode())
        if onnx:
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
            from show_attend_tell.evaluate.export.onnx_files import write_onnx

            cpu = choose_device("cpu")
            [trained] = load_members([source], cpu, decoder)
            network = encoder_of(source, encoder, optional_path(weights), cpu, "float32")
            write_onnx(shared.folder / ONNX, trained, network, for_run(Decoding(), source), int8)
        _publish(shared.folder, folder)

    if source.encoding.weights_file:
        note("The encoder's weights were your own file. Send it too: --weights names it.")
    note(
        f"The model is in {folder}. Read its card, {CARD}, and add its terms of use. To upload it:"
        f"\n  hf upload OWNER/NAME {shlex.quote(folder.as_posix())} ."
    )
    return folder


def _require_free(folder: Path, overwrite: bool) -> None:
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
    options = replace_paths(source.settings.decoder_options, _file_name)
    replace(
        source,
        folder=folder,
        settings=replace(source.settings, decoder_options=options),
        encoding=replace(source.encoding, weights_file=None),
        caches=[replace(cache, features=[]) for cache in source.caches],
        init_from=public_source(source.init_from),
        exported=True,
    ).save()
    # As they are: rounded weights would not give the scores that the card states.
    shutil.copyfile(source.folder / BEST, folder / BEST)
    if (source.folder / METRICS).exists():
        shutil.copyfile(source.folder / METRICS, folder / METRICS)
    record_trained_on(folder, [], source)
    try:
        return Run.open(folder)  # as whoever gets it will
    except SatError as error:
        raise SatError(str(error).replace(str(folder), source.name)) from None


def _file_name(path: str) -> str:
    name = PureWindowsPath(path).name  # which parts at either kind of slash
    note(f"The decoder's option {path} is shared as {name}. Whoever runs it needs that file.")
    return name


def _publish(scratch: Path, folder: Path) -> None:
    """The description goes last, so that a folder which was left half written is no run."""
    folder.mkdir(exist_ok=True)
    (folder / DESCRIPTION).unlink(missing_ok=True)
    if (folder / ONNX).exists():  # of the earlier weights
        shutil.move(folder / ONNX, scratch / ".replaced")
    for path in sorted(scratch.glob("[!.]*"), key=lambda path: path.name == DESCRIPTION):
        path.replace(folder / path.name)
