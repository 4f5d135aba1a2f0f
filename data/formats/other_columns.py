"""A caption file's other columns, as one JSON value for each photo."""

import math
from typing import Any


def json_value(value: Any) -> Any:
    """Arrays become lists, NaN becomes None, and what JSON lacks, such as a date, becomes text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, dict):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
