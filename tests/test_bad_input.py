"""Invalid pre-training input gives a one-line error message, before any directory is created."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from runs import QUICK, SCRIPT
from transformers import BertConfig, BertForMaskedLM, RobertaConfig

from legalturk.corpus.tokenizer import train_tokenizer


@pytest.fixture(scope="module")
def input_directory(documents, tokenizer, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "empty").mkdir()
    (directory / "blank.jsonl").write_text('{"text": " "}\n\n')
    (directory / "one.txt").write_text("\n\n".join(documents))
    (directory / "word.txt").write_text("Karar")
    (directory / "tez.pdf").write_text("%PDF")
    tokenizer.save_pretrained(directory / "words600")
    train_tokenizer(lambda: documents[:12], 300).save_pretrained(directory / "words300")
    for name, vocab_size in [("bert", 600), ("small_bert", 300), ("no_tokenizer", 600)]:
        BertForMaskedLM(BertConfig(vocab_size=vocab_size, hidden_size=12, num_hidden_layers=1)).save_pretrained(
            directory / name
        )
    tokenizer.save_pretrained(directory / "bert")
    tokenizer.save_pretrained(directory / "small_bert")
    RobertaConfig().save_pretrained(directory / "roberta")
    return directory


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("objective=mlm_tfidf30", "objective=mlm_tfidf30 is unknown. Choose from: mlm_80_0_20, mlm_80_10_10,"),
        ("-m objective=nsp,spo", "objective=spo is unknown"),
        ("-m objective.masked=0.8,0.7", "0.7 + 0.1 + 0.1 = 0.9"),
        ("-m trainer.max_steps=1,0", "trainer.max_steps=0 is out of range"),
        ("model=dbmdz/bert-base-turkish-cased", "To load a checkpoint, set model.init_from"),
        ("model.init_from=empty/müşteri", "no such directory"),
        ("objective.pairs=order", "Choose from: nsp, sop"),
        ("engine.attention=sdpa", "Choose from: flash, efficient, loop"),
        ("trainer.metric_for_best_model=f1", "Choose from: loss, mlm_loss, mlm_accuracy"),
        ("objective=nsp,sop", "add -m"),
        ("seed=0,1", "add -m"),
        ("data.pth=x", "Unknown key data.pth. Did you mean data.path?"),
        ("+data.pth=x", "Unknown key data.pth. Did you mean data.path?"),
        ("objectve=nsp", "Unknown key objectve. Did you mean objective?"),
        ("corpus.txt", "Settings are written key=value"),
        ("seed=bir", "seed: Value 'bir'"),
        ("objective.masked=0.9", "0.9 + 0.1 + 0.1 = 1.1"),
        ("objective.masked=1.0 objective.replaced=-0.1", "must be non-negative"),
        ("objective.rate=15", "objective.rate=15.0 must be above 0 and at most 1"),
        ("trainer.max_step=3", "Did you mean trainer.max_steps?"),
        ("trainer.max_steps=many", "must be an integer"),
        ("trainer.learning_rate=-1", "out of range"),
        ("trainer.optim=adam_w", "adam_w is not a valid"),
        ("trainer.per_device_train_batch_size=8", "Use tokens_per_step"),
        ("trainer.torch_compile=true", "Use engine.compile"),
        ("trainer.push_to_hub=true", "Use hub.repo_id"),
        ("trainer.label_smoothing_factor=0.1", "is not supported"),
        ("trainer.report_to=tensorbord", "tensorbord"),
        ("trainer.lr_scheduler_type=cosine_with_min_lr", "min_lr"),
        ("trainer.use_cpu=true engine.attention=flash", "needs an Ampere"),
        ("trainer.use_cpu=true engine.cuda_graphs=true", "needs flash attention"),
        ("data.max_length=513", "exceeds model.max_position_embeddings=512"),
        ("data.language=de", "Choose from: tr, en"),
        ("data.path=<memory>", "Call pretrain(settings, data=...)"),
        ("resume=true", "needs the output_dir"),
        ("data.path=", "data.path= is empty"),
        ("data.path=missing", "missing: no such file or directory"),
        ("data.path=empty", "empty: no text to read"),
        ("data.path=tez.pdf", "Nothing is usable. tez.pdf: is damaged"),
        ("data.path=blank.jsonl tokenizer=train model=tiny", "blank.jsonl, line 1: is empty"),
        ("data.path=word.txt", "word.txt: only a cover page or headings"),
        ("data.path=word.txt data.filter=false tokenizer=train model=tiny", "word.txt: no text is left for validation"),
        ("data.path=one.txt data.abbreviations=none.txt", "none.txt: cannot be read"),
        ("data.path=one.txt tokenizer=train model=tiny objective=nsp", "needs 2 or more documents"),
        ("data.path=one.txt", "dbmdz/bert-base-turkish-cased is not a directory, and cannot be downloaded"),
        ("tokenizer=empty", "tokenizer=empty"),
        ("tokenizer=words600 model.vocab_size=300", "has 600 tokens, but the model has vocab_size=300"),
        ("model.init_from=small_bert", "has 600 tokens, but the model has vocab_size=300"),
        ("model.init_from=bert tokenizer=words300", "tokenizer=words300 is incompatible with model.init_from=bert"),
        ("model.init_from=no_tokenizer tokenizer=words300", "tokenizer=words300 is incompatible"),
        ("model.init_from=bert tokenizer=train", "tokenizer=train is incompatible"),
        ("model.init_from=no_tokenizer", "holds no tokenizer"),
        ("model.init_from=bert model=base", "The checkpoint determines the model size"),
        ("model.init_from=roberta", "(model_type=roberta) is not supported"),
        ("model.init_from=empty", "model.init_from=empty contains no model"),
        ("--resume", "--resume is not an option. Settings are written key=value"),
        ("--data.path=one.txt", "--data.path=one.txt is not an option"),
        ("data=one.txt", "data is a group. Set one of its keys: data.path"),
        ("model.init_from=runs/sop/model", "no such directory"),
        ("output_dir=bert", "is not empty"),
        ("output_dir=one.txt", "is a file"),
    ],
)
def test_invalid_input_gives_an_error_and_creates_no_files(input_directory, get_pretrain_error, arguments, message):
    shutil.copytree(input_directory, ".", dirs_exist_ok=True)
    paths_before = set(Path().rglob("*"))
    assert message in get_pretrain_error(*arguments.split())
    assert set(Path().rglob("*")) == paths_before


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [[sys.executable, SCRIPT], [Path(sys.executable).with_name("legalturk"), "pretrain"]]
)
def test_an_error_is_one_line_on_stderr_with_exit_code_1(command):
    process = subprocess.run([*command, *QUICK, "objective.masked=0.5"], capture_output=True, text=True)
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (1, "", 1)
