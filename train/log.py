"""Reporting each epoch's results: as a line of text and, with `--tensorboard`, as curves."""

from pathlib import Path

from show_attend_tell.shared.messages import note
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.run import Metrics
from show_attend_tell.train.inputs.caches import Caches

_SCORES = "loss {val_loss:.3f}, BLEU-4 {val_bleu4:.1f}, CIDEr {val_cider:.1f}"


def announce(record: Metrics, settings: Settings, caches: Caches) -> None:
    """Print an epoch's training loss, validation scores and speed."""
    shown = _SCORES
    if settings.selected_by in ("exact", "edit"):
        shown += ", exact {val_exact:.1f}, edit {val_edit:.1f}"
    mark = " (best)" if record["best"] else ""
    headline = "reward" if "reward" in record else "loss"
    terms = {headline: record[headline]} | record.get("losses", {})
    trained = ", ".join(f"{name} {value:.3f}" for name, value in terms.items())
    note(
        f"Epoch {record['epoch']}/{settings.epochs}: {trained}; "
        f"validation {shown.format(**record)}; "
        f"{record['captions_per_second']:,.0f} captions/s{mark}"
    )
    for cache, scores in zip(caches.each, record.get("val_by_cache", []), strict=False):
        note(f"  {cache.path.name}: {shown.format(**scores)}")


def to_tensorboard(folder: Path, record: Metrics, samples: dict[str, str]) -> None:
    """Log an epoch's numbers and sample captions. A failure to write does not stop training."""
    try:
        _write_events(folder, record, samples)
    except OSError as error:
        note(f"The TensorBoard log in {folder} was not updated ({error}). Training goes on.")


def _write_events(folder: Path, record: Metrics, samples: dict[str, str]) -> None:
    from torch.utils.tensorboard import SummaryWriter

    epoch = record["epoch"]
    # If an interrupted epoch is trained again, `purge_step` discards what it logged the first time.
    with SummaryWriter(str(folder / "tensorboard"), purge_step=epoch) as writer:
        losses = {f"losses/{name}": value for name, value in record.get("losses", {}).items()}
        for name, value in (record | losses).items():
            if isinstance(value, float):
                writer.add_scalar(name, value, epoch)
        for number, scores in enumerate(record.get("val_by_cache", []), 1):
            for name, value in scores.items():
                writer.add_scalar(f"{name}/cache {number}", value, epoch)
        # TensorBoard renders Markdown. Indenting makes it show the captions as plain text.
        lines = ("    " + " ".join(f"{name}: {text}".split()) for name, text in samples.items())
        writer.add_text("captions", "\n".join(lines), epoch)
