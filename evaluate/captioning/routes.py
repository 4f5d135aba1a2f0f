"""The routes of `sat-serve`: its page, and the API that the page and other programs call."""

import io
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, TypeVar

from flask import Flask, Response, abort, request
from PIL import Image

from show_attend_tell.data.images import IMAGE_SUFFIXES, load_image
from show_attend_tell.evaluate.captioning.captioner import Captioner
from show_attend_tell.evaluate.views.limits import MAX_UPLOAD_BYTES
from show_attend_tell.evaluate.views.maps import Backdrop
from show_attend_tell.evaluate.views.page import caption_data, render_page, thumbnail
from show_attend_tell.evaluate.views.pictures import Picture
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.runtime.memory import release_freed_memory

T = TypeVar("T")

_PICTURE_TYPES = {"png": "image/png", "pdf": "application/pdf", "svg": "image/svg+xml"}
_FIELDS = ("image", "run", "prefix", "given", "alternatives", "view", "format", "maps")
_MAX_ALTERNATIVES = 20
_PAGE_SIDE = 900  # the maximum width or height, in pixels, of an image shown on the web page
# To save memory, an upload is scaled down if its shorter side is at least twice this many pixels.
_REDUCED_SIDE = 2000


def make_app(
    names: Sequence[str],
    captioners: Future[list[Captioner]],
    hosts: list[str],
    alternatives: int,
    origins: Sequence[str] = (),
) -> Flask:
    """Return the Flask app.

    Requests for captions wait until the `captioners` have loaded. `alternatives` is the number of
    alternative captions that the page shows. `origins` lists the other web sites whose pages may
    call the API.
    """
    app = Flask(__name__, static_folder=None)
    # The extra 100 kB leaves room for the request's form fields other than the image.
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD_BYTES + 100_000
    app.config["TRUSTED_HOSTS"] = hosts
    data = {"max_bytes": MAX_UPLOAD_BYTES, "suffixes": sorted(IMAGE_SUFFIXES)}
    page = render_page("serve.html", data)
    # One thread does all the work: neither a Captioner nor Matplotlib's settings are thread-safe,
    # and this way only one decoded image is in memory.
    worker = ThreadPoolExecutor(1)

    def selected_run() -> tuple[str, Captioner]:
        index = _integer_field("run", len(names) - 1)
        return names[index], captioners.result()[index]

    def with_upload(captioner: Captioner, work: Callable[[Image.Image, str], T]) -> T:
        """Call `work` on the worker thread, with the uploaded image and its file name."""
        if len(files := request.files.getlist("image")) != 1:
            raise SatError("Send one image, as a file in the multipart field image.")
        upload, name = files[0].stream, files[0].filename or ""
        try:
            return worker.submit(lambda: work(_read(upload, name, captioner), name)).result()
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
        options, for_page = _caption_options(), _integer_field("view", 1)
        run_name, captioner = selected_run()

        def answer(image: Image.Image, name: str) -> dict[str, Any]:
            caption = captioner.caption(image, **options)
            if not for_page:
                return caption.as_json(name)
            view = {
                "run": run_name,
                # Send a WebP copy of the upload, because browsers cannot show HEIC or TIFF files.
                "picture": thumbnail(image, _PAGE_SIDE),
                "size": image.size,
                "caption": caption_data(caption, [image.size], captioner.encoding),
            }
            return caption.as_json(name) | {"view": view}

        return with_upload(captioner, answer)

    @app.post("/api/picture")
    def picture() -> Response:
        if (file_format := request.form.get("format", "png")) not in _PICTURE_TYPES:
            raise SatError(f"format must be one of {', '.join(_PICTURE_TYPES)}.")
        options, (_, captioner) = _caption_options(), selected_run()
        kind = request.form.get("maps", "evidence")

        def draw(image: Image.Image, _name: str) -> bytes:
            caption = captioner.caption(image, **options)
            picture = Picture.of([Backdrop.of(image, captioner.encoding)], caption, kind)
            picture.save(content := io.BytesIO(), file_format)
            return content.getvalue()

        return Response(with_upload(captioner, draw), mimetype=_PICTURE_TYPES[file_format])

    app.before_request(lambda: _refuse_other_sites(origins))
    app.after_request(lambda response: _with_security_headers(response, origins))
    app.register_error_handler(SatError, lambda error: ({"error": str(error)}, 400))
    for status_code in (400, 403, 404, 405, 413, 500):
        app.register_error_handler(status_code, _error_as_json)
    return app


def _read(upload: IO[bytes], name: str, captioner: Captioner) -> Image.Image:
    image = load_image(upload, name, _REDUCED_SIDE, captioner.encoding.scaling)
    # load_image scales down only JPEG files, so other large images are scaled down here.
    factor = min(image.size) // _REDUCED_SIDE
    return image.reduce(factor) if factor > 1 else image


def _caption_options() -> dict[str, Any]:
    """Return the request's fields as keywords for `Captioner.caption`."""
    if unknown := [name for name in request.form if name not in _FIELDS]:
        raise SatError(
            f"There is no field {unknown[0]!r} in this API. Choose from {', '.join(_FIELDS)}."
        )
    options: dict[str, Any] = {
        "prefix": request.form.get("prefix"),
        "given": request.form.get("given"),
        "alternatives": _integer_field("alternatives", _MAX_ALTERNATIVES),
    }
    if options["given"] is not None and (options["prefix"] or options["alternatives"]):
        raise SatError(
            "The field 'given' supplies a caption to score, so no caption is generated. "
            "Remove the fields 'prefix' and 'alternatives'."
        )
    return {name: value for name, value in options.items() if value is not None}


def _integer_field(name: str, maximum: int) -> int:
    if (text := request.form.get(name, "0")) not in map(str, range(maximum + 1)):
        raise SatError(f"{name} must be a whole number from 0 to {maximum}.")
    return int(text)


def _error_as_json(error: Any) -> tuple[dict[str, Any], int]:
    too_large = (
        f"The request is too large. Send an image of at most {MAX_UPLOAD_BYTES // 10**6} MB."
    )
    return {"error": too_large if error.code == 413 else error.description}, error.code


def _refuse_other_sites(origins: Sequence[str]) -> None:
    """Refuse a request with an untrusted Host header, or from the page of another site."""
    # Flask records a routing error of 400 when the Host header is not in TRUSTED_HOSTS.
    if getattr(request.routing_exception, "code", None) == 400:
        abort(403, "sat-serve does not answer to that host name. Use the address that it printed.")
    same_origin = request.origin is None or request.origin.partition("://")[2] == request.host
    if not (same_origin or _is_allowed(origins)):
        abort(
            403, "This site may not call sat-serve. To allow it, add --allow-origin with its URL."
        )


def _is_allowed(origins: Sequence[str]) -> bool:
    return request.origin is not None and (request.origin in origins or "*" in origins)


def _with_security_headers(response: Response, origins: Sequence[str]) -> Response:
    if _is_allowed(origins):
        response.access_control_allow_origin = request.origin
        if headers := request.access_control_request_headers:
            response.access_control_allow_headers = headers
        response.vary.add("Origin")
    response.headers["Cache-Control"] = "no-store"
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["X-Frame-Options"] = "DENY"
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    return response
