"""Finding, reading and hashing an encoder's weights."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from show_attend_tell.extract.catalog import Preprocessing
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.hub import TooLargeError, download


class Network(NamedTuple):
    name: str  # as the cache records it
    module: nn.Module  # to (images, channels, rows, columns) or (images, locations, channels)
    preprocessing: Preprocessing
    revision: str | None = None  # the hub's commit, if the weights came from there
    local: Path | None = None  # the user's file or folder, if they came from there


Weights = dict[str, Tensor]

_UNTRUSTED_MAX_BYTES = 2 * 10**9  # bytes


class Origin(NamedTuple):
    """Where a network's weights are to come from."""

    local: Path | None = None  # the user's file or folder
    revision: str | None = None  # else the hub's commit
    untrusted: bool = False  # a shared run names the network, and the user did not

    def download(self, repository: str, file: str, parts: int = 1) -> tuple[Path, str]:
        """One of the `parts` files that hold the network, and the commit that it is from."""
        most_bytes = _UNTRUSTED_MAX_BYTES // parts if self.untrusted else None
        try:
            return download(repository, file, self.revision, most_bytes=most_bytes)
        except TooLargeError as error:
            raise SatError(
                f"{error} If you want it, fetch it and name it with --weights."
            ) from None


def read_weights(path: Path) -> Weights:
    """The tensors in a safetensors or `torch.save` file. No code in the file is run.

    The former is mapped, not read, so a text tower or a classifier in it takes no memory.
    """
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
        hashlib.sha256(tensor.detach().float().cpu().contiguous().numpy().data).digest()
        for tensor in network.state_dict().values()
        if tensor.is_floating_point()
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()
