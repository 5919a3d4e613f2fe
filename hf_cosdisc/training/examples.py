"""The training pairs of all sets together, with their weights and folds."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from torch import Tensor
from torch.nn.functional import cosine_similarity

from hf_cosdisc.data.pairs import LabelledPairs, check_direction
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.statistics import Array, assign_folds, held_out
from hf_cosdisc.inputs.targets import Use

FOLDS = 5
MIN_PAIRS = 10
_OF_EACH_PAIR = ("labels", "weights", "folds", "groups", "language_keys")

Measure = Callable[[Array, Array, Array], float]


@dataclass(frozen=True, eq=False)
class Examples:
    """`uses` holds every first use and then every second. `shares` are labels from 0 to 1.

    Within a set, the weights count each group once.
    """

    uses: list[Use]
    labels: Array
    weights: Array
    sets: Array
    folds: Array
    graded: bool
    grouped: bool
    groups: Array
    language_keys: Array

    @classmethod
    def of(
        cls, sets: Sequence[LabelledPairs], set_weights: Sequence[float], seed: int
    ) -> "Examples":
        groups = [group for pairs in sets for group in pairs.groups]
        if len(groups) < MIN_PAIRS:
            raise InputError(f"A fit needs at least {MIN_PAIRS} pairs; there are {len(groups)}.")
        weights = np.concatenate([w * _weights(s) for s, w in zip(sets, set_weights, strict=True)])
        return cls(
            [use for pairs in sets for use in pairs.first] + [u for s in sets for u in s.second],
            np.concatenate([pairs.scaled_labels for pairs in sets]),
            weights / weights.sum(),
            np.repeat(np.arange(len(sets)), [len(pairs) for pairs in sets]),
            assign_folds(groups, FOLDS, seed),
            any(pairs.graded for pairs in sets),
            len(set(groups)) >= FOLDS,
            np.array(groups),
            np.concatenate([pairs.language_keys for pairs in sets]),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, rows: Array) -> "Examples":
        """The pairs that the mask `rows` picks."""
        return replace(
            self,
            uses=list(compress(self.uses, np.tile(rows, 2))),
            sets=np.unique(self.sets[rows], return_inverse=True)[1],
            **{name: getattr(self, name)[rows] for name in _OF_EACH_PAIR},
        )

    def check_direction(self, plain: Array) -> None:
        """Raise InputError if a set's labels run against its `plain` cosines."""
        for number in np.unique(self.sets):
            rows = self.sets == number
            check_direction(plain[rows], self.labels[rows], f"training set {number + 1}")

    def splits(self) -> Iterator[tuple[Array, Array]]:
        return held_out(self.folds)

    def by_set(self, value: Callable[[Array], float], among: Array | None = None) -> float:
        """The weighted mean over the sets of `value`, which takes a mask of one set's pairs."""
        masks = [self.sets == number for number in np.unique(self.sets)]
        masks = [m for mask in masks if (m := mask if among is None else mask & among).any()]
        weights = [self.weights[mask].sum() for mask in masks]
        return float(np.average([value(mask) for mask in masks], weights=weights))

    def measure(self, measure: Measure, scores: Array, among: Array | None = None) -> float:
        return self.by_set(lambda m: measure(scores[m], self.labels[m], self.weights[m]), among)


def _weights(pairs: LabelledPairs) -> Array:
    sizes = Counter(pairs.groups)
    weights = np.array([1 / sizes[group] for group in pairs.groups])
    shares: Array = weights / weights.sum()
    return shares


def cosines_of(vectors: Tensor) -> Array:
    """The cosines of the first half of the rows with the second."""
    first, second = vectors.chunk(2)
    return cosine_similarity(first, second, dim=-1).double().numpy()
