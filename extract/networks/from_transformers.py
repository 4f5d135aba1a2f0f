"""The encoders `hf:OWNER/NAME` and `hf:FOLDER`: image models from Hugging Face transformers."""

import inspect
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import torch
from PIL import Image
from torch import Tensor, nn

from show_attend_tell.extract.catalog import Preprocessing
from show_attend_tell.extract.networks.network import Network, patch_grid, require_layer
from show_attend_tell.extract.networks.weights import Origin, read_weights
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.hub import NoSuchFileError, is_repository

# The most non-patch tokens that a model may output. This allows class and register tokens, but not
# the query tokens of an object detector.
_MOST_EXTRA_TOKENS = 16
# Image encoders of vision-language models that transformers' AutoModel cannot build.
_TOWERS = {"blip_vision_model": "BlipVisionModel", "blip_2_vision_model": "Blip2VisionModel"}
_IN_A_TOWER = re.compile(r"^(blip\.)?vision_model\.")
# Keys that are removed from a model's config.json, because they can load third-party code or are
# only needed for classification.
_DROPPED = re.compile("_implementation|^quantization_config$|^num_labels$")
# Upper limits for the layer counts and image sizes in a model's config.json, so that a bad file
# cannot exhaust memory. The keys are regular expressions.
_LIMITS = {"layers$|^depths$": 1024, "^(image|crop|pad)_size$|^size$": 4096}


class _Grid(nn.Module):
    """Wraps a transformers model to return the feature map or patch tokens of one layer.

    This is the last layer, unless `layer` is given.
    """

    def __init__(self, name: str, model: Any, layer: int | None, size: tuple[int, int]) -> None:
        super().__init__()
        self.model, self._name, self._layer, self._native_size = model, name, layer, size
        self._interpolates = (
            "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        )

    def forward(self, images: Tensor) -> Tensor:
        size, options = images.shape[2:], {}
        if self._interpolates and size != self._native_size:
            options["interpolate_pos_encoding"] = True
        features = self._output(images, options)
        if features.ndim == 4:
            return features
        rows, columns = patch_grid(tokens := features.shape[1], size)
        if tokens - rows * columns > _MOST_EXTRA_TOKENS:
            raise SatError(
                f"The {tokens} tokens of {self._name} are not a grid of patches. "
                "Choose another --encoder."
            )
        return features[:, -rows * columns :]

    def _output(self, images: Tensor, options: dict[str, bool]) -> Tensor:
        if self._layer is None:
            return cast(Tensor, self.model(pixel_values=images, **options).last_hidden_state)
        layers = self.model(pixel_values=images, output_hidden_states=True, **options).hidden_states
        if not layers:
            raise SatError(
                f"{self._name} cannot return the outputs of its intermediate layers. Leave out "
                "--layer."
            )
        require_layer(self._name, self._layer, 1, len(layers) - 1)
        return cast(Tensor, layers[self._layer])


class _Files:
    """Finds a model's files, in a local folder or at one commit of a Hugging Face repository."""

    def __init__(self, place: str, origin: Origin) -> None:
        self._place, self.origin = place, origin

    def first(self, *names: str, parts: int = 1) -> Path:
        """Return the path of the first file in `names` that exists, downloading it if needed."""
        for name in names:
            if self.origin.local is None:
                with suppress(NoSuchFileError):
                    file, commit = self.origin.download(self._place, name, parts)
                    self.origin = self.origin._replace(revision=commit)
                    return file
            elif (self.origin.local / name).is_file():
                return self.origin.local / name
        raise SatError(f"hf:{self._place} has no {names[0]}. Save it with save_pretrained.")

    def weights(self) -> list[Path]:
        """Return the weight files. If they are sharded, return only those of the image encoder."""
        names = ["model.safetensors", "model.safetensors.index.json"]
        # Pickle (.bin) files can be unsafe, so never download one for an untrusted exported model.
        if self.origin.local or not self.origin.untrusted:
            names += ["pytorch_model.bin", "pytorch_model.bin.index.json"]
        if (file := self.first(*names)).suffix != ".json":
            return [file]
        places = _read_json(file)["weight_map"]
        tower = {shard for key, shard in places.items() if _IN_A_TOWER.match(key)}
        shards = sorted(tower or set(places.values()))
        if not all(re.fullmatch(r"\w[\w.-]*\.(safetensors|bin)", shard) for shard in shards):
            raise SatError(
                f"{file} names weights outside the model's folder, which is not allowed."
            )
        return [self.first(shard, parts=len(shards)) for shard in shards]


def hub_network(place: str, origin: Origin, layer: int | None) -> Network:
    if not origin.untrusted and Path(place).expanduser().is_dir():
        # Put only the folder's name, not its path, in the encoder's name, so the folder can be
        # moved.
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
            preprocessing = _preprocessing(name, files)
            # Load the weights last, so that an unsuitable model is refused before they are
            # downloaded.
            model = _vision_model(name, config, files.weights())
    except SatError:
        raise
    except Exception as error:  # a bad file or model can raise any type of exception
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise SatError(f"{name} could not be loaded: {cause}") from None
    revision = None if origin.local else files.origin.revision
    module = _Grid(name, model, layer, preprocessing.size)
    return Network(name, module, preprocessing, revision, origin.local)


def _vision_model(name: str, config: Any, files: list[Path]) -> Any:
    kind = _model_class(config)
    weights = {key: each for file in files for key, each in read_weights(file).items()}
    if config.model_type in _TOWERS:
        tower = {
            _IN_A_TOWER.sub("", k): each for k, each in weights.items() if _IN_A_TOWER.match(k)
        }
        weights = tower or weights
    # Check that the weight files are large enough for the configured model. transformers would
    # allocate memory for all the missing tensors before it reported them.
    with torch.device("meta"):
        parameters = sum(each.numel() for each in kind(config).parameters())
    if parameters > sum(file.stat().st_size for file in files):
        raise SatError(
            f"The weights of {name} lack most of the model that its config describes. The "
            "download may be incomplete, or the files may belong to another model."
        )
    # Load with from_pretrained, which handles tensors that were renamed between versions of
    # transformers.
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
            raise SatError(
                f"The weights of {name} lack {key}, or that tensor has the wrong shape. Check "
                "that the weights belong to this model."
            )
        # The pooling head is not needed for a feature grid, and classifiers are saved without one.
        model.pooler = None
    return model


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
                f"{name} needs to run code from its repository, which is not allowed. If you "
                "trust it, load it in Python and pass it: extract_features(encoder=module)."
            )
        raise SatError(
            f"The transformers library does not know the model type of {name}. For a timm model, "
            "write timm:NAME."
        )
    config = AutoConfig.for_model(**stored)
    config = getattr(config, "vision_config", config)
    if getattr(_model_class(config), "main_input_name", None) != "pixel_values":
        raise SatError(f"{name} is not an image encoder: it is a {config.model_type} model.")
    shuffles, detects = hasattr(config, "mask_ratio"), hasattr(config, "num_detection_tokens")
    if shuffles or detects or getattr(config, "is_encoder_decoder", False):
        raise SatError(
            f"{name} is a {config.model_type} model, whose output is not a grid of image "
            "features. Choose another --encoder."
        )
    return config


