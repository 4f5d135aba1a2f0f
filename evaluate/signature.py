"""Builds the model's part of a signature, the line that records how scores were computed."""

from collections.abc import Sequence

from show_attend_tell.extract.catalog import ENCODERS
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.encoding import Encoding
from show_attend_tell.shared.store.run import Run


def model_signature(
    runs: Sequence[Run], decoding: Decoding, precision: str, code: Sequence[str | None]
) -> dict[str, object]:
    """Return the fields that record a model's encoder, decoder and decoding, for its scores.

    `runs` is one run or an ensemble. `code` has a hash of each run's custom decoder code, or None.
    """
    encoding = runs[0].encoding
    fields: dict[str, object] = {"encoder": encoder_name(encoding), "resize": encoding.resize}
    if not (encoding.from_arrays or _has_usual_size(encoding)):
        fields["size"] = dimensions(encoding.size)
    if encoding.layer is not None:
        fields["layer"] = encoding.layer
    return fields | {
        "grid": dimensions(encoding.shape),
        "model": "+".join(map(_model_name, runs, code)),
        "decoding": decoding.name_for(*(run.settings for run in runs)),
        "precision": precision,
    }


def merged_signature(signatures: Sequence[str]) -> str:
    """Merge the signatures ("name:value|name:value") of runs that differ only in their seed.

    A field whose values differ lists them all, joined with "or".
    """
    values: dict[str, list[str]] = {}
    for signature in signatures:
        for name, _, value in (field.partition(":") for field in signature.split("|")):
            values.setdefault(name, []).append(value)
    return "|".join(
        f"{name}:{' or '.join(dict.fromkeys(each))}" if any(each) else name
        for name, each in values.items()
    )


def encoder_name(encoding: Encoding) -> str:
    """Return the encoder's name, followed by the first 8 characters of its weights' hash."""
    return "@".join(filter(None, [encoding.encoder, encoding.weights[:8]]))


def dimensions(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _has_usual_size(encoding: Encoding) -> bool:
    """Return whether the encoder is a built-in one that is used at its default image size."""
    published = ENCODERS.get(encoding.encoder)
    return published is not None and encoding.size == published.preprocessing.size


def _model_name(run: Run, code: str | None) -> str:
    marks = {
        "self-critical": run.settings.objective == "self-critical",
        "unfinished": not run.is_finished(run.history()),
        "code-changed": code is not None and run.decoder_code not in (None, code),
    }
    return ",".join([run.settings.model_name, *(mark for mark, holds in marks.items() if holds)])
