"""The paper's preprocessing pipeline: spaCy's sentencizer, then tokenization with `datasets.map`, on all cores.

Prints the number of tokens.
"""

import os
import sys

import spacy
from datasets import load_dataset
from tokenizers import Tokenizer


def main(parquet_path: str, tokenizer_directory: str, cache_directory: str, language: str = "tr") -> None:
    nlp = spacy.blank(language)
    nlp.add_pipe("sentencizer")
    nlp.max_length = 10**7
    tokenizer = Tokenizer.from_file(f"{tokenizer_directory}/tokenizer.json")  # faster than importing transformers

    def split_sentences(texts: list[str]) -> dict[str, list[str]]:
        return {"sentence": [sentence.text for document in nlp.pipe(texts) for sentence in document.sents]}

    def tokenize_sentences(sentences: list[str]) -> dict[str, list[list[int]]]:
        encodings = tokenizer.encode_batch_fast(sentences, add_special_tokens=False)
        return {"input_ids": [encoding.ids for encoding in encodings]}

    core_count = len(os.sched_getaffinity(0))
    dataset = load_dataset("parquet", data_files=parquet_path, split="train", cache_dir=cache_directory)
    dataset = dataset.shuffle(seed=0)  # distributes the long documents over the processes
    for function, column in ((split_sentences, "text"), (tokenize_sentences, "sentence")):
        dataset = dataset.map(function, input_columns=column, batched=True, remove_columns=column, num_proc=core_count)
    print(sum(len(chunk.flatten()) for chunk in dataset.data["input_ids"].chunks))


if __name__ == "__main__":
    main(*sys.argv[1:])
