"""Running the server of `sat-serve`. It serves the page while the models are still loading."""

import errno
import ipaddress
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

from show_attend_tell.evaluate.views.limits import MAX_UPLOAD_BYTES
from show_attend_tell.shared.messages import SatError, note, without_repeated_notes
from show_attend_tell.shared.settings import Decoding

_ALTERNATIVES = 3
_MAX_CONNECTIONS = 100


def listen(host: str, port: int) -> socket.socket:
    """Open the server's socket, or raise a SatError that says why it cannot be opened."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SatError(
                f"Port {port} is in use, perhaps by another sat-serve. Stop that program, or "
                "choose another --port. --port 0 takes any free one."
            ) from None
        raise SatError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
        ) from None
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        note("The page has no password, so anyone who can reach this machine can use it.")
    return listener


def url_of(listener: socket.socket) -> str:
    """Return the address at which a browser on this machine finds the page."""
    host, port, *_ = listener.getsockname()
    address = ipaddress.ip_address(host)
    local = address.is_loopback or address.is_unspecified
    if address.version == 6:  # Flask's TRUSTED_HOSTS cannot hold an IPv6 address
        host = "localhost" if local else socket.gethostname().lower()
    elif address.is_unspecified:
        host = "127.0.0.1"
    return f"http://{host}:{port}/"


def trusted_hosts(host: str) -> list[str]:
    """Return the Host headers to accept: this machine's names, and every IPv4 address.

    Other names are refused, so that a web site cannot reach the server by DNS rebinding.
    """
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
    """Serve until interrupted. `loading` holds further arguments of `Captioner`."""
    # These import torch, which is slow, so a busy port is reported before them.
    from show_attend_tell.evaluate.captioning.captioner import Captioner
    from show_attend_tell.evaluate.captioning.routes import make_app

    captioners: Future[list[Captioner]] = Future()
    names = [run.as_posix() for run in runs] or ["general"]
    folders: Sequence[Path | None] = runs or [None]
    # More alternatives would widen the beam, and the caption could differ from sat-caption's.
    alternatives = min(_ALTERNATIVES, decoding.width) if decoding.width > 1 else 0
    app = make_app(names, captioners, trusted_hosts(host), alternatives, origins)
    with running_server(listener, app):
        print(url_of(listener), flush=True)
        with without_repeated_notes():
            loaded = [Captioner(run, **loading, **vars(decoding)) for run in folders]
        for captioner in loaded:  # warm up, because the first image is slow
            _ = captioner.caption(Image.new("RGB", (64, 64))).evidence
        captioners.set_result(loaded)
        note("Ready. Open that address in a browser, and press Ctrl+C here to stop.")
        while True:
            sleep(3600)  # on Windows, Ctrl+C interrupts sleep, but not Thread.join


@contextmanager
def running_server(listener: socket.socket, app: Flask) -> Iterator[None]:
    """Serve the app in background threads, for the duration of the block."""
    connections: dict[Any, Any] = {}
    server: Any = create_server(  # the type stubs lack `trigger`
        app,
        map=connections,
        sockets=[listener],
        # With a thread for each connection, /api/status never queues behind uploads.
        threads=_MAX_CONNECTIONS,
        connection_limit=_MAX_CONNECTIONS,
        # The app refuses a large upload with a clear message. A far larger one is not even read.
        max_request_body_size=4 * MAX_UPLOAD_BYTES,
    )
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.trigger.pull_trigger(lambda: wasyncore.close_all(connections))
        thread.join()
        server.task_dispatcher.set_thread_count(0)
