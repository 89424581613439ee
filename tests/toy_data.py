"""Model-written examples that a very small encoder learns in seconds."""

import json
import random
from functools import cache

import torch
from transformers import BertConfig, BertModel

from legalturk.cli.configuration import finetuning_settings
from legalturk.corpus.tokenizer import train_tokenizer
from legalturk.finetuning.run import finetune

NAMES = {"Yer": ["Ankara", "İzmir", "Çorum"], "Other Organization": ["Örnek A.Ş.", "Deniz Yapı Kooperatifi"]}
CUES = {"Fesih": "feshedilir", "Ceza, faiz": "cezası", "İhtar": "ihtarname"}
FAST_LEARNING = ["trainer.learning_rate=3e-3", "recipe.head_rate_factor=1"]
FAST_LEARNING += ["recipe.keep_best=false", "recipe.rows_per_step=16", "trainer.save_strategy=no"]
NEUTRAL_WORDS = "dava taraflar sözleşme uyarınca bedel süresi içinde karar hakkında gereği".split()


def sample_words(rng, max_count):
    return " ".join(rng.choices(NEUTRAL_WORDS, k=rng.randint(1, max_count)))


def make_entity_record(rng, entities=2):
    text, spans = "Bu", []
    for label in rng.choices(list(NAMES), k=entities):
        text, name = f"{text} {sample_words(rng, 4)} ", rng.choice(NAMES[label])
        spans.append([len(text), len(text) + len(name), label])
        text += name + rng.choice(["", "'da", "’nin"])
    return {"text": f"{text} {sample_words(rng, 3)} verildi.", "label": spans}


def make_label_record(rng):
    labels = sorted(rng.sample(list(CUES), rng.randint(0, 2)))
    words = [sample_words(rng, 4), *(f"{CUES[label]} {sample_words(rng, 3)}" for label in labels)]
    return {"text": f"Bu {' '.join(words)} verildi.", "labels": labels}


def write_records(file, records):
    file.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    return file


class ToyData:
    def __init__(self, directory):
        rng, self.directory, self.encoder = random.Random(0), directory, directory / "encoder"
        self.records = {"ner": [make_entity_record(rng, rng.randint(1, 8)) for _ in range(300)]}
        self.records["multilabel"] = [make_label_record(rng) for _ in range(300)]
        self.tokenizer = train_tokenizer(
            lambda: (record["text"] for task in self.records.values() for record in task), 300
        )
        self.tokenizer.save_pretrained(self.encoder)
        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
        self.sizes = {**sizes, "vocab_size": len(self.tokenizer), "max_position_embeddings": 48}
        BertModel(BertConfig(**self.sizes, initializer_range=0.1), add_pooling_layer=False).save_pretrained(
            self.encoder
        )
        for task, records in self.records.items():
            write_records(directory / f"{task}.jsonl", records)
        self.get_trained_run = cache(self._train)

    def get_overrides(self, task, steps=4):
        data = [f"task={task}", f"model.init_from={self.encoder}", f"data.path={self.directory / task}.jsonl"]
        return [*data, f"trainer.max_steps={steps}", "trainer.use_cpu=true", "trainer.bf16=false"]

    def _train(self, task):
        overrides = [*self.get_overrides(task, 400), *FAST_LEARNING, f"output_dir={self.directory / task}"]
        finetune(finetuning_settings(*overrides))
        return self.directory / task
