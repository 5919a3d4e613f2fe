"""The metric's formula: from each token's best match to precision, recall and a score.

    precision = 1 − (Σ weight · error^power + Σ conflict^power)^(1/power)

The first sum is over the prediction's tokens, and for recall over the reference's. A token's
error is 1 − its match. α raises the matches of frequent words, whose cosine is too low. Rare
words and names look too much alike, so their matches are lowered here.
"""

from dataclasses import dataclass

import numpy as np

CONFLICTS = ("number", "negation", "language")
# A word's rarity rises from 0 to 1 between these log2 frequencies.
_COMMON, _RAREST = -15.0, -23.0
_SHORT_TEXT = 15  # In tokens.


@dataclass(frozen=True, eq=False)
class Evidence:
    """What pairs of texts show without a model. Tokens are in the order of `best_matches`."""

    sides: np.ndarray  # (tokens,) 2n in pair n's prediction, and 2n + 1 in its reference.
    log_frequency: np.ndarray  # (tokens,) Of the token's word.
    is_shared: np.ndarray  # (tokens,) The other text has the token's word.
    is_missing: np.ndarray  # (tokens,) It has no word that starts alike. Punctuation is neither.
    is_name: np.ndarray  # (tokens,)
    is_number: np.ndarray  # (tokens,)
    conflicts: np.ndarray  # (pairs, 3) Whether the pair has each of CONFLICTS.


@dataclass(frozen=True)
class Penalties:
    """The terms that the metric adds to bert-score's formula. Each does nothing by default.

    Attributes:
        power: Above 1, one bad word counts for more than several slightly different ones.
        missing, rare, name: The share of its match that a word loses if the other text lacks it:
            any word, the rarest words, and names and numbers.
        shared: Multiplies the error of a word that the other text has, which is all from context.
        number, negation, language: The error that such a conflict adds.
        length: A long text hides its errors in the mean, so precision and recall are raised to the
            power (tokens of the reference / 15) ** length, if that is above 1.
        recall_only: The score is recall, and not F1.
    """

    power: float = 1.0
    missing: float = 0.0
    rare: float = 0.0
    name: float = 0.0
    shared: float = 1.0
    number: float = 0.0
    negation: float = 0.0
    language: float = 0.0
    length: float = 0.0
    recall_only: bool = False

    def __post_init__(self) -> None:
        shares = self.missing, self.rare, self.name, self.length, *self.conflict_errors
        if not (1 <= self.power <= 10 and self.shared >= 0 and all(0 <= s <= 1 for s in shares)):
            raise ValueError("the power must be from 1 to 10, and penalties from 0 to 1")

    @property
    def conflict_errors(self) -> tuple[float, float, float]:
        """In the order of CONFLICTS."""
        return self.number, self.negation, self.language

    def errors(self, matches: np.ndarray, evidence: Evidence) -> np.ndarray:
        """Each token's error, from 0 to 1. A number that the other text has is no error."""
        rarity = ((evidence.log_frequency - _COMMON) / (_RAREST - _COMMON)).clip(0, 1)
        kept = (1 - self.missing) * (1 - self.rare * rarity)
        kept = np.where(evidence.is_name | evidence.is_number, kept * (1 - self.name), kept)
        errors = 1 - np.where(evidence.is_missing, matches * kept, matches)
        if_shared = (self.shared * errors).clip(max=1) * ~evidence.is_number
        return np.where(evidence.is_shared, if_shared, errors)

    def length_exponents(self, weights: np.ndarray, evidence: Evidence) -> np.ndarray:
        """(pairs,) They depend on the reference alone, so its outputs keep their order."""
        tokens = np.bincount(evidence.sides, weights > 0, 2 * len(evidence.conflicts))[1::2]
        exponents: np.ndarray = (tokens / _SHORT_TEXT).clip(1) ** self.length
        return exponents

    def scores(self, matches: np.ndarray, weights: np.ndarray, evidence: Evidence) -> np.ndarray:
        """(3, pairs) precision, recall and score. An empty text scores 0."""
        sides, count = evidence.sides, 2 * len(evidence.conflicts)
        totals = np.bincount(sides, weights, count)
        sums = np.bincount(sides, weights * self.errors(matches, evidence) ** self.power, count)
        means = np.where(totals > 0, sums / totals.clip(1e-30), 1).reshape(-1, 2).T
        conflicts = evidence.conflicts @ np.power(self.conflict_errors, self.power)
        similarities = (1 - (means + conflicts) ** (1 / self.power)).clip(0)
        precision, recall = similarities ** self.length_exponents(weights, evidence)
        f1 = 2 * precision * recall / (precision + recall).clip(1e-30)
        return np.stack([precision, recall, recall if self.recall_only else f1])


# For fits made without ratings or answers: the shipped fits' values, rounded.
DEFAULT_PENALTIES = Penalties(
    power=2.5, name=0.5, shared=1.2, number=0.4, negation=0.4, language=0.7, length=0.15
)
ANSWER_PENALTIES = Penalties(
    missing=0.9, rare=0.9, name=0.9, shared=0.1, negation=0.8, language=0.7, recall_only=True
)
