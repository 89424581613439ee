"""The report of an audit: its JSON records, summary table and conclusions."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bias.auditing import BEFORE, MEASURES, Audit, MeasureReport, compare_audits
from bias.measures.base import SummaryColumn
from bias.report.output import serialize_results, write_results
from bias.report.plots import render_comparison_plot, render_state_plots
from bias.scores import Score
from legalturk.errors import UserError

AUDIT_REPORT_TYPE = "audit"

_MEASURE_KEYS_BY_COLUMN = {column: measure.key for measure in MEASURES for column in measure.summary_columns}
_DIRECT_COLUMNS = [column for column in _MEASURE_KEYS_BY_COLUMN if column.chance_level is None]
_INDIRECT_COLUMNS = [column for column in _MEASURE_KEYS_BY_COLUMN if column.chance_level is not None]


def write_report(audits: Audit | Sequence[Audit], out: str | Path) -> Path:
    """Write `results.json` and a self-contained `report.html`.

    Args:
        audits: One or more results of `bias.audit`, with distinct names. Those that share a lexicon are compared.
        out: The output directory. An earlier audit in it is replaced, unless its files were modified.

    Returns:
        The path of `report.html`.

    Example:
        >>> report_path = bias.write_report([bias.audit("law2vec.txt"), bias.audit("news.bin")], "audit/")
    """
    audits = [audits] if isinstance(audits, Audit) else audits
    if len({audit.name for audit in audits}) < len(audits):
        raise UserError("Two of the embeddings have the same name. Give each a unique name.")
    comparisons = compare_audits(audits)
    results = {
        "embeddings": [_serialize_audit(audit) for audit in audits],
        "comparisons": [
            {
                "embeddings": comparison.embedding_names,
                "common_words": comparison.common_words,
                "measures": _serialize_reports(comparison.reports, baseline_state=None),
            }
            for comparison in comparisons
        ],
    }
    template_context = {
        "audits": audits,
        "comparisons": comparisons,
        "direct_columns": _DIRECT_COLUMNS,
        "indirect_columns": _INDIRECT_COLUMNS,
        "get_summary_scores": _get_summary_scores,
        "format_conclusion": format_conclusion,
        "group_interpretations": _group_interpretations,
        "render_state_plots": render_state_plots,
        "render_comparison_plot": render_comparison_plot,
    }
    return write_results(out, AUDIT_REPORT_TYPE, results, template_context)


def serialize_summary(audit: Audit) -> dict[str, Any]:
    """Return the summary table as the JSON record that the `audit` command prints."""
    record: dict[str, Any] = {"name": audit.name}
    for state in audit.states:
        scores = _get_summary_scores(audit, state)
        record[state] = {column.json_key: score and round(score.value, 4) for column, score in scores.items()}
    return record


def format_conclusion(audit: Audit, method: str) -> str:
    """Describe the residual bias and the utility after `method`. Only indirect measures count as evidence."""
    is_near_chance = {
        column.title: abs(score.value - column.chance_level) <= column.tolerance
        for column, score in _get_summary_scores(audit, method).items()
        if score and column.chance_level is not None
    }
    if biased_titles := [title for title in is_near_chance if not is_near_chance[title]]:
        conclusion = f"The original bias can still be recovered, according to: {', '.join(biased_titles)}."
    elif is_near_chance:
        conclusion = (
            f"These measures are near chance, which does not rule out residual bias: {', '.join(is_near_chance)}."
        )
    else:
        conclusion = "No indirect measure could be computed, so there is no evidence that the bias was removed."
    if audit.has_direction_warnings and is_near_chance:
        conclusion += " The measured direction may not encode gender: see the warnings."
    return f"{conclusion} {_describe_utility(audit, method)}"


def _describe_utility(audit: Audit, method: str) -> str:
    reports = [report for report in audit.reports.values() if report.measure.is_utility and method in report.results]
    regressions = [
        f"{report.measure.title} ({score_name.replace('_', ' ')} {change:+.3f})"
        for report in reports
        for score_name, change in report.results[method].compute_changes(report.results[BEFORE]).items()
        if change.sign < 0
    ]
    if regressions:
        return f"Utility decreased significantly in {'; '.join(regressions)}."
    if reports:
        return f"Utility did not decrease significantly in any task ({len(reports)} evaluated)."
    return "Utility was not evaluated."


def _get_summary_scores(audit: Audit, state: str) -> dict[SummaryColumn, Score | None]:
    scores = {}
    for column in (*_DIRECT_COLUMNS, *_INDIRECT_COLUMNS):
        result = audit[_MEASURE_KEYS_BY_COLUMN[column]].get(state)
        scores[column] = None if result is None else result.scores.get(column.score_name)
    return scores


def _serialize_audit(audit: Audit) -> dict[str, Any]:
    direction_record = None
    if direction := audit.direction:
        direction_record = {
            "axis": direction.axis_name,
            "pairs": direction.pairs,
            "explained_variance": direction.explained_variance_ratio.tolist(),
            "cosine_to_axis": float(direction.axis @ direction.principal),
            "agreement": direction.pair_agreement.tolist(),
        }
    return {
        "name": audit.name,
        "words": audit.shape[0],
        "dimensions": audit.shape[1],
        "language": audit.lexicon.language,
        "own_lists": audit.lexicon.custom_filenames,
        "seed": audit.seed,
        "held_out": audit.held_out,
        "scored_words": audit.eval_word_count,
        "warnings": audit.warnings,
        "missing": audit.missing_words,
        "direction": direction_record,
        "not_debiased": audit.debiasing_errors,
        "verdicts": {method: format_conclusion(audit, method) for method in audit.states[1:]},
        "measures": _serialize_reports(audit.reports.values(), BEFORE),
        "gender_specific": audit.gender_specific_words,
    }


def _serialize_reports(reports: Iterable[MeasureReport], baseline_state: str | None) -> dict[str, Any]:
    return {
        report.measure.key: serialize_results(report.results, baseline_state)
        | {state: {"refused": reason} for state, reason in report.skip_reasons.items()}
        for report in reports
    }


def _group_interpretations(report: MeasureReport) -> dict[str, list[str]]:
    """Map each distinct interpretation to the states that it applies to."""
    states_by_interpretation: dict[str, list[str]] = {}
    for state, result in report.results.items():
        states_by_interpretation.setdefault(report.measure.interpret_result(result), []).append(state)
    return states_by_interpretation
