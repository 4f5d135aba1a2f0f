"""CUDA graphs. On a GPU this model is limited by kernel launches, so whole steps are replayed."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import torch

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.train.inputs.batches import Batch

T = TypeVar("T")

_MAX_GRAPHS = 64


class _Graph(NamedTuple):
    replay: Callable[[], None]
    batch: Batch  # the CUDA graph's input tensors; each new batch is copied into them
    result: Any  # the CUDA graph's output tensor, if the recorded function returns one


class Graphs:
    """Runs a function of a batch through CUDA graphs, with one graph per batch shape.

    The first batch of a shape runs normally, which also compiles and checks the kernels. That
    cannot be done while a graph is recorded. The second batch records the graph, and later ones
    replay it.

    This class keeps no reference to the functions. That would make a reference cycle, and the
    garbage collector could then free these graphs while another run records one, which would fail.
    """

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, _Graph] = {}
        self._can_capture = True
        self._pool: Any = None
        self._stream: torch.cuda.Stream | None = None

    def __call__(self, work: Callable[[Batch], T], batch: Batch) -> T:
        """Return `work(batch)`. The next call may overwrite the result, as graphs share memory."""
        key = (work.__name__, *(tensor.shape for tensor in batch.tensors()))
        due = key in self._seen and key not in self._graphs
        if due and self._can_capture and len(self._graphs) < _MAX_GRAPHS:
            try:
                self._graphs[key] = self._capture(work, batch.map(torch.clone))
            except RuntimeError as error:
                cause = _first_cause(error)
            if key not in self._graphs:
                # Recording failed. Fall back outside the `except` block, because the exception's
                # traceback keeps the failed step's tensors alive.
                return self._fall_back(work, batch, cause)
        self._seen.add(key)
        if (graph := self._graphs.get(key)) is None:
            return work(batch)
        for place, tensor in zip(graph.batch.tensors(), batch.tensors(), strict=True):
            place.copy_(tensor)
        graph.replay()
        result: T = graph.result
        return result

    def _fall_back(self, work: Callable[[Batch], T], batch: Batch, cause: str) -> T:
        self._can_capture = False
        # The recorded graphs use a random generator state that the failed recording has replaced.
        self._graphs.clear()
        note(
            f"A CUDA graph could not be captured, so training continues without graphs: {cause}",
            every_rank=True,
        )
        try:
            return work(batch)
        except RuntimeError:
            raise SatError(
                f"Capturing a CUDA graph failed ({cause}), and left the GPU unusable. The finished "
                "epochs are saved. Run the command again with --no-graphs."
            ) from None

    def _capture(self, work: Callable[[Batch], Any], batch: Batch) -> _Graph:
        """Record the kernels that `work` launches, without running them."""
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        generator = torch.cuda.default_generators[stream.device_index]
        before = generator.clone_state()
        # Record on a separate CUDA stream instead of torch's shared one. Freeing a graph also frees
        # its stream's cuBLAS workspace, which other graphs recorded on that stream still use
        # (pytorch#193402).
        self._stream = self._stream or torch.cuda.Stream()
        try:
            # "thread_local" lets the data-loading thread keep pinning memory while the CUDA graph
            # is recorded.
            with torch.cuda.graph(
                graph, self._pool, self._stream, capture_error_mode="thread_local"
            ):
                result = work(batch)
        except RuntimeError:
            # After a failed recording, the random generator would otherwise stay in graph-capture
            # mode.
            generator.graphsafe_set_state(before)
            raise
        finally:
            # Restore the CUDA stream, which a failed graph recording does not do.
            torch.cuda.set_stream(stream)
        self._pool = graph.pool()
        return _Graph(graph.replay, batch, result)


def _first_cause(error: BaseException) -> str:
    """Return the first line of the error that made a CUDA graph's recording fail.

    torch raises a second, vaguer error when it ends the failed recording.
    """
    while isinstance(error.__context__, RuntimeError):
        error = error.__context__
    return str(error).strip().partition("\n")[0]