def _read_json(file: Path) -> dict[str, Any]:
    """Read a model's JSON config, dropping the keys that could load third-party code.

    Raises an error if the config asks for too many layers or too large an image.
    """

    def checked(table: dict[str, Any]) -> dict[str, Any]:
        for key, value in table.items():
            for pattern, most in _LIMITS.items():
                if re.search(pattern, key) and _amount(value) > most:
                    raise SatError(
                        f"{file} gives {key} as {value}, and the limit is {most}. A model that "
                        "large could exhaust the memory, so it is not loaded."
                    )
        return {key: value for key, value in table.items() if not _DROPPED.search(key)}

    if file.stat().st_size > 2 * 10**7:
        raise SatError(f"{file} is over the limit of 20 MB for a model's configuration file.")
    return dict(json.loads(file.read_bytes(), object_hook=checked))


def _amount(value: Any) -> float:
    """Reduce a config value to one number for a limit check: a dict's maximum or a list's sum."""
    if isinstance(value, dict):
        return max(map(_amount, value.values()), default=0)
    if isinstance(value, list):
        return sum(map(_amount, value))
    return value if isinstance(value, int | float) else 0


def _preprocessing(name: str, files: _Files) -> Preprocessing:
    from transformers import AutoImageProcessor

    file = files.first("preprocessor_config.json", "processor_config.json")
    _read_json(file)
    processor = AutoImageProcessor.from_pretrained(file.parent, trust_remote_code=False)
    mean, deviation = [0] * 3, [1] * 3
    if processor.do_normalize:
        mean, deviation = processor.image_mean, processor.image_std
    # Check on a one-colour image that the processor does no more than resize and normalise.
    colour = (255, 102, 0)
    found = processor(Image.new("RGB", (64, 64), colour), return_tensors="pt")["pixel_values"]
    expected = (torch.tensor(colour) / 255 - torch.tensor(mean)) / torch.tensor(deviation)
    if found.ndim != 4 or not torch.allclose(found[0, :, 0, 0], expected, atol=0.02):
        raise SatError(
            f"{name} does more to an image than resize and normalise it. Wrap the model in a "
            "module, and pass that in Python: extract_features(encoder=module)."
        )
    interpolation = Image.Resampling(processor.resample).name.lower()
    return Preprocessing(tuple(found.shape[2:]), interpolation, tuple(mean), tuple(deviation))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence transformers' warnings about unused weights, such as those of CLIP's text encoder."""
    from transformers import logging

    before = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(before)
