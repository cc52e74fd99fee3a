"""How far a prediction is from the truth."""

from meshdp.metrics._score import Scores, score
from meshdp.metrics._sums import Score

__all__ = ["Score", "Scores", "score"]
