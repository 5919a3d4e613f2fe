"""How much each piece of a text counts."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Weighting:
    """A word's pieces weigh (a / (a + frequency)) ** power, where a is `smoothing`.

    With `per_word` they share that weight, so that a rare word does not count once more for each
    piece that it is split into. Other pieces weigh a constant. With `surprisal`, a word weighs
    −ln(a + frequency) instead, which is what idf comes to on a large corpus.
    """

    smoothing: float
    punctuation: float
    special: float
    power: float = 1.0
    per_word: bool = False
    surprisal: bool = False

    def __post_init__(self) -> None:
        if self.smoothing <= 0 or min(self.punctuation, self.special, self.power) < 0:
            raise ValueError("weights must not be negative")

    def __call__(
        self, log_frequency: np.ndarray, special: np.ndarray, pieces: np.ndarray
    ) -> np.ndarray:
        """`log_frequency` is NaN for a piece of no word. `pieces` is how many its word has."""
        smoothed = self.smoothing + np.exp2(log_frequency)
        if self.surprisal:
            weights = -np.log(smoothed.clip(max=1))
        else:
            weights = (self.smoothing / smoothed) ** self.power
        weights = weights / pieces if self.per_word else weights
        return np.where(
            special, self.special, np.where(np.isnan(log_frequency), self.punctuation, weights)
        )


# Punctuation counts as a word that makes up a twentieth of all text.
SURPRISAL = Weighting(1e-7, punctuation=3.0, special=0.0, per_word=True, surprisal=True)
