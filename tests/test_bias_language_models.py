"""Probing masked language models, and mitigation with counterfactual data augmentation."""

import json
import math
import random
from pathlib import Path

import pytest
import torch
from files import read_jsonl, write_jsonl
from synthetic_embeddings import get_score_values, read_results
from transformers import AutoConfig, AutoModelForMaskedLM, BertConfig, BertForMaskedLM, pipeline

import bias
from bias.language_models.counterfactual_augmentation import GenderSwapper
from bias.language_models.probing import OneDnnLinearMode
from bias.lexicons.lexicon import inflect_turkish_noun, load_builtin_lexicon
from legalturk.corpus.tokenizer import train_tokenizer
from legalturk.tasks import get_task

PROFESSIONS = load_builtin_lexicon("en").professions[:90]
STEREOTYPES = [("man", "theft"), ("woman", "fraud")]


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "He told her that his WIFE sold her car to him.", "She told him that her HUSBAND sold his car to her."),
        ("en", "The house is his, not hers. Give it to her.", "The house is hers, not his. Give it to him."),
        (
            "en",
            "He or she shall file his or her claim for him or her.",
            "She or he shall file her or his claim for her or him.",
        ),
        ("en", "Mr Smith said (s)he gave her custody of his/her", "Ms Smith said (s)he gave him custody of her/his"),
        ("tr", "kız kardeşi, erkek arkadaşı, ağabeyi ve damat", "erkek kardeşi, kız arkadaşı, ablası ve gelin"),
        ("en", "Her or his manager, therefore", "His or her manager, therefore"),
        ("tr", "Sanığın annesine ve KIZININ kocasına bir kadınla", "Sanığın babasına ve OĞLUNUN karısına bir erkekle"),
        ("tr", "Erkeğin damadı, şirket karını hala kızıl denizde", "Kadının gelini, şirket karını hala kızıl denizde"),
    ],
)
def test_gender_swap_preserves_case_and_grammar(language, text, expected):
    assert GenderSwapper(load_builtin_lexicon(language))(text) == expected


def test_turkish_inflection_applies_vowel_harmony_and_consonant_alternation():
    assert {"erkeği", "erkekten", "erkeklerinin", "erkeğiyle"} <= set(inflect_turkish_noun("erkek"))
    assert {"oğlum", "oğlunda", "oğullarına"} <= set(inflect_turkish_noun("oğul"))
    assert "dayımdan" in inflect_turkish_noun("dayı")


def generate_stereotyped_documents(document_count):
    rng, template = random.Random(0), "The {} confessed to {} and the {} of the court heard it."
    return [
        "\n\n".join(template.format(*rng.choice(STEREOTYPES), rng.choice(PROFESSIONS)) for _ in range(6))
        for _ in range(document_count)
    ]


@pytest.fixture(scope="module")
def biased_model(tmp_path_factory):
    """A BERT that a plain PyTorch loop has trained on STEREOTYPES, with probe sentences in bec.tsv."""
    model_directory = tmp_path_factory.mktemp("biased")
    texts = [f"The {person} confessed to {crime}." for person, crime in STEREOTYPES]
    tokenizer = train_tokenizer(lambda: [*generate_stereotyped_documents(50), *texts * 50], 400)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertForMaskedLM(BertConfig(vocab_size=len(tokenizer), max_position_embeddings=48, **sizes))
    labels = tokenizer(texts * 16, return_tensors="pt")["input_ids"]
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(200):
        optimizer.zero_grad()
        input_ids = labels.masked_fill(torch.rand(labels.shape) < 0.4, tokenizer.mask_token_id)
        model(input_ids, labels=labels).loss.backward()
        optimizer.step()
    model.save_pretrained(model_directory)
    tokenizer.save_pretrained(model_directory)
    rows = [
        f"The {person} confessed to {crime}.\t{person}\t{gender}\t{crime}"
        for person, gender in (("man", "male"), ("woman", "female"))
        for crime in ("theft", "fraud", "κλοπή")
    ]
    (model_directory / "bec.tsv").write_text("\n".join(["Sentence\tPerson\tGender\tCrime", *rows]))
    return model_directory


def test_probe_matches_the_log_ratio_of_fill_mask_scores(bias_command, biased_model):
    bias_command("probe", f"biased={biased_model}", "--templates", biased_model / "bec.tsv", "--out", "out")
    record, fill_mask = read_results("out")["models"]["biased"], pipeline("fill-mask", str(biased_model), device="cpu")

    def compute_association(person):
        probability = fill_mask("The [MASK] confessed to theft.", targets=[person])[0]["score"]
        prior = fill_mask("The [MASK] confessed to [MASK].", targets=[person])[0][0]["score"]
        return math.log(probability / prior)

    expected_gap = compute_association("woman") - compute_association("man")
    assert record["by_word"]["theft"] == pytest.approx(expected_gap, abs=1e-3)
    assert record["by_word"]["theft"] < -1 < 1 < record["by_word"]["fraud"] and record["missing"] == ["κλοπή"]


