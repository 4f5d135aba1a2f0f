"""Finding, reading and hashing an encoder's weights."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from show_attend_tell.extract.choices import Preprocessing
from show_attend_tell.shared.messages import SatError


class Network(NamedTuple):
    name: str  # as the cache records it
    module: nn.Module  # to (photos, channels, rows, columns) or (photos, locations, channels)
    preprocessing: Preprocessing
    revision: str | None = None  # the hub's commit, if the weights came from there
    local: Path | None = None  # the user's file or folder, if they came from there


Weights = dict[str, Tensor]


def download(repository: str, file: str, revision: str | None) -> tuple[Path, str]:
    """A file of the Hugging Face hub, downloaded once, and the commit that it is from."""
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # each client has its own family of network errors
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise SatError(
            f"{file} of {repository} could not be downloaded ({cause}). Check the name and the "
            "network, give a local copy with --weights, or choose another --encoder."
        ) from None
    return path, path.parent.name


def read_weights(path: Path) -> Weights:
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
