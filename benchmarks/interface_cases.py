"""The inputs, commands and baselines that `interfaces.py` measures."""

import gzip
import json
import random
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from threading import Thread

import finetuning
import pretraining
from bias_speed import expand_vocabulary
from corpus import read_texts, write_parquet, write_tokenizer
from hardware import ALLOCATOR_ENVIRONMENT, PRECISION
from process_metrics import BASELINES_DIRECTORY, REPOSITORY_ROOT, run_python

import bias
from legalturk.annotations.examples import ENTITY_SCHEMA, Example
from legalturk.annotations.formats import read_annotations

OUTPUT_PLACEHOLDER = "{output}"  # in an argument: replaced with a new path for each measurement

_BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
_NER_MODELS = {"BERT-tiny": _BERT_TINY, "mBERT": "google-bert/bert-base-multilingual-cased"}
_FINETUNING_BATCH_SIZE = 16


@dataclass(frozen=True)
class Invocation:
    name: str
    import_code: str  # executed first, so that `main_code` can also be timed without its imports
    main_code: str
    arguments: Sequence[object]
    environment: Mapping[str, str] = field(default_factory=dict)
    interpreter: str | Path = sys.executable


@dataclass(frozen=True)
class InterfaceCase:
    input_description: str
    command: Invocation
    baseline: Invocation | None = None
    reset_state: Callable[[], None] = lambda: None  # called before each measurement


def build_command(command: str, module: str | None, *arguments: object) -> Invocation:
    """`module` is what a user of the equivalent Python API imports."""
    package, *subcommand = command.split()
    main_code = f"from {package}.cli.commands import app; app()"
    return Invocation(f"`{command}`", f"import {module or package}", main_code, [*subcommand, *arguments])


def build_baseline(name: str, script: str | Path, *arguments: object) -> Invocation:
    source = (BASELINES_DIRECTORY / script).read_text(encoding="utf-8")
    return Invocation(name, source, source, arguments)


def _build_trainer_baseline(script: Path, config: str) -> Invocation:
    return replace(build_baseline("Trainer, tuned", script, config), environment=ALLOCATOR_ENVIRONMENT)


