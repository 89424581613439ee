"""`evaluate.load` this file for the metrics of `task=multilabel` and `task=singlelabel`."""

from legalturk.tasks.metrics import LabelScores

__all__ = ["LabelScores"]
