"""The metric's formula: each token's weight, its best match in the other text, and the score.

    precision = 1 − (Σ weight · error^power + Σ conflict^power)^(1/power)

The first sum is over the prediction's tokens, and for recall over the reference's. A token's
error is 1 − its match. α raises the matches of frequent words, whose cosine is too low. Rare
words and names look too much alike, so `Penalties` lowers their matches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.processes import within_memory

# Matching holds about so many floats at a time on a CPU, and more on an accelerator.
_NUMBERS_AT_ONCE = 1 << 21
CONFLICTS = ("number", "negation", "language")
# A word's rarity rises from 0 to 1 between these log2 frequencies.
_COMMON, _RAREST = -15.0, -23.0
_SHORT_TEXT = 15  # In tokens.


@dataclass(frozen=True)
class Weighting:
    """A word's tokens weigh (a / (a + frequency)) ** power, where a is `smoothing`.

    With `per_word` they share that weight, so that a rare word does not count once more for each
    token that it is split into. Other tokens weigh a constant. With `surprisal`, a word weighs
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
        self, log_frequency: np.ndarray, is_special: np.ndarray, word_sizes: np.ndarray
    ) -> np.ndarray:
        """Each token's weight, from its word's log2 frequency (NaN outside words) and length."""
        smoothed = self.smoothing + np.exp2(log_frequency)
        if self.surprisal:
            weights = -np.log(smoothed.clip(max=1))
        else:
            weights = (self.smoothing / smoothed) ** self.power
        if self.per_word:
            weights = weights / word_sizes
        weights = np.where(np.isnan(log_frequency), self.punctuation, weights)
        return np.where(is_special, self.special, weights)


# Punctuation counts as a word that makes up a twentieth of all text.
SURPRISAL = Weighting(1e-7, punctuation=3.0, special=0.0, per_word=True, surprisal=True)


@dataclass(frozen=True, eq=False)
class MatchedTexts:
    """The tokens of several texts, end to end. All but the vectors are on the CPU."""

    vectors: Tensor  # (tokens, width), divided by α.
    weights: Tensor  # (tokens,)
    unknown: Tensor  # (tokens,) 0 in the vocabulary, and else a number for the token's characters.
    sizes: Tensor  # (texts,) How many tokens each text has.

    @cached_property
    def has_unknown(self) -> bool:
        return bool(self.unknown.numpy().any())

    def split(self) -> list["MatchedTexts"]:
        """Each text apart, as a copy, so that keeping one does not keep the others in memory."""
        sizes = self.sizes.tolist()
        columns = self.vectors.split(sizes), self.weights.split(sizes), self.unknown.split(sizes)
        return [
            MatchedTexts(vectors.clone(), weights.clone(), unknown.clone(), torch.tensor([size]))
            for vectors, weights, unknown, size in zip(*columns, sizes, strict=True)
        ]

    def padded(self, texts: np.ndarray) -> tuple[Tensor, Tensor | None, np.ndarray]:
        """Some texts, padded to one length by repeating their first token, which changes no match.

        Returns their (texts, length, width) vectors, their `unknown` if any text has such a token,
        and each token's position in its text.
        """
        sizes, device = self.sizes.numpy(), self.vectors.device
        positions = np.arange(sizes[texts].max())
        positions = positions * (positions < sizes[texts, None])
        tokens = (sizes.cumsum() - sizes)[texts, None] + positions
        vectors = torch.nn.functional.embedding(torch.from_numpy(tokens).to(device), self.vectors)
        if not self.has_unknown:
            return vectors, None, positions
        return vectors, torch.from_numpy(self.unknown.numpy()[tokens]).to(device), positions


def token_scores(
    a: Tensor, b: Tensor, unknown_a: Tensor | None, unknown_b: Tensor | None
) -> Tensor:
    """Each token of `a` against each of `b`: (pairs, tokens of a, tokens of b)."""
    products = a @ b.mT
    if unknown_a is None or unknown_b is None:
        return products
    # The model sees all unknown tokens as one, so their characters must agree.
    return products * (unknown_a[:, :, None] == unknown_b[:, None])


