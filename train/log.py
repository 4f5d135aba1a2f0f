"""What training tells of each epoch: a line, and with `--tensorboard` its curves."""

from pathlib import Path

from show_attend_tell.shared.messages import note
from show_attend_tell.shared.store.run import Metrics
from show_attend_tell.train.inputs.caches import Caches

_SCORES = "loss {val_loss:.3f}, BLEU-4 {val_bleu4:.1f}, CIDEr {val_cider:.1f}"


def announce(record: Metrics, epochs: int, caches: Caches) -> None:
    mark = " (best)" if record["best"] else ""
    headline = "reward" if "reward" in record else "loss"
    terms = {headline: record[headline]} | record.get("losses", {})
    trained = ", ".join(f"{name} {value:.3f}" for name, value in terms.items())
    note(
        f"Epoch {record['epoch']}/{epochs}: {trained}; "
        f"validation {_SCORES.format(**record)}; "
        f"{record['captions_per_second']:,.0f} captions/s{mark}"
    )
    for cache, scores in zip(caches.each, record.get("val_by_cache", []), strict=False):
        note(f"  {cache.path.name}: {_SCORES.format(**scores)}")


def to_tensorboard(folder: Path, record: Metrics, samples: dict[str, str]) -> None:
    from torch.utils.tensorboard import SummaryWriter

    epoch = record["epoch"]
    # An epoch that is repeated after a kill replaces what it logged before.
    with SummaryWriter(str(folder / "tensorboard"), purge_step=epoch) as writer:
        losses = {f"losses/{name}": value for name, value in record.get("losses", {}).items()}
        for name, value in (record | losses).items():
            if isinstance(value, float):
                writer.add_scalar(name, value, epoch)
        for number, scores in enumerate(record.get("val_by_cache", []), 1):
            for name, value in scores.items():
                writer.add_scalar(f"{name}/cache {number}", value, epoch)
        # Indented, so that Markdown shows it as it is.
        lines = ("    " + " ".join(f"{name}: {text}".split()) for name, text in samples.items())
        writer.add_text("captions", "\n".join(lines), epoch)
