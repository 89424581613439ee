"""CUDA graphs against eager execution. Without a GPU, a mock replays the pass on the captured tensors."""

from functools import partial

import pytest
import torch
from reference import build_small_bert, make_random_batch
from runs import NARROW, read_losses
from torch.nn.utils import clip_grad_norm_
from transformers import BertForPreTraining

from legalturk.models.execution import ExecutionConfig
from legalturk.training.cuda_graphs import GraphedBackward
from legalturk.training.losses import MaskedLMLoss


@pytest.mark.parametrize(("large_batch", "capture_count"), [(4096, 3), (10, 4)])
def test_replays_read_each_batch_accumulate_and_keep_the_rng_state(
    graphs_on_cpu, monkeypatch, large_batch, capture_count
):
    monkeypatch.setattr("legalturk.training.cuda_graphs._LARGE_BATCH_TOKENS", large_batch)
    shapes = [[9, 20], [30], [9, 20], [9, 20]]

    def train(graphed):
        batches = [
            make_random_batch(lengths, pairs=True, probability=1, seed=seed) for seed, lengths in enumerate(shapes)
        ]
        model = build_small_bert(BertForPreTraining, hidden_dropout_prob=0.2)
        loss_module, optimizer = (
            MaskedLMLoss(model, ExecutionConfig(), 40),
            torch.optim.SGD(model.parameters(), lr=0.01),
        )

        def compute_loss(batch, weights):
            return (loss_module(batch) * weights).sum()

        def run_eagerly(batch, weights):
            (value := compute_loss(batch, weights)).backward()
            return value.detach()

        backward, results = GraphedBackward(compute_loss, loss_module.parameters()) if graphed else run_eagerly, []
        for step, micro_batches in enumerate([batches[:2], batches[2:]]):
            results += [backward(batch, torch.tensor([0.1, 0.5]) / (step + 1)) for batch in micro_batches]
            clip = backward.clip_grad_norm if graphed else partial(clip_grad_norm_, model.parameters())
            results.append(clip([0.5, 1e6][step]))
            optimizer.step()
            model.zero_grad()
        return results, model.state_dict()

    torch.testing.assert_close(train(graphed=True), train(graphed=False))
    assert len(graphs_on_cpu.graphs) == capture_count


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize("compiled", ["false", "true"])
def test_cuda_graphs_train_as_eager_execution_does(pretrain, recipe, compiled):
    common = [*NARROW[:3], "objective=sop", f"recipe={recipe}", "recipe.dropout=0", "trainer.max_steps=12"]
    common += ["trainer.gradient_accumulation_steps=2"]
    pretrain(*common, "engine.cuda_graphs=false", "engine.compile=false", "output_dir=eager")
    pretrain(*common, "engine.cuda_graphs=true", f"engine.compile={compiled}", "output_dir=graphed")
    assert read_losses("graphed") == pytest.approx(read_losses("eager"), rel=0.01)
