"""Any encoder by its name, cut at the layer whose grid is stored."""

from collections import OrderedDict
from pathlib import Path

from torch import nn

from show_attend_tell.extract.choices import ENCODER_NAMES, ENCODERS, Published
from show_attend_tell.extract.networks.from_timm import Stage, timm_network
from show_attend_tell.extract.networks.from_transformers import hub_network, vision_model
from show_attend_tell.extract.networks.weights import Network, Weights, download, read_weights
from show_attend_tell.shared.messages import SatError


def named_network(name: str, weights: Path | None, revision: str | None) -> Network:
    """`weights` is a local copy. Without one, `revision` is the hub's commit to take."""
    source, _, rest = name.partition(":")
    if name in ENCODERS:
        return _published(name, weights, revision)
    if source == "timm" and rest:
        return timm_network(rest, weights, revision)
    if source == "hf" and rest:
        return hub_network(rest, weights, revision)
    raise SatError(f"There is no encoder {name!r}. Choose from {ENCODER_NAMES}.")


def _published(name: str, local: Path | None, revision: str | None) -> Network:
    row = ENCODERS[name]
    file = local
    if file is None:
        file, revision = download(row.repository, "model.safetensors", revision or row.revision)
    build = {"torchvision": _vgg, "timm": _resnet, "transformers": _transformer}[row.library]
    module, missing = build(row, read_weights(file))
    if missing:
        raise SatError(
            f"{file} does not hold {name} weights: {missing[0]} is missing or has another "
            "shape. Check --encoder and --weights."
        )
    return Network(name, module, row.preprocessing, revision, local)


def _vgg(row: Published, weights: Weights) -> tuple[nn.Module, list[str]]:
    """Up to the last convolution (conv5_4 in VGG-19): after its ReLU, before pooling."""
    from torchvision.models import vgg

    layers = vgg.make_layers(vgg.cfgs[row.architecture["layers"]])
    return _loaded(nn.Sequential(OrderedDict(features=layers[:-1])), weights)


def _resnet(row: Published, weights: Weights) -> tuple[nn.Module, list[str]]:
    stage = Stage(**row.architecture)
    return stage, _loaded(stage.model, weights)[1]


def _transformer(row: Published, weights: Weights) -> tuple[nn.Module, list[str]]:
    return vision_model(row.repository, row.architecture, None, state_dict=weights)


def _loaded(module: nn.Module, weights: Weights) -> tuple[nn.Module, list[str]]:
    """The module with these weights, and the names of the tensors that they lack."""
    own = module.state_dict()
    fitting = {k: v for k, v in weights.items() if k in own and v.shape == own[k].shape}
    return module, module.load_state_dict(fitting, strict=False).missing_keys
