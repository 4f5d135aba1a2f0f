"""The built-in encoders' names and sources, without torch, so that `--help` can list them."""

from typing import NamedTuple


class Published(NamedTuple):
    pixels: int  # the side of the square that gives a 14×14 grid
    repository: str | None  # on the Hugging Face hub; None for torchvision's weights


ENCODERS = {
    "vgg19": Published(224, None),
    "vgg16": Published(224, None),
    "resnet18": Published(224, "timm/resnet18.a1_in1k"),
    "resnet50": Published(224, "timm/resnet50.a1_in1k"),
    "dinov2-small": Published(196, "facebook/dinov2-small"),
}
RESIZES = ("crop", "whole")
