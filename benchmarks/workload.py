"""The standard workload, as a generated cache."""

import numpy as np

import show_attend_tell

SIZES = {"embed_size": 512, "hidden_size": 512, "attention_size": 512}
SETTINGS = SIZES | {"batch_size": 114, "captions_per_photo": 0, "word_dropout": 0.0}
# What the plain `sat-train` command trains on Flickr8k. It is about half as wide.
DEFAULT_MODEL = {"embed_size": 256, "hidden_size": 256, "attention_size": 64}
DEFAULT_MODEL |= {"captions_per_photo": 3, "word_dropout": 0.1, "dropout": 0.45}
LOCATIONS, CHANNELS, WORDS = 196, 512, 2600
BEAM, DECODED_STEPS = 3, 12
FLOP_PER_CAPTION = 414e6

# How many of Flickr8k's 30,000 training captions have 0, 1, 2, ... words.
LENGTH_COUNTS = np.array(
    [0, 0, 15, 126, 346, 861, 1959, 2536, 2929, 3318, 3320, 3130, 2777, 2322, 1847, 1327, 979, 663,
     513, 365, 204, 136, 110, 74, 52, 33, 20, 11, 6, 10, 4, 3, 1, 2, 0, 0, 1]
)  # fmt: skip


class RandomGrids:
    """An array whose rows are generated on demand, so that a cache may be larger than memory."""

    def __init__(self, images, channels):
        self.shape = (images, LOCATIONS, channels)

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, row):
        return np.random.default_rng(row).random(self.shape[1:], np.float32)


def captions(count, words=WORDS, seed=0):
    """Generate captions with Flickr8k's lengths, and word frequencies that follow Zipf's law."""
    random = np.random.default_rng(seed)
    lengths = random.choice(len(LENGTH_COUNTS), count, p=LENGTH_COUNTS / LENGTH_COUNTS.sum())
    frequency = 1 / np.arange(1, words + 1)
    ids = random.choice(words, lengths.sum(), p=frequency / frequency.sum())
    return [" ".join(f"w{i}" for i in each) for each in np.split(ids, lengths.cumsum()[:-1])]


def make_cache(path, train, held_out, words=WORDS, channels=CHANNELS):
    splits = ["train"] * train + ["val"] * held_out + ["test"] * held_out
    texts = captions(5 * len(splits), words)
    return show_attend_tell.write_cache(
        RandomGrids(len(splits), channels),
        [f"{row}.jpg" for row in range(len(splits))],
        [texts[5 * row : 5 * row + 5] for row in range(len(splits))],
        splits=splits,
        encoder="random",
        out=path,
    )
