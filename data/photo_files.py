"""Moved to `photos`."""

from show_attend_tell.data.photos import load_cached_photo

__all__ = ["load_cached_photo"]
