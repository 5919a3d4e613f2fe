"""Level `tokens`: each token's weight, and greedy matching of two texts' tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.processes import within_memory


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


_NUMBERS_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class MatchedTexts:
    """Texts' pieces, end to end: (pieces, width) discounted vectors, and each one's weight.

    `unknown` is 0 for a piece in the vocabulary, and else stands for its characters. `sizes`
    is how many pieces each text has. All but the vectors are on the CPU.
    """

    vectors: Tensor
    weights: Tensor
    unknown: Tensor
    sizes: Tensor

    @cached_property
    def has_unknown(self) -> bool:
        return bool(self.unknown.any())

    def split(self) -> list["MatchedTexts"]:
        """Each text apart, in memory of its own."""
        columns = (
            own.split(self.sizes.tolist()) for own in (self.vectors, self.weights, self.unknown)
        )
        each = zip(*columns, self.sizes[:, None], strict=True)
        return [MatchedTexts(*(own.clone() for own in text)) for text in each]

    def padded(self, texts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Some texts' vectors, weights and `unknown`, padded to one length and on the device.

        The padding repeats a text's first piece with no weight, so it changes no best match.
        """
        sizes, firsts = self.sizes[texts], (self.sizes.cumsum(0) - self.sizes)[texts]
        places = torch.arange(int(sizes.max()))
        is_own = places < sizes[:, None]
        pieces, device = firsts[:, None] + places * is_own, self.vectors.device
        vectors = torch.nn.functional.embedding(pieces.to(device), self.vectors)
        return vectors, (self.weights[pieces] * is_own).to(device), self.unknown[pieces].to(device)


def greedy_match(texts: MatchedTexts, predictions: Tensor, references: Tensor) -> Tensor:
    """Precision, recall and F1 for pairs of texts' numbers, with α and without: (2, 3, pairs).

    A match is held within [0, 1]. As α is at most 1, a copy scores 1 and nothing scores more.
    An empty text scores 0.
    """

    def matched(pairs: Tensor) -> Tensor:
        a, weights_a, unknown_a = texts.padded(predictions[pairs])
        b, weights_b, unknown_b = texts.padded(references[pairs])
        forward, backward = _best_matches(
            a, b, (unknown_a, unknown_b) if texts.has_unknown else None
        )
        precision, recall = _mean(forward, weights_a), _mean(backward, weights_b)
        f1 = 2 * precision * recall / (precision + recall).clamp(min=1e-30)
        return torch.stack([precision, recall, f1], 1)

    scores = texts.vectors.new_zeros(2, 3, len(predictions))
    longest = torch.maximum(texts.sizes[predictions], texts.sizes[references])
    groups = _groups(texts.sizes[predictions], texts.sizes[references], texts.vectors)
    for pairs, matches in within_memory(matched, groups, lambda pairs: int(longest[pairs].sum())):
        scores[..., pairs.to(scores.device)] = matches
    return scores.clamp(max=1)


def match_query(query: MatchedTexts, documents: Sequence[MatchedTexts]) -> Tensor:
    """The precision of one text against each of many. One direction needs no padding."""
    vectors, unknown = query.vectors[None], query.unknown[None].to(query.vectors.device)
    best = vectors.new_zeros(len(documents), len(query.vectors))
    for number, own in enumerate(documents):
        if len(own.vectors):
            both = (
                (unknown, own.unknown[None].to(unknown))
                if own.has_unknown or query.has_unknown
                else None
            )
            best[number] = piece_scores(vectors, own.vectors[None], both)[0].amax(1)
    return _mean(best, query.weights.to(best))


def piece_scores(a: Tensor, b: Tensor, unknown: tuple[Tensor, Tensor] | None) -> Tensor:
    """Each piece of `a` against each of `b`: (pairs, pieces of a, pieces of b)."""
    products = a @ b.mT
    if unknown is None:
        return products
    # The model sees all unknown pieces as one, so their characters must agree.
    return products * (unknown[0][:, :, None] == unknown[1][:, None])


def _groups(sizes_a: Tensor, sizes_b: Tensor, vectors: Tensor) -> Iterator[Tensor]:
    """The numbers of pairs of about one length, as many at a time as the memory allows."""
    budget = _NUMBERS_AT_ONCE * (1 if vectors.is_cpu else 32)
    longest = torch.maximum(sizes_a, sizes_b) * (torch.minimum(sizes_a, sizes_b) > 0)
    order = longest.argsort(descending=True, stable=True)[: int(longest.count_nonzero())]
    while len(order):
        length = int(longest[order[0]])
        most = max(1, budget // (length * max(length, vectors.shape[1])))
        count = int((longest[order[:most]] >= 0.75 * length).sum())
        yield order[:count]
        order = order[count:]


def _best_matches(
    a: Tensor, b: Tensor, unknown: tuple[Tensor, Tensor] | None
) -> tuple[Tensor, Tensor]:
    """Each piece's best match in the other text, with α and without: (2, pairs, pieces) a side."""
    lengths_a, lengths_b = (side.norm(dim=-1).clamp(min=1e-15) for side in (a, b))
    forward, backward = [], b.new_zeros(2, *b.shape[:2])
    step = max(1, 4 * _NUMBERS_AT_ONCE // b.shape[:2].numel())
    for rows in (slice(first, first + step) for first in range(0, a.shape[1], step)):
        products = piece_scores(a[:, rows], b, unknown and (unknown[0][:, rows], unknown[1]))
        cosines = products / (lengths_a[:, rows, None] * lengths_b[:, None])
        forward.append(torch.stack([products.amax(2), cosines.amax(2)]))
        backward = torch.maximum(backward, torch.stack([products.amax(1), cosines.amax(1)]))
    return torch.cat(forward, -1), backward


def _mean(matches: Tensor, weights: Tensor) -> Tensor:
    return (matches.clamp(0, 1) * weights).sum(-1) / weights.sum(-1).clamp(min=1e-30)
