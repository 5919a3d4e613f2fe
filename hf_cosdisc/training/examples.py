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

# From the pairs' scores, labels and weights to a number, where more is better.
Measure = Callable[[Array, Array, Array], float]


@dataclass(frozen=True, eq=False)
class Examples:
    """`uses` has every pair's first use and then every second. Each array has a value per pair.

    `labels` run from 0 to 1, and `sets` are the numbers of the pairs' training sets. Within a set,
    `weights` count each group (a word, or a first text) once.
    """

    uses: list[Use]
    labels: Array
    weights: Array
    sets: Array
    folds: Array
    groups: Array
    language_keys: Array
    graded: bool

    @classmethod
    def of(
        cls, sets: Sequence[LabelledPairs], set_weights: Sequence[float], seed: int
    ) -> "Examples":
        pairs = LabelledPairs.joined(sets)
        if len(pairs) < MIN_PAIRS:
            raise InputError(f"A fit needs at least {MIN_PAIRS} pairs; there are {len(pairs)}.")
        weighted_sets = zip(sets, set_weights, strict=True)
        weights = np.concatenate([weight * _by_group(data) for data, weight in weighted_sets])
        return cls(
            uses=pairs.uses,
            labels=pairs.labels,
            weights=weights / weights.sum(),
            sets=np.repeat(np.arange(len(sets)), [len(data) for data in sets]),
            folds=assign_folds(pairs.groups, FOLDS, seed),
            groups=np.array(pairs.groups),
            language_keys=pairs.language_keys,
            graded=pairs.graded,
        )

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, rows: Array) -> "Examples":
        """The pairs that the mask `rows` picks."""
        per_pair = ("labels", "weights", "folds", "groups", "language_keys")
        return replace(
            self,
            uses=list(compress(self.uses, np.tile(rows, 2))),
            sets=np.unique(self.sets[rows], return_inverse=True)[1],
            **{name: getattr(self, name)[rows] for name in per_pair},
        )

    def check_direction(self, plain: Array) -> None:
        """Raise InputError if a set's labels run against its `plain` cosines."""
        for number in np.unique(self.sets):
            rows = self.sets == number
            check_direction(plain[rows], self.labels[rows], f"training set {number + 1}")

    def splits(self) -> Iterator[tuple[Array, Array]]:
        """A mask of the pairs to fit on and a mask of those to measure, for each fold."""
        return held_out(self.folds)

    def mean_over_sets(self, value: Callable[[Array], float], among: Array | bool = True) -> float:
        """The weighted mean of `value`, which takes a mask of one set's pairs within `among`."""
        masks = [(self.sets == number) & among for number in np.unique(self.sets)]
        masks = [mask for mask in masks if mask.any()]
        weights = [self.weights[mask].sum() for mask in masks]
        return float(np.average([value(mask) for mask in masks], weights=weights))

    def measure(self, measure: Measure, scores: Array, among: Array | bool = True) -> float:
        """`measure` is taken within each set, since their labels need not be on one scale."""
        return self.mean_over_sets(
            lambda rows: measure(scores[rows], self.labels[rows], self.weights[rows]), among
        )


def _by_group(pairs: LabelledPairs) -> Array:
    """Weights that sum to 1, and are the same in total for every group."""
    sizes = Counter(pairs.groups)
    weights: Array = np.array([1 / sizes[group] for group in pairs.groups])
    weights /= weights.sum()
    return weights


def cosines_of(vectors: Tensor) -> Array:
    """The cosines of the first half of the rows with the second."""
    first, second = vectors.chunk(2)
    return cosine_similarity(first, second, dim=-1).double().numpy()
