"""The position of a batch in training, from which the data collator seeds its masks.

`Trainer` does not tell a collator the epoch or the step. It does call `set_epoch` on its data loader, and `accelerate`
publishes the loader that is being iterated. This module is the only one that reads that state.
"""

from dataclasses import dataclass
from multiprocessing.context import get_spawning_popen
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch.distributed
from accelerate.state import GradientState
from torch.utils.data import get_worker_info


@dataclass
class _EpochProgress:
    """One iteration over a data loader, as one process sees it."""

    dataset: Any
    epoch: int
    skipped_batch_count: int  # nonzero in the epoch in which training resumes
    collated_batch_count: int = 0


class BatchCounter:
    """Gives each batch a key that no other batch of the training run has, on any rank or worker."""

    def __init__(self) -> None:
        self._call_count = 0
        self._progress_by_loader = WeakKeyDictionary[Any, _EpochProgress]()
        # A loader that is abandoned in mid-epoch stays active. One that predates the collator cannot be using it.
        self._unrelated_loaders = WeakSet({GradientState().active_dataloader} - {None})
        # A worker that is not forked has no process group and no `accelerate` state, so `__reduce__` sends it these.
        self._parent_rank = 0
        self._parent_progress: _EpochProgress | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        state: dict[str, Any] = {"_call_count": self._call_count}
        if get_spawning_popen() is not None:
            state.update(_parent_rank=self._get_rank(), _parent_progress=self._get_progress())
        return type(self), (), state

    def generate_key(self) -> tuple[int, ...]:
        """Return the key of the next batch that this process collates."""
        worker, progress = get_worker_info(), self._get_progress()
        # A worker with another dataset belongs to a plain `DataLoader`, not to the active loader.
        if progress is None or (worker is not None and worker.dataset is not progress.dataset):
            self._call_count += 1
            return self._get_rank(), 0, self._call_count, worker.seed if worker else 0
        # A loader assigns batches to its workers in round-robin order.
        worker_id, worker_count = (worker.id, worker.num_workers) if worker else (0, 1)
        batch_index = progress.skipped_batch_count + progress.collated_batch_count * worker_count + worker_id
        progress.collated_batch_count += 1
        return self._get_rank(), 1, progress.epoch, batch_index

    def _get_rank(self) -> int:
        return torch.distributed.get_rank() if torch.distributed.is_initialized() else self._parent_rank

    def _get_progress(self) -> _EpochProgress | None:
        loader = GradientState().active_dataloader
        if loader is None or loader in self._unrelated_loaders:
            return self._parent_progress
        progress = self._progress_by_loader.get(loader)
        if progress is None or progress.epoch != loader.iteration:
            # `skip_first_batches` wraps one of these samplers. An iterable dataset's skipped batches are collated.
            skipped_batch_count = sum(
                getattr(sampler, "skip_batches", 0) for sampler in (loader.batch_sampler, loader.sampler)
            )
            progress = _EpochProgress(loader.dataset, loader.iteration, skipped_batch_count)
            self._progress_by_loader[loader] = progress
        return progress
