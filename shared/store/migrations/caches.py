"""Caches of earlier formats."""

from typing import Any

Stored = dict[str, Any]


def encoding(stored: Stored, version: int) -> Stored:
    """How a cache, or a run's cache, was encoded."""
    return {"interpolation": "bilinear", "revision": None} | stored if version < 2 else stored


def source(stored: Stored, version: int) -> Stored:
    """Where a cache's images came from."""
    return {"photo_tables": []} | stored if version < 2 else stored
