"""The encoders that have short names. This module imports no torch, so `--help` can use it."""

from typing import Any, NamedTuple

from show_attend_tell.shared.messages import SatError


class Preprocessing(NamedTuple):
    """The input size and normalisation that an image encoder expects. Defaults are ImageNet's."""

    size: tuple[int, int] = (224, 224)  # height and width
    interpolation: str = "bilinear"  # the resizing filter, by its name in Pillow
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)


class NamedEncoder(NamedTuple):
    family: str  # "vgg", "resnet", "dinov2" or "siglip"
    architecture: dict[str, Any]  # the arguments that build a network of that family
    default_layer: int  # the block or stage whose output is stored
    repository: str  # the Hugging Face Hub repository that holds the weights
    revision: str | None
    preprocessing: Preprocessing = Preprocessing()


_HALVES = (0.5, 0.5, 0.5)

# Each encoder gives a 14×14 grid of features by default. Never change an entry: models that were
# trained with the old entry would reject newly extracted features.
ENCODERS = {
    "vgg19": NamedEncoder("vgg", {"depths": (2, 2, 4, 4, 4)}, 5, "timm/vgg19.tv_in1k", None),
    "vgg16": NamedEncoder(
        "vgg",
        {"depths": (2, 2, 3, 3, 3)},
        5,
        "timm/vgg16.tv_in1k",
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    ),
    "resnet18": NamedEncoder(
        "resnet",
        {"name": "resnet18"},
        4,
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    ),
    "resnet50": NamedEncoder(
        "resnet",
        {"name": "resnet50"},
        3,
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
    ),
    "dinov2-small": NamedEncoder(
        "dinov2",
        {"width": 384},
        12,
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        Preprocessing((196, 196)),
    ),
    "dinov2-base": NamedEncoder(
        "dinov2",
        {"width": 768},
        12,
        "facebook/dinov2-base",
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        Preprocessing((196, 196), "bicubic"),
    ),
    "siglip": NamedEncoder(
        "siglip",
        {"width": 768},
        12,
        "google/siglip-base-patch16-224",
        "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        Preprocessing((224, 224), "bicubic", _HALVES, _HALVES),
    ),
    "siglip2": NamedEncoder(
        "siglip",
        {"width": 768},
        12,
        "google/siglip2-base-patch16-224",
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        Preprocessing((224, 224), "bilinear", _HALVES, _HALVES),
    ),
}
ENCODER_NAMES = f"{', '.join(ENCODERS)}, timm:NAME, hf:OWNER/NAME or hf:FOLDER"
RESIZES = ("crop", "whole", "pad")


def require_encoder_name(name: str) -> None:
    source, _, rest = name.partition(":")
    if name not in ENCODERS and not (source in ("timm", "hf") and rest):
        raise SatError(f"There is no encoder {name!r}. Choose from {ENCODER_NAMES}.")
