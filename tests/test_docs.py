"""Runs the commands and Python examples of the manual as they are written, and checks its links and API reference.

Only their size changes: a run takes two steps of a small model, and a local encoder replaces BERTurk.
"""

import ast
import inspect
import logging
import pkgutil
import random
import re
import shlex
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import pvariance

import pytest
from files import DOCUMENTS, lay_out_lines, make_pdf, read_jsonl, write_jsonl
from runs import launch_two_ranks
from synthetic_embeddings import write_synthetic_vectors
from test_bias_training import generate_statutes
from toy_data import make_entity_record, write_records
from transformers import AutoModelForMaskedLM, AutoTokenizer, DataCollatorForLanguageModeling, TrainingArguments

import legalturk as package
from legalturk.cli import configuration, launcher, training
from legalturk.pretraining.settings import PretrainingSettings
from legalturk.tasks import TASKS

ROOT = Path(__file__).parents[1]
README, API_REFERENCE = ROOT / "README.md", ROOT / "docs" / "api.md"
TUTORIAL, ARCHITECTURE = ROOT / "docs" / "tutorial.md", ROOT / "docs" / "architecture.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# docs/architecture.md lists these commands, with the reasons.
SKIPPED_PREFIXES = (
    "accelerate launch --multi_gpu train_pretrain.py",
    "docker ",
    "hf auth ",
    "legalturk study ... hydra/",
    "make ",
    "pip install ",
    "source ",
)
ELLIPSIS_ARGUMENTS = "task=ner data.path=train.conll"  # replaces "..." in a command
SMALL_MODEL_SIZES = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}


