"""`timm:NAME`: any of timm's models, up to its last feature map or its patch tokens."""

from typing import Any

from torch import Tensor, nn

from show_attend_tell.extract.catalog import Preprocessing
from show_attend_tell.extract.networks.weights import Network, Origin, read_weights
from show_attend_tell.shared.messages import SatError


class Stage(nn.Module):
    """A ResNet up to one of its stages. The fourth is dilated, to keep the third's grid."""

    def __init__(self, name: str, stage: int) -> None:
        import timm

        super().__init__()
        self.model: Any = timm.create_model(name, output_stride=16)
        self._taken = self.model.prune_intermediate_layers([stage])

    def forward(self, photos: Tensor) -> Any:
        return self.model.forward_intermediates(photos, self._taken, intermediates_only=True)[0]


class _Features(nn.Module):
    """Not the last intermediate, which in many models comes before their last convolution."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, photos: Tensor) -> Tensor:
        features: Tensor = self.model.forward_features(photos)
        if not isinstance(features, Tensor) or (features.ndim == 3 and features.shape[1] < 4):
            raise SatError("This timm model ends in no single grid. Choose another --encoder.")
        if features.ndim == 3:  # class and register tokens come first
            side = int(features.shape[1] ** 0.5)
            return features[:, getattr(self.model, "num_prefix_tokens", 0) :][:, -(side**2) :]
        channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_last else features


def timm_network(name: str, origin: Origin) -> Network:
    import timm

    local, revision, _ = origin
    try:
        card = timm.get_pretrained_cfg(name)
    except RuntimeError:  # an architecture that it knows, with a tag that it does not
        card = None
    if card is None or not (local or card.hf_hub_id):
        raise SatError(f"timm has no weights called {name!r}. timm.list_pretrained() names them.")
    # With its tag, as timm may come to prefer other weights for the architecture.
    name = ".".join(filter(None, [card.architecture, card.tag]))
    _, height, width = card.input_size
    if height != width:
        raise SatError(f"timm:{name} takes images of {width}×{height}, and only squares are made.")
    file = local
    if file is None:
        file, revision = origin.download(card.hf_hub_id, "model.safetensors")
    overlay = {"state_dict": read_weights(file), "custom_load": False}
    try:
        model = timm.create_model(name, True, pretrained_cfg_overlay=overlay, num_classes=0)
    except (RuntimeError, KeyError):
        raise SatError(
            f"{file} does not hold timm:{name} weights. Check --encoder and --weights."
        ) from None
    preprocessing = Preprocessing(height, card.interpolation, tuple(card.mean), tuple(card.std))
    return Network(f"timm:{name}", _Features(model), preprocessing, revision, local)
