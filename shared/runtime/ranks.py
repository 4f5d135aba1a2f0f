"""Working with the processes (ranks) that torchrun starts. Without torchrun there is one."""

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
    """This process's index (rank) and the number of processes in a distributed job."""

    rank: int = 0
    count: int = 1

    def __enter__(self) -> "Ranks":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After a failure, skip NCCL's shutdown: it would wait forever for the other ranks.
        if kind is not None and self.count > 1 and dist.get_backend() == "nccl":
            atexit.unregister(dist.destroy_process_group)

    def on_each(self, work: Callable[[], T]) -> list[T]:
        """Run `work` in every distributed process, and return the list of all their results.

        If any process raises a SatError, every process raises that error.
        """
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
        """Run `work` on rank 0 only, and return its result on every rank."""
        first, *_ = self.on_each(work if self.rank == 0 else lambda: None)
        return cast(T, first)

    def add_up(self, tensor: torch.Tensor) -> None:
        """Replace a tensor's values by their sum over all ranks."""
        if self.count > 1:
            dist.all_reduce(tensor)


def rank_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def join_ranks(device: torch.device) -> Ranks:
    """Connect to the other ranks, if there are any. The connection lasts until exit."""
    if rank_count() == 1:
        return Ranks()
    if not dist.is_initialized():
        # The timeout is long, as one rank may hash or copy a whole data set while the others wait.
        backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, timeout=timedelta(hours=6))
        atexit.register(dist.destroy_process_group)
    return Ranks(dist.get_rank(), dist.get_world_size())
