"""The optimizer of a run: parameter groups, and Muon (Jordan et al., 2024) combined with AdamW.

`torch.optim.Muon` takes the same steps, but one matrix at a time and always in bf16, which most CPUs only emulate.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, distributed, nn
from transformers import Trainer

from legalturk.training.arguments import RunArguments

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_ADAMW_RMS = 0.2  # updates are scaled to AdamW's typical size (Liu et al., 2025), so one learning rate serves both


def build_optimizer(
    model: Any, args: RunArguments, decay_names: Collection[str], lr_multipliers: Mapping[str, float]
) -> torch.optim.Optimizer:
    """Build the optimizer of `args`. `decay_names` and `lr_multipliers` refer to `model.named_parameters()`."""
    parameters_by_group: dict[tuple[bool, bool, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            use_muon = args.muon and ".encoder." in name and parameter.ndim == 2
            parameters_by_group[use_muon, name in decay_names, lr_multipliers.get(name, 1)].append(parameter)
    groups = [
        {
            "params": parameters,
            "muon": use_muon,
            "weight_decay": args.weight_decay * has_decay,
            "lr": args.learning_rate * lr_multiplier,
        }
        for (use_muon, has_decay, lr_multiplier), parameters in parameters_by_group.items()
    ]
    optimizer_class, options = Trainer.get_optimizer_cls_and_kwargs(args, model)
    if not args.muon:
        return optimizer_class(groups, **options)
    dtype = torch.bfloat16 if args.mixed_precision == "bf16" else torch.float32
    return MuonWithAdamW(groups, dtype, **{key: options[key] for key in ("lr", "betas", "eps")})


class MuonWithAdamW(torch.optim.AdamW):
    """Parameter groups with `"muon": True` take Muon steps, which are orthogonalized in `dtype`."""

    def __init__(self, groups: Iterable[dict[str, Any]], dtype: torch.dtype, **adamw_options: Any) -> None:
        super().__init__(groups, fused=True, **adamw_options)
        self.dtype = dtype
        self._step_supports_amp_scaling = False  # under fp16, GradScaler must unscale gradients and skip steps

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group.get("muon"):
                matrices_by_shape = defaultdict(list)
                for matrix in group["params"]:
                    if matrix.grad is not None:
                        matrices_by_shape[matrix.shape].append(matrix)
                for matrices in matrices_by_shape.values():
                    self._update_matrices(matrices, group["lr"], group["weight_decay"])
        super().step()

    def _update_matrices(self, matrices: list[Any], lr: float, weight_decay: float) -> None:
        for matrix in matrices:
            if not self.state[matrix]:  # AdamW expects a step count in any state that it loads
                self.state[matrix].update(step=matrix.new_zeros(()), momentum=torch.zeros_like(matrix))
        gradients = [matrix.grad for matrix in matrices]
        momenta = [self.state[matrix]["momentum"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)  # Nesterov
        updates = _orthogonalize_sharded(gradients, self.dtype).to(matrices[0].dtype)

        torch._foreach_mul_(matrices, 1 - lr * weight_decay)
        torch._foreach_add_(matrices, updates.unbind(), alpha=-lr * _ADAMW_RMS * max(matrices[0].shape) ** 0.5)
        for matrix in matrices:
            matrix.grad = None  # so that AdamW skips it


def _orthogonalize_sharded(gradients: list[Tensor], dtype: torch.dtype) -> Tensor:
    """All ranks hold the same gradients, so each orthogonalizes one shard, and the cost falls with the world size."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return _orthogonalize(torch.stack(gradients), dtype)
    world_size = distributed.get_world_size()
    shard_size = math.ceil(len(gradients) / world_size)
    start = shard_size * distributed.get_rank()
    shard_gradients = [gradients[index % len(gradients)] for index in range(start, start + shard_size)]
    shard = _orthogonalize(torch.stack(shard_gradients), dtype)
    shards = [torch.empty_like(shard) for _ in range(world_size)]
    distributed.all_gather(shards, shard)
    return torch.cat(shards)[: len(gradients)]


def _orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of each of `matrices` near 1: [matrices, rows, columns]."""
    is_tall = matrices.size(1) > matrices.size(2)
    matrices = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(dtype)
    wide = matrices.mT if is_tall else matrices
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.mT.contiguous() if is_tall else wide
