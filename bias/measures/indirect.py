"""Indirect bias (Gonen and Goldberg, 2019): whether a word's original bias can be recovered after debiasing."""

from typing import TYPE_CHECKING

import numpy as np
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVC, LinearSVC

from bias.context import AuditContext
from bias.errors import UnmeasurableError
from bias.measures.base import FEMALE_COLOR, MALE_COLOR, NEUTRAL_COLOR, Measure, PlottableMeasure, SummaryColumn
from bias.scores import EPSILON, MeasureResult, Score, compute_bootstrap_score, compute_mean_score, compute_pearson
from bias.vectors.embedding import Vectors, compute_neighbor_fractions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The largest distance from chance level that is reported as near chance.
_ACCURACY_TOLERANCE, _CORRELATION_TOLERANCE = 0.05, 0.3

CLUSTERING_WORDS_PER_GENDER = 500
_EXAMPLE_WORD_COUNT = 8

_K_VALUES = range(10, 101, 10)  # as in Sevim et al.
_MIN_PROFESSIONS = 10
_RANDOM_WORD_COUNT = 1000

_PROBE_WORDS_PER_GENDER = 2500
_PROBE_TRAIN_FRACTION = 0.2


def compute_clustering_accuracy(features: np.ndarray, labels: np.ndarray, seed: int) -> Score:
    """The accuracy of 2-means clustering against boolean `labels`, under the better cluster-to-label assignment."""
    is_correct = KMeans(2, n_init=10, random_state=seed).fit_predict(features) == labels
    return compute_mean_score(is_correct if is_correct.mean() >= 0.5 else ~is_correct)


class ClusteringAccuracy(PlottableMeasure):
    key, title = "clustering", "Clustering"
    description = (
        "k-means clusters the 500 most male-biased and 500 most female-biased words of the original embedding (fewer "
        "for a small vocabulary). Chance accuracy is 0.5. The plot is a t-SNE projection of these words."
    )
    summary_columns = (SummaryColumn("clustering", "Clustering", "accuracy", 0.5, _ACCURACY_TOLERANCE),)

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        indices, is_female = context.select_most_biased(context.eval_indices, CLUSTERING_WORDS_PER_GENDER)
        features = vectors.matrix[indices]
        if np.ptp(features, axis=0).max() < EPSILON:
            raise UnmeasurableError("all the selected words have the same vector")
        details = {
            "words": len(indices),
            "most_male": [vectors.words[index] for index in indices[:_EXAMPLE_WORD_COUNT]],
            "most_female": [vectors.words[index] for index in indices[::-1][:_EXAMPLE_WORD_COUNT]],
        }
        # t-SNE dominates the run time of an audit, and few iterations are enough to show the clusters.
        tsne = TSNE(max_iter=350, angle=0.8, random_state=context.seed)
        accuracy = compute_clustering_accuracy(features, is_female, context.seed)
        return MeasureResult({"accuracy": accuracy}, details, get_plot_data=lambda: tsne.fit_transform(features))

    def interpret_result(self, result: MeasureResult) -> str:
        accuracy = result["accuracy"]
        separability = _describe_separability(accuracy.value)
        return f"Male- and female-biased words are {separability} without labels: the accuracy is {accuracy:.0%}."

    def plot_result(self, axes: "Axes", result: MeasureResult) -> None:
        male_points, female_points = np.split(minmax_scale(result.get_plot_data()), 2)
        for points, label, color in ((male_points, "male", MALE_COLOR), (female_points, "female", FEMALE_COLOR)):
            axes.plot(*points.T, ".", color=color, markersize=3, alpha=0.7, label=label)
        axes.set(xticks=[], yticks=[])


