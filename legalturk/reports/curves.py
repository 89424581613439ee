"""Training curves as inline SVG. This module is separate from `rendering` because matplotlib is slow to import."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

type LogHistory = Sequence[Mapping[str, float]]  # `TrainerState.log_history`, with "tokens" in each entry

_PANEL_COLORS = (("#9db4d0", "#1d4e89"), ("#1d4e89", "#b4530a"))


def plot_pretraining_curves(log_history: LogHistory, unigram_entropy: float) -> str:
    """Plot the losses and the validation accuracies. `unigram_entropy` is drawn as the baseline of the MLM loss."""
    has_pair_loss = any("eval_pair_loss" in entry for entry in log_history)
    losses = {"loss": "training (MLM + pair)" if has_pair_loss else "training", "eval_mlm_loss": "validation (MLM)"}
    accuracies = {"eval_mlm_accuracy": "MLM", "eval_pair_accuracy": "sentence pairs"}
    return _plot_panels(log_history, {"Loss (nats)": losses, "Validation accuracy": accuracies}, unigram_entropy)


def plot_finetuning_curves(log_history: LogHistory, metric_titles: Mapping[str, str]) -> str:
    """Plot the losses, and the one or two validation metrics in `metric_titles`."""
    losses = {"loss": "training", "eval_loss": "validation"}
    scores = {f"eval_{name}": title for name, title in metric_titles.items()}
    return _plot_panels(log_history, {"Loss (nats)": losses, "Validation score": scores})


def _plot_panels(
    log_history: LogHistory, panels: Mapping[str, Mapping[str, str]], unigram_entropy: float | None = None
) -> str:
    """`panels` maps the title of each of two panels to its legend labels, by their keys in `log_history`."""
    figure = Figure(figsize=(9.5, 3.4), layout="constrained")
    subplots = figure.subplots(1, 2, width_ratios=[3, 2])
    if unigram_entropy is not None:
        subplots[0].axhline(unigram_entropy, label="unigram entropy", color="#777777", linestyle=":")
    for axes, (title, labels_by_key), colors in zip(subplots, panels.items(), _PANEL_COLORS, strict=True):
        for (key, label), color in zip(labels_by_key.items(), colors, strict=False):
            if points := [(entry["tokens"], entry[key]) for entry in log_history if key in entry]:
                marker = "" if key == "loss" else "o"
                axes.plot(*zip(*points, strict=True), label=label, color=color, marker=marker, markersize=4)
        axes.set_title(title, loc="left")
        axes.set_xlabel("training tokens")
        axes.xaxis.set_major_formatter(EngFormatter())
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
        if axes.lines:
            axes.legend(frameon=False)
    return render_inline_svg(figure)


def render_inline_svg(figure: Figure) -> str:
    """Return the `<svg>` element of `figure`, without an XML declaration or metadata."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    document = buffer.getvalue()
    return document[document.index("<svg") :]
