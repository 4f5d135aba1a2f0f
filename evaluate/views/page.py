"""A template from `web/`, its style, its scripts and its data as one page that fetches nothing."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2

from show_attend_tell.evaluate.scores.scoring import METRICS
from show_attend_tell.shared.files import write_bytes

_WEB = Path(__file__).with_name("web")


def render_page(template: str, data: dict[str, Any], **values: Any) -> bytes:
    """The scripts get `data`, and the template gets that and the `values`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_WEB), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["sha256"] = _sha256
    page = environment.get_template(template).render(
        data=data, metrics=METRICS, source=_source, **values
    )
    return page.encode(errors="replace")


def write_page(path: Path, template: str, data: dict[str, Any], **values: Any) -> None:
    write_bytes(path, render_page(template, data, **values))


def _source(*names: str) -> str:
    return "\n".join((_WEB / name).read_text("utf-8") for name in names)


def _sha256(script: str) -> str:
    """As a content security policy names the one script that may run."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
