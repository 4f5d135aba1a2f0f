"""What `sat-serve` answers: its page, and the routes that the page and other programs call."""

import io
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from flask import Flask, Response, abort, request
from PIL import Image

from show_attend_tell.data.images import IMAGE_SUFFIXES, load_image
from show_attend_tell.evaluate.captioning.captioner import Captioner
from show_attend_tell.evaluate.views.limits import MOST_UPLOAD_BYTES
from show_attend_tell.evaluate.views.page import drawable_caption, render_page, thumbnail
from show_attend_tell.evaluate.views.pictures import Picture
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.runtime.memory import release_freed_memory

T = TypeVar("T")

_PICTURE_TYPES = {"png": "image/png", "pdf": "application/pdf", "svg": "image/svg+xml"}
_MOST_ALTERNATIVES = 20
_SIDE = 900  # of the image on the page
_AMPLE_SIDE = 2000  # an image of twice that each way is scaled down as it is read


def make_app(
    names: Sequence[str],
    captioners: Future[list[Captioner]],
    hosts: list[str],
    alternatives: int,
    origins: Sequence[str] = (),
) -> Flask:
    """Requests for a caption wait for the `captioners`. The page asks for `alternatives`.

    Pages from the `origins` may use the routes too.
    """
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MOST_UPLOAD_BYTES + 100_000  # and the other fields
    app.config["TRUSTED_HOSTS"] = hosts
    data = {"most_bytes": MOST_UPLOAD_BYTES, "suffixes": sorted(IMAGE_SUFFIXES)}
    page = render_page("serve.html", data)
    # Neither a Captioner nor Matplotlib's settings may be used by two threads at once.
    worker = ThreadPoolExecutor(1)

    def with_image(work: Callable[[Image.Image, str], T]) -> T:
        """Do the work in its turn, so that only one image is in memory. Its name is not opened."""
        if len(files := request.files.getlist("image")) != 1:
            raise SatError("Send one image, as a file in the multipart field image.")
        name = files[0].filename or ""
        try:
            return worker.submit(lambda: work(_read(files[0].stream, name), name)).result()
        finally:
            release_freed_memory()

    @app.get("/")
    def home() -> Response:
        return Response(page, mimetype="text/html")

    @app.get("/api/status")
    def status() -> dict[str, Any]:
        loaded = captioners.result() if captioners.done() else []
        encoders = [captioner.encoding.encoder for captioner in loaded]
        answer = {"ready": bool(loaded), "runs": names, "encoders": encoders}
        return answer | {"alternatives": alternatives}

    @app.post("/api/caption")
    def caption() -> dict[str, Any]:
        run, wanted, view = _number("run", len(names) - 1), _wanted(), _number("view", 1)
        captioner = captioners.result()[run]

        def answer(photo: Image.Image, name: str) -> dict[str, Any]:
            caption = captioner.caption(photo, **wanted)
            if not view:
                return caption.as_json(name)
            drawn = {
                "run": names[run],
                "picture": thumbnail(photo, _SIDE),  # as the model saw it, HEIC and TIFF too
                "size": photo.size,
                "caption": drawable_caption(caption, photo.size, captioner.seen_box(photo)),
            }
            return caption.as_json(name) | {"view": drawn}

        return with_image(answer)

    @app.post("/api/picture")
    def picture() -> Response:
        if (form := request.form.get("format", "png")) not in _PICTURE_TYPES:
            raise SatError(f"format must be one of {', '.join(_PICTURE_TYPES)}.")
        captioner, wanted = captioners.result()[_number("run", len(names) - 1)], _wanted()
        maps = request.form.get("maps", "evidence")

        def draw(photo: Image.Image, _name: str) -> bytes:
            caption = captioner.caption(photo, **wanted)
            picture = Picture.of(photo, caption, captioner.seen_box(photo), maps)
            picture.save(drawn := io.BytesIO(), form)
            return drawn.getvalue()

        return Response(with_image(draw), mimetype=_PICTURE_TYPES[form])

    app.before_request(lambda: _refuse_strangers(origins))
    app.after_request(lambda response: _guarded(response, origins))
    app.register_error_handler(SatError, lambda error: ({"error": str(error)}, 400))
    for status_code in (400, 403, 404, 405, 413, 500):
        app.register_error_handler(status_code, _refusal)
    return app


def _read(file: Any, name: str) -> Image.Image:
    photo = load_image(file, name, _AMPLE_SIDE)
    factor = min(photo.size) // _AMPLE_SIDE  # only a JPEG can be decoded small
    return photo.reduce(factor) if factor > 1 else photo


def _refuse_strangers(origins: Sequence[str]) -> None:
    """Another site's page can send here in two ways: by pointing its name here, or as itself."""
    if getattr(request.routing_exception, "code", None) == 400:  # not in TRUSTED_HOSTS
        abort(403, "sat-serve does not answer to that name. Use the address that it printed.")
    ours = request.origin is None or request.origin.partition("://")[2] == request.host
    if not (ours or _is_allowed(origins)):
        abort(
            403, "sat-serve does not answer other sites' pages, unless --allow-origin names them."
        )


def _is_allowed(origins: Sequence[str]) -> bool:
    return request.origin is not None and (request.origin in origins or "*" in origins)


def _wanted() -> dict[str, Any]:
    known = ("image", "run", "prefix", "given", "alternatives", "view", "format", "maps")
    if unknown := [name for name in request.form if name not in known]:
        raise SatError(f"There is no field {unknown[0]!r}. They are {', '.join(known)}.")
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
    too_large = f"The request is too large: an image may have {MOST_UPLOAD_BYTES // 10**6} MB."
    return {"error": too_large if error.code == 413 else error.description}, error.code


def _guarded(response: Response, origins: Sequence[str]) -> Response:
    if _is_allowed(origins):
        response.access_control_allow_origin = request.origin
        if wanted := request.access_control_request_headers:
            response.access_control_allow_headers = wanted
        response.vary.add("Origin")
    response.headers["Cache-Control"] = "no-store"
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["X-Frame-Options"] = "DENY"
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    return response
