"""CPU mocks of the CUDA-only parts of PyTorch, with switches that inject faults."""

import contextlib
from dataclasses import dataclass, field
from itertools import pairwise
from unittest.mock import MagicMock

import torch

from legalturk.training.cuda_graphs import GraphedBackward


@dataclass
class FlashMock:
    dropout_ps: list = field(default_factory=list)  # one per forward call
    raises: bool = False
    score_scale: float = 1.0
    output_scale: float = 1.0
    query_gradient_scale: float = 1.0

    def forward(self, query, key, value, cu_seqlens_q, cu_seqlens_k, max_q, max_k, dropout_p, is_causal, debug):
        if self.raises:
            raise RuntimeError("no kernel image is available for execution on the device")
        assert not is_causal
        self.dropout_ps.append(dropout_p)
        output = torch.full_like(query, torch.nan)
        for queries, keys, weights in self._compute_weights(query, key, cu_seqlens_q, cu_seqlens_k, max_q, max_k):
            output[queries] = self.output_scale * torch.einsum("hqk,khd->qhd", weights, value[keys].float())
        state = torch.zeros(2, dtype=torch.uint64)
        logsumexp = torch.zeros(query.size(1), query.size(0))
        return output, logsumexp, state, state[0].clone(), query.new_zeros(0)

    def backward(self, grad_output, query, key, value, output, _, *layout, **options):
        gradients = [torch.full_like(tensor, torch.nan) for tensor in (query, key, value)]
        grad_output, query, key, value, output = (x.float() for x in (grad_output, query, key, value, output))
        for queries, keys, weights in self._compute_weights(query, key, *layout[:4]):
            grad_weights = torch.einsum("qhd,khd->hqk", grad_output[queries], value[keys])
            # From the rounded output, as in the CUDA kernel, so that the rounding errors are of the same model_class.
            row_sums = (grad_output[queries] * output[queries]).sum(-1).T[..., None]
            grad_scores = weights * (grad_weights - row_sums) / query.size(-1) ** 0.5
            gradients[0][queries] = self.query_gradient_scale * torch.einsum("hqk,khd->qhd", grad_scores, key[keys])
            gradients[1][keys] = torch.einsum("hqk,qhd->khd", grad_scores, query[queries])
            gradients[2][keys] = torch.einsum("hqk,qhd->khd", weights, grad_output[queries])
        return tuple(gradients)

    def _compute_weights(self, query, key, cu_seqlens_q, cu_seqlens_k, max_q, max_k):
        assert cu_seqlens_q.dtype == cu_seqlens_k.dtype == torch.int32
        for (a, b), (c, d) in zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True):
            assert b - a <= max_q and d - c <= max_k and (a == b) == (c == d)
            scores = torch.einsum("qhd,khd->hqk", query[a:b].float(), key[c:d].float()) / query.size(-1) ** 0.5
            yield slice(a, b), slice(c, d), (self.score_scale * scores).softmax(-1)


@contextlib.contextmanager
def mock_flash_attention():
    """Follows the kernel's contract: int32 offsets, a bound on lengths, and garbage outside the sequences."""
    mock = FlashMock()
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name, kernel in {
            "_flash_attention_forward": mock.forward,
            "_flash_attention_backward": mock.backward,
        }.items():
            library.impl(name, torch.autocast("cpu", enabled=False)(kernel), "CPU")
        yield mock


@dataclass
class GraphsMock:
    graphs: list = field(default_factory=list)
    raises: bool = False
    freezes_inputs: bool = False  # a replay ignores the new batch


def mock_cuda_graphs(monkeypatch):
    """A capture computes nothing, and a replay runs the captured call on the captured tensors."""
    mock, run_backward = GraphsMock(), GraphedBackward._run_backward

    def capture(self, batch, *arguments):
        if mock.raises:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        batch = batch._map_tensors(torch.clone) if mock.freezes_inputs else batch
        arguments = (arguments[0].clone(), *arguments[1:]) if mock.freezes_inputs else arguments
        mock.graphs[-1].replay = lambda: run_backward(self, batch, *arguments)

    for name in ("Stream", "stream", "current_stream", "graph_pool_handle", "synchronize", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: MagicMock(**{"__exit__.return_value": False}))
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, *_, **__: contextlib.nullcontext(mock.graphs.append(graph)))
    monkeypatch.setattr(GraphedBackward, "_run_backward", capture)
    return mock
