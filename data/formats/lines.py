"""Pairing a text file of predictions with a text file of references, line by line."""

import re
from pathlib import Path

from show_attend_tell.data.formats.captions import is_text_file
from show_attend_tell.data.formats.columns import ColumnRequest, is_usual_column
from show_attend_tell.data.formats.rows import Row, row_error
from show_attend_tell.data.formats.tables import IMAGE_SUFFIX, possible_headers
from show_attend_tell.data.merging import merge_rows
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError, note

# Matches the start of a JSON file. A quotation mark must follow the bracket, because a caption that
# is a LaTeX formula may also start with { or [.
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*(\{\s*)?")')


def has_only_captions(path: Path) -> bool:
    """Return whether a file has a bare caption on each line, with no header or image names."""
    if not is_text_file(path.name) or path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl"):
        return False
    start = read_text(path)[:100_000]
    for header in possible_headers(start):
        usual = sum(map(is_usual_column, header.names))
        if usual > 1 or (usual and header.line == 1 and len(header.names) > 1):
            return False
    lines = start.strip().split("\n")
    with_names = sum("\t" in line or bool(IMAGE_SUFFIX.search(line)) for line in lines)
    return not _JSON_START.match(start) and 2 * with_names < len(lines)


def pair_lines(predictions: Path, references: Path) -> tuple[list[Example], dict[str, str]]:
    """Return an example for each line of `references`, and the predictions by example id."""
    reference_lines = read_text(references).rstrip().split("\n")
    predicted = read_text(predictions).removesuffix("\n").split("\n")
    # Ignore extra blank lines at the end of the predictions file. Any other blank line counts as an
    # empty prediction.
    while len(predicted) > len(reference_lines) and not predicted[-1].strip():
        predicted.pop()
    if len(predicted) != len(reference_lines):
        raise SatError(
            f"{predictions} has {len(predicted):,} lines, but {references} has "
            f"{len(reference_lines):,}. Give one line for each image, in the same order."
        )
    rows = []
    for number, line in enumerate(reference_lines, 1):
        if not line.strip():
            problem = "the reference is empty. Remove this line from both files."
            raise row_error(references, f"line {number}", problem)
        rows.append(Row.from_layout(f"line {number}", f"line {number}", line))
    note(
        f"Pairing {predictions} with {references} line by line, as they name no images. Line N of "
        "both files must describe the same image."
    )
    examples = merge_rows(references, rows, ColumnRequest())
    return examples, {each.id: line.strip() for each, line in zip(examples, predicted, strict=True)}
