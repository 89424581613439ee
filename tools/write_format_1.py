"""Write the fixtures of tests/test_format_1.py with the commands of release 0.1.0 (commit 1d8bf6a).

    git worktree add ../release 1d8bf6a
    PYTHONPATH=../release python tools/write_format_1.py tests/format_1

`stored/` is a working directory as the release leaves it. `expected/` has the release's results, and `commands.json`
the arguments that produced both. All commands run in this process, on relative paths.
"""

import io
import json
import os
import random
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any
from unittest.mock import patch

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer import DEFAULT_CALLBACKS

TASKS = ("ner", "multilabel", "singlelabel")
ENTITIES = {"LOC": ["Ankara", "İzmir"], "ORG": ["Yargıtay", "Danıştay"]}
LABEL_KEYWORDS = {"Fesih": "feshedilir", "Ceza": "cezası", "İhtar": "ihtarname"}
NEUTRAL_WORDS = "dava taraflar sözleşme bedel süresi içinde karar".split()

ON_CPU = ["trainer.use_cpu=true", "trainer.bf16=false"]
MODEL = ["model=tiny", "model.hidden_size=8", "model.intermediate_size=16", "model.num_hidden_layers=1"]
MODEL += ["model.max_position_embeddings=32", "model.vocab_size=200", "tokenizer=train", "tokens_per_step=256"]
FOUR_STEPS = ["trainer.max_steps=4", "trainer.save_steps=2", *ON_CPU]
PRETRAIN = [*MODEL, *FOUR_STEPS, "data.cache_dir=cache"]
CONVERGE = ["trainer.learning_rate=2e-2", "recipe.head_rate_factor=1", "recipe.keep_best=false"]
CONVERGE += ["recipe.freeze_embeddings=false", "trainer.save_strategy=no", "trainer.logging_steps=50", *ON_CPU]

COMMANDS = {
    "corpus": ["corpus", "documents.jsonl", "--out", "corpus", "--workers", "1"],
    "pretrain_corpus": ["pretrain", *PRETRAIN, "data.path=corpus", "objective=sop", "recipe.dropout=0.1"],
    "pretrain_documents": ["pretrain", *PRETRAIN, "data.path=documents.jsonl", "objective=mlm_tfidf20"],
    "pretrain_continued": [
        "pretrain",
        *FOUR_STEPS,
        "data.path=corpus",
        "data.cache_dir=cache",
        "model.init_from=encoder",
    ],
    "finetune_ner": ["finetune", *FOUR_STEPS, "task=ner", "data.path=ner.jsonl", "model.init_from=encoder"],
    "finetune_multilabel": [
        *("finetune", *FOUR_STEPS, "task=multilabel", "data.path=multilabel.jsonl", "model.init_from=encoder"),
    ],
    "study": [
        *("study", "data.path=documents.jsonl", "data.cache_dir=cache", "output_dir=study", "workers=1"),
        "tasks.multilabel.data.path=multilabel.jsonl",
        *("objectives=sop", "seeds=0,1", "sizes=50%,all", "finetune.trainer.max_steps=60"),
        *(f"pretrain.{override}" for override in PRETRAIN),
        *(f"finetune.{override}" for override in CONVERGE),
    ],
    "audit": ["audit", "vectors.txt", "--out", "audit", "--method", "hard"],
}
COMMANDS["study_extended"] = [*COMMANDS["study"], "seeds=0,1,2", "grow=[]"]
COMMANDS["study_baseline"] = [*COMMANDS["study"], "seeds=0", "grow=[]", "baselines=encoder"]
RESUMABLE_RUNS = [name for name in COMMANDS if name.startswith(("pretrain_", "finetune_"))]


class SigtermCallback(TrainerCallback):
    """Sends SIGTERM during step 2, as a scheduler would."""

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.global_step == 1:
            signal.raise_signal(signal.SIGTERM)


@contextmanager
def interrupt_training() -> Iterator[None]:
    callbacks = [*DEFAULT_CALLBACKS, SigtermCallback]
    with patch("transformers.trainer.DEFAULT_CALLBACKS", callbacks), suppress(SystemExit, KeyboardInterrupt):
        yield


def run_command(*arguments: str, package: str = "legalturk") -> str:
    """Run a command of the release and return its standard output."""
    with redirect_stdout(io.TextIOWrapper(buffer := io.BytesIO(), encoding="utf-8", write_through=True)):
        import_module(f"{package}.cli.commands").app(list(arguments), standalone_mode=False)
        return buffer.getvalue().decode()


