"""Any encoder by its name, cut at the layer whose grid is stored."""

from collections import OrderedDict

import torch
from torch import nn

from show_attend_tell.extract.catalog import ENCODER_NAMES, ENCODERS, Published
from show_attend_tell.extract.networks import vit
from show_attend_tell.extract.networks.from_timm import Stage, timm_network
from show_attend_tell.extract.networks.from_transformers import hub_network
from show_attend_tell.extract.networks.weights import Network, Origin, Weights, read_weights
from show_attend_tell.shared.messages import SatError


def named_network(name: str, origin: Origin) -> Network:
    source, _, rest = name.partition(":")
    if name in ENCODERS:
        return _published(name, origin)
    if source == "timm" and rest:
        return timm_network(rest, origin)
    if source == "hf" and rest:
        return hub_network(rest, origin)
    raise SatError(f"There is no encoder {name!r}. Choose from {ENCODER_NAMES}.")


def _published(name: str, origin: Origin) -> Network:
    row, file, revision = ENCODERS[name], origin.local, origin.revision
    if file is None:
        pinned = Origin(revision=row.revision or revision)
        file, revision = pinned.download(row.repository, "model.safetensors")
    module, weights = _built(row, read_weights(file))
    own = module.state_dict()
    fitting = {
        key: tensor.to(own[key].dtype)
        for key, tensor in weights.items()
        if key in own and tensor.shape == own[key].shape
    }
    if missing := module.load_state_dict(fitting, strict=False, assign=True).missing_keys:
        raise SatError(
            f"{file} does not hold {name} weights: {missing[0]} is missing or has another "
            "shape. Check --encoder and --weights."
        )
    return Network(name, module, row.preprocessing, revision, origin.local)


def _built(row: Published, weights: Weights) -> tuple[nn.Module, Weights]:
    """The network, and the weights under its own names for them."""
    if row.family == "resnet":
        return Stage(**row.architecture), {f"model.{key}": each for key, each in weights.items()}
    with torch.device("meta"):  # no time goes to drawing weights that are then replaced
        if row.family == "vgg":
            return _vgg(**row.architecture), weights
        kind = {"dinov2": vit.Dinov2, "siglip": vit.Siglip}[row.family]
        return kind(**row.architecture), {vit.own_name(key): each for key, each in weights.items()}


def _vgg(depths: tuple[int, ...]) -> nn.Module:
    """Up to the last convolution (conv5_4 in VGG-19): after its ReLU, before pooling."""
    layers: list[nn.Module] = []
    channels = 3
    for depth, width in zip(depths, (64, 128, 256, 512, 512), strict=True):
        for _ in range(depth):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(OrderedDict(features=nn.Sequential(*layers[:-1])))
