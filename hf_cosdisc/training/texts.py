"""Texts' unpooled states, to pool again under any weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.formula.pooling import Weighting, sum_bags
from hf_cosdisc.formula.transform import Transform, standardiser
from hf_cosdisc.measures import Array
from hf_cosdisc.model import CosDisc
from hf_cosdisc.pipeline.sentence import PieceFacts, SentencePipeline
from hf_cosdisc.training.directions import Directions, whitening


@dataclass(frozen=True, eq=False)
class Texts:
    """The pooled pieces of many texts, end to end: (pieces, width) states and each one's text."""

    states: Tensor
    facts: PieceFacts
    owners: Array
    count: int

    @classmethod
    def read(cls, model: CosDisc, uses: Sequence[Use]) -> "Texts":
        read = SentencePipeline(model.fit).pieces(model.reader, uses, model.fit.parameters.layers)
        facts = PieceFacts.joined([own for _, own in read])
        owners = np.repeat(np.arange(len(uses)), [len(states) for states, _ in read])
        states = torch.cat([states[torch.from_numpy(own.share > 0), 0] for states, own in read])
        return cls(states, facts[facts.share > 0], owners[facts.share > 0], len(uses))

    def pooled(self, weighting: Weighting | None) -> Tensor:
        weights = self.facts.weights(weighting) + 1e-12
        weights /= np.bincount(self.owners, weights)[self.owners]
        starts = torch.from_numpy(np.searchsorted(self.owners, np.arange(self.count)))
        rows = torch.arange(len(weights))
        return sum_bags(self.states, rows, starts, torch.from_numpy(weights).float())

    def cohesion(self) -> float:
        """The mean cosine between two standardised pieces of one text."""
        states, owners = self.states[~self.facts.special][:, None], self.owners[~self.facts.special]
        units = torch.nn.functional.normalize(standardiser(states)(states), dim=-1)
        sums = torch.zeros(self.count, units.shape[1]).index_add_(
            0, torch.from_numpy(owners), units
        )
        sizes = np.bincount(owners)
        return float(sums.square().sum() - len(owners)) / max(1, int(sizes @ (sizes - 1)))

    @cached_property
    def axes(self) -> Directions:
        ordinary = ~self.facts.special | self.facts.special.all()
        return whitening(self.states, torch.from_numpy(ordinary).double())

    def whitener(self, pooled: Tensor, strength: float) -> Transform:
        """Centres the pooled vectors, and evens out the pieces' variance to a power `strength`."""
        mean = pooled.mean(0, keepdim=True)
        return Transform(mean, torch.ones_like(mean)).rescaled(
            self.axes[0], self.axes[1] ** strength
        )
