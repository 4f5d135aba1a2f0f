"""Finding, reading and hashing an encoder's weights."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.hub import TooLargeError, download

Weights = dict[str, Tensor]

# The most bytes of encoder weights to download for an exported model, which may be untrusted.
_UNTRUSTED_MAX_BYTES = 2 * 10**9


class Origin(NamedTuple):
    """Where a network's weights come from."""

    local: Path | None = None  # a local file or folder of weights that the user gave
    revision: str | None = None  # the Hugging Face Hub commit to download, if `local` is None
    # True if the encoder's name came from an exported model, which someone else may have made.
    untrusted: bool = False

    def download(self, repository: str, file: str, parts: int = 1) -> tuple[Path, str]:
        """Download a model's file from the Hugging Face Hub, and return its path and commit.

        `parts` is the number of weight shards, which share the size limit for untrusted models.
        """
        most_bytes = _UNTRUSTED_MAX_BYTES // parts if self.untrusted else None
        try:
            return download(repository, file, self.revision, most_bytes=most_bytes)
        except TooLargeError as error:
            raise SatError(
                f"{error} To use it anyway, download it and name it with --weights."
            ) from None


def read_weights(path: Path) -> Weights:
    """Read the tensors in a safetensors or `torch.save` file, without running any code in it.

    A safetensors file is memory-mapped, so tensors that are never used take no memory.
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
    """Return a hash of a network's weights that ignores the names and order of its tensors.

    Libraries rename and reorder tensors between releases, which should not change the hash.
    """
    digests = sorted(
        hashlib.sha256(tensor.detach().float().cpu().contiguous().numpy().data).digest()
        for tensor in network.state_dict().values()
        if tensor.is_floating_point()
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()
