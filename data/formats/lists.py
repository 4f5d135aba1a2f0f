"""Parsing a list that JSON, Python, pandas or numpy saved as text in one cell of a table."""

import ast
import json
import re
import warnings
from contextlib import suppress

_START = re.compile(
    r"""\s*(?:array\()?(?:\[\s*\]\s*$|[\[(]\s*(?:['"{]|np\.str_\(|(?:None|nan|null)\b)|\{\s*['"])"""
)
_ITEM = re.compile(
    r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\bNone|\bnan|\})(\s+(?=['"{]|None|nan))?"""
)
_BETWEEN_ITEMS = re.compile(r"""['"}](?:\s*,\s*|\s+)(?:['"{]|\.\.\.)""")
# A cell with more characters than this is not parsed as a list. It is later rejected as too long.
_LONGEST = 200_000


def parse_list(cell: object) -> object:
    """Parse a cell whose text is a list or dict, such as "['a', 'b']". Return others unchanged."""
    if not isinstance(cell, str) or len(cell) > _LONGEST or not _START.match(cell):
        return cell
    for parse in (json.loads, _parse_python):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            if isinstance(value := parse(cell.strip()), list | dict):
                return value
    if cell.lstrip()[0] != "(" and _BETWEEN_ITEMS.search(cell):
        raise ValueError(
            f"the list {cell[:40]!r}… is cut short or wrongly quoted. "
            "Export the file again, or put each caption in its own row."
        )
    return cell


def looks_like_list(cell: object) -> bool:
    """Return whether a cell's text is a list such as "['a', 'b']", even a truncated one."""
    try:
        return isinstance(cell, str) and isinstance(parse_list(cell), list)
    except ValueError:
        return True


def _parse_python(text: str) -> object:
    # numpy prints an array as ['a' 'b']. Add the commas, or Python would parse one string 'ab'.
    text = _ITEM.sub(lambda item: f"{item[1]}," if item[2] else item[1], text)
    with warnings.catch_warnings(action="ignore"):
        return _value(ast.parse(text, mode="eval").body)


def _value(node: ast.expr | None) -> object:
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Call(ast.Name("array") | ast.Attribute(attr="str_"), [argument]):
            return _value(argument)
        case ast.Name("nan"):
            return None
        case ast.Constant(value) if value is not Ellipsis:
            return value
    raise ValueError("not a literal")
