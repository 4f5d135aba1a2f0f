"""CUDA graphs. On a GPU this model waits on kernel launches, so a whole step is replayed as one."""

from collections.abc import Callable
from typing import Any

import torch

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.train.inputs.batches import Batch

_MOST_GRAPHS = 32


class GraphedStep:
    """One step, run eagerly the first time a shape is seen, captured the second, then replayed.

    The eager run also compiles and checks the kernels, which a capture could not.

    It holds no reference to the step's owner. In a cycle, its graphs would be freed whenever the
    collector ran, which may be during another run's capture, and that would fail.
    """

    def __init__(self) -> None:
        self._seen: set[torch.Size] = set()
        self._graphs: dict[torch.Size, tuple[Callable[[], None], Batch]] = {}
        self._can_capture = True
        self._pool: Any = None
        self._stream: torch.cuda.Stream | None = None

    def __call__(self, step: Callable[[Batch], None], batch: Batch) -> None:
        shape = batch.targets.shape
        wanted = shape in self._seen and shape not in self._graphs
        if wanted and self._can_capture and len(self._graphs) < _MOST_GRAPHS:
            fixed = batch.map(torch.clone)
            try:
                self._graphs[shape] = self._capture(step, fixed), fixed
            except RuntimeError as error:
                self._give_up(step, batch, error)
                return
        self._seen.add(shape)
        if shape not in self._graphs:
            step(batch)
            return
        replay, fixed = self._graphs[shape]
        for place, tensor in zip(fixed.tensors(), batch.tensors(), strict=True):
            place.copy_(tensor)
        replay()

    def _give_up(self, step: Callable[[Batch], None], batch: Batch, cause: Exception) -> None:
        self._can_capture = False
        self._graphs.clear()  # they draw from the state of the generator that `_capture` replaced
        note(f"A CUDA graph could not be captured, so training goes on eagerly: {cause}")
        try:
            step(batch)
        except RuntimeError as error:
            raise SatError(
                f"The failed capture left the device unusable ({error}). Finished epochs are kept: "
                "run the command again with --no-graphs."
            ) from None

    def _capture(self, step: Callable[[Batch], None], fixed: Batch) -> Callable[[], None]:
        """Capturing runs nothing. The graphs share their memory, as no tensor outlives a step."""
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        generator = torch.cuda.default_generators[stream.device_index]
        before = generator.clone_state()
        # Not torch's shared one: a graph that is freed takes its stream's cuBLAS workspace along,
        # from under any other graph that was captured there (pytorch#193402).
        self._stream = self._stream or torch.cuda.Stream()
        try:
            # "thread_local" lets the reading thread go on pinning memory meanwhile.
            with torch.cuda.graph(
                graph, self._pool, self._stream, capture_error_mode="thread_local"
            ):
                step(fixed)
        except RuntimeError:
            generator.graphsafe_set_state(before)  # or it stays in capture mode and cannot draw
            raise
        finally:
            torch.cuda.set_stream(stream)  # a failed capture leaves its own stream current
        self._pool = graph.pool()
        return graph.replay
