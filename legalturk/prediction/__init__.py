"""Prediction with a fine-tuned model on whole documents."""

from legalturk.prediction.predictor import Predictor

__all__ = ["Predictor"]
