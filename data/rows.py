"""Moved to `records`."""

from show_attend_tell.data.records import Row, coco_id, row_error

__all__ = ["Row", "coco_id", "row_error"]
