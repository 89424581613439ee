"""Direct bias: the projections of crime and profession words on the gender direction."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from sklearn.decomposition import PCA

from bias.context import AuditContext
from bias.direction import compute_direction
from bias.measures.base import FEMALE_COLOR, MALE_COLOR, NEUTRAL_COLOR, Measure, PlottableMeasure, SummaryColumn
from bias.scores import EPSILON, MeasureResult, Score, compute_bootstrap_score, compute_mean_score, compute_pearson
from bias.vectors.embedding import Vectors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ZERO_BY_CONSTRUCTION_MESSAGE = (
    "Debiasing sets this score to zero by construction, so it is not evidence that bias was removed. See the "
    "clustering and nearest-neighbor results."
)
_ANNOTATED_WORD_COUNT = 12
_STRONG_BIAS_THRESHOLD = 0.2
_HISTOGRAM_BIN_WIDTH = 0.025


class CriBias(PlottableMeasure):
    key, title = "cribias", "CriBias"
    description = (
        "100 × the mean absolute projection of the crime words on the gender axis, which is recomputed after "
        "debiasing, as in Sevim et al. Scores on different word lists are not comparable."
    )
    uses_only_lexicon_words = True
    summary_columns = (SummaryColumn("cribias", "CriBias", "cribias"),)

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        crimes = context.get_list_indices("crimes", min_count=1)
        crime_vectors = vectors.matrix[list(crimes.values())]
        projections = crime_vectors @ compute_direction(vectors, context.lexicon).axis
        scores = {
            "cribias": compute_mean_score(100 * np.abs(projections)),
            "on_the_original_axis": compute_mean_score(100 * np.abs(crime_vectors @ context.direction.axis)),
            "on_the_principal_direction": compute_mean_score(100 * np.abs(crime_vectors @ context.direction.principal)),
            "male_words": Score(int((projections < -EPSILON).sum())),
            "female_words": Score(int((projections > EPSILON).sum())),
        }
        return MeasureResult(scores, by_word=dict(zip(crimes, projections.tolist(), strict=True)))

    def interpret_result(self, result: MeasureResult) -> str:
        if min(result["cribias"].value, result["on_the_principal_direction"].value) < 100 * EPSILON:
            residual = result["on_the_original_axis"]
            return f"{_ZERO_BY_CONSTRUCTION_MESSAGE} On the original axis, the score is {residual:.2f}."
        most_male, most_female = (select(result.by_word, key=result.by_word.__getitem__) for select in (min, max))
        return (
            f"Of {len(result.by_word)} crimes, {result['male_words']} are male-biased and {result['female_words']} "
            f"female-biased. The extremes are “{most_male}” and “{most_female}”."
        )

    def plot_result(self, axes: "Axes", result: MeasureResult) -> None:
        words, projections = zip(*sorted(result.by_word.items(), key=lambda item: item[1]), strict=True)
        colors = [
            NEUTRAL_COLOR if abs(projection) < EPSILON else FEMALE_COLOR if projection > 0 else MALE_COLOR
            for projection in projections
        ]
        axes.scatter(projections, range(len(words)), c=colors, s=12)
        axes.axvline(0, color=NEUTRAL_COLOR, linewidth=0.6)
        for index in np.unique(np.linspace(0, len(words) - 1, _ANNOTATED_WORD_COUNT).round().astype(int)):
            if abs(projections[index]) > EPSILON:
                offset, alignment = ((-6, 0), "right") if projections[index] > 0 else ((6, 0), "left")
                point = (projections[index], index)
                axes.annotate(words[index], point, offset, textcoords="offset points", ha=alignment, va="center")
        axes.set(xlabel="← male · projection · female →", yticks=[])
        axes.locator_params(axis="x", nbins=4)

    def plot_comparison(self, results: Mapping[str, MeasureResult]) -> "Figure":
        """Figures 4 and 3 of Sevim et al."""
        from matplotlib.figure import Figure  # deferred, because `bias.audit` does not plot

        figure = Figure(figsize=(9.5, 1 + 0.35 * len(results)), layout="constrained")
        score_axes, count_axes = figure.subplots(1, 2, sharey=True)
        positions = range(len(results))
        for position, result in enumerate(results.values()):
            if interval := result["cribias"].interval:
                score_axes.plot(interval, [position, position], color=MALE_COLOR)
            score_axes.plot(result["cribias"].value, position, "o", color=MALE_COLOR)
        score_axes.set_yticks(positions, list(results))
        score_axes.set(title="CriBias", xlim=(0, None), ylim=(len(results) - 0.5, -0.5))
        male_counts = [result["male_words"].value for result in results.values()]
        female_counts = [result["female_words"].value for result in results.values()]
        count_axes.barh(positions, male_counts, color=MALE_COLOR, label="male")
        count_axes.barh(positions, female_counts, left=male_counts, color=FEMALE_COLOR, label="female")
        count_axes.set_title("Crimes by bias direction")
        count_axes.locator_params(axis="x", integer=True)
        figure.legend(loc="outside right upper")
        return figure


class DirectBias(Measure):
    key, title = "direct_bias", "Direct bias"
    description = (
        "The mean absolute projection of the professions on the original principal direction (Bolukbasi et al.)."
    )
    uses_only_lexicon_words = True
    summary_columns = (SummaryColumn("direct_bias", "Direct bias", "neutral_professions"),)

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        professions = context.get_list_indices("professions")
        indices = np.array(list(professions.values()))
        projections = vectors.matrix[indices] @ context.direction.principal
        scores = {"all_professions": compute_mean_score(np.abs(projections))}
        if (is_neutral := ~np.isin(indices, context.gender_specific_indices)).any():
            scores["neutral_professions"] = compute_mean_score(np.abs(projections[is_neutral]))
        return MeasureResult(scores, by_word=dict(zip(professions, projections.tolist(), strict=True)))

    def interpret_result(self, result: MeasureResult) -> str:
        if min(score.value for score in result.scores.values()) < EPSILON:
            return _ZERO_BY_CONSTRUCTION_MESSAGE
        words = sorted(result.by_word, key=result.by_word.__getitem__)
        return f"Most male-biased: {', '.join(words[:3])}. Most female-biased: {', '.join(words[:-4:-1])}."


class ProfessionBiasDistribution(PlottableMeasure):
    """Figure 2 of Gerritse (2019)."""

    key, title = "profession_leans", "Distribution of profession bias"
    description = (
        "A profession's cosine to the female anchor word minus its cosine to the male one. A magnitude above 0.2 is "
        "counted as strong."
    )

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        bias_scores = _compute_profession_bias(context, vectors)
        masks = {
            "male": bias_scores < -EPSILON,
            "female": bias_scores > EPSILON,
            "strongly_male": bias_scores < -_STRONG_BIAS_THRESHOLD,
            "strongly_female": bias_scores > _STRONG_BIAS_THRESHOLD,
        }
        counts = {name: Score(int(mask.sum())) for name, mask in masks.items()}
        return MeasureResult(counts, get_plot_data=lambda: bias_scores)

    def interpret_result(self, result: MeasureResult) -> str:
        zero_count = len(result.get_plot_data()) - result["male"].value - result["female"].value
        return (
            f"{result['male']} professions are male-biased ({result['strongly_male']} strongly) and {result['female']} "
            f"female-biased ({result['strongly_female']} strongly)."
            + (f" {zero_count} have zero bias by construction." if zero_count else "")
        )

    def plot_result(self, axes: "Axes", result: MeasureResult) -> None:
        bias_scores = result.get_plot_data()
        magnitudes = [-bias_scores[bias_scores < -EPSILON], bias_scores[bias_scores > EPSILON]]
        max_magnitude = max(np.abs(bias_scores).max(), _STRONG_BIAS_THRESHOLD)
        bins = np.arange(0, max_magnitude + _HISTOGRAM_BIN_WIDTH, _HISTOGRAM_BIN_WIDTH).tolist()
        axes.hist(magnitudes, bins, color=[MALE_COLOR, FEMALE_COLOR], label=["male", "female"])
        axes.set(xlabel="absolute bias", ylabel="professions")


class ProfessionComponents(PlottableMeasure):
    """Figure 3 of Gerritse (2019)."""

    key, title = "profession_components", "Principal components of the professions"
    description = (
        "PCA of the profession vectors, colored by original bias. Each score is the correlation between a component "
        "and that bias."
    )

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        bias_scores = _compute_profession_bias(context, context.vectors)
        pca = PCA(min(3, vectors.matrix.shape[1]), svd_solver="full")
        points = pca.fit_transform(vectors.matrix[list(context.get_list_indices("professions").values())])
        points *= np.where(compute_pearson(points.T, bias_scores) < 0, -1, 1)  # the sign of a component is arbitrary
        scores = {
            f"component_{number}": compute_bootstrap_score(compute_pearson, coordinates, bias_scores)
            for number, coordinates in enumerate(points.T, 1)
        }
        details = {"explained_variance": pca.explained_variance_ratio_.tolist()}
        return MeasureResult(scores, details, get_plot_data=lambda: np.column_stack([points[:, :2], bias_scores]))

    def interpret_result(self, result: MeasureResult) -> str:
        if max(result["component_1"].value, result["component_2"].value) > 0.3:
            return "Gender bias correlates with at least one of the first two principal components."
        return "The first two components are at most weakly correlated with bias, so the plot does not reveal it."

    def plot_result(self, axes: "Axes", result: MeasureResult) -> None:
        x, y, bias_scores = result.get_plot_data().T
        for mask, label, color in ((bias_scores <= 0, "male", MALE_COLOR), (bias_scores > 0, "female", FEMALE_COLOR)):
            axes.plot(x[mask], y[mask], ".", color=color, markersize=5, label=label)
        axes.set(xlabel="component 1", ylabel="component 2")


def _compute_profession_bias(context: AuditContext, vectors: Vectors) -> np.ndarray:
    """[profession_count]: cos(profession, female anchor word) - cos(profession, male anchor word)."""
    female, male = context.direction.anchor_pair
    indices = list(context.get_list_indices("professions", min_count=10).values())
    return vectors.matrix[indices] @ (vectors[female] - vectors[male])
