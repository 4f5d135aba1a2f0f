"""What `sat-evaluate` prints for a person to read."""

from show_attend_tell.evaluate.scores.scoring import Scores, score_table

_SHARES = {
    "copied": "are copied from training",
    "repeating": "repeat themselves",
    "dangling": "end on a function word",
}


def summary(scores: Scores) -> str:
    *table, signature = score_table(scores).splitlines()
    wording = scores["wording"]
    shares = [f"{wording[k]:.1%} {label}" for k, label in _SHARES.items() if wording[k] is not None]
    table += [
        f"Captions: mean length {wording['mean_length']:.1f}, "
        f"{wording['distinct_words']:,} distinct words",
        f"  {', '.join(shares)}",
    ]
    if attention := scores.get("attention"):
        table.append(
            "Attention on {phrases:,} phrases: correctness {correctness:.2f} (uniform "
            "{uniform:.2f}), pointing {pointing:.2f} (centre {centre:.2f})".format(**attention)
        )
    return "\n".join([*table, signature])
