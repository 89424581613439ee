"""A forward and backward pass replayed as one CUDA graph, so that the GPU does not wait for Python."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from legalturk.models.batch import BatchShape, PackedBatch

LossFunction = Callable[[PackedBatch, Tensor], Tensor]

_LARGE_BATCH_TOKENS = 4096
_GRADIENT_ALIGNMENT = 64  # elements. Fused optimizers vectorize only aligned tensors


@dataclass(frozen=True)
class _CapturedGraph:
    """A graph reads and writes fixed addresses: those of these tensors."""

    graph: torch.cuda.CUDAGraph
    batch: PackedBatch
    loss_weights: Tensor
    loss: Tensor


class GraphedBackward:
    """Acts as `compute_loss(batch, loss_weights).backward()` and returns the loss. It captures a graph per shape.

    The gradients are views of one buffer. Where they are `None`, a replay overwrites it, and otherwise it adds to it.
    """

    def __init__(self, compute_loss: LossFunction, parameters: Iterable[nn.Parameter]) -> None:
        self._compute_loss = compute_loss
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        sizes = [parameter.numel() + -parameter.numel() % _GRADIENT_ALIGNMENT for parameter in self._parameters]
        self._gradient_buffer = self._parameters[0].new_zeros(sum(sizes))
        self._gradients = [
            segment[: parameter.numel()].view_as(parameter)
            for segment, parameter in zip(self._gradient_buffer.split(sizes), self._parameters, strict=True)
        ]
        self._graphs: dict[tuple[BatchShape, bool], _CapturedGraph] = {}
        self._warmed_up_shapes: set[BatchShape] = set()
        self._pool = torch.cuda.graph_pool_handle()  # graphs never overlap, so they can share their working memory
        self._stream = torch.cuda.Stream()

    def __call__(self, batch: PackedBatch, loss_weights: Tensor) -> Tensor:
        accumulate = self._parameters[0].grad is not None
        if batch.shape not in self._warmed_up_shapes:
            self._warm_up(batch.to(loss_weights.device), loss_weights)
        if (batch.shape, accumulate) not in self._graphs:
            self._capture(batch.to(loss_weights.device), loss_weights.clone(), accumulate)

        captured = self._graphs[batch.shape, accumulate]
        for target, source in zip(captured.batch.get_tensors().values(), batch.get_tensors().values(), strict=True):
            target.copy_(source, non_blocking=True)
        captured.loss_weights.copy_(loss_weights)
        captured.graph.replay()
        if not accumulate:
            for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
                parameter.grad = gradient
        return captured.loss.clone()

    def clip_grad_norm(self, max_norm: float) -> Tensor:
        """As `torch.nn.utils.clip_grad_norm_`, without its loops over the parameters."""
        norm = torch.linalg.vector_norm(self._gradient_buffer)
        self._gradient_buffer.mul_((max_norm / (norm + 1e-6)).clamp(max=1))
        return norm

    def _capture(self, batch: PackedBatch, loss_weights: Tensor, accumulate: bool) -> None:
        graph, loss = torch.cuda.CUDAGraph(), loss_weights.new_zeros(())
        # "thread_local" lets the data loader's thread pin memory meanwhile.
        capture = torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local")
        with torch.cuda.stream(self._stream), capture:  # after a failed capture, torch 2.11 does not restore the stream
            self._run_backward(batch, loss_weights, loss, accumulate)
        self._graphs[batch.shape, accumulate] = _CapturedGraph(graph, batch, loss_weights, loss)

    def _warm_up(self, batch: PackedBatch, loss_weights: Tensor) -> None:
        """Compilation and autotuning cannot be captured, so they run first. Gradients and the RNG state are kept."""
        largest = None
        if batch.shape.token_count > _LARGE_BATCH_TOKENS:
            # This pass can reuse neither the graphs' memory pool nor another stream's cached blocks, so it would
            # double the peak. Capturing again is quick.
            largest = self._graphs[max(self._graphs)].batch if self._graphs else None
            torch.cuda.synchronize()
            self._graphs.clear()
            self._pool = torch.cuda.graph_pool_handle()
            torch.cuda.empty_cache()
        self._stream.wait_stream(torch.cuda.current_stream())
        devices = [loss_weights.device] if loss_weights.is_cuda else []
        with torch.cuda.stream(self._stream), torch.random.fork_rng(devices):
            torch.autograd.grad(self._compute_loss(batch, loss_weights), self._parameters)
        torch.cuda.current_stream().wait_stream(self._stream)
        self._warmed_up_shapes.add(batch.shape)
        if largest and largest.shape.token_count > batch.shape.token_count:
            # A smaller graph can reuse the memory blocks of a larger one, but not the reverse.
            self._capture(largest, loss_weights.clone(), accumulate=False)

    def _run_backward(self, batch: PackedBatch, loss_weights: Tensor, loss_output: Tensor, accumulate: bool) -> None:
        loss = self._compute_loss(batch, loss_weights)
        store = torch._foreach_add_ if accumulate else torch._foreach_copy_
        store(self._gradients, torch.autograd.grad(loss, self._parameters))
        loss_output.copy_(loss.detach())


@contextmanager
def forbid_synchronization(device: torch.device) -> Iterator[None]:
    """Raise on an operation that waits for the GPU, and so cannot be captured.

    During a capture it would raise too, but torch 2.11 then leaves its allocator and its RNG in capture mode.
    """
    if device.type != "cuda":
        yield
        return
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # "a prototype feature"
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)
