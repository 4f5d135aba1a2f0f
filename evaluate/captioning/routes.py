"""What `sat-serve` answers: its page, and the routes that the page and other programs call."""

import io
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from flask import Flask, Response, abort, request
from PIL import Image

from show_attend_tell.data.photos import load_photo
from show_attend_tell.evaluate.captioning.captioner import Captioner
from show_attend_tell.evaluate.views.limits import MOST_UPLOAD_BYTES
from show_attend_tell.evaluate.views.page import drawable_caption, render_page, thumbnail
from show_attend_tell.evaluate.views.pictures import save_attention_picture
from show_attend_tell.extract.encoder import Box
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.search.decoding import Caption

_PICTURE_TYPES = {"png": "image/png", "pdf": "application/pdf", "svg": "image/svg+xml"}
_MOST_ALTERNATIVES = 20
_SIDE = 900  # of the photo on the page


def make_app(
    names: Sequence[str], captioners: Future[list[Captioner]], hosts: list[str], alternatives: int
) -> Flask:
    """Requests for a caption wait for the `captioners`. The page asks for `alternatives`."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MOST_UPLOAD_BYTES + 100_000  # and the other fields
    app.config["TRUSTED_HOSTS"] = hosts
    data = {"runs": names, "alternatives": alternatives, "most_bytes": MOST_UPLOAD_BYTES}
    page = render_page("serve.html", data)
    # Neither a Captioner nor Matplotlib's settings may be used by two threads at once.
    worker = ThreadPoolExecutor(1)

    def captioned(photo: Image.Image) -> tuple[Caption, Box]:
        run, wanted = _number("run", len(names) - 1), _wanted()
        captioner = captioners.result()[run]
        caption = worker.submit(captioner.caption, photo, **wanted).result()
        return caption, captioner.seen_box(photo)

    @app.get("/")
    def home() -> Response:
        return Response(page, mimetype="text/html")

    @app.get("/api/status")
    def status() -> dict[str, Any]:
        return {"ready": captioners.done(), "runs": names}

    @app.post("/api/caption")
    def caption() -> dict[str, Any]:
        name, photo = _upload()
        caption, box = captioned(photo)
        answer = caption.as_json(name)
        if _number("view", 1):
            answer["view"] = {
                "picture": thumbnail(photo, _SIDE),  # as the model saw it, HEIC and TIFF too
                "size": photo.size,
                "caption": drawable_caption(caption, photo.size, box),
            }
        return answer

    @app.post("/api/picture")
    def picture() -> Response:
        if (form := request.form.get("format", "png")) not in _PICTURE_TYPES:
            raise SatError(f"format must be one of {', '.join(_PICTURE_TYPES)}.")
        (_, photo), drawn = _upload(), io.BytesIO()
        worker.submit(save_attention_picture, drawn, photo, *captioned(photo), form).result()
        return Response(drawn.getvalue(), mimetype=_PICTURE_TYPES[form])

    app.before_request(_refuse_strangers)
    app.after_request(_guarded)
    app.register_error_handler(SatError, lambda error: ({"error": str(error)}, 400))
    for status_code in (400, 403, 404, 405, 413, 500):
        app.register_error_handler(status_code, _refusal)
    return app


def _refuse_strangers() -> None:
    """Another site's page can send here in two ways: by pointing its name here, or as itself."""
    if getattr(request.routing_exception, "code", None) == 400:  # not in TRUSTED_HOSTS
        abort(403, "sat-serve does not answer to that name. Use the address that it printed.")
    if request.origin is not None and request.origin.partition("://")[2] != request.host:
        abort(403, "sat-serve does not answer other sites' pages.")


def _upload() -> tuple[str, Image.Image]:
    """The name is only ever repeated, never opened."""
    if len(files := request.files.getlist("image")) != 1:
        raise SatError("Send one photo, as a file in the multipart field image.")
    name = files[0].filename or ""
    return name, load_photo(files[0].stream, name)


def _wanted() -> dict[str, Any]:
    known = ("run", "prefix", "given", "alternatives", "view", "format")
    if unknown := [name for name in request.form if name not in known]:
        raise SatError(f"There is no field {unknown[0]!r}. They are image, {', '.join(known)}.")
    wanted: dict[str, Any] = {
        "prefix": request.form.get("prefix"),
        "given": request.form.get("given"),
        "alternatives": _number("alternatives", _MOST_ALTERNATIVES),
    }
    if wanted["given"] is not None and (wanted["prefix"] or wanted["alternatives"]):
        raise SatError("With given there is no search, so drop prefix and alternatives.")
    return {name: value for name, value in wanted.items() if value is not None}


def _number(field: str, most: int) -> int:
    if (text := request.form.get(field, "0")) not in map(str, range(most + 1)):
        raise SatError(f"{field} must be a whole number from 0 to {most}.")
    return int(text)


def _refusal(error: Any) -> tuple[dict[str, Any], int]:
    too_large = f"The request is too large: a photo may have {MOST_UPLOAD_BYTES // 10**6} MB."
    return {"error": too_large if error.code == 413 else error.description}, error.code


def _guarded(response: Response) -> Response:
    response.headers["Cache-Control"] = "no-store"
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["X-Frame-Options"] = "DENY"
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    return response
