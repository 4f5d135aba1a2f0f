"""A run folder may come from anyone, so the code that it names is imported only if asked."""

from collections.abc import Sequence

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.run import Run

Trusted = str | Sequence[str] | None  # decoders, as module:Class, that the user allows


def require_trusted(run: Run, decoder: Trusted) -> None:
    trusted = [decoder] if isinstance(decoder, str) else decoder or []
    if run.settings.decoder not in ("", *trusted):
        raise SatError(
            f"{run.folder} was trained with a decoder of its own. "
            f"If you trust that code, add --decoder {run.settings.decoder}"
        )
