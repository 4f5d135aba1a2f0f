"""`hf:OWNER/NAME` and `hf:FOLDER`: a vision model of transformers, or a model's vision tower."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from show_attend_tell.extract.choices import Preprocessing
from show_attend_tell.extract.networks.weights import Network, download
from show_attend_tell.shared.messages import SatError

_MOST_EXTRA_TOKENS = 16  # a class token and registers; more would be a detector's queries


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


def hub_network(place: str, local: Path | None, revision: str | None) -> Network:
    if Path(place).expanduser().is_dir():
        # Known by its name alone, so that the folder can move.
        folder = Path(place).expanduser().resolve()
        place, local = folder.name, local or folder
    name = f"hf:{place}"
    if local is not None:
        file, revision = local / "config.json", None
    elif place.count("/") == 1 and not place.startswith(("/", ".", "~")):
        file, revision = download(place, "config.json", revision)
    else:
        raise SatError(
            f"There is no folder {place}. If the model has moved, name it with --weights."
        )
    try:
        config = dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        raise SatError(f"{name} has no readable {file}, which save_pretrained writes.") from None
    _vision_config(name, config)  # refuses before the weights are downloaded

    source = str(local or place)
    try:
        preprocessing = _preprocessing(name, source, revision)
        module, missing = vision_model(name, config, source, revision=revision)
    except SatError:
        raise
    except Exception as error:  # the hub's, the files' and the model's errors share no base
        raise SatError(f"{name} could not be loaded: {str(error).splitlines()[0]}") from None
    if missing:
        raise SatError(f"The weights of {name} lack {missing[0]}, or it has another shape.")
    return Network(name, module, preprocessing, revision, local)


def vision_model(
    name: str, config: dict[str, Any], source: str | None, **origin: Any
) -> tuple[nn.Module, list[str]]:
    """The model, and the names of the tensors that its weights lack."""
    from transformers import MODEL_MAPPING

    vision = _vision_config(name, config)
    # Through from_pretrained, which knows how its releases have renamed the published tensors.
    with _quietly():
        model, report = MODEL_MAPPING[type(vision)].from_pretrained(
            source,
            config=vision,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **origin,
        )
    missing = sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])])
    if any(key.startswith("pooler.") for key in missing):  # classifiers are saved without it
        model.pooler = None
    return _Grid(model), [key for key in missing if not key.startswith("pooler.")]


def _vision_config(name: str, stored: dict[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING, MODEL_MAPPING, AutoConfig

    if stored.get("model_type") not in CONFIG_MAPPING:
        if "auto_map" in stored:
            raise SatError(
                f"{name} wants to run code of its own, which is never done. If you trust it, "
                "load it in Python and pass the module: extract_features(encoder=module)."
            )
        raise SatError(f"transformers does not know the model in {name}. Is it timm:NAME?")
    with _quietly():
        config = AutoConfig.for_model(**_without_kernels(stored))
    config = getattr(config, "vision_config", config)
    kind = MODEL_MAPPING.get(type(config), None)
    if getattr(kind, "main_input_name", None) != "pixel_values":
        raise SatError(f"{name} is not an image encoder: it is a {config.model_type} model.")
    shuffles, detects = hasattr(config, "mask_ratio"), hasattr(config, "num_detection_tokens")
    if shuffles or detects or getattr(config, "is_encoder_decoder", False):
        raise SatError(f"{name} is a {config.model_type} model, whose output is not a grid.")
    return config


def _without_kernels(config: dict[str, Any]) -> dict[str, Any]:
    """These keys can name a repository of kernels, which would be code from elsewhere."""
    return {
        key: _without_kernels(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if "_implementation" not in key
    }


def _preprocessing(name: str, source: str, revision: str | None) -> Preprocessing:
    from transformers import AutoImageProcessor

    with _quietly():
        own = AutoImageProcessor.from_pretrained(source, revision=revision, trust_remote_code=False)
    colour = (255, 102, 0)
    made = own(Image.new("RGB", (64, 64), colour), return_tensors="pt")["pixel_values"]
    mean, deviation = (own.image_mean, own.image_std) if own.do_normalize else ([0] * 3, [1] * 3)
    ours = (torch.tensor(colour) / 255 - torch.tensor(mean)) / torch.tensor(deviation)
    square = made.ndim == 4 and made.shape[2] == made.shape[3]
    if not (square and torch.allclose(made[0, :, 0, 0], ours, atol=0.02)):
        raise SatError(
            f"{name} prepares photos in a way of its own. Wrap it in a module, "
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
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(before)
