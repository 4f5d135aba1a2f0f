"""`--tensorboard`: an epoch's metrics and a few captions, in the run's `tensorboard/` folder."""

from pathlib import Path

from show_attend_tell.shared.store.run import Metrics


def log_epoch(folder: Path, record: Metrics, samples: dict[str, str]) -> None:
    from torch.utils.tensorboard import SummaryWriter

    epoch = record["epoch"]
    # An epoch that is repeated after a kill replaces what it logged before.
    with SummaryWriter(str(folder / "tensorboard"), purge_step=epoch) as writer:
        for name, value in record.items():
            if isinstance(value, float):
                writer.add_scalar(name, value, epoch)
        for number, scores in enumerate(record.get("val_by_cache", []), 1):
            for name, value in scores.items():
                writer.add_scalar(f"{name}/cache {number}", value, epoch)
        # Indented, so that Markdown shows it as it is.
        lines = ("    " + " ".join(f"{name}: {text}".split()) for name, text in samples.items())
        writer.add_text("captions", "\n".join(lines), epoch)
