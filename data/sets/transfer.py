"""One file over HTTP, continued where it stopped."""

import http.client
import ssl
import urllib.request
from http import HTTPStatus
from pathlib import Path
from urllib.error import HTTPError, URLError

from show_attend_tell.shared.messages import note, progress

TIMEOUT_SECONDS = 60  # of silence
_CHUNK_BYTES = 1 << 16
_NETWORK_ERRORS = (ConnectionError, TimeoutError, URLError, ssl.SSLError, http.client.HTTPException)


class TransferError(Exception):
    """The message is the cause."""


def transfer(url: str, target: Path) -> None:
    """Add to `target` what it lacks. A broken connection is tried again while that gains bytes."""
    target.touch()
    while True:
        before = target.stat().st_size
        try:
            return _request_the_rest(url, target, before)
        except HTTPError as error:
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left
                return None
            raise TransferError(str(error)) from None
        except _NETWORK_ERRORS as error:
            size, cause = target.stat().st_size, _cause(error)
            if size <= before:
                kept = f"; the {size:,} bytes so far are kept" if size else ""
                raise TransferError(cause + kept) from None
            note(f"Continuing from byte {size:,}, as {cause}.")


def _request_the_rest(url: str, target: Path, start: int) -> None:
    headers = {"User-Agent": "show-attend-tell"} | ({"Range": f"bytes={start}-"} if start else {})
    request = urllib.request.Request(url, headers=headers)
    with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        # A server that knows no ranges sends it all again.
        mode = "ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb"
        with target.open(mode) as file, progress(target.name, response.length or 0, "B") as bar:
            bar.unit_scale = True
            while chunk := response.read1(_CHUNK_BYTES):
                file.write(chunk)
                bar.update(len(chunk))
        if response.length:  # what was announced and has not come
            raise ConnectionError


def _cause(error: Exception) -> str:
    reason = error.reason if isinstance(error, URLError) else error
    if isinstance(reason, TimeoutError):
        return f"the server was silent for {TIMEOUT_SECONDS} seconds"
    return str(reason) if isinstance(error, URLError) else "the connection dropped"
