"""The states of a corpus's repeated words, and how alike each word's uses are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.data.sampling import word_uses
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.formula.transform import standardiser
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.levels.base import Level

USES_PER_WORD = 8


def repeated_words(level: Level, texts: Sequence[str], seed: int) -> dict[str, list[Use]]:
    """A few uses of each word that the model can read, and that is in at least two texts."""
    found = word_uses(texts, level.lexicon.language, USES_PER_WORD, seed)
    repeated = {word: own for word, own in found.items() if len(own) > 1}
    readable = set(level.readable([own[0] for own in repeated.values()]))
    return {word: own for word, own in repeated.items() if own[0] in readable}


@dataclass(frozen=True, eq=False)
class WordStates:
    """(uses, layers, width) states, with each word's `counts` uses together."""

    frequencies: Frequencies
    counts: np.ndarray
    states: Tensor

    @classmethod
    def read(cls, backbone: Backbone, fit: Fit, uses: Mapping[str, Sequence[Use]]) -> "WordStates":
        """`fit` is at level `word`."""
        batch = fit.level_on(backbone).batch([use for own in uses.values() for use in own])
        counts = np.array([len(own) for own in uses.values()], dtype=int)
        states = backbone.reader.pooled(batch, fit.parameters.layers).cpu()
        return cls(batch.frequencies[counts.cumsum() - counts], counts, states)

    @property
    def weights(self) -> Tensor:
        """Each use's share, with every word counting once."""
        return torch.from_numpy(np.repeat(1 / self.counts, self.counts) / len(self.counts))

    def standardised(self) -> Tensor:
        return standardiser(self.states, self.weights)(self.states)

    def self_similarity(self, vectors: Tensor) -> np.ndarray:
        """Each word's mean cosine between different uses."""
        return self._mean_product(normalize(vectors, dim=-1))

    def mean_of_norms(self, vectors: Tensor) -> np.ndarray:
        """The mean length of each word's embeddings, which the paper plots."""
        owners = np.repeat(np.arange(len(self.counts)), self.counts)
        means: np.ndarray = np.bincount(owners, vectors.norm(dim=-1)) / self.counts
        return means

    def norm_of_mean(self, vectors: Tensor) -> np.ndarray:
        """The norm of each word's mean embedding, estimated without bias from its few uses.

        The plain mean of a few uses is longer than that of many, which would fake a trend.
        """
        norms: np.ndarray = np.sqrt(self._mean_product(vectors).clip(0))
        return norms

    def _mean_product(self, vectors: Tensor) -> np.ndarray:
        counts = self.counts
        owners = torch.arange(len(counts)).repeat_interleave(torch.from_numpy(counts))
        sums = torch.zeros(len(counts), vectors.shape[1]).index_add_(0, owners, vectors)
        own = np.bincount(owners, vectors.square().sum(-1), len(counts))
        products: np.ndarray = (sums.square().sum(-1).numpy() - own) / (counts * (counts - 1))
        return products