def find_code_blocks(page, languages=("bash", "python")):
    """Return (language, code) for each fenced block. `py` marks a signature, which is not executed."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [] if page.name == "benchmarks.md" else [block for block in blocks if block[0] in languages]


@pytest.fixture(scope="module")
def reduce_training(toy_data):
    toy_data.get_trained_run("ner")  # other test modules share this run, so it is trained before the patch
    build_run_settings = configuration.build_run_settings

    def build_small_settings(*arguments):
        settings = build_run_settings(*arguments)
        settings.trainer["max_steps"], settings.tokens_per_step = 2, 512
        if not isinstance(settings, PretrainingSettings):
            if "dbmdz" in settings.model.init_from:
                settings.model = replace(settings.model, init_from=str(toy_data.encoder))
        elif not settings.model.init_from:
            settings.model, settings.tokenizer = replace(settings.model, **SMALL_MODEL_SIZES), "train"
        return settings

    with pytest.MonkeyPatch.context() as patch:
        for module in (configuration, training):
            patch.setattr(module, "build_run_settings", build_small_settings)
        patch.setattr(launcher, "_run_in_subprocess", lambda trial, _: launcher.run_trial(trial.directory))
        yield


def write_conll(filename, seed):
    texts = (make_entity_record(random.Random(f"{seed} {index}"))["text"] for index in range(60))
    sentences = ("".join(f"{word} {'B-Yer' if 'Çorum' in word else 'O'}\n" for word in text.split()) for text in texts)
    Path(filename).write_text("\n".join(sentences))


@pytest.fixture(scope="module")
def input_directory(reduce_training, toy_data, large_corpus, tmp_path_factory):
    """The files and trained runs that the examples refer to."""
    directory = tmp_path_factory.mktemp("inputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for name in ("documents", "theses", "filings", "contracts", "corpus"):
            Path(name).mkdir()
            for index, text in enumerate(DOCUMENTS):
                gendered_sentence = f"Davacı kadın ile {index}. sıradaki erkek mirasçının annesi de dinlendi."
                Path(name, f"{index}.txt").write_text(f"{text}\n\n{gendered_sentence}")
        shutil.copy(large_corpus, "corpus")
        Path("paragraphs.txt").write_text("".join(" ".join(text.split()) + "\n" for text in DOCUMENTS))
        Path("karar.pdf").write_bytes(make_pdf(lay_out_lines("Bu dava Ankara'da karar verildi.")))

        write_conll("train.conll", seed=0)
        write_conll("test.conll", seed=1)
        rows = (f"{record['text']};{'#'.join(record['labels'])}\n" for record in toy_data.records["multilabel"])
        Path("clauses.csv").write_text("text;labels\n" + "".join(rows))

        Path("acts").mkdir()
        write_jsonl("acts/a.jsonl", [text for seed in range(6) for text in generate_statutes(seed)])
        Path("dev.conllu").write_text("1\tjudge\t_\tPER\n2\ttheft\t_\tACT\n\n" * 60)
        for filename in ("news.bin", "law2vec.txt"):
            write_synthetic_vectors(filename, max_words=700)

        package.pretrain(configuration.pretraining_settings("data.path=corpus", "output_dir=runs/pretrained"))
        shutil.copytree("runs/pretrained", "runs/tfidf")  # for docs/bias.md
        shutil.copytree(toy_data.get_trained_run("ner"), "runs/ner")
    return directory


@pytest.fixture
def run_commands(hub, toy_data, legalturk, bias_command, pretrain, finetune):
    """Run each line of a bash block, and fail if it starts with an unknown program."""
    study_overrides = ["objectives=sop", "seeds=0", "workers=1", f"baselines={toy_data.encoder}"]
    runners = {
        "legalturk study": lambda *arguments: legalturk("study", *arguments, *study_overrides),
        "legalturk": legalturk,
        "python -m bias": bias_command,
        "python train_pretrain.py": pretrain,
        "python train_finetune.py": finetune,
        "accelerate launch --multi_gpu --num_processes 2 train_pretrain.py": partial(
            launch_two_ranks, "trainer.max_steps=2"
        ),
    }

    def run_block(block):
        for output_directory in re.findall(r"(?:output_dir=|--out )(runs/\w+|corpus)", block):
            shutil.rmtree(output_directory, ignore_errors=True)  # the block creates it itself
        for line in block.replace("\\\n", "").splitlines():
            if not line.startswith(SKIPPED_PREFIXES):
                program = next(program for program in runners if line.startswith(program))
                arguments = line.removeprefix(program).replace("...", ELLIPSIS_ARGUMENTS).partition(" > ")[0]
                runners[program](*shlex.split(arguments, comments=True))

    return run_block


def build_readme_variables(model_directory):
    """Return the variables that the README's example takes from the reader's script."""
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    return {
        "model": AutoModelForMaskedLM.from_pretrained(model_directory),
        "training_args": TrainingArguments("checkpoints", max_steps=2),
        "dataset": [tokenizer(text, truncation=True, max_length=64) for text in DOCUMENTS],
        "collator": DataCollatorForLanguageModeling(tokenizer),
    }


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, input_directory, run_commands, tmp_path, monkeypatch, capsys, caplog):
    """A page's Python blocks share their variables. Only the tutorial's blocks share their output files."""
    variables = build_readme_variables(input_directory / "runs/pretrained/model") if page == README else {}
    for index, (language, block) in enumerate(find_code_blocks(page)):
        if page != TUTORIAL or index == 0:
            ignore = shutil.ignore_patterns("runs", "corpus") if page == TUTORIAL else None
            monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / str(index), ignore=ignore))
        if language == "bash":
            run_commands(block)
        else:
            monkeypatch.setattr(logging.getLogger("legalturk"), "propagate", True)  # a command disables it
            exec(block, variables)
            capsys.readouterr()
    assert "with padding" not in caplog.text  # no example of PackedTrainer falls back


def test_task_example_trains(finetune, toy_data, monkeypatch):
    ((_, source),) = find_code_blocks(ARCHITECTURE)
    Path("documented_task.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(TASKS, "regression", "documented_task:RegressionTask")
    records = [{"text": record["text"], "score": len(record["labels"])} for record in toy_data.records["multilabel"]]
    write_records(Path("scores.jsonl"), records)
    overrides = ["task=regression", "data.path=scores.jsonl", "output_dir=run"]
    test_metrics = finetune(*toy_data.get_overrides("multilabel", 2), *overrides)["test"]
    target_variance = pvariance(record["score"] for record in read_jsonl("run/splits/test.jsonl"))
    assert test_metrics["r2"] == pytest.approx(1 - test_metrics["loss"] / target_variance, abs=1e-4)


def read_documented_signatures():
    """Return the parameter list of each signature in api.md, by dotted name."""
    source = "".join(block for _, block in find_code_blocks(API_REFERENCE, ["py"]))
    return dict(re.findall(r"^([\w.]+)\((.*?)\)$", source, re.S | re.M))


def test_api_reference_covers_the_public_api():
    documented_names = {name.split(".")[1] for name in read_documented_signatures()} - {"cli"}
    assert documented_names == set(package.__all__)


@pytest.mark.parametrize(("name", "parameters"), read_documented_signatures().items())
def test_api_reference_has_the_real_signatures(name, parameters):
    documented = pkgutil.resolve_name(name)
    if parameters == "...":  # the constructor is inherited
        assert "__init__" not in vars(documented)
        return
    unannotated = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(documented).parameters.values()
        if parameter.name != "self"
    ]
    expected = ast.parse(f"def function{inspect.Signature(unannotated)}: ...")
    assert ast.unparse(ast.parse(f"def function({parameters}): ...")) == ast.unparse(expected)


def test_documented_registries_exist():
    registries = re.findall(r"`([A-Z_]+)`, in `([\w/]+)\.py`", ARCHITECTURE.read_text())
    assert registries
    for name, path in registries:
        module_name = path.removesuffix("/__init__").replace("/", ".")
        assert pkgutil.resolve_name(f"{'' if path.startswith('bias/') else 'legalturk.'}{module_name}:{name}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], path
