"""The gender direction and the debiasers."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from synthetic_embeddings import SYNTHETIC_VECTORS, TRUE_DIRECTION, read_word2vec_binary, write_synthetic_vectors

import bias
from bias.context import AuditContext
from bias.debiasers import METHODS, run_debiaser
from bias.debiasers.soft import compute_soft_transform
from bias.lexicons.lexicon import load_builtin_lexicon
from legalturk.errors import UserError

ENGLISH_LEXICON = load_builtin_lexicon("en")
UNLISTED_PAIRS = [("gal", "guy"), ("lass", "lad"), ("Mary", "John"), ("sorority", "fraternity"), ("doe", "buck")]
FEMALE_AXIS = np.eye(100)[0]


def build_pair_vectors(pairs):
    rng, vectors = np.random.default_rng(0), {}
    for female, male in pairs:
        center = rng.normal(size=100)
        vectors |= {female: center + 3 * FEMALE_AXIS + rng.normal(0, 0.1, 100), male: center - 3 * FEMALE_AXIS}
    return bias.Vectors.of(list(vectors), list(vectors.values()))


def compute_direction_from_list(vectors, pairs):
    Path("lists").mkdir(exist_ok=True)
    Path("lists/definitional_pairs.txt").write_text("".join(f"{first},{second}\n" for first, second in pairs))
    return bias.gender_direction(vectors, bias.lexicon_for(vectors, "lists", "en"))


def test_true_direction_is_recovered_with_female_positive():
    reversed_pairs = tuple(pair[::-1] for pair in ENGLISH_LEXICON.definitional_pairs)
    reversed_lexicon = replace(ENGLISH_LEXICON, definitional_pairs=reversed_pairs)
    words = [word for word in SYNTHETIC_VECTORS.words if word != "she"]
    vectors_without_pronoun = bias.Vectors.of(words, [SYNTHETIC_VECTORS[word] for word in words])
    assert bias.gender_direction(SYNTHETIC_VECTORS, ENGLISH_LEXICON) @ TRUE_DIRECTION > 0.99
    assert bias.gender_direction(SYNTHETIC_VECTORS, reversed_lexicon) @ TRUE_DIRECTION > 0.99
    assert bias.gender_direction(vectors_without_pronoun, reversed_lexicon) @ TRUE_DIRECTION > 0.99
    negated_vectors = bias.Vectors.of(SYNTHETIC_VECTORS.words, -SYNTHETIC_VECTORS.matrix)
    assert bias.gender_direction(negated_vectors) @ TRUE_DIRECTION < -0.99


@given(st.lists(st.sampled_from([1, -1]), min_size=6, max_size=6), st.booleans())
def test_female_is_positive_for_any_order_within_pairs(steps, has_listed_pair):
    pairs = [*UNLISTED_PAIRS, ("woman", "man")]
    vectors = build_pair_vectors(pairs)
    reordered_pairs = [pair[::step] for pair, step in zip(pairs, steps, strict=True)]
    assert compute_direction_from_list(vectors, reordered_pairs[: 5 + has_listed_pair]) @ FEMALE_AXIS > 0.95


def test_pairs_without_a_reference_require_a_declared_order():
    vectors, male_first_pairs = build_pair_vectors(UNLISTED_PAIRS), [pair[::-1] for pair in UNLISTED_PAIRS]
    with pytest.raises(UserError, match='"guy, gal" cannot be determined'):
        compute_direction_from_list(vectors, male_first_pairs)
    assert compute_direction_from_list(vectors, [("male", "female"), *male_first_pairs]) @ FEMALE_AXIS > 0.95
    assert compute_direction_from_list(vectors, [("female", "male"), *UNLISTED_PAIRS]) @ FEMALE_AXIS > 0.95


def test_custom_pairs_define_the_axis_even_if_the_vocabulary_has_pronouns():
    lexicon = replace(ENGLISH_LEXICON, definitional_pairs=(("judge", "nurse"), ("cook", "clerk")))
    direction = AuditContext(SYNTHETIC_VECTORS, lexicon).direction
    assert np.array_equal(direction.axis, direction.principal) and direction.anchor_pair == ("judge", "nurse")


def test_turkish_vectors_use_the_turkish_lexicon_and_equalize_inflected_pairs():
    lexicon, rng, direction = load_builtin_lexicon("tr"), np.random.default_rng(0), np.eye(30)[0]
    vectors_by_word = {word: rng.normal(size=30) for word in lexicon.evaluation_words}
    for female, male in (*lexicon.definitional_pairs, ("annesine", "babasına")):
        center = rng.normal(size=30) + 3 * np.eye(30)[1]
        vectors_by_word |= {female: center + 2 * direction + rng.normal(0, 0.2, 30), male: center - 2 * direction}
    vectors = bias.Vectors.of(list(vectors_by_word), list(vectors_by_word.values()))
    assert bias.lexicon_for(vectors).language == "tr" and bias.gender_direction(vectors) @ direction > 0.95
    debiased = bias.debias(vectors)
    assert debiased["hemşire"] @ (debiased["annesine"] - debiased["babasına"]) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_debiaser_preserves_vocabulary_and_definitional_gender(bias_command, method):
    source = write_synthetic_vectors(max_words=1200)
    bias_command("debias", source, "--out", "fair/a.bin", "--method", method)
    before, after = read_word2vec_binary(source), read_word2vec_binary("fair/a.bin")
    assert list(after) == list(before)
    assert np.linalg.norm(list(after.values()), axis=1) == pytest.approx(1, abs=1e-5)
    bias_before, bias_after = (
        np.mean([abs(vectors[word] @ TRUE_DIRECTION) for word in ENGLISH_LEXICON.crimes]) for vectors in (before, after)
    )
    assert bias_after < 0.3 * bias_before
    query = after["king"] - after["man"] + after["woman"]
    assert max(after.keys() - {"king", "man", "woman"}, key=lambda word: after[word] @ query) == "queen"
    gap_before, gap_after = ((vectors["mother"] - vectors["father"]) @ TRUE_DIRECTION for vectors in (before, after))
    assert gap_after > 0.9 * gap_before


def test_hard_debiasing_matches_the_neutralize_and_equalize_equations():
    gender_specific_words = ("nurse", *(word for pair in ENGLISH_LEXICON.equalize_pairs for word in pair))
    debiased = bias.debias(
        SYNTHETIC_VECTORS, lists=replace(ENGLISH_LEXICON, gender_specific_full=gender_specific_words)
    )
    direction = bias.gender_direction(SYNTHETIC_VECTORS)
    judge, king, queen = (SYNTHETIC_VECTORS[word] for word in ("judge", "king", "queen"))
    residual = judge - judge @ direction * direction
    assert debiased["judge"] == pytest.approx(residual / np.linalg.norm(residual), abs=1e-6)
    midpoint = (king + queen) / 2 - (king + queen) @ direction / 2 * direction
    assert debiased["queen"] == pytest.approx(midpoint + np.sqrt(1 - midpoint @ midpoint) * direction, abs=1e-6)
    assert np.array_equal(debiased["nurse"], SYNTHETIC_VECTORS["nurse"])


def test_soft_transform_matches_numerical_optimization():
    matrix = bias.Vectors.of(list("abcdefghijkl"), np.random.default_rng(0).normal(size=(12, 3))).matrix.astype(float)
    direction, weight = np.array([0.6, 0.8, 0]), 0.5

    def compute_loss(parameters):
        transform = parameters.reshape(3, 3)
        transformed = matrix @ transform.T
        similarity_loss = ((transformed @ transformed.T - matrix @ matrix.T) ** 2).mean()
        return similarity_loss + weight * ((transformed @ transform @ direction) ** 2).mean()

    expected_loss = optimize.minimize(compute_loss, np.eye(3).ravel(), tol=1e-10).fun
    closed_form = compute_soft_transform(matrix.T @ matrix / len(matrix), direction, weight)
    assert compute_loss(closed_form.ravel()) == pytest.approx(expected_loss, rel=1e-5)


def test_half_sibling_debiasing_matches_sklearn_ridge_residual():
    seed_words = [word for word in ENGLISH_LEXICON.gender_specific_seed if word in SYNTHETIC_VECTORS]
    features, target = np.array([SYNTHETIC_VECTORS[word] for word in seed_words]).T, SYNTHETIC_VECTORS["judge"]
    residual = target - Ridge(1, fit_intercept=False).fit(features, target).predict(features)
    debiased = bias.debias(SYNTHETIC_VECTORS, "half-sibling")
    assert debiased["judge"] == pytest.approx(residual / np.linalg.norm(residual), abs=1e-4)


def test_double_hard_debiasing_removes_the_component_that_encodes_indirect_bias():
    context = AuditContext(SYNTHETIC_VECTORS, ENGLISH_LEXICON)
    neutral_indices = context.neutral_indices
    hard, double_hard = (run_debiaser(method, context).matrix[neutral_indices] for method in ("hard", "double-hard"))
    components = PCA(20).fit(SYNTHETIC_VECTORS.matrix[neutral_indices]).components_
    std_ratios = (double_hard @ components.T).std(axis=0) / (hard @ components.T).std(axis=0)
    assert (std_ratios < 0.5).sum() == 1
    indices, is_female = context.select_most_biased(neutral_indices, 500)
    clusters = KMeans(2, n_init=10, random_state=0).fit_predict(double_hard[neutral_indices.searchsorted(indices)])
    assert abs((clusters == is_female).mean() - 0.5) < 0.15


def test_deep_debiasing_reduces_held_out_indirect_bias_that_hard_debiasing_leaves():
    audit = bias.audit(SYNTHETIC_VECTORS, ["hard", "deep"], held_out=True)
    for key, name, maximum in (
        ("clustering", "accuracy", 0.6),
        ("probes", "linear", 0.6),
        ("neighbours", "k_100", 0.4),
    ):
        assert audit[key]["hard"][name].value > 0.7 and audit[key]["deep"][name].value < maximum


def test_debiasers_do_not_fit_on_held_out_words():
    lexicon = replace(ENGLISH_LEXICON, gender_specific_full=ENGLISH_LEXICON.gender_specific_seed)
    context = AuditContext(SYNTHETIC_VECTORS, lexicon, held_out=True)
    assert not set(context.train_indices) & set(context.eval_indices)
    assert abs(len(context.train_indices) - len(context.eval_indices)) <= 1
    perturbed_matrix, unperturbed_indices = SYNTHETIC_VECTORS.matrix.copy(), context.eval_indices[1::2]
    perturbed_matrix[context.eval_indices[::2]] *= -1
    perturbed_context = AuditContext(replace(SYNTHETIC_VECTORS, matrix=perturbed_matrix), lexicon, held_out=True)
    for method in METHODS:
        expected = run_debiaser(method, context).matrix[unperturbed_indices]
        actual = run_debiaser(method, perturbed_context).matrix[unperturbed_indices]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def test_classifier_extends_the_seed_list_but_not_with_evaluation_words():
    gendered_vector = SYNTHETIC_VECTORS["aunt"] + SYNTHETIC_VECTORS["niece"]
    vectors_by_word = {word: SYNTHETIC_VECTORS[word] for word in SYNTHETIC_VECTORS.words if word != "nurse"}
    vectors_by_word |= {"marchioness": gendered_vector, "nurse": gendered_vector}
    vectors = bias.Vectors.of(list(vectors_by_word), list(vectors_by_word.values()))
    debiased = bias.debias(vectors)
    assert np.array_equal(debiased["marchioness"], vectors["marchioness"])
    assert abs(debiased["nurse"] @ bias.gender_direction(vectors)) < 1e-6
