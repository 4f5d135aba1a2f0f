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


# Some settings have an effect only in certain runs. Each entry holds the names of such settings, a
# description of the runs that they affect, and a function that tests for those runs.
_CONDITIONS: list[tuple[str, str, Callable[["Settings"], bool]]] = [
    ("decoder_options", "a custom --decoder", lambda s: bool(s.decoder)),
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


def _size(default: int, help: str, default_help: str = "") -> int:
    return option(default, help, least=1, most=8192, default_help=default_help)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The training settings. With the feature cache and initial weights, they determine a run.

    The defaults suit a few thousand images. `train/defaults.py` adapts some of them to the data.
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
        "lstm",
        "The decoder: the LSTM of Show, Attend and Tell, or a Transformer.",
        choices=("lstm", "transformer"),
    )
    embed_size: int = _size(256, "Size of a word embedding, which is also a Transformer's width.")
    hidden_size: int = _size(
        256,
        "Size of the LSTM's state, or of a Transformer's feed-forward layer.",
        "256; 512 for a Transformer, or for 20,000 training images or more",
    )
    positions: str = option(
        "none",
        "Add positional encodings to the features. order encodes which image or frame a location "
        "belongs to, and grid also encodes its row and column.",
        choices=("none", "order", "grid"),
        default_help="none; order or grid for examples of several images and for ordered arrays",
    )
    grid_layer: int = option(
        0,
        "Train a small convolutional network with N channels between the frozen features and the "
        "decoder; 0 for none.",
        most=8192,
    )
    decoder: str = option("", "Train a custom decoder, named as module:Class.")
    decoder_options: dict[str, Any] = option(
        {}, "A keyword argument for the custom decoder. Can be repeated."
    )

    attention: str = option(
        "soft",
        "How the LSTM reads the image: soft takes a weighted mean of the features at all "
        "locations, hard samples one location, and none takes their unweighted mean.",
        choices=("soft", "hard", "none"),
    )
    attention_size: int = _size(
        64,
        "Size of the attention network's hidden layer.",
        "64; 128 for 20,000 training images or more",
    )
    gate: bool = option(
        True, "Scale the attention's context vector by a learned gate (beta in the paper)."
    )
    deep_output: bool = option(
        True,
        "Predict each word from the previous word and the attention's context vector, as well as "
        "from the LSTM's state.",
    )
    penalty: float = option(
        0.05,
        "Weight of the doubly stochastic penalty, which encourages soft attention to cover every "
        "image location over the course of a caption.",
        default_help="0.05; 0.01 for a new LSTM on 2,000 to 20,000 images",
    )

    reinforce: float = option(
        0.1, "Weight of the REINFORCE loss term, which trains where hard attention looks."
    )
    straight_through: bool = option(
        False, "Attend to one sampled image location, but backpropagate as if attention were soft."
    )
    entropy: float = option(
        0.002, "Weight of the entropy bonus, which keeps hard attention exploring."
    )
    expected_share: float = option(
        0.5,
        "Share of training images for which hard attention uses the attention-weighted mean of "
        "the features instead of one sampled location.",
        most=1,
    )
    location_gate: bool = option(
        False,
        "Learn a separate gate on the context vector for the steps that attend to one sampled "
        "location.",
    )
    reward_to_go: bool = option(
        True, "In REINFORCE, credit each sampled location only for the current and later words."
    )
    start_temperature: float = option(
        1.0,
        "Softmax temperature of attention at the start of training.",
        least=0.01,
    )
    end_temperature: float = option(
        1.0, "Softmax temperature of attention at the end of training.", least=0.01
    )

    layers: int = option(3, "Number of layers.", least=1, most=64)
    heads: int = option(4, "Number of attention heads in each layer.", least=1, most=64)
    residual_dropout: float = option(0.1, "Dropout on each sublayer's output.", most=0.99)

    tokenizer: str = option(
        "words",
        "Split captions into words or into characters.",
        choices=TOKENIZERS,
        default_help="words; chars for scripts without spaces",
    )
    text: str = option(
        "as-written",
        "Learn captions with their case and punctuation, or as lower-case words.",
        choices=("as-written", "normalized"),
        default_help="as-written; normalized for a cache made with --dataset",
    )
    min_count: int = option(
        0,
        "Learn the words that occur at least N times. 0 means five times, plus enough rarer words "
        "to cover 97% of the text.",
    )
    max_words: int = option(
        0, "Maximum size of the vocabulary, including special tokens; 0 for no limit."
    )
    keep_words: bool = option(
        True, "Keep the vocabulary of the --init-from run, and add the new words to it."
    )
    avoid_repeats: bool = option(
        False,
        "By default, make beam search penalize repeated content words in this run's captions.",
        default_help="on for 2,000 training images or more",
    )
    restval: bool = option(
        True,
        "Also train on the images of restval: the COCO validation images that Karpathy's split "
        "leaves out of val and test.",
    )
    limit: int = option(0, "Use at most N images of each split, for a quick trial; 0 for all.")
    captions_per_photo: int = option(
        3,
        "Train on N captions of an image each epoch, favouring those that resemble its other "
        "captions; 0 for all.",
        most=8,
    )
    location_share: float = option(
        1.0,
        "Show the decoder only this random share of an image's feature locations in each "
        "training step.",
        least=0.01,
        most=1,
    )

    objective: str = option(
        "likelihood",
        "likelihood minimises cross-entropy. self-critical maximises CIDEr, and needs --init-from.",
        choices=("likelihood", "self-critical"),
    )
    dropout: float = option(
        0.3,
        "Dropout rate before the output layers.",
        most=0.99,
        default_help="0.3; 0.45 for a new LSTM on 2,000 to 20,000 images",
    )
    word_dropout: float = option(
        0.1, "Share of the input words that are replaced by <unk>.", most=1
    )
    label_smoothing: float = option(
        0.1, "Share of each target's probability that is spread over all words.", most=0.99
    )
    teacher_forcing: float = option(
        1.0,
        "Scheduled sampling: the share of input words that come from the reference caption, "
        "rather than from the model, at the end of training.",
        most=1,
    )

    samples: int = option(5, "Number of captions sampled for each image.", least=2, most=100)
    word_temperature: float = option(
        0.5, "Softmax temperature for sampling the captions' words.", least=0.01
    )
    repeat_penalty: float = option(
        0.0, "Subtract X from the reward of a caption that repeats a three-word phrase."
    )

    epochs: int = option(
        9,
        "Maximum number of passes over the training split.",
        least=1,
        default_help="9, rising to 16 for small training sets; 2 if self-critical",
    )
    patience: int = option(
        5, "Stop after this many epochs without a better validation score.", least=1
    )
    select: str = option(
        "auto",
        "The validation score that picks the best epoch. auto is loss, or cider if self-critical.",
        choices=("auto", "bleu4", "cider", "exact", "edit", "loss"),
    )
    score_as: str = option(
        "auto",
        "How validation scores and the self-critical reward compare text: coco ignores case and "
        "punctuation, and written counts them. It is also sat-evaluate's default for the run.",
        choices=("auto", "coco", "written"),
    )
    val_limit: int = option(
        200,
        "Validate on at most N images of each cache; 0 for all.",
        default_help="200; 500 if self-critical",
    )
    batch_size: int = option(
        114,
        "Approximate number of captions in a step, over all devices.",
        least=1,
        default_help="114, falling to 24 for small training sets; 64 if self-critical",
    )
    optimizer: str = option("adam", "The optimiser.", choices=("adam", "rmsprop"))
    learning_rate: float = option(
        6e-3,
        "The peak learning rate.",
        default_help="0.0028 to 0.006, depending on the size of the training set; lower for a "
        "Transformer, with --init-from, and if self-critical",
    )
    embedding_boost: float = option(
        5.0,
        "Multiply the learning rate of word embeddings by X.",
        least=0.01,
        default_help="5; 2 for a Transformer; 1 with --init-from",
    )
    schedule: str = option(
        "linear",
        "The learning-rate schedule. one-cycle and linear warm up, and then decay to zero.",
        choices=("one-cycle", "linear", "constant"),
    )
    weight_decay: float = option(
        0.1,
        "Decoupled weight decay of the weight matrices.",
        default_help="0.1; 0.2 for a new LSTM on 2,000 to 20,000 images; 0 if self-critical",
    )
    clip: float = option(5.0, "Clip the gradient to this norm; 0 for no clipping.")
    seed: int = option(0, "Seed of the weights, batches, dropout and sampling.", most=2**32 - 1)
    precision: str = precision_option()

    def __post_init__(self) -> None:
        check_options(self)
        if self.architecture == "transformer" and self.embed_size % self.heads:
            raise SatError(f"embed_size must be a multiple of heads, which is {self.heads}.")
        # Pass the options through JSON, so that they equal those of a reloaded run.
        try:
            object.__setattr__(
                self, "decoder_options", json.loads(json.dumps(self.decoder_options))
            )
        except (TypeError, ValueError):
            raise SatError("decoder_options may hold only text, numbers, true and false.") from None

    @property
    def model_name(self) -> str:
        """The model's name in a score's signature (the text that records how it was scored)."""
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
        """Return whether this setting has any effect, given the others."""
        return all(holds(self) for names, _, holds in _CONDITIONS if name in names.split())

    @staticmethod
    def needs(name: str) -> str:
        """Describe the condition under which this setting has an effect."""
        return next(needed for names, needed, _ in _CONDITIONS if name in names.split())


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The settings of decoding: how captions are generated, by beam search or by sampling."""

    GROUPS: ClassVar = {"beam": "Decoding"}

    beam: int = option(3, "Beam width; 1 is greedy.", least=1, most=1000)
    length_penalty: float = option(
        0.7, "Rank captions by log-probability divided by length to this power.", most=10
    )
    no_repeat: int = option(0, "Never repeat a sequence of N words; 0 allows repeats.")
    repeats: str = option(
        "auto",
        "Whether beam search penalizes repeated content words (avoid) or not (allow). "
        "auto follows the run's --avoid-repeats.",
        choices=("auto", "avoid", "allow"),
    )
    hard_read: str = option(
        "expected",
        "What hard attention passes to the decoder: the attention-weighted mean of the features "
        "(expected), or the features of a single location.",
        choices=("expected", "location"),
    )
    sample: bool = option(
        False, "Sample the words, and hard attention's locations, instead of using beam search."
    )
    temperature: float = option(1.0, "Softmax temperature of the words, with --sample.", least=0.01)
    seed: int = option(0, "Random seed for --sample.", most=2**32 - 1)
    precision: str = precision_option()

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def width(self) -> int:
        """The number of partial captions that beam search keeps for each image."""
        return 1 if self.sample else self.beam

    @property
    def name(self) -> str:
        """A short name for these decoding settings, such as "beam3-lp0.7", to label results."""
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
        """Return the short name of these settings, plus `hard_read` for hard-attention models."""
        hard = any(each.model_kind == "hard" for each in models)
        return f"{self.name}-{self.hard_read}" if hard else self.name


@dataclass(frozen=True, kw_only=True)
class Captioning(Decoding):
    """The decoding settings, plus those that apply to captioning but not to evaluation."""

    GROUPS: ClassVar = Decoding.GROUPS | {"prefix": "The caption"}

    prefix: str = option("", "Start the caption with these words.")
    alternatives: int = option(
        0, "Return the N best captions. This widens the beam to at least N.", most=1000
    )
    sentence: bool = option(False, "Write the caption with a capital letter and a full stop.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample and self.alternatives > 1:
            raise SatError(
                "Alternatives come from beam search, which --sample turns off. "
                "Drop --sample or --alternatives."
            )

    @property
    def width(self) -> int:
        return max(super().width, self.alternatives)

    @property
    def name(self) -> str:
        digest = hashlib.sha256(ascii(self.prefix).encode()).hexdigest()
        return super().name + (f"-prefix-{digest[:8]}" if self.prefix else "")
