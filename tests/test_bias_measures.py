"""Bias measures and confidence intervals, against independent implementations."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn.svm import SVC
from synthetic_embeddings import SYNTHETIC_VECTORS, write_synthetic_vectors

import bias
from bias.context import AuditContext
from bias.debiasers import run_debiaser
from bias.errors import UnmeasurableError
from bias.lexicons.lexicon import load_builtin_lexicon
from bias.measures.indirect import ProbingClassifiers
from bias.scores import compute_mean_score


def test_rbf_probe_matches_sklearn_svc():
    context = AuditContext(SYNTHETIC_VECTORS, load_builtin_lexicon("en"))
    debiased = run_debiaser("hard", context)
    indices, labels = context.select_most_biased(context.eval_indices, 2500)
    features, class_size = debiased.matrix[indices], len(indices) // 2
    is_train = np.tile(np.random.default_rng(0).permutation(class_size) < 0.2 * class_size, 2)
    expected = SVC().fit(features[is_train], labels[is_train]).score(features[~is_train], labels[~is_train])
    assert expected < 0.99
    assert ProbingClassifiers()(context, debiased)["rbf"].value == approx(expected, abs=0.002)


@given(st.integers(0, 999), st.integers(2, 6), st.integers(2, 6))
def test_weat_matches_brute_force_enumeration(seed, x_size, y_size):
    vectors = SYNTHETIC_VECTORS
    words = np.random.default_rng(seed).permutation(vectors.words)[: x_size + y_size + 6].tolist()
    targets, a, b = words[6:], words[:3], words[3:6]
    differences = [vectors[first] - vectors[second] for first, second in zip(a, b, strict=True)]
    associations = [np.mean([vectors[word] @ difference for difference in differences]) for word in targets]
    subset_sums = np.array([sum(subset) for subset in combinations(associations, x_size)])
    word_sets = (targets[:x_size], targets[x_size:], a, b)

    result = bias.weat(vectors, *word_sets)
    assert result.is_exact and result.p_value == approx(np.mean(subset_sums >= subset_sums[0]))
    assert result.statistic == approx(2 * subset_sums[0] - sum(associations), abs=1e-6)
    sampled_p_values = [bias.weat(vectors, *word_sets, permutations=5000).p_value for _ in range(2)]
    assert sampled_p_values[0] == sampled_p_values[1] == approx(result.p_value, abs=0.03)


def test_weat_reports_missing_words_and_ignores_rounding_error():
    word_sets = [["judge", "clerk", "zzz"], ["nurse", "cook"], ["he", "man"], ["she", "woman"]]
    assert bias.weat(SYNTHETIC_VECTORS, *word_sets).missing_words == ["zzz"]
    result = bias.weat(bias.debias(SYNTHETIC_VECTORS), *word_sets)
    assert (result.effect_size, result.p_value) == (0, 1)
    with pytest.raises(UnmeasurableError, match=r"has 1 of its 3 words in the vocabulary \(missing: yyy, zzz\)"):
        bias.weat(SYNTHETIC_VECTORS, ["judge", "yyy", "zzz"], *word_sets[1:])


def test_association_measures_match_analytic_values():
    rows = {"she": [1, 0], "her": [1, 0], "he": [0, 1], "his": [0, 1], "a": [1, 0], "b": [0.6, 0.8], "c": [-1, 0]}
    vectors = bias.Vectors.of(list(rows), list(rows.values()))
    female, male, attributes = ["she", "her"], ["he", "his"], list("abc")
    assert bias.rnd(vectors, female, male, attributes).value == approx((0.8**0.5 + 2 - 2 * 2**0.5 - 0.4**0.5) / 3)
    assert bias.ripa(vectors, [("she", "he"), ("her", "his")], attributes).value == approx(-0.2 / 2**0.5 / 3, abs=1e-6)
    assert bias.mac(vectors, attributes, female, male).value == approx(1 - 1.4 / 6)
    assert bias.ect(vectors, female, male, attributes).value == approx(stats.spearmanr([1, 0.6, -1], [0, 0.8, 0])[0])
    assert bias.rnsb(vectors, female, ["a", "b"], ["c", "he"]).value == approx(0, abs=1e-9)
    assert bias.rnsb(vectors, ["she", "he"], ["a", "b"], ["c", "his"]).value > 0.001


def test_bootstrap_intervals_match_t_intervals_for_means_and_paired_differences():
    before = np.random.default_rng(0).normal(size=400)
    after = before + np.random.default_rng(1).normal(0.02, 0.05, 400)
    expected_interval = stats.t.interval(0.95, 399, before.mean(), stats.sem(before))
    assert compute_mean_score(before).interval == approx(expected_interval, abs=0.015)
    change = compute_mean_score(after) - compute_mean_score(before)
    assert change.interval == approx(stats.ttest_rel(after, before).confidence_interval(), abs=0.001)


@pytest.mark.slow
def test_analogy_chain_matches_gensim_most_similar():
    from gensim.models import KeyedVectors

    source = write_synthetic_vectors()
    keyed_vectors = KeyedVectors.load_word2vec_format(source, binary=True)
    chain = ["judge", *bias.analogy_chain(bias.load(source), "judge")]
    for step, (word, next_word) in enumerate(pairwise(chain)):
        positive, negative = ("he", "she") if step % 2 else ("she", "he")
        assert keyed_vectors.most_similar([word, positive], [negative], topn=1)[0][0] == next_word
    assert chain[-1] == chain[-3]