class CaseFactory:
    """Each `build_*_cases` method writes a case's inputs just before it yields the case. They share filenames."""

    def __init__(self, data_directory: Path, work_directory: Path, wefe_python: Path | None, small_only: bool) -> None:
        self._turkish_directory, self._english_directory = data_directory / "turkish", data_directory / "bias"
        self._conll_path = self._turkish_directory / "ner/turkish_wiki_ner/train.conll.gz"
        self._work_directory, self._wefe_python, self._small_only = work_directory, wefe_python, small_only

    def build_help_cases(self) -> Iterator[InterfaceCase]:
        for command in ("legalturk", "legalturk pretrain", "bias"):
            yield InterfaceCase("", build_command(f"{command} --help", None))

    def build_text_cases(self) -> Iterator[InterfaceCase]:
        for page_count, filename in self._select_sizes(
            (11, "yonetmelik_genel_aydinlatma.pdf"), (55, "kanun_6446_elektrik_piyasasi.pdf")
        ):
            path = self._turkish_directory / "documents" / filename
            command = build_command("legalturk text", "legalturk.documents.formats", path)
            yield InterfaceCase(f"PDF, {page_count} pages", command, build_baseline("pypdf", "pypdf_text.py", path))
        for document_count in self._select_sizes(2, 1000):
            path = self._write_text("text.txt", "\n\n".join(self._decisions[:document_count]))
            command = build_command("legalturk text --sentences", "legalturk.documents.formats", path)
            yield InterfaceCase(_format_file_size(path), command, build_baseline("spaCy", "spacy_sentences.py", path))

    def build_corpus_cases(self) -> Iterator[InterfaceCase]:
        tokenizer_directory = write_tokenizer(self._acts, self._work_directory / "tokenizer")
        for is_large in self._select_sizes(False, True):
            texts = _read_shuffled(*self._english_directory.glob("legislation/*")) if is_large else self._acts[:15]
            path = write_parquet(texts, self._work_directory / "text.parquet")
            arguments = [tokenizer_directory, path, "--language=en", "--out", OUTPUT_PLACEHOLDER]
            command = build_command("legalturk corpus --tokenizer", "legalturk.corpus.build", *arguments)
            baseline = build_baseline(
                "spaCy, `datasets.map`", "spacy_corpus.py", path, tokenizer_directory, OUTPUT_PLACEHOLDER, "en"
            )
            yield InterfaceCase(f"English acts, {_format_file_size(path)}", command, baseline)

    def build_annotations_cases(self) -> Iterator[InterfaceCase]:
        sentences = gzip.decompress(self._conll_path.read_bytes()).decode().strip().split("\n\n")
        for sentence_count in self._select_sizes(200, len(sentences)):
            path = self._write_text("train.conll", "\n\n".join(sentences[:sentence_count]) + "\n")
            command = build_command("legalturk annotations", "legalturk.annotations.formats", path, "--task=ner")
            baseline = build_baseline("spaCy's converter", "spacy_annotations.py", path)
            yield InterfaceCase(f"{sentence_count:,} sentences", command, baseline)

    def build_pretrain_cases(self) -> Iterator[InterfaceCase]:
        for document_count, max_steps in self._select_sizes((100, 2), (1000, 24)):
            (directory := self._work_directory / f"pretrain-{document_count}").mkdir()
            pretraining.write_inputs(self._write_jsonl(self._decisions[:document_count]), directory)
            case = pretraining.PretrainingCase("small", batch_size=8, untimed_steps=1, max_steps=max_steps)
            overrides = pretraining.build_overrides(pretraining.LEGALTURK, case, directory, OUTPUT_PLACEHOLDER)
            command = build_command(
                "legalturk pretrain", "legalturk.pretraining.run", *overrides, "data.cache_dir=null"
            )
            config = pretraining.build_baseline_config(pretraining.TUNED_TRAINER, case, directory, OUTPUT_PLACEHOLDER)
            config["training_arguments"]["torch_compile"] = False  # the run is too short to amortize compilation
            config["cache_dir"] = OUTPUT_PLACEHOLDER
            baseline = _build_trainer_baseline(pretraining.BASELINE_SCRIPT, json.dumps(config))
            yield InterfaceCase(f"`small`, {max_steps} steps", command, baseline)

    def build_finetune_cases(self) -> Iterator[InterfaceCase]:
        for model_name, example_count in self._select_sizes(("BERT-tiny", 200), ("mBERT", 1500)):
            inputs = ("ner", _NER_MODELS[model_name], self._write_ner_examples(0, example_count))
            validation_path = self._write_ner_examples(example_count, example_count + 10)
            overrides = finetuning.build_overrides(*inputs, validation_path, _FINETUNING_BATCH_SIZE, OUTPUT_PLACEHOLDER)
            command = build_command("legalturk finetune", "legalturk.finetuning.run", *overrides)
            config = finetuning.build_baseline_config(*inputs, _FINETUNING_BATCH_SIZE, OUTPUT_PLACEHOLDER)
            baseline = _build_trainer_baseline(finetuning.BASELINE_SCRIPT, config)
            yield InterfaceCase(f"{model_name}, {example_count:,} sentences", command, baseline)

    def build_predict_cases(self) -> Iterator[InterfaceCase]:
        dtype = "bfloat16" if PRECISION == "bf16" else "auto"
        for model_name, example_count in self._select_sizes(("BERT-tiny", 10), ("mBERT", 1500)):
            run_directory, path = self._ner_runs[model_name], self._write_ner_examples(-example_count, None)
            command = build_command("legalturk predict", "legalturk.prediction.torch_runtime", run_directory, path)
            baseline = build_baseline(
                "`pipeline`, sorted", "pipeline_prediction.py", run_directory / "model", path, dtype
            )
            yield InterfaceCase(f"{model_name}, {example_count:,} sentences", command, baseline)

    def build_export_cases(self) -> Iterator[InterfaceCase]:
        for model_name, run_directory in self._ner_runs.items():
            command = build_command(
                "legalturk export", "legalturk.prediction.onnx_export", run_directory, "--out", OUTPUT_PLACEHOLDER
            )
            baseline = build_baseline(
                "`torch.onnx.export`", "torch_onnx_export.py", run_directory / "model", OUTPUT_PLACEHOLDER
            )
            yield InterfaceCase(model_name, command, baseline)

    def build_push_cases(self) -> Iterator[InterfaceCase]:
        hub_server = runpy.run_path(str(REPOSITORY_ROOT / "tests/hub_server.py"))
        with hub_server["MockHubServer"]() as server:  # listens on the loopback interface
            Thread(target=server.serve_forever, daemon=True).start()
            environment = {"HF_ENDPOINT": server.url, "HF_TOKEN": hub_server["TOKEN"], "HF_HUB_OFFLINE": "0"}
            for model_name, run_directory in self._ner_runs.items():
                command = build_command("legalturk push", "legalturk.hub.repository", run_directory, "local/model")
                baseline = build_baseline("`upload_folder`", "hub_upload.py", run_directory / "model", "local/model")
                yield InterfaceCase(
                    model_name,
                    replace(command, environment=environment),
                    replace(baseline, environment=environment),
                    reset_state=server.repositories.clear,
                )
            server.shutdown()

    def build_study_cases(self) -> Iterator[InterfaceCase]:
        overrides = [
            "objectives=mlm_80_10_10",
            "pretrain.model=tiny",
            "pretrain.tokenizer=train",
            "pretrain.model.vocab_size=4000",
            f"data.path={self._write_jsonl(self._decisions[:100])}",
            f"tasks.ner.data.path={self._write_ner_examples(0, 300)}",
            "finetune.trainer.num_train_epochs=1",
            f"output_dir={OUTPUT_PLACEHOLDER}",
        ]
        for description, seeds in self._select_sizes(("`tiny`, 1 seed", "0"), ("`tiny`, 4 seeds", "0,1,2,3")):
            command = build_command("legalturk study", "legalturk.cli.study", *overrides, f"seeds={seeds}")
            yield InterfaceCase(description, command)

    def build_vectors_cases(self) -> Iterator[InterfaceCase]:
        vectors = bias.load(self._english_directory / "embeddings/w2v_gnews_small.bin")
        lists_directory = self._english_directory / "wordlists/bolukbasi"
        weat_path = self._english_directory / "wordlists/weat/weat_caliskan.json"
        for subcommand, baseline_argument in {"audit": weat_path, "debias": OUTPUT_PLACEHOLDER}.items():
            for vocab_size in self._select_sizes(len(vectors.words), 500_000):
                path = self._work_directory / f"{subcommand}-{vocab_size}.bin"
                bias.save(expand_vocabulary(vectors, vocab_size), path)
                arguments = [path, "--lists", lists_directory, "--out", f"{OUTPUT_PLACEHOLDER}.bin"]
                command = build_command(f"bias {subcommand}", "bias.api", *arguments)
                baseline = build_baseline(
                    "WEFE", "wefe_commands.py", subcommand, path, lists_directory, baseline_argument
                )
                yield InterfaceCase(
                    f"{vocab_size:,} words",
                    command,
                    replace(baseline, interpreter=self._wefe_python) if self._wefe_python else None,
                )

    def build_train_cases(self) -> Iterator[InterfaceCase]:
        for document_count in self._select_sizes(15, 150):
            path = self._write_jsonl(self._acts[:document_count])
            command = build_command("bias train", "bias.word2vec", path, "--out", OUTPUT_PLACEHOLDER)
            baseline = build_baseline("gensim", "gensim_word2vec.py", path, OUTPUT_PLACEHOLDER)
            yield InterfaceCase(_format_file_size(path), command, baseline)

    def build_probe_cases(self) -> Iterator[InterfaceCase]:
        templates_path = self._english_directory / "templates/bec-cri.tsv"
        for model_name, model in self._select_sizes(
            ("BERT-tiny", _BERT_TINY), ("BERT-base", "google-bert/bert-base-uncased")
        ):
            arguments = [model, "--templates", templates_path, "--out", OUTPUT_PLACEHOLDER]
            command = build_command("bias probe", "bias.language_models.probing", *arguments)
            baseline = build_baseline("`pipeline`, sorted", "pipeline_probe.py", model, templates_path)
            yield InterfaceCase(f"{model_name}, BEC-Cri", command, baseline)

    def build_mitigate_cases(self) -> Iterator[InterfaceCase]:
        judgments = _read_shuffled(self._english_directory / "echr/hudoc_art3_5_6_8.jsonl.gz")
        for document_count in self._select_sizes(60, 300):
            path = self._write_jsonl(judgments[:document_count])
            arguments = [_BERT_TINY, path, "--out", OUTPUT_PLACEHOLDER]
            command = build_command("bias mitigate", "bias.language_models.mitigation", *arguments)
            yield InterfaceCase(f"BERT-tiny, {_format_file_size(path)}", command)

    def _select_sizes[Size](self, small: Size, large: Size) -> list[Size]:
        return [small] if self._small_only else [small, large]

    @cached_property
    def _decisions(self) -> list[str]:
        return _read_shuffled(self._turkish_directory / "multilabel/yargitay_offences.jsonl.gz")

    @cached_property
    def _acts(self) -> list[str]:
        return _read_shuffled(self._english_directory / "legislation/ireland_acts.jsonl.gz")

    @cached_property
    def _ner_examples(self) -> Sequence[Example]:
        return read_annotations(self._conll_path, ENTITY_SCHEMA).examples

    @cached_property
    def _ner_runs(self) -> dict[str, Path]:
        """Run directories by model name. The models are fine-tuned just enough to predict entities."""
        run_directories = {name: self._work_directory / name for name in self._select_sizes(*_NER_MODELS)}
        split_paths = self._write_ner_examples(0, 400), self._write_ner_examples(400, 410)
        for name, run_directory in run_directories.items():
            overrides = finetuning.build_overrides("ner", _NER_MODELS[name], *split_paths, 8, str(run_directory))
            run_python(finetuning.TRAIN_SCRIPT, *overrides)
        return run_directories

    def _write_ner_examples(self, start: int, end: int | None) -> Path:
        path = self._work_directory / f"ner-{start}-{end}.jsonl"
        return finetuning.write_examples(self._ner_examples[start:end], ENTITY_SCHEMA, path)

    def _write_jsonl(self, texts: Sequence[str]) -> Path:
        lines = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
        return self._write_text("texts.jsonl", "".join(lines))

    def _write_text(self, filename: str, text: str) -> Path:
        (path := self._work_directory / filename).write_text(text, encoding="utf-8")
        return path


CASE_GROUPS: dict[str, Callable[[CaseFactory], Iterator[InterfaceCase]]] = {
    "help": CaseFactory.build_help_cases,
    "text": CaseFactory.build_text_cases,
    "corpus": CaseFactory.build_corpus_cases,
    "annotations": CaseFactory.build_annotations_cases,
    "pretrain": CaseFactory.build_pretrain_cases,
    "finetune": CaseFactory.build_finetune_cases,
    "predict": CaseFactory.build_predict_cases,
    "export": CaseFactory.build_export_cases,
    "push": CaseFactory.build_push_cases,
    "study": CaseFactory.build_study_cases,
    "vectors": CaseFactory.build_vectors_cases,
    "train": CaseFactory.build_train_cases,
    "probe": CaseFactory.build_probe_cases,
    "mitigate": CaseFactory.build_mitigate_cases,
}
WEFE_GROUP = "vectors"


def _read_shuffled(*paths: Path) -> list[str]:
    texts = read_texts(paths)
    return random.Random(0).sample(texts, len(texts))


def _format_file_size(path: Path) -> str:
    return f"{path.stat().st_size / 1e6:.2g} MB"
