"""The built-in networks, cut at the layer whose grid is stored. Libraries are imported on use."""

from collections import OrderedDict

from torch import Tensor, nn

Weights = dict[str, Tensor]


def build_network(name: str, weights: Weights) -> tuple[nn.Module, list[str]]:
    """The named network with these weights, and the names of the tensors that they lack."""
    if name == "dinov2-small":
        return _dinov2(weights)
    network = _vgg(name) if name.startswith("vgg") else _resnet(name)
    own = network.state_dict()
    fitting = {k: v for k, v in weights.items() if k in own and v.shape == own[k].shape}
    return network, network.load_state_dict(fitting, strict=False).missing_keys


def _vgg(name: str) -> nn.Module:
    """Up to the last convolution (conv5_4 in VGG-19): after its ReLU, before pooling."""
    from torchvision.models import vgg

    layers = vgg.make_layers(vgg.cfgs[{"vgg16": "D", "vgg19": "E"}[name]])
    return nn.Sequential(OrderedDict(features=layers[:-1]))


def _resnet(name: str) -> nn.Module:
    """ResNet-18 with its last stage dilated, or ResNet-50 up to its third stage."""
    import timm

    network = timm.create_model(name, output_stride=16)
    layers = ["conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3"]
    layers += ["layer4"] if name == "resnet18" else []
    return nn.Sequential(OrderedDict((layer, getattr(network, layer)) for layer in layers))


def _dinov2(weights: Weights) -> tuple[nn.Module, list[str]]:
    """The last layer's patch tokens, after the final normalisation."""
    from transformers import Dinov2Config, Dinov2Model, logging

    def patch_tokens(_network: nn.Module, _inputs: object, output: dict[str, Tensor]) -> Tensor:
        return output["last_hidden_state"][:, 1:]

    logging.disable_progress_bar()
    # Through from_pretrained, which knows how its releases have renamed the published tensors.
    network, report = Dinov2Model.from_pretrained(
        None,
        config=Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14),
        state_dict=weights,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    network.register_forward_hook(patch_tokens)
    return network, sorted([*report["missing_keys"], *(k for k, *_ in report["mismatched_keys"])])
