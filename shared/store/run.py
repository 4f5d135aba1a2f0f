"""Reading and writing a run: its description, its metrics and its weights."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from show_attend_tell.shared.files import write_json
from show_attend_tell.shared.messages import SatError, shell_command
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store import hub, untrusted
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.encoding import Encoding
from show_attend_tell.shared.store.migrations import runs as migrations
from show_attend_tell.shared.store.run_files import (
    BEST,
    DESCRIPTION,
    LAST,
    METRICS,
    SHARED_FILES,
    SHIPPED_RUNS,
    STAGES,
    download_run,
    locate_run,
    run_name,
)
from show_attend_tell.shared.text.as_written import make_vocabulary
from show_attend_tell.shared.text.tokenizer import Vocabulary
from show_attend_tell.shared.text.words import TOKENIZER_VERSION
from show_attend_tell.shared.text.writing import Writing

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 4
Metrics = dict[str, Any]
Trusted = str | Sequence[str] | None  # custom decoders (module:Class) that may be imported


@dataclass(frozen=True)
class CacheUsed:
    """What a run records about one of the feature caches that it was trained on."""

    features: list[str]  # the cache's path in two forms: relative to the run folder, and absolute
    training_data: str  # a hash of the cache's training and validation examples
    views: list[str] = field(default_factory=list)  # the augmented views that the run trained on


@dataclass(frozen=True)
class Run:
    """A run folder, and the contents of its `run.json`."""

    folder: Path
    settings: Settings
    encoding: Encoding
    vocabulary: Vocabulary
    max_steps: int  # the most tokens in a caption, including the end token
    caches: list[CacheUsed]
    init_from: str | None = None
    source_weights: str | None = None  # a hash of the weights that fine-tuning started from
    schedule_start: int = 0  # epochs finished before the current learning-rate schedule began
    tokenizer_version: int = TOKENIZER_VERSION
    decoder_code: str | None = None  # a hash of a custom decoder's source code
    # For each word of the vocabulary, the penalty that beam search applies if a caption repeats it.
    repeat_costs: list[float] = field(default_factory=list)
    first_rows: bool = False  # whether --limit took a split's first rows instead of a sample
    # Whether sat-export wrote this run. An exported run holds no local paths and cannot be resumed.
    exported: bool = False

    @classmethod
    def open(cls, folder: Path) -> "Run":
        """Open a run folder, a shipped model by its name, or `hf:OWNER/NAME` on the hub."""
        folder = download_run(Path(folder)) if hub.on_hub(folder) else locate_run(folder)
        from_hub = hub.repository_of(folder) is not None
        # Check for symlinks that point outside the run folder. Runs from the hub and shipped models
        # are exempt, because the hub's cache and package installers use such links.
        if not (from_hub or folder in SHIPPED_RUNS):
            untrusted.require_inside(folder, [*SHARED_FILES, LAST, STAGES])
        for name in (DESCRIPTION, METRICS):
            untrusted.require_small(folder / name, SHARED_FILES[name])
        try:
            stored = json.loads((folder / DESCRIPTION).read_bytes())
            if (version := stored.pop("format_version")) > FORMAT_VERSION:
                raise SatError(f"A newer show-attend-tell wrote {folder}. Upgrade to read it.")
            stored = migrations.run(stored, version)
            shared = from_hub or bool(stored.get("exported"))
            untrusted.require_within_limits(stored, shared, run_name(folder))
            if shared:
                stored = untrusted.without_paths(stored, run_name(folder))
                for name, most_bytes in SHARED_FILES.items():
                    untrusted.require_small(folder / name, most_bytes)
            settings = Settings(**stored.pop("settings"))
            words, channels = len(stored["vocabulary"]), stored["encoding"]["shape"][-1]
            untrusted.require_backed(settings, words, channels, folder / BEST)
            writing = Writing(**stored.pop("writing"))
            split = migrations.word_splitter(stored["tokenizer_version"])
            return cls(
                folder=folder,
                settings=settings,
                encoding=Encoding.from_json(stored.pop("encoding")),
                vocabulary=make_vocabulary(
                    stored.pop("vocabulary"), settings.text, settings.tokenizer, writing, split
                ),
                caches=[CacheUsed(**each) for each in stored.pop("caches")],
                **stored,
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise SatError(
                f"{folder / DESCRIPTION} is damaged, or from a newer show-attend-tell ({error}). "
                "Restore the file from a backup, or upgrade show-attend-tell."
            ) from None

    @property
    def name(self) -> str:
        """The run's name, as a user would type it after --run."""
        return run_name(self.folder)

    @property
    def read_only(self) -> bool:
        """Whether evaluation results must not be saved in this run's folder.

        This holds for exported and shipped runs, whose folders are shared with other people.
        """
        return self.exported or self.folder in SHIPPED_RUNS

    def save(self) -> None:
        stored = {"format_version": FORMAT_VERSION, **vars(self)}
        stored |= {"settings": asdict(self.settings), "encoding": asdict(self.encoding)}
        stored["caches"] = [asdict(each) for each in self.caches]
        stored["writing"] = self.vocabulary.writing._asdict()
        del stored["folder"], stored["vocabulary"]
        write_json(self.folder / DESCRIPTION, {**stored, "vocabulary": self.vocabulary.words})

    def history(self) -> list[Metrics]:
        """Return the metrics of each finished epoch."""
        path = self.folder / METRICS
        try:
            lines = path.read_bytes().splitlines() if path.exists() else []
            records = [json.loads(line) for line in lines if line.strip()]
            return [each | {"epoch": int(each["epoch"]), "best": each["best"]} for each in records]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise SatError(
                f"{path} is damaged ({error}). Run sat-train --resume on its folder to restore it."
            ) from None

    def is_finished(self, history: list[Metrics]) -> bool:
        """Return whether training has done all its epochs, or has stopped early."""
        best = max((record["epoch"] for record in history if record["best"]), default=0)
        stale = len(history) - max(best, self.schedule_start)
        return len(history) >= self.settings.epochs or stale >= self.settings.patience

    def features_path(self) -> Path:
        """Return the path of the run's first cache, which may have been moved with the run."""
        return self._find(self.caches[0].features)

    def features_paths(self) -> list[Path]:
        return [self._find(each.features) for each in self.caches]

    @property
    def all_training_data(self) -> list[str]:
        return [each.training_data for each in self.caches]

    def training_rows(self, cache: Cache) -> list[int]:
        """Return the rows of a cache that this run would train on."""
        return training_rows(cache, self.settings, self.first_rows)

    def training_data(self, cache: Cache) -> str:
        """Return a hash of the examples in a cache that this run would train and validate on."""
        return cache.fingerprint(self.training_rows(cache) + cache.rows("val"))

    def _find(self, places: list[str]) -> Path:
        for place in places:
            if (path := Path(os.path.normpath(self.folder.resolve() / place))).exists():
                return path
        where = f"no longer at {places[-1]}" if places else "not known"
        raise SatError(
            f"The feature cache that {self.name} was trained on is {where}. "
            "Name a cache to use with --features."
        )

    def require_encoding(self, encoding: Encoding, owner: object) -> None:
        """Refuse features whose encoder or preprocessing differs from what the run was trained on.

        `owner` is the name that the error message uses for the source of those features.
        """
        if difference := self.encoding.difference(encoding):
            advice = (
                f"Extract with {shell_command(*self.encoding.flags)}. If the run's features were "
                "made with --grid, pass the same --grid to sat-extract too."
            )
            if self.encoding.from_arrays:
                advice = (
                    "Give write_cache the run's encoder name, and arrays of the same layout: "
                    "all of one shape, or of different lengths."
                )
            raise SatError(
                f"{self.name} and {owner} come from different features: {difference}. {advice}"
            )

    def require_trained(self) -> None:
        if not (self.folder / BEST).exists():
            resume = shell_command("sat-train", "--resume", "--out", self.folder)
            raise SatError(f"{self.folder} has not finished an epoch. Continue it with: {resume}")

    def weights_digest(self) -> str:
        self.require_trained()
        with (self.folder / BEST).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def best_weights(self) -> dict[str, "Tensor"]:
        self.require_trained()
        return read_tensors(self.folder / BEST)


def training_rows(cache: Cache, settings: Settings, first_rows: bool = False) -> list[int]:
    """Return the rows of a cache that a run with these settings trains on."""
    rows = cache.rows("train", "restval") if settings.restval else cache.rows("train")
    return rows[: settings.limit or None] if first_rows else cache.sample(rows, settings.limit)


def read_tensors(path: Path) -> dict[str, "Tensor"]:
    import safetensors.torch  # imported late, so that opening a run does not import torch

    try:
        return safetensors.torch.load(path.read_bytes())
    except SafetensorError as error:
        raise SatError(
            f"{path} is damaged ({error}). Restore the file from a backup, or train again."
        ) from None


def is_trusted(decoder: str, allowed: Trusted) -> bool:
    return decoder in ("", *([allowed] if isinstance(allowed, str) else allowed or []))


def require_trusted(owner: object, decoder: str, allowed: Trusted) -> None:
    """Refuse a run's custom decoder unless the user named it, since importing it runs code."""
    if not is_trusted(decoder, allowed):
        raise SatError(
            f"{owner} was trained with a custom decoder, and loading it runs its Python code. "
            f"If you trust that code, add {shell_command('--decoder', decoder)}"
        )
