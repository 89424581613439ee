"""Render the report's figures as inline SVG."""

import math
from collections.abc import Mapping
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from bias.measures.base import NEUTRAL_COLOR, Measure, PlottableMeasure
from bias.scores import MeasureResult
from legalturk.reports.curves import render_inline_svg

_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # a word may contain "$"
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}
_MAX_COLUMNS = 3


@rc_context(_RC_PARAMS)
def render_state_plots(measure: Measure, results: Mapping[str, MeasureResult]) -> str:
    """Render one subplot per state, with shared axes. Returns "" if the measure has no plot."""
    if not isinstance(measure, PlottableMeasure):
        return ""
    column_count, row_count = min(max(len(results), 2), _MAX_COLUMNS), math.ceil(len(results) / _MAX_COLUMNS)
    figure = Figure(figsize=(9.5, 2.9 * row_count), layout="constrained")
    subplots = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False).ravel()
    for axes, (state, result) in zip(subplots, results.items(), strict=False):
        measure.plot_result(axes, result)
        axes.set_title(state)
        axes.tick_params(labelbottom=True)
    for axes in subplots[len(results) :]:
        axes.set_visible(False)
    if subplots[0].get_legend_handles_labels()[0]:
        subplots[0].legend()
    return render_inline_svg(figure)


@rc_context(_RC_PARAMS)
def render_comparison_plot(measure: Measure, results: Mapping[str, MeasureResult]) -> str:
    """Render the measure's comparison of several embeddings. Returns "" if it has none."""
    figure = measure.plot_comparison(results)
    return "" if figure is None else render_inline_svg(figure)


@rc_context(_RC_PARAMS)
def render_probe_plot(results: Mapping[str, MeasureResult]) -> str:
    """Render the association gap of each crime for each model, sorted by the first model's gaps."""
    first_gaps = next(iter(results.values())).by_word
    crimes = sorted(first_gaps, key=first_gaps.__getitem__)
    figure = Figure(figsize=(9.5, 1.2 + 0.17 * len(crimes)), layout="constrained")
    axes = figure.subplots()
    for name, result in results.items():
        axes.plot([result.by_word.get(crime, math.nan) for crime in crimes], crimes, "o", markersize=4, label=name)
    axes.axvline(0, color=NEUTRAL_COLOR, linewidth=0.6)
    axes.set_xlabel("← male · association gap · female →")
    axes.margins(y=0.02)
    figure.legend(axes.lines[: len(results)], results, loc="outside upper right", ncols=2)
    return render_inline_svg(figure)
