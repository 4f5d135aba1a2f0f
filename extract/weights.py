"""Finding, reading and hashing an encoder's weights."""

import hashlib
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from show_attend_tell.extract.choices import ENCODERS
from show_attend_tell.shared.messages import SatError


def published_weights(encoder: str) -> Path:
    """The file of an encoder's published weights, downloaded once."""
    repository = ENCODERS[encoder].repository
    try:
        return _from_hub(repository) if repository else _from_torchvision(encoder)
    except Exception as error:  # each client has its own family of network errors
        others = ", ".join(name for name in ENCODERS if name != encoder)
        raise SatError(
            f"The weights of {encoder} could not be downloaded ({error}). "
            f"Give a local copy with --weights FILE, or choose another --encoder: {others}."
        ) from None


def _from_hub(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, "model.safetensors"))


def _from_torchvision(encoder: str) -> Path:
    from torchvision.models import get_weight

    url = get_weight(f"{encoder.upper()}_Weights.IMAGENET1K_V1").url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rsplit("/", 1)[1])
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.split("-")[1])
    return path


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors in a safetensors or `torch.save` file. No code in the file is run."""
    if not path.is_file():
        raise SatError(f"There is no weights file at {path}. Check --weights.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
        return {name: value for name, value in stored.items() if isinstance(value, Tensor)}
    except Exception:  # a damaged file can make the unpickler raise anything
        raise SatError(
            f"{path} is damaged, or is not a state dict saved by torch.save or safetensors. "
            "Delete it and download it again, or check --weights."
        ) from None


def hash_weights(network: nn.Module) -> str:
    """A hash of the values alone: libraries rename and reorder tensors between releases."""
    digests = sorted(
        hashlib.sha256(tensor.detach().float().cpu().numpy().tobytes()).digest()
        for tensor in network.state_dict().values()
        if tensor.is_floating_point()
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()
