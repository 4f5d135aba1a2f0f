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
    # Use a host name, because Flask's TRUSTED_HOSTS setting cannot allow an IPv6 address.
    if address.version == 6:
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
    """Load the models and serve until interrupted. `loading` is passed on to `Captioner`."""
    # These modules import torch, which is slow. Importing them only here lets the command report a
    # busy port at once.
    from show_attend_tell.evaluate.captioning.captioner import Captioner
    from show_attend_tell.evaluate.captioning.routes import make_app

    captioners: Future[list[Captioner]] = Future()
    names = [run.as_posix() for run in runs] or ["general"]
    folders: Sequence[Path | None] = runs or [None]
    # Show no more alternative captions than the beam width. More would need a wider beam, which
    # could change the best caption from the one that sat-caption prints.
    alternatives = min(_ALTERNATIVES, decoding.width) if decoding.width > 1 else 0
    app = make_app(names, captioners, trusted_hosts(host), alternatives, origins)
    with running_server(listener, app):
        print(url_of(listener), flush=True)
        with without_repeated_notes():
            loaded = [Captioner(run, **loading, **vars(decoding)) for run in folders]
        # Caption a blank image now, because a model's first call is slow.
        for captioner in loaded:
            _ = captioner.caption(Image.new("RGB", (64, 64))).evidence
        captioners.set_result(loaded)
        note("Ready. Open the address above in a browser, and press Ctrl+C here to stop.")
        while True:
            # Wait in sleep, because on Windows Ctrl+C cannot interrupt Thread.join.
            sleep(3600)


@contextmanager
def running_server(listener: socket.socket, app: Flask) -> Iterator[None]:
    """Serve the app in background threads, for the duration of the block."""
    connections: dict[Any, Any] = {}
    # The type is Any because waitress's type stubs lack the `trigger` attribute used below.
    server: Any = create_server(
        app,
        map=connections,
        sockets=[listener],
        # With a thread for each connection, /api/status never queues behind uploads.
        threads=_MAX_CONNECTIONS,
        connection_limit=_MAX_CONNECTIONS,
        # This limit is above the app's own, so that the app can refuse most oversized uploads with
        # a clear message. The server rejects even larger ones without reading them.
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
