"""The processes that torchrun started together. Without torchrun there is one."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from show_attend_tell.shared.messages import SatError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    def __enter__(self) -> "Ranks":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After a failure the others may be inside a collective, and NCCL would wait for them.
        if kind is not None and self.count > 1 and dist.get_backend() == "nccl":
            atexit.unregister(dist.destroy_process_group)

    def on_each(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. One rank's SatError is raised on all, so that none waits forever."""
        if self.count == 1:
            return [work()]
        outcome: T | SatError
        try:
            outcome = work()
        except SatError as error:
            outcome = error
        outcomes: list[Any] = [None] * self.count
        dist.all_gather_object(outcomes, outcome)
        for outcome in outcomes:
            if isinstance(outcome, SatError):
                raise outcome
        return outcomes

    def on_first(self, work: Callable[[], T]) -> T:
        """Work that only the first rank does, and whose result all receive."""
        first, *_ = self.on_each(work if self.rank == 0 else lambda: None)
        return cast(T, first)

    def add_up(self, tensor: torch.Tensor) -> None:
        """Replace it by its sum over the ranks."""
        if self.count > 1:
            dist.all_reduce(tensor)


def rank_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def join_ranks(device: torch.device) -> Ranks:
    """Join the other ranks, if there are any. The group lasts for the process."""
    if rank_count() == 1:
        return Ranks()
    if not dist.is_initialized():
        # One rank may hash or copy a whole data set while the others wait.
        backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, timeout=timedelta(hours=6))
        atexit.register(dist.destroy_process_group)
    return Ranks(dist.get_rank(), dist.get_world_size())