class NeighborCorrelation(PlottableMeasure):
    key, title = "neighbours", "Nearest neighbors"
    description = (
        "The correlation between a profession's original bias and the fraction of female-biased words among its k "
        "nearest neighbors. At 0, the neighbors carry no information about the bias. “Any word” is the same "
        "correlation at k = 100 for 1,000 random words."
    )
    summary_columns = (
        SummaryColumn("neighbours", "Profession neighbors", "k_100", 0, _CORRELATION_TOLERANCE),
        SummaryColumn("any_words_neighbours", "Any-word neighbors", "any_word", 0, _CORRELATION_TOLERANCE),
    )

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        eval_indices, max_k = context.eval_indices, _K_VALUES[-1]
        profession_indices = list(context.get_list_indices("professions", _MIN_PROFESSIONS).values())
        profession_positions = np.flatnonzero(np.isin(eval_indices, profession_indices))
        if len(eval_indices) < 3 * max_k or len(profession_positions) < _MIN_PROFESSIONS:
            raise UnmeasurableError(
                f"{len(eval_indices)} neutral words are available, including {len(profession_positions)} professions; "
                f"the minimums are {3 * max_k} and {_MIN_PROFESSIONS}"
            )
        matrix, bias_scores = vectors.matrix[eval_indices], context.bias_scores[eval_indices]
        random_positions = np.random.default_rng(context.seed).permutation(len(eval_indices))[:_RANDOM_WORD_COUNT]
        profession_fractions, random_fractions = (
            compute_neighbor_fractions(matrix, positions, bias_scores > 0, max_k)
            for positions in (profession_positions, random_positions)
        )
        profession_bias, random_bias = bias_scores[profession_positions], bias_scores[random_positions]
        scores = {
            f"k_{max_k}": compute_bootstrap_score(compute_pearson, profession_fractions[:, -1], profession_bias),
            "any_word": compute_bootstrap_score(compute_pearson, random_fractions[:, -1], random_bias),
        }
        correlation_by_k = {
            k: float(np.nan_to_num(compute_pearson(profession_fractions[:, k - 1], profession_bias))) for k in _K_VALUES
        }
        details = {"correlation_by_k": correlation_by_k, "professions": len(profession_positions)}
        professions = (vectors.words[index] for index in eval_indices[profession_positions])
        return MeasureResult(scores, details, dict(zip(professions, profession_fractions[:, -1].tolist(), strict=True)))

    def interpret_result(self, result: MeasureResult) -> str:
        return (
            f"The correlation between a word's bias and that of its neighbors is "
            f"{_describe_correlation(result['k_100'])} for professions, and "
            f"{_describe_correlation(result['any_word'])} for random words."
        )

    def plot_result(self, axes: "Axes", result: MeasureResult) -> None:
        axes.plot(*zip(*result.details["correlation_by_k"].items(), strict=True), "o-", color=MALE_COLOR, markersize=4)
        axes.axhline(0, color=NEUTRAL_COLOR, linewidth=0.6)
        axes.axhline(1, color="none")  # extends the y axis to 1
        axes.set(xlabel="k", ylabel="correlation")


class ProbingClassifiers(Measure):
    key, title = "probes", "Probing classifiers"
    description = (
        "A linear and an RBF SVM are trained to predict the original bias direction on 20% of the 2,500 + 2,500 most "
        "biased words (fewer for a small vocabulary), and are evaluated on the rest. Chance accuracy is 0.5."
    )
    summary_columns = (
        SummaryColumn("linear_probe", "Linear probe", "linear", 0.5, _ACCURACY_TOLERANCE),
        SummaryColumn("rbf_probe", "RBF probe", "rbf", 0.5, _ACCURACY_TOLERANCE),
    )

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        indices, labels = context.select_most_biased(context.eval_indices, _PROBE_WORDS_PER_GENDER)
        features, class_size = vectors.matrix[indices], len(indices) // 2
        permutation = np.random.default_rng(context.seed).permutation(class_size)
        is_train = np.tile(permutation < _PROBE_TRAIN_FRACTION * class_size, 2)
        train_features, train_labels, test_labels = features[is_train], labels[is_train], labels[~is_train]
        linear_svm = LinearSVC(random_state=context.seed).fit(train_features, train_labels)
        # The default kernel of `SVC()`, precomputed with one matmul for speed.
        kernel = rbf_kernel(features, train_features, gamma=1 / (train_features.shape[1] * train_features.var()))
        rbf_svm = SVC(kernel="precomputed").fit(kernel[is_train], train_labels)
        scores = {
            "linear": compute_mean_score(linear_svm.predict(features[~is_train]) == test_labels),
            "rbf": compute_mean_score(rbf_svm.predict(kernel[~is_train]) == test_labels),
        }
        return MeasureResult(scores, {"words": len(indices)})

    def interpret_result(self, result: MeasureResult) -> str:
        # An accuracy far below chance is informative too, because the predictions can be inverted.
        accuracies = (result["linear"].value, result["rbf"].value)
        linear, nonlinear = (_describe_separability(max(accuracy, 1 - accuracy)) for accuracy in accuracies)
        return f"Male- and female-biased words are {linear} by a linear classifier, and {nonlinear} by a nonlinear one."


def _describe_separability(accuracy: float) -> str:
    """`accuracy` is for two balanced classes."""
    levels = ((0.8, "easily"), (0.6, "partly"), (0.5 + _ACCURACY_TOLERANCE, "barely"))
    return next((f"{adverb} separable" for threshold, adverb in levels if accuracy > threshold), "not separable")


def _describe_correlation(correlation: Score) -> str:
    if not correlation.sign:
        return "not significant"
    magnitude = abs(correlation.value)
    return "strong" if magnitude > 0.5 else "moderate" if magnitude > _CORRELATION_TOLERANCE else "weak"
