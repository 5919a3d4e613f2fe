"""Texts' unpooled states, to pool again under any weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.formula.directions import Directions, whitening
from hf_cosdisc.formula.head import Head
from hf_cosdisc.formula.transform import Transform, standardiser
from hf_cosdisc.formula.weighting import Weighting
from hf_cosdisc.levels.sentence import SentenceLevel, Unweighted
from hf_cosdisc.runtime.forks import cached_property


@dataclass(frozen=True, eq=False)
class Texts:
    """The pieces of many texts, end to end, with their (pieces, layers, width) states."""

    states: Tensor
    unweighted: Unweighted

    @classmethod
    def read(cls, backbone: Backbone, fit: Fit, uses: Sequence[Use]) -> "Texts":
        """`fit` is at level `sentence` or `tokens`."""
        level = fit.level_on(backbone)
        assert isinstance(level, SentenceLevel)
        pieces = level.unweighted(uses)
        return cls(backbone.reader.pieces(pieces.batch, fit.parameters.layers).cpu(), pieces)

    @cached_property
    def ordinary(self) -> Tensor:
        """Which pieces are pooled text, or under CLS pooling, which are pooled."""
        pooled = self.unweighted.batch.weights > 0
        special = torch.from_numpy(self.unweighted.pieces.special)
        return pooled & ~special if (pooled & ~special).any() else pooled

    def pooled(self, weighting: Weighting | None) -> Tensor:
        """(texts, layers, width)."""
        batch = self.unweighted.weighted(weighting)
        rows = torch.arange(len(batch.ids))
        return Head.pool(self.states.unbind(1), rows, batch.sizes, batch.weights)

    def cohesion(self) -> float:
        """The mean cosine between two standardised pieces of one text."""
        is_text = ~self.unweighted.pieces.special
        states, owners = self.states[is_text], self.unweighted.owners[is_text]
        units = torch.nn.functional.normalize(standardiser(states)(states), dim=-1)
        sums = torch.zeros(len(self.unweighted.batch), units.shape[1])
        sums.index_add_(0, torch.from_numpy(owners), units)
        sizes = np.bincount(owners)
        return float(sums.square().sum() - len(owners)) / max(1, int(sizes @ (sizes - 1)))

    @cached_property
    def axes(self) -> Directions:
        return whitening(self.states[:, 0], self.ordinary.double())

    def whitener(self, pooled: Tensor, strength: float) -> Transform:
        """Centres the pooled vectors, and evens out the pieces' variance to a power `strength`."""
        mean, (axes, factors) = pooled.mean(0), self.axes
        return Transform(mean, torch.ones_like(mean)).rescaled(axes, factors**strength)
