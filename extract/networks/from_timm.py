"""The encoder `timm:NAME`: any timm model, returning a feature map or its patch tokens."""

from typing import Any, cast

from torch import Tensor, nn

from show_attend_tell.extract.catalog import Preprocessing
from show_attend_tell.extract.networks.network import Network, patch_grid, require_layer
from show_attend_tell.extract.networks.weights import Origin, read_weights
from show_attend_tell.shared.messages import SatError


class ResNetStage(nn.Module):
    """A ResNet that is cut off after the given stage.

    Stage 4 uses dilation instead of a stride, so its feature map is as large as that of stage 3.
    """

    def __init__(self, name: str, stage: int) -> None:
        import timm

        super().__init__()
        self.model: Any = timm.create_model(name, output_stride=16)
        self._indices = self.model.prune_intermediate_layers([stage])

    def forward(self, images: Tensor) -> Any:
        return self.model.forward_intermediates(images, self._indices, intermediates_only=True)[0]


class _Features(nn.Module):
    """A model's output before pooling or, with `layer`, one of its intermediate feature maps."""

    def __init__(self, model: Any, layer: int | None = None) -> None:
        super().__init__()
        self.model, self._layer = model, layer

    def forward(self, images: Tensor) -> Tensor:
        if self._layer is not None:
            layers: list[Tensor] = self.model.forward_intermediates(
                images, indices=[self._layer], stop_early=True, intermediates_only=True
            )
            return layers[0]
        # Use forward_features, because in many models the last map of forward_intermediates comes
        # before the final convolution.
        features: Tensor = self.model.forward_features(images)
        if not isinstance(features, Tensor) or (features.ndim == 3 and features.shape[1] < 4):
            raise SatError(
                "This timm model does not output one grid of image features. Choose another "
                "--encoder."
            )
        # A Vision Transformer returns tokens. Drop the class and register tokens, which come first.
        if features.ndim == 3:
            patches = features[:, getattr(self.model, "num_prefix_tokens", 0) :]
            rows, columns = patch_grid(patches.shape[1], images.shape[2:])
            return patches[:, -rows * columns :]
        channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_last else features


def timm_network(name: str, origin: Origin, layer: int | None) -> Network:
    import timm

    local, revision, _ = origin
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # timm knows the architecture, but not the tag after the dot
        config = None
    if config is None or not (local or config.hf_hub_id):
        raise SatError(
            f"timm has no weights called {name!r}. Call timm.list_pretrained() to see the "
            "available names."
        )
    # Store the name with its weights tag, as in resnet50.a1_in1k, because timm may change which
    # weights an architecture gets by default.
    name = ".".join(filter(None, [config.architecture, config.tag]))
    file = local
    if file is None:
        file, revision = origin.download(config.hf_hub_id, "model.safetensors")
    overlay = {"state_dict": read_weights(file), "custom_load": False}
    try:
        model = timm.create_model(name, True, pretrained_cfg_overlay=overlay, num_classes=0)
    except (RuntimeError, KeyError):
        raise SatError(
            f"{file} does not hold timm:{name} weights. Check --encoder and --weights."
        ) from None
    name, native_size = f"timm:{name}", tuple(config.input_size[1:])
    if layer is not None:
        if not hasattr(model, "forward_intermediates"):
            raise SatError(
                f"{name} cannot return the outputs of its intermediate layers. Leave out --layer."
            )
        require_layer(name, layer, 0, len(cast(Any, model).feature_info) - 1)

    def set_size(size: tuple[int, int]) -> None:
        if size != native_size and hasattr(model, "set_input_size"):
            cast(Any, model).set_input_size(img_size=size)  # resizes the position embeddings

    mean, deviation = tuple(config.mean), tuple(config.std)
    preprocessing = Preprocessing(native_size, config.interpolation, mean, deviation)
    return Network(name, _Features(model, layer), preprocessing, revision, local, set_size)
