"""How a corpus's words behave in a model, against their frequency. No labels are needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.data.sampling import word_uses
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.formula.transform import standardiser
from hf_cosdisc.frequency.lexicon import Entry
from hf_cosdisc.measures import Array, bootstrap, trend
from hf_cosdisc.model import CosDisc

USES_PER_WORD = 8


@dataclass(frozen=True, eq=False)
class Siblings:
    """Words' uses in a corpus: (uses, layers, width) states, with each word's uses together."""

    words: list[str]
    entries: list[Entry]
    counts: Array
    states: Tensor

    @classmethod
    def read(
        cls, model: CosDisc, uses: Mapping[str, Sequence[Use]], layers: Sequence[int]
    ) -> "Siblings":
        """`model` is at level `word`."""
        flat = [use for own in uses.values() for use in own]
        entries = [model.pipeline.entry(own[0]) for own in uses.values()]
        counts = np.array([len(own) for own in uses.values()], dtype=int)
        return cls(
            list(uses), entries, counts, model.pipeline.pooled(model.reader, flat, layers).cpu()
        )

    @property
    def log_frequency(self) -> Array:
        return np.array([entry.log_frequency for entry in self.entries])

    @property
    def is_stop(self) -> Array:
        return np.array([entry.is_stop for entry in self.entries], dtype=bool)

    @property
    def seen(self) -> Array:
        return np.array([entry.seen for entry in self.entries], dtype=bool)

    @property
    def weights(self) -> Tensor:
        """Each use's share, with every word counting once."""
        return torch.from_numpy(np.repeat(1 / self.counts, self.counts) / len(self.counts))

    def standardised(self) -> Tensor:
        return standardiser(self.states, self.weights)(self.states)

    def self_similarity(self, vectors: Tensor) -> Array:
        """Each word's mean cosine between different uses."""
        return self._mean_product(normalize(vectors, dim=-1))

    def mean_norm(self, vectors: Tensor) -> Array:
        """The norm of each word's mean embedding, estimated without bias from its few uses.

        The plain mean of a few uses is longer than that of many, which would fake a trend.
        """
        norms: Array = np.sqrt(self._mean_product(vectors).clip(0))
        return norms

    def _mean_product(self, vectors: Tensor) -> Array:
        owners = torch.arange(len(self.words)).repeat_interleave(torch.from_numpy(self.counts))
        sums = torch.zeros(len(self.words), vectors.shape[1]).index_add_(0, owners, vectors)
        own = np.bincount(owners, vectors.square().sum(-1), len(self.words))
        products: Array = (sums.square().sum(-1).numpy() - own) / (self.counts * (self.counts - 1))
        return products


@dataclass(frozen=True, eq=False)
class Profile:
    """For each word of a corpus: its frequency, its mean's norm and its self-similarity."""

    MIN_WORDS: ClassVar[int] = 20

    texts: int
    log_frequency: Array
    is_stop: Array
    seen: Array
    norm: Array
    self_similarity: Array

    @classmethod
    def of(cls, model: CosDisc, texts: Sequence[str], language: str, seed: int) -> "Profile | None":
        """None if too few words are repeated."""
        uses = repeated_words(texts, language, seed)
        if len(uses) < cls.MIN_WORDS:
            return None
        model.pipeline.check_coverage([own[0] for own in uses.values()])
        siblings = Siblings.read(model, uses, model.fit.parameters.layers)
        vectors = model.fit.transform(siblings.states)
        return cls(
            len(texts),
            siblings.log_frequency,
            siblings.is_stop,
            siblings.seen,
            siblings.mean_norm(vectors),
            siblings.self_similarity(vectors),
        )

    def to_dict(self, seed: int) -> dict[str, Any]:
        x = self.log_frequency
        trends = {
            "self_similarity": (self.self_similarity, np.ones(len(x), dtype=bool)),
            "norm_of_stop_words": (self.norm, self.is_stop),
            "norm_of_other_words": (self.norm, ~self.is_stop),
        }
        intervals = bootstrap(
            lambda weights: {
                name: trend(x, y, weights * rows)[0] for name, (y, rows) in trends.items()
            },
            list(map(str, range(len(x)))),
            seed,
        )
        found: dict[str, Any] = {
            "texts": self.texts,
            "words": len(x),
            "coverage": float(self.seen.mean()),
        }
        for name, (y, rows) in trends.items():
            slope, r = trend(x[rows], y[rows])
            found[name] = {
                "words": int(rows.sum()),
                "slope": slope,
                "r": r,
                "slope_interval": list(intervals[name]),
            }
        return found


def repeated_words(texts: Sequence[str], language: str, seed: int) -> dict[str, list[Use]]:
    """A few uses of each word that occurs in at least two of the texts."""
    uses = word_uses(texts, language, USES_PER_WORD, seed)
    return {word: own for word, own in uses.items() if len(own) > 1}
