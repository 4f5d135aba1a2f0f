"""Running `sat-serve`: the page answers at once, and says so while the models load."""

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

from show_attend_tell.evaluate.captioning.captioner import Captioner
from show_attend_tell.evaluate.captioning.listening import url_of
from show_attend_tell.evaluate.captioning.routes import make_app
from show_attend_tell.evaluate.views.limits import MOST_UPLOAD_BYTES
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import GENERAL

_ALTERNATIVES = 3


def serve(
    listener: socket.socket, host: str, runs: Sequence[Path], decoding: Decoding, **loading: Any
) -> None:
    """Until interrupted. `loading` are `Captioner`'s other arguments."""
    captioners: Future[list[Captioner]] = Future()
    names = [run.as_posix() for run in runs] or [GENERAL.name]
    folders: Sequence[Path | None] = runs or [None]
    # More would widen the beam, and the page's caption would not be that of sat-caption.
    alternatives = min(_ALTERNATIVES, decoding.width) if decoding.width > 1 else 0
    with answering(listener, make_app(names, captioners, host, alternatives)):
        print(url_of(listener), flush=True)
        loaded = [Captioner(run, **loading, **vars(decoding)) for run in folders]
        for captioner in loaded:  # the first photo is slow, so let it not be the user's
            captioner.caption(Image.new("RGB", (64, 64)))
        captioners.set_result(loaded)
        note("Ready: open that address in a browser. Ctrl+C stops it.")
        while True:
            sleep(3600)  # which, unlike waiting for a thread, Ctrl+C ends on Windows too


@contextmanager
def answering(listener: socket.socket, app: Flask) -> Iterator[None]:
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # photos do wait their turn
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
