"""Upgrades for caches of earlier formats."""

from typing import Any

import numpy as np

Stored = dict[str, Any]


def encoding(stored: Stored, version: int) -> Stored:
    """Upgrade the encoder and preprocessing settings stored in an older cache or run."""
    if version < 2:
        stored = {"interpolation": "bilinear", "revision": None} | stored
    if version < 4:
        stored = dict(stored)
        # The side of the encoder's square input; 0 for imported features.
        pixels = stored.pop("pixels")
        # Formats before 4 do not record whether any image had more than 8 bits per channel. Assume
        # that some did, and were scaled by the rule of that time.
        scaling = "brightest-pixel" if pixels else None
        stored |= {"size": [pixels, pixels], "layer": None, "ordered": False, "scaling": scaling}
    return stored


def cache(stored: Stored, version: int) -> Stored:
    """Upgrade a cache's attributes and tables, which `stored` holds by name."""
    rows, source = len(stored["image_ids"]), stored["source"]
    if version < 3:
        stored = {"columns": ["{}"] * rows, "perceptual_hashes": np.zeros((rows, 0))} | stored
        stored = {"views": [], "precision": ""} | stored
    if version < 4:  # before format 4, each example was one image, without padding
        source["image_root"] = source.pop("photo_root")
        source["image_tables"] = source.pop("photo_tables", [])
        stored |= {"image_counts": [1] * rows, "image_names": stored["image_ids"]}
        stored |= {"source_ids": [""] * rows, "column_text": ["{}"] * rows}
        stored |= {"lengths": np.zeros(0), "extents": np.zeros(0)}
    return stored | {"encoding": encoding(stored["encoding"], version)}
