"""From a score to "same meaning" or not."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Verdict:
    """A threshold on the score, and a logistic curve around it.

    The other two thresholds are the baselines' own, fitted on the same pairs.
    """

    threshold: float
    sharpness: float
    plain_threshold: float
    undiscounted_threshold: float

    def same(self, scores: np.ndarray) -> np.ndarray:
        return scores > self.threshold

    def probability(self, scores: np.ndarray) -> np.ndarray:
        probability: np.ndarray = (1 + np.tanh(self.sharpness * (scores - self.threshold) / 2)) / 2
        return probability
