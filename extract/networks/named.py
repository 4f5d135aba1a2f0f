"""Building any encoder from its name, up to the layer whose output is stored."""

from collections import OrderedDict

import torch
from torch import nn

from show_attend_tell.extract.catalog import ENCODERS, NamedEncoder, require_encoder_name
from show_attend_tell.extract.networks import vit
from show_attend_tell.extract.networks.from_timm import ResNetStage, timm_network
from show_attend_tell.extract.networks.from_transformers import hub_network
from show_attend_tell.extract.networks.network import Network, require_layer
from show_attend_tell.extract.networks.weights import Origin, Weights, read_weights
from show_attend_tell.shared.messages import SatError

_LAYER_COUNTS = {"vgg": 5, "resnet": 4, "dinov2": 12, "siglip": 12}


def named_network(name: str, origin: Origin, layer: int | None = None) -> Network:
    require_encoder_name(name)
    if name in ENCODERS:
        return _from_catalog(name, origin, layer)
    source, _, rest = name.partition(":")
    return (timm_network if source == "timm" else hub_network)(rest, origin, layer)


def _from_catalog(name: str, origin: Origin, layer: int | None) -> Network:
    entry, file, revision = ENCODERS[name], origin.local, origin.revision
    layer = entry.default_layer if layer is None else layer
    require_layer(name, layer, 1, _LAYER_COUNTS[entry.family])
    if file is None:
        pinned = Origin(revision=entry.revision or revision)
        file, revision = pinned.download(entry.repository, "model.safetensors")
    module, weights = _build(entry, layer, read_weights(file))
    expected = module.state_dict()
    matching = {
        key: tensor.to(expected[key].dtype)
        for key, tensor in weights.items()
        if key in expected and tensor.shape == expected[key].shape
    }
    if missing := module.load_state_dict(matching, strict=False, assign=True).missing_keys:
        raise SatError(
            f"{file} does not hold {name} weights: {missing[0]} is missing or has another "
            "shape. Check --encoder and --weights."
        )
    return Network(name, module, entry.preprocessing, revision, origin.local)


def _build(entry: NamedEncoder, layer: int, weights: Weights) -> tuple[nn.Module, Weights]:
    """Return the network, and the checkpoint's weights renamed to fit the network's state dict."""
    if entry.family == "resnet":
        renamed = {f"model.{key}": tensor for key, tensor in weights.items()}
        return ResNetStage(**entry.architecture, stage=layer), renamed
    with torch.device("meta"):  # skips random initialisation, since the weights are replaced
        if entry.family == "vgg":
            return _vgg(entry.architecture["depths"][:layer]), weights
        kind = {"dinov2": vit.Dinov2, "siglip": vit.Siglip}[entry.family]
        renamed = {vit.tensor_name(key): tensor for key, tensor in weights.items()}
        return kind(**entry.architecture, blocks=layer), renamed


def _vgg(depths: tuple[int, ...]) -> nn.Module:
    """Build VGG's convolutional blocks, with `depths` giving the number of convolutions in each.

    The last block ends at its ReLU, without max pooling. For all of VGG-19, that is conv5_4.
    """
    layers: list[nn.Module] = []
    channels = 3
    for depth, width in zip(depths, (64, 128, 256, 512, 512), strict=False):
        for _ in range(depth):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(OrderedDict(features=nn.Sequential(*layers[:-1])))
