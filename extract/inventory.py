"""Looking at every photo before any is encoded."""

from collections.abc import Container

from show_attend_tell.data.photos import BadPhotoError, inspect_photo, load_photo
from show_attend_tell.data.records import Collection
from show_attend_tell.data.splits import require_every_split
from show_attend_tell.shared.cache import Entry
from show_attend_tell.shared.messages import SatError, note, progress, some

SKIP_HINT = "Mend or remove it, or add --skip-bad to leave such photos out."


def take_inventory(photos: Collection, encoded: Container[str], skip_bad: bool) -> list[Entry]:
    """The cache's entries. `encoded` holds the hashes of photos that are known to be readable."""
    root, records = photos.photo_root, photos.records
    missing = [record.image for record in records if not (root / record.image).is_file()]
    if len(missing) == len(records) or (missing and not skip_bad):
        raise SatError(
            f"{len(missing):,} of {len(records):,} photos are not in {root}: {some(missing)}. "
            "Check the folder, or add --skip-bad to go on without them."
        )
    entries = []
    with progress("Checking photos", len(records), "photos") as bar:
        for record in records:
            try:
                facts = inspect_photo(root / record.image)
                if skip_bad and facts.sha256 not in encoded:
                    load_photo(root / record.image)  # only decoding finds a file that is cut short
            except BadPhotoError as error:
                if not skip_bad:
                    raise SatError(f"{error} {SKIP_HINT}") from None
                note(f"Skipped: {error}")
            else:
                assert record.split is not None
                captions = tuple(record.captions)
                entries.append(Entry(record.image, record.split, captions, record.coco_id, *facts))
            bar.update()
    if len(entries) < len(records):
        note(f"Skipped {len(records) - len(entries):,} of {len(records):,} photos.")
        require_every_split(entry.split for entry in entries)
    _note_copies(entries)
    return entries


def _note_copies(entries: list[Entry]) -> None:
    """Published sets hold a few such pairs, so they are named and not refused."""
    first: dict[str, Entry] = {}
    pairs = [(first.setdefault(entry.sha256, entry), entry) for entry in entries]
    if copies := [f"{a.image_id} = {b.image_id}" for a, b in pairs if a.split != b.split]:
        note(f"Identical files lie in different splits, which flatters scores: {some(copies)}.")
