"""The likeliest next words, whatever the model's tokens are."""

from .predictor import Candidate, Predictor

__all__ = ["Candidate", "Predictor"]
