"""`hf:OWNER/NAME` and `hf:FOLDER`: a vision model of transformers, or a model's vision tower."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from show_attend_tell.extract.catalog import Preprocessing
from show_attend_tell.extract.networks.weights import Network, Origin, read_weights
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.hub import NoSuchFileError, is_repository

_MOST_EXTRA_TOKENS = 16  # a class token and registers; more would be a detector's queries
# Vision towers that transformers' automatic classes leave out.
_TOWERS = {"blip_vision_model": "BlipVisionModel", "blip_2_vision_model": "Blip2VisionModel"}
_IN_A_TOWER = re.compile(r"^(blip\.)?vision_model\.")
# Keys that can name code from elsewhere, or that only a classifier needs.
_DROPPED = re.compile("_implementation|^quantization_config$|^num_labels$")
# The most that a file may ask for, by its key.
_LIMITS = {"layers$|^depths$": 1024, "^(image|crop|pad)_size$|^size$": 4096}


class _Grid(nn.Module):
    """The last layer's feature map, or its patch tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, photos: Tensor) -> Tensor:
        features: Tensor = self.model(pixel_values=photos).last_hidden_state
        if features.ndim == 4:
            return features
        patches = math.isqrt(features.shape[1]) ** 2
        if features.shape[1] - patches > _MOST_EXTRA_TOKENS:
            raise SatError(f"This encoder's {features.shape[1]} tokens are not a grid of patches.")
        return features[:, -patches:]


class _Files:
    """A model's files, in a folder or at one commit of a repository."""

    def __init__(self, place: str, origin: Origin) -> None:
        self._place, self.origin = place, origin

    def first(self, *names: str, parts: int = 1) -> Path:
        """The first of these that the model has."""
        for name in names:
            if self.origin.local is None:
                with suppress(NoSuchFileError):
                    file, commit = self.origin.download(self._place, name, parts)
                    self.origin = self.origin._replace(revision=commit)
                    return file
            elif (self.origin.local / name).is_file():
                return self.origin.local / name
        raise SatError(f"hf:{self._place} has no {names[0]}, which save_pretrained writes.")

    def weights(self) -> list[Path]:
        """Of a model in several files, only those that hold its vision tower."""
        names = ["model.safetensors", "model.safetensors.index.json"]
        if self.origin.local or not self.origin.untrusted:  # a pickle is not fetched unasked
            names += ["pytorch_model.bin", "pytorch_model.bin.index.json"]
        if (file := self.first(*names)).suffix != ".json":
            return [file]
        places = _read_json(file)["weight_map"]
        tower = {shard for key, shard in places.items() if _IN_A_TOWER.match(key)}
        shards = sorted(tower or set(places.values()))
        if not all(re.fullmatch(r"\w[\w.-]*\.(safetensors|bin)", shard) for shard in shards):
            raise SatError(f"{file} names weights outside the model's folder.")
        return [self.first(shard, parts=len(shards)) for shard in shards]


def hub_network(place: str, origin: Origin) -> Network:
    if not origin.untrusted and Path(place).expanduser().is_dir():
        # Known by its name alone, so that the folder can move.
        folder = Path(place).expanduser().resolve()
        place, origin = folder.name, origin._replace(local=origin.local or folder)
    if origin.local is None and not is_repository(place):
        raise SatError(
            f"There is no folder {place}. If the model has moved, name it with --weights."
        )
    name, files = f"hf:{place}", _Files(place, origin)
    try:
        with _quietly():
            config = _vision_config(name, _read_json(files.first("config.json")))
            preprocessing = _preprocessing(name, files)  # both refuse before the long download
            module = _vision_model(name, config, files.weights())
    except SatError:
        raise
    except Exception as error:  # the files' and the model's errors share no base
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise SatError(f"{name} could not be loaded: {cause}") from None
    revision = None if origin.local else files.origin.revision
    return Network(name, module, preprocessing, revision, origin.local)


