"""Merging rows that are about the same images into one example."""

from collections.abc import Iterable
from pathlib import Path

from show_attend_tell.data.formats.cells import questions_in, to_example
from show_attend_tell.data.formats.columns import ColumnRequest, find_columns
from show_attend_tell.data.formats.lists import looks_like_list
from show_attend_tell.data.formats.other_columns import add_value
from show_attend_tell.data.formats.rows import Row, row_error
from show_attend_tell.data.split_names import apply_column_splits
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError, first_few, note


class ExampleTable:
    """Collects examples in order, merging those that have the same id."""

    def __init__(self) -> None:
        self.examples: dict[str, Example] = {}
        self._caption_lists: set[tuple[str, ...]] = set()

    def add(self, example: Example) -> None:
        """Add an example, or merge it into an earlier example with the same id.

        Raises ValueError if the two are in different splits.
        """
        # The TextCaps data set repeats an image's whole list of captions in each of its rows. Keep
        # such a list only once.
        if len(example.captions) > 1:
            if (whole := (example.id, *sorted(example.captions))) in self._caption_lists:
                example.captions = ()
            self._caption_lists.add(whole)
        if (first := self.examples.setdefault(example.id, example)) is example:
            return
        if first.split and example.split and first.split != example.split:
            raise ValueError(
                f"{first.id} is in two splits, {first.split} and {example.split}. Keep it in one "
                "split only."
            )
        # If two rows for the same image have different ids, the ids are only row numbers. Drop
        # them.
        if first.source_id != example.source_id:
            first.source_id, first.coco_id = "", None
        if example.images[0].stored and not first.images[0].stored:
            first.images = example.images
        first.captions += example.captions
        first.split = first.split or example.split
        for name, value in example.columns.items():
            add_value(first.columns, name, value)


def merge_rows(path: Path, rows: Iterable[Row], request: ColumnRequest) -> list[Example]:
    """Return the examples of one file's rows, including those that have no usable caption."""
    table, blank_rows, rejected = ExampleTable(), [], 0
    questions: dict[str, set[str]] = {}
    for row in rows:
        try:
            columns = find_columns(row.names, request, row.known_layout)
            example, rejected_here = to_example(row, columns, request)
            if not request.captions and (asked := questions_in(row, columns)):
                questions[example.id] = asked = asked | questions.get(example.id, set())
                if len(asked) > 1:
                    raise ValueError(
                        f"there are several questions about {example.id}, so the answers are not "
                        "captions of the same thing. To use each row's first answer as a caption "
                        f"anyway, add --caption-column {row.names[columns.captions[0]]}."
                    )
            example.captions = tuple(filter(None, example.captions))
            if not example.captions and not rejected_here:
                blank_rows.append(row.where)
            table.add(example)
        except (ValueError, RecursionError) as error:
            raise row_error(path, row.where, error) from None
        rejected += rejected_here
    examples = list(table.examples.values())
    if request.purpose == "splits":
        return examples
    marks = 'as "checked": false, is_rejected or is_precanned'
    if not (usable := captioned(examples)):
        if rejected:
            raise SatError(
                f"{path} marks every caption {marks}. Such captions are left out, so none remain. "
                "Review some captions, and change their flags."
            )
        raise SatError(f"{path} has no captions. Check that it is the right file.")
    if rejected:
        note(f"Left out {rejected:,} captions that {path} marks {marks}.")
    if lists := [each.id for each in usable if any(map(looks_like_list, each.captions))]:
        note(
            f"In {path}, captions of {first_few(lists)} look like lists. Each is kept as one "
            "caption, exactly as written. If it is several captions, give each its own row."
        )
    if blank_rows:
        note(f"{path} has no caption at {first_few(blank_rows)}. Blank captions are ignored.")
    if len(usable) < len(examples):
        note(f"Left out {len(examples) - len(usable):,} images that have no caption in {path}.")
    if not any(example.split for example in usable):
        apply_column_splits(usable, path)
    return examples


def captioned(examples: Iterable[Example]) -> list[Example]:
    return [example for example in examples if example.captions]
