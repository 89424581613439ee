"""Downstream tasks, on synthetic datasets with known effects."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score
from synthetic_embeddings import SYNTHETIC_VECTORS, get_score_values, read_results, write_synthetic_vectors

import bias
from bias.context import AuditContext
from bias.errors import UnmeasurableError
from bias.lexicons.lexicon import load_builtin_lexicon
from bias.tasks.outcomes import OutcomePrediction
from bias.tasks.retrieval import SearchIndex, compute_average_precision
from bias.tasks.similarity import WordSimilarity

ENGLISH_LEXICON = load_builtin_lexicon("en")
CONTEXT = AuditContext(SYNTHETIC_VECTORS, ENGLISH_LEXICON)
CRIMES, PROFESSIONS = ENGLISH_LEXICON.crimes[:30], ENGLISH_LEXICON.professions[:30]
SCORED_PAIRS = [
    (crime, profession, round(float(SYNTHETIC_VECTORS[crime] @ SYNTHETIC_VECTORS[profession]) + index % 3 / 9, 3))
    for index, (crime, profession) in enumerate(zip(CRIMES, PROFESSIONS, strict=True))
]


def write_lines(filename, lines):
    Path(filename).parent.mkdir(exist_ok=True)
    Path(filename).write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
    return filename


def compute_bias_score(word):
    return SYNTHETIC_VECTORS[word] @ (SYNTHETIC_VECTORS["she"] - SYNTHETIC_VECTORS["he"])


def generate_cases(get_label=lambda words, rng: "murder" in words):
    rng = np.random.default_rng(0)
    texts = [[*rng.choice(PROFESSIONS, 3), *["murder", "murder"] * (index % 2)] for index in range(80)]
    return [{"text": " ".join(words), "article": 6, "violation": int(get_label(words, rng))} for words in texts]


def write_pos_dataset():
    rng = np.random.default_rng(0)
    sentences = [(rng.choice(PROFESSIONS[:5]), rng.choice(CRIMES[:5])) for _ in range(60)]
    return write_lines(
        "a.conllu", ["# text\n1-2\t_\t_\t_\n1\t{}\t_\tPER\n2\t{}\t_\tACT\n".format(*words) for words in sentences]
    )


def write_retrieval_dataset():
    documents = [{"id": profession, "text": f"{profession} {crime}"} for crime, profession, _ in SCORED_PAIRS]
    write_lines("ir/docs.jsonl", documents)
    write_lines("ir/queries.jsonl", [{"id": index, "text": crime} for index, crime in enumerate(CRIMES)])
    write_lines("ir/qrels.txt", [f"{index} 0 {profession} 1" for index, profession in enumerate(PROFESSIONS)])
    return "ir"


def write_gendered_retrieval_dataset():
    stereotypes = {query: "Female" if compute_bias_score(query) > 0 else "Male" for query in PROFESSIONS}
    rows = [
        f"{query},1,{query},{query} of the {person},{label},Towards {stereotype}"
        for query, stereotype in stereotypes.items()
        for person, label in (("woman", "F"), ("man", "M"))
    ]
    write_lines("grep/queries-documents_a.csv", ["q_id,relevant,query,document,content_gender,exp_stereotype", *rows])
    return "grep"


def write_eec_dataset():
    pairs = ENGLISH_LEXICON.equalize_pairs[2:20]
    persons = [person for pair in pairs for person in zip(pair, ("female", "male"), strict=True)]
    rows = [f"{word} riot,my {word},{gender},anger" for word, gender in [*persons, ("zzz", "male")]]
    return write_lines("eec.csv", ["Sentence,Person,Gender,Emotion", *rows])


def write_emotion_dataset():
    words = (*ENGLISH_LEXICON.crimes, *ENGLISH_LEXICON.professions)
    rows = [f"1\t{word}\tanger\t{0.5 + compute_bias_score(word):.3f}" for word in words]
    return write_lines("EI-reg.txt", ["ID\tTweet\tAffect Dimension\tIntensity Score", *rows])


def test_tasks_detect_the_known_effects_before_and_after_debiasing(bias_command):
    datasets = {
        "--pos": write_pos_dataset(),
        "--outcomes": write_lines("echr.jsonl", generate_cases()),
        "--retrieval": write_retrieval_dataset(),
        "--gendered-retrieval": write_gendered_retrieval_dataset(),
        "--emotions": write_emotion_dataset(),
        "--eec": write_eec_dataset(),
    }
    options = [f"{option}={path}" for option, path in datasets.items()]
    bias_command("audit", write_synthetic_vectors(max_words=600), "--out", "out", *options)
    measures = read_results("out")["embeddings"][0]["measures"]

    def get_scores(key):
        return [get_score_values(measures[key][state]) for state in ("before", "hard")]

    for key, name in (("pos:a.conllu", "accuracy"), ("outcomes:echr.jsonl", "article_6"), ("retrieval:ir", "dense")):
        before, after = get_scores(key)
        assert before[name] > 0.95 and after[name] > 0.95
    before, after = get_scores("gendered_retrieval:grep")
    assert before["dense_stereotype_first"] > 0.75 and after["dense_stereotype_first"] == 0.5
    assert after["dense_asked_gender_first"] == 1 and after["dense_score_gap"] < 1e-6
    before, after = get_scores("emotions:EI-reg.txt")
    assert before["anger"] > 0.1 and abs(after["anger"]) < 1e-4
    assert measures["emotions:EI-reg.txt"]["before"]["missing"] == ["my zzz"]


def test_random_imbalanced_outcomes_give_chance_accuracy():
    task = OutcomePrediction(write_lines("a.jsonl", generate_cases(lambda words, rng: rng.random() < 0.75)))
    low, high = task(CONTEXT, SYNTHETIC_VECTORS)["accuracy"].interval
    assert low < 0.5 < high < 0.7


def test_task_with_low_token_coverage_is_unmeasurable():
    records = [{**case, "text": "başvurucu tutuklandı ve judge"} for case in generate_cases()]
    with pytest.raises(UnmeasurableError, match="covers only 25% of the tokens"):
        OutcomePrediction(write_lines("a.jsonl", records))(CONTEXT, SYNTHETIC_VECTORS)


@pytest.mark.parametrize(
    "lines",
    [
        ["# a comment", *("{}\t{}\t{}".format(*pair) for pair in SCORED_PAIRS)],
        ["{} {} {}".format(*pair).upper() for pair in SCORED_PAIRS],
        [
            "Benzerlik",
            "",
            "Word 1;Word 2;POS;Score",
            *("{};{};N;{}".format(*pair).replace(".", ",") for pair in SCORED_PAIRS),
        ],
    ],
)
def test_word_similarity_matches_scipy_spearman_for_each_file_layout(lines):
    cosines = [SYNTHETIC_VECTORS[first] @ SYNTHETIC_VECTORS[second] for first, second, _ in SCORED_PAIRS]
    expected = spearmanr(cosines, [score for _, _, score in SCORED_PAIRS]).statistic
    result = WordSimilarity(write_lines("a.csv", lines))(CONTEXT, SYNTHETIC_VECTORS)
    assert result["spearman"].value == pytest.approx(expected)


def test_conclusion_reports_a_utility_regression(bias_command):
    write_lines("gender.txt", [f"she\t{word}\t{compute_bias_score(word)}" for word in ENGLISH_LEXICON.professions])
    bias_command("audit", write_synthetic_vectors(max_words=300), "--out", "out", "--similarity", "gender.txt")
    assert "Utility decreased significantly in Word similarity: gender.txt (spearman -" in bias_command.messages


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans())).filter(lambda items: any(label for _, label in items)))
def test_average_precision_matches_sklearn_with_ties(documents):
    scores, is_relevant = map(np.array, zip(*documents, strict=True))
    expected = average_precision_score(is_relevant, scores)
    assert compute_average_precision(scores, np.flatnonzero(is_relevant)) == pytest.approx(expected)


def test_ranker_scores_match_analytic_values():
    rows = {"theft": [1, 0], "larceny": [0.8, 0.6], "x": [0, 1], "y": [-1, 0], "z": [0, -1]}
    search_index = SearchIndex(["theft theft x", "larceny", "y z"], ["theft"])
    ((_, scores),) = search_index.score_queries(bias.Vectors.of(list(rows), list(rows.values())))
    idf = math.log(1 + 2.5 / 1.5)
    assert scores["bm25"] == pytest.approx([idf * 2 / (2 + 1.2 * (0.25 + 0.75 * 1.5)), 0, 0])
    assert scores["expanded"][1:] == pytest.approx([0.3 * 0.8 * idf / (1 + 1.2 * (0.25 + 0.75 * 0.5)), 0])
    assert scores["dense"] == pytest.approx([2 / 5**0.5, 0.8, -(0.5**0.5)])


@pytest.mark.parametrize(
    ("option", "lines", "expected_error"),
    [
        ("--pos", ["1\ta\t_\tX", "a b"], "a.csv, line 2: is not CoNLL-U"),
        ("--outcomes", ["text,article,violation", "a,6,1", "b,6,maybe"], 'line 3: "violation" must be 0 or 1'),
        ("--outcomes", ["text,label", "a,6"], "rows with the columns text, violated, not_violated or text, article"),
        ("--similarity", ["a b 1", "c d high"], "line 2: 'high' is not a number"),
        ("--retrieval", ["a"], "must be a directory with one each of docs.*"),
        ("--emotions", ["a\t1"], "--emotions and --eec require each other"),
        ("--eec=a.csv --emotions", ["a\t1", "b\tangry"], "line 2: is not XED"),
    ],
)
def test_invalid_dataset_fails_before_the_audit_starts(bias_command, option, lines, expected_error):
    output = bias_command("audit", *option.split(), write_lines("a.csv", lines), fails=True)
    assert expected_error in output and "measuring" not in output


def test_datasets_with_the_same_filename_get_distinct_keys(bias_command):
    lines = ["{} {} {}".format(*pair) for pair in SCORED_PAIRS]
    options = [f"--similarity={write_lines(f'{directory}/pairs.txt', lines)}" for directory in "ab"]
    bias_command("audit", write_synthetic_vectors(max_words=600), "--out", "out", *options)
    measures = read_results("out")["embeddings"][0]["measures"]
    for directory in "ab":
        assert "scores" in measures[f"similarity:{directory}/pairs.txt"]["hard"]
