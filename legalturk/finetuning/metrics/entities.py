"""`evaluate.load` this file for the metrics of `task=ner`."""

from legalturk.tasks.metrics import EntityScores

__all__ = ["EntityScores"]
