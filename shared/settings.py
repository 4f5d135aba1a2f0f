"""Every setting of training and of decoding, with its default and its help."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.options import check_options, option, precision_option

SPLITS = ("train", "val", "test")
TOKENIZERS = ("words", "chars")
SIZES = ("embed_size", "hidden_size", "attention_size", "layers", "heads", "grid_layer")


# Settings that have an effect only in some runs: their names, what they need, and its test.
_CONDITIONS: list[tuple[str, str, Callable[["Settings"], bool]]] = [
    ("decoder_options", "a --decoder of your own", lambda s: bool(s.decoder)),
    (
        "layers heads residual_dropout",
        "--architecture transformer",
        lambda s: s.architecture == "transformer" or bool(s.decoder),
    ),
    ("attention attention_size gate deep_output", "an LSTM", lambda s: s.architecture == "lstm"),
    (
        "penalty",
        "an LSTM with soft attention, trained by likelihood",
        lambda s: (s.architecture, s.attention, s.objective) == ("lstm", "soft", "likelihood"),
    ),
    ("location_gate", "--attention hard", lambda s: s.model_kind == "hard"),
    (
        "reinforce entropy straight_through expected_share reward_to_go start_temperature "
        "end_temperature",
        "--attention hard, trained by likelihood",
        lambda s: (s.model_kind, s.objective) == ("hard", "likelihood"),
    ),
    (
        "samples word_temperature repeat_penalty",
        "--objective self-critical",
        lambda s: s.objective == "self-critical",
    ),
    (
        "captions_per_photo dropout word_dropout label_smoothing teacher_forcing",
        "--objective likelihood",
        lambda s: s.objective == "likelihood",
    ),
]


def _size(default: int, help: str) -> int:
    return option(default, help, least=1, most=8192)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What decides a training's result, given the cache and the weights it starts from.

    The defaults suit a few thousand images. `train/defaults.py` adapts some to the data.
    """

    GROUPS: ClassVar = {
        "architecture": "The model",
        "attention": "The LSTM",
        "reinforce": "Hard attention",
        "layers": "The Transformer",
        "tokenizer": "The data",
        "objective": "The objective",
        "samples": "Self-critical training",
        "epochs": "The optimiser",
    }

    architecture: str = option(
        "lstm", "The paper's LSTM, or a Transformer.", choices=("lstm", "transformer")
    )
    embed_size: int = _size(256, "Size of a word's vector; a Transformer's width.")
    hidden_size: int = _size(
        256, "Size of the LSTM's state, or of a feed-forward layer. It follows the data."
    )
    positions: str = option(
        "none",
        "Add position codes to the features. order says which image or frame a location belongs "
        "to, and grid also says its row and column.",
        choices=("none", "order", "grid"),
    )
    grid_layer: int = option(
        0,
        "Train a small convolutional network with N channels between the frozen features and the "
        "decoder; 0 for none.",
        most=8192,
    )
    decoder: str = option("", "Your own decoder, as module:Class.")
    decoder_options: dict[str, Any] = option({}, "An argument of your decoder; repeat it for more.")

    attention: str = option(
        "soft",
        "soft weighs all locations, hard samples one, and none reads their mean.",
        choices=("soft", "hard", "none"),
    )
    attention_size: int = _size(64, "Size of the attention network's hidden layer.")
    gate: bool = option(True, "Scale the context by the learned gate, beta.")
    deep_output: bool = option(True, "Predict from word, state and context; off: state alone.")
    penalty: float = option(
        0.05, "Weight of the doubly stochastic penalty on soft attention. It follows the data."
    )

    reinforce: float = option(0.1, "Weight of the REINFORCE term.")
    straight_through: bool = option(
        False, "Read one location, but learn where to look as soft attention does."
    )
    entropy: float = option(0.002, "Weight of the entropy bonus.")
    expected_share: float = option(
        0.5, "Share of images that read the expected context, not a sampled location.", most=1
    )
    location_gate: bool = option(
        False, "Learn a second gate, beta, for the steps that read one location."
    )
    reward_to_go: bool = option(True, "Reward a location only for the words from its step on.")
    start_temperature: float = option(
        1.0,
        "Softmax temperature of attention at the first step; it anneals to the last.",
        least=0.01,
    )
    end_temperature: float = option(
        1.0, "Softmax temperature of attention at the last step.", least=0.01
    )

    layers: int = option(3, "Number of layers.", least=1, most=64)
    heads: int = option(4, "Attention heads in each.", least=1, most=64)
    residual_dropout: float = option(0.1, "Dropout on each sublayer's output.", most=0.99)

    tokenizer: str = option(
        "words",
        "Learn words or characters; chars is chosen for scripts without spaces.",
        choices=TOKENIZERS,
    )
    text: str = option(
        "as-written",
        "Learn captions with their case and punctuation, or as lower-case words. The default is "
        "normalized for a cache made with --dataset.",
        choices=("as-written", "normalized"),
    )
    min_count: int = option(
        0, "Keep words seen this often. 0: five times, or fewer until 97% of the text is kept."
    )
    max_words: int = option(0, "Largest vocabulary, special tokens included; 0 for no limit.")
    keep_words: bool = option(
        True, "Keep the words of --init-from beside those of the new captions."
    )
    avoid_repeats: bool = option(
        False, "The run's captions avoid naming a thing twice. It follows the data."
    )
    restval: bool = option(True, "Also train on the images of Karpathy's restval split.")
    limit: int = option(0, "For a quick try: at most N images of each split; 0 for all.")
    captions_per_photo: int = option(
        3, "Train on N captions of an image each epoch, favouring typical ones; 0 for all.", most=8
    )
    location_share: float = option(
        1.0, "Share of a grid's locations seen in a training step.", least=0.01, most=1
    )

    objective: str = option(
        "likelihood",
        "Cross-entropy, or self-critical training for CIDEr, from --init-from.",
        choices=("likelihood", "self-critical"),
    )
    dropout: float = option(
        0.3, "Share of the output layers' inputs dropped. It follows the data.", most=0.99
    )
    word_dropout: float = option(0.1, "Share of the fed words replaced by the unknown one.", most=1)
    label_smoothing: float = option(0.1, "Share of each target spread over all words.", most=0.99)
    teacher_forcing: float = option(
        1.0, "Scheduled sampling: the share of true input words at the end of training.", most=1
    )

    samples: int = option(5, "Captions sampled for each image.", least=2, most=100)
    word_temperature: float = option(0.5, "Temperature of the sampled words.", least=0.01)
    repeat_penalty: float = option(0.0, "Taken from the reward of a caption that repeats 3 words.")

    epochs: int = option(
        9, "Passes over the training split, at most. It follows the data.", least=1
    )
    patience: int = option(5, "Stop after this many epochs without a better validation.", least=1)
    select: str = option(
        "auto",
        "What picks the best epoch. auto: loss, or cider if self-critical.",
        choices=("auto", "bleu4", "cider", "exact", "edit", "loss"),
    )
    score_as: str = option(
        "auto",
        "How validation and the reward split text: coco ignores case and punctuation, and written "
        "counts them. The run passes this on to sat-evaluate.",
        choices=("auto", "coco", "written"),
    )
    val_limit: int = option(200, "Validate on at most N images of each cache; 0 for all.")
    batch_size: int = option(
        114, "Captions per step, roughly, over all devices. It follows the data.", least=1
    )
    optimizer: str = option("adam", "The optimiser.", choices=("adam", "rmsprop"))
    learning_rate: float = option(6e-3, "The highest learning rate. It follows the data.")
    embedding_boost: float = option(5.0, "Embeddings learn this many times as fast.", least=0.01)
    schedule: str = option(
        "linear",
        "one-cycle and linear warm up, then fall to zero.",
        choices=("one-cycle", "linear", "constant"),
    )
    weight_decay: float = option(
        0.1, "Decoupled weight decay of the matrices. It follows the data."
    )
    clip: float = option(5.0, "Largest gradient norm; 0 for no limit.")
    seed: int = option(0, "Seed of the weights, batches, dropout and sampling.", most=2**32 - 1)
    precision: str = precision_option()

    def __post_init__(self) -> None:
        check_options(self)
        if self.architecture == "transformer" and self.embed_size % self.heads:
            raise SatError(f"embed_size must be a multiple of heads, which is {self.heads}.")
        try:  # as the run will store them
            object.__setattr__(
                self, "decoder_options", json.loads(json.dumps(self.decoder_options))
            )
        except (TypeError, ValueError):
            raise SatError("decoder_options may hold only text, numbers, true and false.") from None

    @property
    def model_name(self) -> str:
        """As a score's signature gives it."""
        return self.decoder or self.model_kind

    @property
    def model_kind(self) -> str:
        return self.attention if self.architecture == "lstm" else self.architecture

    @property
    def selected_by(self) -> str:
        """The validation score that picks the best epoch."""
        automatic = "cider" if self.objective == "self-critical" else "loss"
        return automatic if self.select == "auto" else self.select

    def applies(self, name: str) -> bool:
        """Whether this setting has any effect, given the others."""
        return all(holds(self) for names, _, holds in _CONDITIONS if name in names.split())

    @staticmethod
    def needs(name: str) -> str:
        """In words, what it takes for a setting to apply."""
        return next(needed for names, needed, _ in _CONDITIONS if name in names.split())


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How captions are searched for."""

    GROUPS: ClassVar = {"beam": "Decoding"}

    beam: int = option(3, "Beam width; 1 is greedy.", least=1, most=1000)
    length_penalty: float = option(
        0.7, "Beams are ranked by log-probability over length to this power.", most=10
    )
    no_repeat: int = option(0, "No N words in a row come twice; 0 allows any.")
    repeats: str = option(
        "auto",
        "Whether a caption may name a thing twice. auto: as the run was set.",
        choices=("auto", "avoid", "allow"),
    )
    hard_read: str = option(
        "expected",
        "What a hard model reads: the mean under its attention, or one location.",
        choices=("expected", "location"),
    )
    sample: bool = option(False, "Sample the words instead, and locations if one is read.")
    temperature: float = option(1.0, "Temperature of sampled words.", least=0.01)
    seed: int = option(0, "Seed of sampling.", most=2**32 - 1)
    precision: str = precision_option()

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def width(self) -> int:
        """How many hypotheses each image has."""
        return 1 if self.sample else self.beam

    @property
    def name(self) -> str:
        """The settings that matter, in a form fit for a signature or a file name."""
        if self.sample:
            name = f"sample-t{self.temperature:g}-seed{self.seed}"
        else:
            name = "greedy" if self.width == 1 else f"beam{self.width}-lp{self.length_penalty:g}"
        if self.no_repeat:
            name += f"-norepeat{self.no_repeat}"
        if self.repeats == "avoid":
            name += "-fewrepeats"
        return name

    def name_for(self, *models: Settings) -> str:
        """With how a hard model read, if one of these is."""
        hard = any(each.model_kind == "hard" for each in models)
        return f"{self.name}-{self.hard_read}" if hard else self.name


@dataclass(frozen=True, kw_only=True)
class Captioning(Decoding):
    """Decoding, and what one may ask of a caption that is to be read rather than scored."""

    GROUPS: ClassVar = Decoding.GROUPS | {"prefix": "The caption"}

    prefix: str = option("", "Start the caption with these words.")
    alternatives: int = option(0, "Give the N best captions; widens the beam to N.", most=1000)
    sentence: bool = option(False, "Write it with a capital and a full stop.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample and self.alternatives > 1:
            raise SatError("Alternatives come from beam search. Drop --sample or --alternatives.")

    @property
    def width(self) -> int:
        return max(super().width, self.alternatives)

    @property
    def name(self) -> str:
        digest = hashlib.sha256(ascii(self.prefix).encode()).hexdigest()
        return super().name + (f"-prefix-{digest[:8]}" if self.prefix else "")
