"""Running `sat-serve`: the page answers at once, and says so while the models load."""

import errno
import ipaddress
import logging
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from time import sleep
from typing import Any

from flask import Flask
from PIL import Image
from waitress import wasyncore
from waitress.server import create_server

from show_attend_tell.evaluate.views.limits import MOST_UPLOAD_BYTES
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.settings import Decoding

_ALTERNATIVES = 3


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SatError(
                f"Port {port} is in use, perhaps by another sat-serve. Stop that, or choose "
                "another --port; 0 takes any free one."
            ) from None
        raise SatError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
        ) from None
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        note("Whoever can reach this machine can use the page: it has no password.")
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    address = ipaddress.ip_address(host)
    here = address.is_loopback or address.is_unspecified
    if address.version == 6:  # Flask's TRUSTED_HOSTS cannot hold such an address
        host = "localhost" if here else socket.gethostname().lower()
    elif address.is_unspecified:
        host = "127.0.0.1"
    return f"http://{host}:{port}/"


def trusted_hosts(host: str) -> list[str]:
    """This machine's names, and any IPv4 address: another site can only point a name here."""
    any_address = [f".{last}" for last in range(256)]
    return ["localhost", host.lower(), socket.gethostname().lower(), *any_address]


def serve(
    listener: socket.socket,
    host: str,
    origins: Sequence[str],
    runs: Sequence[Path],
    decoding: Decoding,
    **loading: Any,
) -> None:
    """Until interrupted. `loading` are `Captioner`'s other arguments."""
    # Only now, so that a busy port is known before torch is imported.
    from show_attend_tell.evaluate.captioning.captioner import Captioner
    from show_attend_tell.evaluate.captioning.routes import make_app

    captioners: Future[list[Captioner]] = Future()
    names = [run.as_posix() for run in runs] or ["general"]
    folders: Sequence[Path | None] = runs or [None]
    # More would widen the beam, and the page's caption would not be that of sat-caption.
    alternatives = min(_ALTERNATIVES, decoding.width) if decoding.width > 1 else 0
    app = make_app(names, captioners, trusted_hosts(host), alternatives, origins)
    with answering(listener, app):
        print(url_of(listener), flush=True)
        loaded = [Captioner(run, **loading, **vars(decoding)) for run in folders]
        for captioner in loaded:  # the first image is slow, so let it not be the user's
            _ = captioner.caption(Image.new("RGB", (64, 64))).evidence
        captioners.set_result(loaded)
        note("Ready: open that address in a browser. Ctrl+C stops it.")
        while True:
            sleep(3600)  # which, unlike waiting for a thread, Ctrl+C ends on Windows too


@contextmanager
def answering(listener: socket.socket, app: Flask) -> Iterator[None]:
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # images do wait their turn
    connections: dict[Any, Any] = {}
    server: Any = create_server(  # its stubs do not know the trigger
        app,
        map=connections,
        sockets=[listener],
        # The app explains its limit. Far past that, the upload is not even read.
        max_request_body_size=4 * MOST_UPLOAD_BYTES,
    )
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.trigger.pull_trigger(lambda: wasyncore.close_all(connections))
        thread.join()
