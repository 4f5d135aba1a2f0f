"""Caches of earlier formats."""

from typing import Any

import numpy as np

Stored = dict[str, Any]


def encoding(stored: Stored, version: int) -> Stored:
    """How a cache, or a run's cache, was encoded."""
    return {"interpolation": "bilinear", "revision": None} | stored if version < 2 else stored


def cache(stored: Stored, version: int) -> Stored:
    """Upgrade a cache's attributes and tables, which `stored` holds by name."""
    rows = len(stored["image_ids"])
    if version < 2:
        stored["source"]["photo_tables"] = []
    if version < 3:
        stored = {"columns": ["{}"] * rows, "perceptual_hashes": np.zeros((rows, 0))} | stored
        stored = {"views": [], "precision": ""} | stored
    return stored | {"encoding": encoding(stored["encoding"], version)}
