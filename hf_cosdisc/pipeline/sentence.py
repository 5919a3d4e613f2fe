"""Level `sentence`: one vector for a text."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import nan
from typing import Any

import numpy as np
from torch import Tensor, cat, zeros

from hf_cosdisc.encoding.batches import Reading
from hf_cosdisc.encoding.pieces import Window
from hf_cosdisc.encoding.shared import Reader
from hf_cosdisc.encoding.targets import Span, Use, parse_text
from hf_cosdisc.formula.pooling import Weighting
from hf_cosdisc.frequency.lexicon import Entry
from hf_cosdisc.frequency.words import word_spans
from hf_cosdisc.pipeline.base import Bag, Pipeline


@dataclass(frozen=True, eq=False)
class PieceFacts:
    """Arrays with a value for each piece.

    `log_frequency` (NaN outside words) and `pieces` are its word's. `share` is its plain weight.
    """

    log_frequency: np.ndarray
    pieces: np.ndarray
    special: np.ndarray
    share: np.ndarray

    @classmethod
    def joined(cls, texts: Sequence["PieceFacts"]) -> "PieceFacts":
        return cls(*map(np.concatenate, zip(*(vars(text).values() for text in texts), strict=True)))

    def __getitem__(self, mask: np.ndarray) -> "PieceFacts":
        return PieceFacts(*(values[mask] for values in vars(self).values()))

    def weights(self, weighting: Weighting | None) -> np.ndarray:
        if weighting is None:
            return self.share
        weights: np.ndarray = self.share * weighting(self.log_frequency, self.special, self.pieces)
        return weights


class SentencePipeline(Pipeline):
    def parse_item(self, item: Any, language: str) -> Use:
        return parse_text(item, language)

    def bags(self, use: Use, windows: Sequence[Window], skip: int = 0) -> list[Bag]:
        """`skip` leaves out so many leading pieces, which are a prompt's."""
        facts = self.facts(use, windows, skip)
        weights = facts.weights(self.fit.parameters.weighting)
        weights = weights if weights.any() else facts.share
        weights, bags, start = weights / (weights.sum() or 1), [], 0
        for window in windows:
            own = weights[start : start + len(window.ids)]
            bags.append((own.nonzero()[0].tolist(), own[own > 0].tolist()))
            start += len(window.ids)
        return bags

    def facts(self, use: Use, windows: Sequence[Window], skip: int = 0) -> PieceFacts:
        spans, entries = _spans(use.text, use.language), self.words(use)
        ends, found = [end for _, end in spans], []
        for left, right in (span for window in windows for span in window.offsets):
            n = bisect_right(ends, left)
            inside = left < right and n < len(spans) and spans[n][0] < right
            found.append(n if inside else len(spans))
        owners = np.array(found, dtype=int)
        logs = np.array([*(entry.log_frequency for entry in entries), nan])[owners]
        special = np.array([flag for window in windows for flag in window.special], dtype=bool)
        shares = [share for window in windows for share in self.shares(window, skip)]
        return PieceFacts(logs, np.bincount(owners)[owners], special, np.array(shares, dtype=float))

    def shares(self, window: Window, skip: int) -> list[int]:
        """Each piece's weight under the model's own pooling."""
        length = len(window.ids)
        skip = min(skip, length - 1)
        kept = length - skip
        own = {
            "mean": [1] * kept,
            "weightedmean": list(range(skip + 1, length + 1)),
            "cls": [1] + [0] * (kept - 1),
            "lasttoken": [0] * (kept - 1) + [1],
        }
        return [0] * skip + own[self.fit.parameters.pooling]

    def pieces(
        self,
        reader: Reader,
        uses: Sequence[Use],
        layers: Sequence[int],
        batch_size: int | None = None,
    ) -> list[tuple[Tensor, PieceFacts]]:
        """Each text's (pieces, layers, width) states, unpooled, and its pieces' facts."""
        split = self.split(reader.splitter, uses)
        readings = [Reading(window.ids) for windows in split for window in windows]
        states = iter(reader.read(readings, layers, self.fit.parameters.token_type, batch_size))
        empty = zeros(0, len(layers), reader.network.width)
        parts = [[next(states) for _ in windows] or [empty] for windows in split]
        return [
            (own[0] if len(own) == 1 else cat(own), self.facts(use, windows))
            for own, use, windows in zip(parts, uses, split, strict=True)
        ]

    def words(self, use: Use) -> list[Entry]:
        look_up, text, language = self.fit.lexicon.look_up, use.text, use.language
        return [look_up(text[start:end], language) for start, end in _spans(text, language)]

    def entry(self, use: Use) -> Entry:
        entries = self.words(use) or [self.fit.lexicon.look_up("", use.language)]
        mean = sum(entry.log_frequency for entry in entries) / len(entries)
        return Entry(mean, all(entry.seen for entry in entries), False)


def _spans(text: str, language: str) -> list[Span]:
    return (_short_spans if len(text) < 10_000 else _short_spans.__wrapped__)(text, language)


@lru_cache(maxsize=512)
def _short_spans(text: str, language: str) -> list[Span]:
    return list(word_spans(text, language))
