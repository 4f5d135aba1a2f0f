"""Every setting of training, with its default and its help."""

from dataclasses import dataclass
from typing import ClassVar

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.options import check_options, option, precision_option

SPLITS = ("train", "val", "test")
TOKENIZERS = ("words", "chars")


def _size(default: int, help: str) -> int:
    return option(default, help, least=1, most=8192)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What decides a training's result, given the cache and the weights it starts from."""

    GROUPS: ClassVar = {"attention": "The model"}

    # The model
    attention: str = option(
        "soft", "How locations are read; none reads their mean.", choices=("soft", "hard", "none")
    )
    embed_size: int = _size(256, "Size of a word's embedding.")
    hidden_size: int = _size(512, "Size of the LSTM's state.")
    attention_size: int = _size(128, "Size of the attention network's hidden layer.")
    gate: bool = option(True, "Scale the context by the learned gate, beta.")
    deep_output: bool = option(True, "Predict from word, state and context; off: state alone.")
    decoder: str = option("", "Your own decoder, as module:Class.")

    # The text
    tokenizer: str = option("words", "chars suits scripts without spaces.", choices=TOKENIZERS)
    min_count: int = option(0, "Keep words seen this often; 0 means 5, or fewer for a small set.")
    max_words: int = option(10_000, "Largest vocabulary, special tokens included.", least=5)
    restval: bool = option(True, "Also train on the photos of Karpathy's restval split.")

    # The objective
    objective: str = option(
        "likelihood",
        "self-critical raises CIDEr-D, starting from --init-from.",
        choices=("likelihood", "self-critical"),
    )
    penalty: float = option(0.05, "Soft attention: lambda of the doubly stochastic penalty.")
    dropout: float = option(0.5, "Share of the output layers' inputs dropped.", most=0.99)
    label_smoothing: float = option(0.1, "Share of each target spread over all words.", most=0.99)
    teacher_forcing: float = option(
        1.0, "Share of true input words, to which it falls by the last step.", most=1
    )
    reinforce: float = option(0.1, "Hard attention: weight of the REINFORCE term.")
    entropy: float = option(0.002, "Hard attention: weight of the entropy bonus.")
    expected_share: float = option(
        0.5, "Hard attention: share of images that read the expected context.", most=1
    )
    reward_to_go: bool = option(True, "Hard attention: credit no location with earlier words.")
    start_temperature: float = option(
        1.0, "Hard attention: sampling temperature at the first step.", least=0.01
    )
    end_temperature: float = option(
        1.0, "Hard attention: sampling temperature at the last step.", least=0.01
    )
    samples: int = option(5, "Self-critical: captions sampled per image.", least=2, most=100)
    word_temperature: float = option(
        0.5, "Self-critical: temperature of the sampled words.", least=0.01
    )
    critic: str = option(
        "samples",
        "Self-critical: the baseline is the other samples' reward, or the greedy caption's.",
        choices=("samples", "greedy"),
    )

    # The optimiser
    epochs: int = option(8, "Passes over the training split, at most.", least=1)
    patience: int = option(5, "Stop after this many epochs without a better validation.", least=1)
    batch_size: int = option(64, "Captions per step, roughly, over all ranks.", least=1)
    optimizer: str = option("adam", "The optimiser.", choices=("adam", "rmsprop"))
    learning_rate: float = option(2e-3, "The highest learning rate.")
    schedule: str = option(
        "one-cycle", "one-cycle warms up, then falls to zero.", choices=("one-cycle", "constant")
    )
    weight_decay: float = option(0.05, "Decoupled weight decay of the matrices.")
    clip: float = option(5.0, "Largest gradient norm; 0 for no limit.")
    seed: int = option(0, "Seed of the weights, batches, dropout and sampling.", most=2**32 - 1)
    precision: str = precision_option()

    def __post_init__(self) -> None:
        check_options(self)
        if self.decoder and self.attention != "soft":
            raise SatError(
                "--attention switches the built-in decoder; yours decides for itself how it reads "
                "locations. Leave out --attention or --decoder."
            )