def _vision_model(name: str, config: Any, files: list[Path]) -> nn.Module:
    kind = _model_class(config)
    weights = {key: each for file in files for key, each in read_weights(file).items()}
    if config.model_type in _TOWERS:
        tower = {
            _IN_A_TOWER.sub("", k): each for k, each in weights.items() if _IN_A_TOWER.match(k)
        }
        weights = tower or weights
    # transformers would allocate whatever the files lack, before it says so.
    with torch.device("meta"):
        parameters = sum(each.numel() for each in kind(config).parameters())
    if parameters > sum(file.stat().st_size for file in files):
        raise SatError(f"The weights of {name} lack most of the model that its config describes.")
    # Through from_pretrained, which knows how its releases have renamed the published tensors.
    model, report = kind.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    mismatched = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
    for key in sorted([*report["missing_keys"], *mismatched]):
        if not key.startswith("pooler."):
            raise SatError(f"The weights of {name} lack {key}, or it has another shape.")
        model.pooler = None  # classifiers are saved without it
    return _Grid(model)


def _model_class(config: Any) -> Any:
    import transformers

    if config.model_type in _TOWERS:
        return getattr(transformers, _TOWERS[config.model_type])
    return transformers.MODEL_MAPPING.get(type(config), None)


def _vision_config(name: str, stored: dict[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig

    if stored.get("model_type") not in CONFIG_MAPPING:
        if "auto_map" in stored:
            raise SatError(
                f"{name} wants to run code of its own, which is never done. If you trust it, "
                "load it in Python and pass the module: extract_features(encoder=module)."
            )
        raise SatError(f"transformers does not know the model in {name}. Is it timm:NAME?")
    config = AutoConfig.for_model(**stored)
    config = getattr(config, "vision_config", config)
    if getattr(_model_class(config), "main_input_name", None) != "pixel_values":
        raise SatError(f"{name} is not an image encoder: it is a {config.model_type} model.")
    shuffles, detects = hasattr(config, "mask_ratio"), hasattr(config, "num_detection_tokens")
    if shuffles or detects or getattr(config, "is_encoder_decoder", False):
        raise SatError(f"{name} is a {config.model_type} model, whose output is not a grid.")
    return config


def _read_json(file: Path) -> dict[str, Any]:
    """Without what could run code, and refused if it asks for a vast model or image."""

    def checked(table: dict[str, Any]) -> dict[str, Any]:
        for key, value in table.items():
            for pattern, most in _LIMITS.items():
                if re.search(pattern, key) and _amount(value) > most:
                    raise SatError(f"{file} gives {key} as {value}, and the limit is {most}.")
        return {key: value for key, value in table.items() if not _DROPPED.search(key)}

    if file.stat().st_size > 2 * 10**7:
        raise SatError(f"{file} is over the limit of 20 MB.")
    return dict(json.loads(file.read_bytes(), object_hook=checked))


def _amount(value: Any) -> float:
    """Of a number, of sides by name, or of all the stages in a list."""
    if isinstance(value, dict):
        return max(map(_amount, value.values()), default=0)
    if isinstance(value, list):
        return sum(map(_amount, value))
    return value if isinstance(value, int | float) else 0


def _preprocessing(name: str, files: _Files) -> Preprocessing:
    from transformers import AutoImageProcessor

    file = files.first("preprocessor_config.json", "processor_config.json")
    _read_json(file)
    own = AutoImageProcessor.from_pretrained(file.parent, trust_remote_code=False)
    colour = (255, 102, 0)
    made = own(Image.new("RGB", (64, 64), colour), return_tensors="pt")["pixel_values"]
    mean, deviation = (own.image_mean, own.image_std) if own.do_normalize else ([0] * 3, [1] * 3)
    ours = (torch.tensor(colour) / 255 - torch.tensor(mean)) / torch.tensor(deviation)
    square = made.ndim == 4 and made.shape[2] == made.shape[3]
    if not (square and torch.allclose(made[0, :, 0, 0], ours, atol=0.02)):
        raise SatError(
            f"{name} prepares images in a way of its own. Wrap it in a module, "
            "and pass that in Python: extract_features(encoder=module)."
        )
    interpolation = Image.Resampling(own.resample).name.lower()
    return Preprocessing(made.shape[2], interpolation, tuple(mean), tuple(deviation))


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers would list every tensor of a text tower or a classifier that goes unused."""
    from transformers import logging

    before = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(before)
