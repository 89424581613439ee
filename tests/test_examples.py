"""The scripts in examples/, run with `PackedTrainer` and with its import replaced by `transformers.Trainer`."""

import json
import random
from pathlib import Path

import pytest
import torch
from reference import build_small_bert
from safetensors.torch import load_file
from toy_data import make_label_record, write_records
from transformers import BertForPreTraining, HfArgumentParser, TrainingArguments

from legalturk.errors import UserError
from legalturk.training.arguments import check_trainer_keys

EXAMPLES = Path(__file__).parents[1] / "examples"
PACKED_IMPORT = "from legalturk import PackedTrainer as Trainer"


def write_split(script, path, records):
    if script == "run_mlm.py":
        path.write_text("\n\n".join(record["text"] for record in records))
    elif script == "run_ner.py":
        sentences = [record["text"].split() for record in records]
        tags = [["B-Ceza" if word == "cezası" else "O" for word in words] for words in sentences]
        write_records(path, [{"tokens": words, "ner_tags": row} for words, row in zip(sentences, tags, strict=True)])
    else:
        write_records(path, records)


@pytest.mark.parametrize("script", sorted(path.name for path in EXAMPLES.glob("run_*.py")))
def test_both_trainers_give_the_same_losses_metrics_and_weights(script, toy_data, monkeypatch, capsys, caplog):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", Path("cache").absolute())
    build_small_bert(BertForPreTraining, vocab_size=len(toy_data.tokenizer)).save_pretrained("model")
    toy_data.tokenizer.save_pretrained("model")
    rng = random.Random(0)
    for name in ("train", "validation"):
        write_split(script, Path(f"{name}.txt"), [make_label_record(rng) for _ in range(40)])
    source = (EXAMPLES / script).read_text()
    assert source.count("legalturk") == source.count(PACKED_IMPORT) == 1

    metrics = {}
    for name, import_line in {"packed": PACKED_IMPORT, "baseline": "from transformers import Trainer"}.items():
        arguments = "--model_name_or_path model --train_file train.txt --validation_file validation.txt --use_cpu"
        arguments += f" --output_dir {name} --learning_rate 3e-3 --adam_epsilon 1e-4 --num_train_epochs 2"
        monkeypatch.setattr("sys.argv", [script, *arguments.split()])
        exec(source.replace(PACKED_IMPORT, import_line), {"__name__": "__main__"})
        printed = json.loads(capsys.readouterr().out.splitlines()[-1])
        metrics[name] = {key: printed[key] for key in ("train_loss", "eval_loss", "eval_f1") if key in printed}

    assert "with padding" not in caplog.text
    assert len(metrics["baseline"]) >= 2
    assert metrics["packed"] == pytest.approx(metrics["baseline"], rel=1e-5)
    weights = [load_file(f"{name}/model.safetensors") for name in metrics]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-4)
    assert Path("packed/config.json").read_text() == Path("baseline/config.json").read_text()


def test_trainer_keys_are_checked_the_same_after_a_script_has_parsed_its_arguments():
    HfArgumentParser(TrainingArguments)
    check_trainer_keys({"save_total_limit": None})
    with pytest.raises(UserError, match="must be an integer"):
        check_trainer_keys({"save_total_limit": "all"})
