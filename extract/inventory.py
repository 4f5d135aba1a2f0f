"""Looking at every photo before any is encoded."""

from collections.abc import Container

from show_attend_tell.data.photos import BadPhotoError, PhotoFiles, inspect_photo, load_photo
from show_attend_tell.data.records import Collection, Record
from show_attend_tell.data.splits import draw_splits, require_every_split
from show_attend_tell.shared.messages import SatError, note, progress, some
from show_attend_tell.shared.settings import SPLITS
from show_attend_tell.shared.store.cache import Entry

SKIP_HINT = "Mend or remove it, or add --skip-bad to leave such photos out."


def take_inventory(photos: Collection, encoded: Container[str], skip_bad: bool) -> list[Entry]:
    """The cache's entries. `encoded` holds the hashes of photos that are known to be readable."""
    root, records, files = photos.photo_root, photos.records, PhotoFiles(photos.photo_root)
    missing = [record.image for record in records if not files.has(record)]
    if len(missing) == len(records) or (missing and not skip_bad):
        raise SatError(
            f"{len(missing):,} of {len(records):,} photos are not in {root}: {some(missing)}. "
            "Check the folder, or add --skip-bad to go on without them."
        )
    readable = []
    with progress("Checking photos", len(records), "photos") as bar:
        for record in records:
            try:
                facts = inspect_photo(*(file := files.fetch(record)))
                if skip_bad and facts.sha256 not in encoded:
                    load_photo(*file)  # only decoding finds a file that is cut short
            except BadPhotoError as error:
                if not skip_bad:
                    raise SatError(f"{error} {SKIP_HINT}") from None
                note(f"Skipped: {error}")
            else:
                readable.append((record, facts))
            bar.update()
    if len(readable) < len(records):
        note(f"Skipped {len(records) - len(readable):,} of {len(records):,} photos.")
        _refill_splits([record for record, _ in readable], photos.drawn)
    entries = [
        Entry(record.image, str(record.split), tuple(record.captions), record.coco_id, *facts)
        for record, facts in readable
    ]
    _note_copies(entries)
    return entries


def _refill_splits(records: list[Record], drawn: tuple[str, ...]) -> None:
    """Draw again if skipping has emptied a split that was drawn."""
    if drawn and set(SPLITS) - {record.split for record in records}:
        draw_splits([record for record in records if record.split in ("train", *drawn)], drawn)
        note("That left a split empty, so the draw was repeated on the photos that remain.")
    require_every_split(record.split for record in records)


def _note_copies(entries: list[Entry]) -> None:
    """Published sets hold a few such pairs, so they are named and not refused."""
    first: dict[str, Entry] = {}
    pairs = [(first.setdefault(entry.sha256, entry), entry) for entry in entries]
    if copies := [f"{a.image_id} = {b.image_id}" for a, b in pairs if a.split != b.split]:
        note(f"Identical files lie in different splits, which flatters scores: {some(copies)}.")