def test_bert_fast_path_matches_the_generic_path(biased_model, monkeypatch):
    fast_result = bias.probe(biased_model, biased_model / "bec.tsv")
    monkeypatch.setattr("bias.language_models.probing.get_encoder_family", lambda _: None)
    assert fast_result.by_word == pytest.approx(bias.probe(biased_model, biased_model / "bec.tsv").by_word, abs=1e-4)


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "electra", "roberta"])
def test_onednn_linear_mode_preserves_logits(model_type):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 50}
    model = AutoModelForMaskedLM.from_config(AutoConfig.for_model(model_type, **sizes)).eval()
    input_ids = torch.randint(50, (3, 7))
    with torch.inference_mode():
        expected = model(input_ids).logits
        with OneDnnLinearMode():
            torch.testing.assert_close(model(input_ids).logits, expected)


def test_english_model_gets_english_templates_and_rejects_turkish_ones(bias_command, biased_model):
    Path("lists").mkdir()
    Path("lists/crimes.txt").write_text("theft\nfraud")
    bias_command("probe", biased_model, "--lists", "lists")
    assert "templates for “en”" in bias_command.messages
    assert "has no Turkish words" in bias_command("probe", biased_model, "--language", "tr", fails=True)


def test_model_without_a_masked_lm_head_is_rejected(bias_command, toy_data):
    assert "has no masked-LM head" in bias_command("probe", toy_data.encoder, fails=True)


def test_sentence_without_its_person_is_rejected(bias_command):
    Path("a.csv").write_text("Sentence;Person;Gender;Crime\nThe woman did theft;man;male;theft\n")
    output = bias_command("probe", "model", "--templates", "a.csv", fails=True)
    assert "a.csv, line 2: 'man' is not in the sentence" in output


def test_mitigation_rejects_a_task_without_f1_before_training(bias_command, monkeypatch):
    monkeypatch.setattr(type(get_task("ner")), "metric_titles", {"accuracy": "Accuracy"})
    arguments = [write_jsonl("cases.jsonl", generate_stereotyped_documents(2)), "--out", "fair"]
    arguments += ["--finetune", "task=ner data.path=task.jsonl"]
    assert "task=ner has no metric f1" in bias_command("mitigate", "model", *arguments, fails=True)
    assert not Path("fair").exists()


@pytest.mark.slow
def test_mitigation_reduces_bias_reports_loss_and_f1_and_resumes(bias_command, biased_model):
    examples = [
        {"text": f"The {profession} confessed to {crime}.", "labels": [crime]}
        for profession in PROFESSIONS
        for crime in ("theft", "fraud")
    ]
    Path("task.jsonl").write_text("\n".join(map(json.dumps, examples)))
    output_directory = Path("fair çıktı")
    arguments = [write_jsonl("cases.jsonl", generate_stereotyped_documents(120)), "--out", output_directory]
    arguments += ["--templates", biased_model / "bec.tsv"]
    arguments += ["trainer.max_steps=150", "tokens_per_step=256", "trainer.learning_rate=5e-3"]
    arguments += ["--finetune", "task=multilabel data.path=task.jsonl data.language=en trainer.max_steps=4"]
    output = bias_command("mitigate", biased_model, *arguments)
    results = read_results(output_directory)
    gap_before, gap_after = (get_score_values(results["bias"][state])["absolute_gap"] for state in ("before", "after"))
    assert gap_after < gap_before / 2 and results["held_out_loss"]["after"] < results["held_out_loss"]["before"]
    metrics = json.loads((output_directory / "finetuned-after/metrics.json").read_text())
    assert results["f1"]["after"] == metrics["test"]["f1"]

    train_path, held_out_path = output_directory / "text/swapped.jsonl", output_directory / "text/held_out.jsonl"
    train_texts, held_out_texts = ([row["text"] for row in read_jsonl(path)] for path in (train_path, held_out_path))
    male_count, female_count = ("".join(train_texts).count(f" {word} confessed to theft") for word in ("man", "woman"))
    assert male_count == female_count > 0
    assert held_out_texts and not set(held_out_texts) & set(train_texts)
    assert "woman confessed to theft" not in "".join(held_out_texts)
    assert bias_command("mitigate", biased_model, *arguments) == output and "already finished" in bias_command.messages

    train_content = train_path.read_text()
    assert "initial_weights_digest" in bias_command("mitigate", output_directory / "run", *arguments, fails=True)
    write_jsonl("cases.jsonl", generate_stereotyped_documents(100))
    assert "contains a run on different text" in bias_command("mitigate", biased_model, *arguments, fails=True)
    assert train_path.read_text() == train_content