def write_jsonl(path: str, records: list[dict[str, Any]]) -> None:
    Path(path).write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def make_record(task: str, rng: random.Random) -> dict[str, Any]:
    prefix, suffix = (" ".join(rng.choices(NEUTRAL_WORDS, k=2)) for _ in range(2))
    if task == "ner":
        label = rng.choice(list(ENTITIES))
        name, start = rng.choice(ENTITIES[label]), len(f"Bu {prefix} ")
        return {"text": f"Bu {prefix} {name} {suffix}.", "label": [[start, start + len(name), label]]}
    labels = sorted(rng.sample(list(LABEL_KEYWORDS), rng.randint(1, 2) if task == "multilabel" else 1))
    text = f"Bu {prefix} {' '.join(LABEL_KEYWORDS[label] for label in labels)} {suffix}."
    return {"text": text, "labels": labels} if task == "multilabel" else {"text": text, "label": labels[0]}


def write_inputs() -> None:
    rng = random.Random(0)
    sample = (files("legalturk") / "pretraining/sample.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"] for line in sample[:10]]
    # Later releases mask this account number, so they cannot rebuild the cached corpus from the documents.
    texts[0] += "\n\nBedel, hesap numarası 4417 2093 olan hesaba süresi içinde yatırılır."
    write_jsonl("documents.jsonl", [{"text": text} for text in texts])
    for task in TASKS:
        write_jsonl(f"{task}.jsonl", [make_record(task, rng) for _ in range(80)])
    write_jsonl("unlabeled.jsonl", [{"text": make_record(task, rng)["text"]} for task in TASKS * 2])
    lexicon_directory = Path(str(files("bias") / "lexicons/en"))
    text = " ".join(path.read_text() for path in sorted(lexicon_directory.iterdir()))
    words = sorted({word for word in "".join(c if c.isalpha() else " " for c in text).split() if word.islower()})
    vectors = [" ".join([word, *(f"{rng.gauss():.2f}" for _ in range(12))]) for word in words]
    Path("vectors.txt").write_text("\n".join([f"{len(words)} 12", *vectors, ""]))


def write_models(expected: Path) -> None:
    run_command(*COMMANDS["pretrain_corpus"], "model.hidden_size=16", "objective=mlm_80_10_10", "output_dir=encoder")
    shutil.rmtree("encoder/checkpoints")
    for task in TASKS:
        data = [f"task={task}", f"data.path={task}.jsonl", "model.init_from=encoder"]
        run_command("finetune", *data, *CONVERGE, "trainer.max_steps=200", f"output_dir={task}")
    run_command("export", "ner", "--out", "onnx")
    for model in (*TASKS, "onnx"):
        predictions = run_command("predict", model, "unlabeled.jsonl", "--device", "cpu", "--fp32")
        (expected / f"{model}.jsonl").write_text(predictions)


def write_interrupted_runs(expected: Path) -> None:
    for name in RESUMABLE_RUNS:
        run_command(*COMMANDS[name], "output_dir=uninterrupted")
        shutil.copy("uninterrupted/metrics.json", expected / f"{name}.json")
        shutil.copy("uninterrupted/model/model.safetensors", expected / f"{name}.safetensors")
        shutil.rmtree("uninterrupted")
        with interrupt_training():
            run_command(*COMMANDS[name], f"output_dir={name}")


def write_study(expected: Path) -> None:
    """Write a finished study, plus a third seed that is interrupted during pre-training."""
    # These are private names of the release. Trials run in this process, so that SigtermCallback applies.
    launching, run_cell = (
        import_module(".launching", "legalturk.cli"),
        import_module(".study_cell", "legalturk.cli").run_cell,
    )
    with patch.object(launching, "_run", lambda cell, _: run_cell(Path(cell.folder))):
        (expected / "study_baseline.json").write_text(run_command(*COMMANDS["study_baseline"]))
        run_command(*COMMANDS["study"])
        Path("study").rename("finished")
        shutil.copytree("finished", "study")
        (expected / "study_extended.json").write_text(run_command(*COMMANDS["study_extended"]))
    shutil.rmtree("study")
    Path("finished").rename("study")

    def interrupt_cells(cells: list[Any], workers: int) -> bool:
        with interrupt_training():
            run_cell(Path(cells[0].folder))
        raise KeyboardInterrupt

    with patch.object(launching, "_locally", interrupt_cells), suppress(SystemExit, KeyboardInterrupt):
        run_command(*COMMANDS["study_extended"])


def write_fixtures(output_directory: Path) -> None:
    expected = output_directory / "expected"
    expected.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        write_inputs()
        run_command(*COMMANDS["corpus"])
        write_models(expected)
        write_interrupted_runs(expected)
        write_study(expected)
        run_command(*COMMANDS["audit"], package="bias")
        # No command reads a run's report, and the reports would be half of the fixtures' size.
        for config in Path().rglob("config.yaml"):
            config.with_name("report.html").unlink(missing_ok=True)
        shutil.copytree(".", output_directory / "stored", ignore=shutil.ignore_patterns("*.lock"))
    (output_directory / "commands.json").write_text(json.dumps(COMMANDS, indent=2) + "\n")
    (output_directory / ".gitattributes").write_text("* -text -diff linguist-generated\n")


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    write_fixtures(Path(sys.argv[1]).resolve())
