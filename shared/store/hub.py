"""Downloads files from the Hugging Face hub, whose client does the caching and the retries."""

import re
from contextlib import suppress
from pathlib import Path

from show_attend_tell.shared.messages import SatError, note

_COMMIT = re.compile("[0-9a-f]{40}")


class NoSuchFileError(SatError):
    """Raised if a repository exists but does not have the requested file."""


class TooLargeError(SatError):
    """Raised if a file is larger than the caller allows."""


def on_hub(name: Path | str) -> bool:
    """Return whether a name, or a path made from one, has the form `hf:OWNER/NAME`."""
    return Path(name).as_posix().startswith("hf:")


def is_repository(name: str) -> bool:
    """Return whether this is an `OWNER/NAME` that the hub allows."""
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return "/" in name


def repository_of(folder: Path) -> str | None:
    """Return `OWNER/NAME` if the folder is a repository's copy in the hub's local cache."""
    folder = folder.resolve()
    if folder.parent.name != "snapshots":
        return None
    from huggingface_hub.constants import HF_HUB_CACHE

    if folder.parent.parent.parent != Path(HF_HUB_CACHE).resolve():
        return None
    return folder.parent.parent.name.removeprefix("models--").replace("--", "/")


def download(
    repository: str,
    file: str,
    revision: str | None,
    *,
    then: str = "name it with --weights",
    most_bytes: int | None = None,
) -> tuple[Path, str]:
    """Download a file from the Hugging Face hub, and return its local path and commit hash.

    If `revision` is a commit hash and the file is cached, the network is not used. `then` completes
    the error message of a failed download: it says what to do with a copy fetched by hand.
    """
    from huggingface_hub import hf_hub_download, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    url = hf_hub_url(repository, file, revision=revision)
    absent = NoSuchFileError(
        f"The repository {repository} on the Hugging Face hub has no {file}. "
        "Check the repository's name."
    )
    # The lookup returns the file's path if it is cached, None if it is not, or a sentinel object if
    # the hub is already known not to have the file.
    cached = try_to_load_from_cache(repository, file, revision=revision)
    if cached and _COMMIT.fullmatch(revision or ""):
        if not isinstance(cached, str):
            raise absent
        return Path(cached), Path(cached).parents[file.count("/")].name
    if most_bytes is not None:
        _require_at_most(url, most_bytes)
    if not cached:
        note(f"Downloading {file} of {repository}. It is cached for the next time.")
    try:
        path = Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # network error types differ between huggingface_hub versions
        unreachable = isinstance(error, LocalEntryNotFoundError)
        if isinstance(error, EntryNotFoundError) and not unreachable:
            raise absent from None
        reason = error.__cause__ if unreachable and error.__cause__ else error
        cause = next(iter(str(reason).splitlines()), type(reason).__name__)
        raise SatError(
            f"{file} of {repository} could not be downloaded ({cause}). Check the name and the "
            f"network, or fetch {url} by hand and {then}."
        ) from None
    return path, path.parents[file.count("/")].name


def _require_at_most(url: str, most_bytes: int) -> None:
    from huggingface_hub import get_hf_file_metadata

    size = None
    # If the size request fails, go on: the download that follows will report the cause.
    with suppress(Exception):
        size = get_hf_file_metadata(url).size
    if size is not None and size > most_bytes:
        raise TooLargeError(
            f"{url} has {size / 1e6:,.0f} MB, and a shared run may ask for "
            f"{most_bytes / 1e6:,.0f} MB at most. The file was not downloaded, because runs from "
            "other people are not trusted to start larger downloads."
        )
