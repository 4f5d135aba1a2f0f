"""Reading rows from a WebDataset shard: a tar file of images, each with a .txt or .json file."""

import json
import posixpath
from collections.abc import Iterator
from pathlib import Path

from show_attend_tell.data.formats.rows import Row, row_error
from show_attend_tell.data.formats.sidecars import find_sidecars, sidecar_rows
from show_attend_tell.data.image_files import shard_files
from show_attend_tell.data.images import is_image_name


def shard_rows(path: Path) -> Iterator[Row]:
    images, texts = {}, {}
    for name, content, stored in shard_files(path):
        if is_image_name(name):
            images[name] = stored
        elif name.lower().endswith((".txt", ".json")):
            try:
                texts[name] = content.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise row_error(path, name, "this is not UTF-8 text. Save it as UTF-8.") from None
    sidecars = find_sidecars(path, list(texts), list(images))
    for row in sidecar_rows(sidecars, texts.__getitem__):
        yield row._replace(stored=images[sidecars[row.where]])
    with_text = set(sidecars.values())
    for name in (name for name in images if name not in with_text):
        where = posixpath.splitext(name)[0] + ".json"
        row = Row.from_layout(name, name, [])
        if where in texts:
            try:
                row = Row.from_object(where, {**json.loads(texts[where]), "image": name})
            except (ValueError, TypeError):
                raise row_error(path, where, "this is not a JSON object.") from None
        yield row._replace(stored=images[name])
