"""Rows from a WebDataset shard: a tar file of images, each with its .txt or .json."""

import json
import posixpath
from collections.abc import Iterator
from pathlib import Path

from show_attend_tell.data.formats.cells import row_of_object
from show_attend_tell.data.formats.columns import Wanted
from show_attend_tell.data.formats.sidecars import find_sidecars, sidecar_rows
from show_attend_tell.data.image_files import shard_files
from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.records import Row, row_error


def shard_rows(path: Path, wanted: Wanted) -> Iterator[Row]:
    photos, texts = {}, {}
    for name, content, stored in shard_files(path):
        if is_image_name(name):
            photos[name] = stored
        elif name.lower().endswith((".txt", ".json")):
            try:
                texts[name] = content.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise row_error(path, name, "this is not UTF-8 text.") from None
    sidecars = find_sidecars(path, list(texts), list(photos))
    for row in sidecar_rows(sidecars, texts.__getitem__):
        yield row._replace(stored=photos[sidecars[row.where]])
    captioned = set(sidecars.values())
    for name in (name for name in photos if name not in captioned):
        where = posixpath.splitext(name)[0] + ".json"
        row = Row(name, name, [])
        if where in texts:
            try:
                keys = {**json.loads(texts[where]), "image": name}
            except (ValueError, TypeError):
                raise row_error(path, where, "this is not a JSON object.") from None
            row = row_of_object(path, where, keys, wanted)
        yield row._replace(stored=photos[name])
