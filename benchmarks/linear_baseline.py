"""Compare a multi-label run's F1 with that of a class-balanced TF-IDF linear SVM on the same splits.

    python benchmarks/linear_baseline.py RUN [--no-test]

The SVM's hyperparameters are selected on the validation split.
"""

import json
from itertools import product
from pathlib import Path
from typing import Annotated

import typer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC


def main(run_directory: Path, test: Annotated[bool, typer.Option(help="Also report the test split.")] = True) -> None:
    eval_splits = ["validation", "test"] if test else ["validation"]
    records = {
        split: [json.loads(line) for line in (run_directory / f"splits/{split}.jsonl").read_bytes().splitlines()]
        for split in ("train", "validation", "test")
    }
    binarizer = MultiLabelBinarizer().fit([record["labels"] for split in records for record in records[split]])
    labels = {split: binarizer.transform([record["labels"] for record in records[split]]) for split in records}
    texts = {split: [record["text"] for record in records[split]] for split in records}

    scores: dict[str, dict[str, float]] = {}  # micro F1, by hyperparameters and split
    for max_ngram, inverse_regularization in product((1, 2), (0.3, 1, 3)):
        vectorizer = TfidfVectorizer(ngram_range=(1, max_ngram), sublinear_tf=True, min_df=2)
        svm = LinearSVC(C=inverse_regularization, class_weight="balanced", random_state=0, max_iter=10_000)
        classifier = OneVsRestClassifier(svm).fit(vectorizer.fit_transform(texts["train"]), labels["train"])
        scores[f"ngram_range=(1, {max_ngram}), C={inverse_regularization}"] = {
            split: f1_score(labels[split], classifier.predict(vectorizer.transform(texts[split])), average="micro")
            for split in eval_splits
        }
    best_hyperparameters = max(scores, key=lambda hyperparameters: scores[hyperparameters]["validation"])

    run_metrics = json.loads((run_directory / "metrics.json").read_text())
    for split, svm_f1 in scores[best_hyperparameters].items():
        run_f1 = run_metrics[split]["f1"]
        print(f"{split} micro F1: SVM ({best_hyperparameters}) {100 * svm_f1:.1f}, legalturk {100 * run_f1:.1f}")


if __name__ == "__main__":
    typer.run(main)