def best_matches(texts: MatchedTexts, pairs: np.ndarray) -> np.ndarray:
    """Each token's best match in the other text of its pair, with α and without: (2, tokens).

    `pairs` is (pairs, 2) numbers of texts. The result has the tokens of the first pair's first
    text, then of its second, and so on. A match is held within [0, 1], and is 0 in an empty text.
    """
    sizes = texts.sizes.numpy()[pairs]
    starts = sizes.cumsum().reshape(-1, 2) - sizes
    best = texts.vectors.new_zeros(2, sizes.sum())

    def match(group: np.ndarray) -> None:
        a, unknown_a, positions_a = texts.padded(pairs[group, 0])
        b, unknown_b, positions_b = texts.padded(pairs[group, 1])
        # A copy to the device waits for its work, so the last one comes before the products.
        places = np.hstack([starts[group, :1] + positions_a, starts[group, 1:] + positions_b])
        columns = torch.from_numpy(places).to(best.device)
        best[:, columns] = _both_ways(a, b, unknown_a, unknown_b)

    groups = _groups(sizes, texts.vectors)
    list(within_memory(match, groups, lambda group: int(sizes[group].max(1).sum())))
    return best.clamp(0, 1).cpu().numpy()


def match_query(query: MatchedTexts, documents: Sequence[MatchedTexts]) -> Tensor:
    """The weighted mean of the query's best matches in each document. It needs no padding."""
    best = query.vectors.new_zeros(len(documents), len(query.vectors))
    for number, document in enumerate(documents):
        if len(document.vectors):
            unknown_a = unknown_b = None
            if query.has_unknown or document.has_unknown:
                unknown_a = query.unknown[None].to(best.device)
                unknown_b = document.unknown[None].to(best.device)
            scores = token_scores(query.vectors[None], document.vectors[None], unknown_a, unknown_b)
            best[number] = scores[0].amax(1)
    weights = query.weights.to(best)
    return (best.clamp(0, 1) * weights).sum(-1) / weights.sum().clamp(min=1e-30)


def _groups(sizes: np.ndarray, vectors: Tensor) -> Iterator[np.ndarray]:
    """The numbers of pairs of about one length, as many at a time as the memory allows."""
    budget = _NUMBERS_AT_ONCE * (1 if vectors.is_cpu else 32)
    lengths = sizes.max(1) * (sizes.min(1) > 0)  # A pair with an empty text is left out.
    order = np.argsort(-lengths, stable=True)[: np.count_nonzero(lengths)]
    while len(order):
        length = int(lengths[order[0]])
        most = max(1, budget // (length * max(length, vectors.shape[1])))
        count = int((lengths[order[:most]] >= 0.75 * length).sum())
        yield order[:count]
        order = order[count:]


def _both_ways(a: Tensor, b: Tensor, unknown_a: Tensor | None, unknown_b: Tensor | None) -> Tensor:
    """The best matches of `a`'s tokens and then `b`'s, with α and without: (2, pairs, tokens).

    Long texts' scores would not fit in memory, so `a` goes through in slices.
    """
    norms_a, norms_b = a.norm(dim=-1).clamp(min=1e-15), b.norm(dim=-1).clamp(min=1e-15)
    forward, backward = [], b.new_zeros(2, *b.shape[:2])
    step = max(1, 4 * _NUMBERS_AT_ONCE // b.shape[:2].numel())
    for first in range(0, a.shape[1], step):
        rows = slice(first, first + step)
        unknown = None if unknown_a is None else unknown_a[:, rows]
        products = token_scores(a[:, rows], b, unknown, unknown_b)
        cosines = products / (norms_a[:, rows, None] * norms_b[:, None])
        forward.append(torch.stack([products.amax(2), cosines.amax(2)]))
        backward = torch.maximum(backward, torch.stack([products.amax(1), cosines.amax(1)]))
    return torch.cat([*forward, backward], -1)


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
