"""Carrying a similarity threshold over from one model's scores to another's."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from hf_cosdisc.encoder.sentence_models import is_sentence_transformer
from hf_cosdisc.errors import InputError, as_list, check_rows
from hf_cosdisc.inputs.targets import check_text

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

MAX_TEXTS = 50_000
_FEWEST_PAIRS, _SCORES_AT_ONCE, _BINS = 10, 1 << 23, 1 << 20


def carry_threshold(
    original: "SentenceTransformer",
    attached: "SentenceTransformer",
    texts: Iterable[str],
    threshold: float,
) -> float:
    """The threshold at which `attached` finds as many pairs among `texts` as `original` does.

    Args:
        original, attached: The model before and after `attach`.
        texts: Up to 50,000 of your own, with their duplicates left in.
        threshold: The one that you use with `original.similarity`.

    Example:
        >>> carry_threshold(encoder, attach(encoder), texts, 0.9)
    """
    for model in original, attached:
        if not is_sentence_transformer(model):
            raise InputError(
                f"carry_threshold takes two SentenceTransformers, not a {type(model).__name__}. "
                "To find a cut-off for a Reranker, use audit_retrieval."
            )
    listed = as_list(texts, "texts")
    if not 2 <= len(listed) <= MAX_TEXTS:
        raise InputError(f"Give from 2 to {MAX_TEXTS:,} texts, not {len(listed):,}.")
    check_rows(check_text, listed)
    wanted = sum(int((scores > threshold).sum()) for scores in _Pairs(original, listed))
    if wanted < _FEWEST_PAIRS:
        raise InputError(
            f"Only {wanted} pairs of these texts score above {threshold}, and carrying it over "
            f"needs {_FEWEST_PAIRS}. Give more texts, with their duplicates."
        )
    # There may be a billion scores, so they are counted in fine bins, from the highest down.
    pairs = _Pairs(attached, listed)
    low, high = pairs.bounds()
    bin_width, counts = (high - low) / (_BINS - 1), torch.zeros(_BINS, dtype=torch.long)
    for scores in pairs:
        counts += torch.bincount(((high - scores) / bin_width).long(), minlength=_BINS)
    pairs_above = counts.cumsum(0)
    last_bin = int(torch.searchsorted(pairs_above, wanted))
    next_bin = int(torch.searchsorted(pairs_above, pairs_above[last_bin], right=True))
    # Half-way to the next pair, so that rounding cannot move one across.
    return high - bin_width * (last_bin + 1 + next_bin) / 2


class _Pairs:
    """The scores of all pairs of different rows, a block at a time, on the CPU."""

    def __init__(self, model: "SentenceTransformer", texts: list[str]) -> None:
        self._similarity = model.similarity
        self._vectors: Tensor = model.encode(texts, convert_to_tensor=True).float()

    def __iter__(self) -> Iterator[Tensor]:
        vectors, rows = self._vectors, max(1, _SCORES_AT_ONCE // len(self._vectors))
        for first in range(0, len(vectors) - 1, rows):
            scores = self._similarity(vectors[first : first + rows], vectors[first:])
            yield scores[torch.ones_like(scores, dtype=torch.bool).triu(1)].cpu().double()

    def bounds(self) -> tuple[float, float]:
        """Just below the lowest score, and just above the highest."""
        ends = [float(end) for scores in self for end in scores.aminmax()]
        return min(ends) - 1e-3, max(ends) + 1e-3
