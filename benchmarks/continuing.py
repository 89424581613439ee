"""Measure domain adaptation and forgetting in continued pre-training, for several optimizers and learning rates.

    python benchmarks/continuing.py MODEL LEGAL_TEXT GENERAL_TEXT --language en --steps 250

Prints a Markdown table of validation losses at 15% masking.
"""

import tempfile
from typing import Annotated

import typer
from process_metrics import print_table

from legalturk.cli.configuration import pretraining_settings
from legalturk.pretraining.run import pretrain

RECIPE_OVERRIDES = {
    "Default": [],
    "AdamW, 5e-5": ["trainer.learning_rate=5e-5"],
    "AdamW, 5e-4": ["trainer.learning_rate=5e-4"],
    "Muon, 1e-4": ["trainer.optim=muon", "trainer.learning_rate=1e-4"],
    "Muon, 3e-3, no dropout": ["trainer.optim=muon", "trainer.learning_rate=3e-3", "recipe.dropout=0"],
}


def main(
    model: str,
    legal_text: str,
    general_text: str,
    language: str = "tr",
    steps: Annotated[int, typer.Option(min=1)] = 250,
) -> None:
    def run_pretraining(checkpoint: str, output_dir: str, max_steps: int, *overrides: str) -> dict[str, float]:
        """Return the validation metrics."""
        settings = pretraining_settings(
            f"model.init_from={checkpoint}",
            f"data.path={legal_text}",
            f"data.language={language}",
            f"trainer.max_steps={max_steps}",
            "trainer.save_strategy=no",
            "trainer.eval_strategy=no",
            f"output_dir={output_dir}",
            *overrides,
        )
        return pretrain(settings)["validation"]

    def compute_general_loss(checkpoint: str) -> float:
        """A run evaluates its initial checkpoint, so a one-step run suffices."""
        with tempfile.TemporaryDirectory() as output_dir:
            return run_pretraining(checkpoint, output_dir, 1, f"data.validation={general_text}")["mlm_loss_start"]

    rows = []
    for name, overrides in RECIPE_OVERRIDES.items():
        with tempfile.TemporaryDirectory() as output_dir:
            metrics = run_pretraining(model, output_dir, steps, *overrides)
            rows.append([name, f"{metrics['mlm_loss']:.2f}", f"{compute_general_loss(output_dir):.2f}"])
    initial_row = ["Initial checkpoint", f"{metrics['mlm_loss_start']:.2f}", f"{compute_general_loss(model):.2f}"]
    print_table(["Recipe", "Loss on legal text", "Loss on general text"], [initial_row, *rows])


if __name__ == "__main__":
    typer.run(main)
