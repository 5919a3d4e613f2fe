"""Searching for parameters on the training pairs, under cross-validation.

`Examples` has the pairs, with their weights and folds. `BayesianSearch` proposes values, and
`ForwardSelection` keeps each step that helps on the folds that it was not chosen on.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import compress, repeat
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from hf_cosdisc.data.pairs import LabelledPairs, check_direction
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.fit import Step
from hf_cosdisc.formula.statistics import Array, assign_folds, held_out
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.io.terminal import progress

FOLDS = 5
MIN_PAIRS = 10

# From the pairs' scores, labels and weights to a number, where more is better.
Measure = Callable[[Array, Array, Array], float]
Point = tuple[float, ...]
Bounds = Sequence[tuple[float, float]]
K = TypeVar("K")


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


@dataclass(frozen=True)
class BayesianSearch:
    """A Sobol start, then `steps` points of highest expected improvement, `runs` times over."""

    seed: int = 0
    runs: int = 5
    steps: int = 15

    def maximise(self, objective: Callable[[Point], float], bounds: Bounds, run: int = 0) -> Point:
        """The best point of one run."""
        low, high = np.array(bounds).T
        values: list[float] = []

        def visit(unit: torch.Tensor) -> Point:
            point = tuple((low + unit.numpy() * (high - low)).tolist())
            # Rounding keeps noise in the last bits from sending the search another way.
            values.append(round(objective(point), 5))
            return point

        seed = (self.seed * 1000 + run) % 2**31
        sobol = torch.quasirandom.SobolEngine(len(bounds), scramble=True, seed=seed)
        units = sobol.draw(8 * len(bounds), dtype=torch.float64)
        points = [visit(unit) for unit in units]
        for step in progress("Searching", range(self.steps), unit="step"):
            if max(values) == min(values):
                break
            units = torch.cat([units, _propose(units, values, seed + step)])
            points.append(visit(units[-1]))
        return points[int(np.argmax(values))]

    def average(self, objective: Callable[[Point], float], bounds: Bounds) -> Point:
        """The mean of the runs' best points."""
        runs = progress("Runs", range(self.runs), unit="run")
        return tuple(np.mean([self.maximise(objective, bounds, run) for run in runs], 0).tolist())


def _propose(units: torch.Tensor, values: Sequence[float], seed: int) -> torch.Tensor:
    """The next point to try in the unit cube, by a Gaussian process through the points so far."""
    with _repeatable(seed):
        from botorch.acquisition import LogExpectedImprovement
        from botorch.exceptions import ModelFittingError
        from botorch.fit import fit_gpytorch_mll
        from botorch.models import SingleTaskGP
        from botorch.optim import optimize_acqf
        from gpytorch.mlls import ExactMarginalLogLikelihood

        outcomes = torch.tensor(values, dtype=torch.float64)[:, None]
        process = SingleTaskGP(units, outcomes)
        with suppress(ModelFittingError):  # The prior's settings still give a usable proposal.
            fit_gpytorch_mll(
                ExactMarginalLogLikelihood(process.likelihood, process),
                optimizer_kwargs={"options": {"maxiter": 30}},
            )
        cube = torch.stack([torch.zeros_like(units[0]), torch.ones_like(units[0])])
        improvement = LogExpectedImprovement(process, outcomes.max())
        best, _ = optimize_acqf(
            improvement, cube, q=1, num_restarts=4, raw_samples=256, options={"maxiter": 30}
        )
    proposal: torch.Tensor = best.detach()
    return proposal


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    """Runs with this seed, one thread and no warnings, and restores the caller's settings."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng([]), torch.enable_grad(), warnings.catch_warnings(record=True):
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


@dataclass(frozen=True, eq=False)
class Choice(Generic[K]):
    """The best of several candidates, and an honest estimate of what choosing it is worth.

    For each fold, `scores_by_fold` has the scores of the candidate that is best on the other folds,
    and `held_out` has their measure on this fold.
    """

    key: K
    scores: Array
    scores_by_fold: Sequence[Array]
    held_out: Array


class ForwardSelection:
    """Starts from plain cosine, and keeps each step that helps under cross-validation.

    `current` has the pairs' scores after the steps kept so far, and `steps` is the record of all
    that were tried. `describe` gives more measures to record, from each fold's scores.
    """

    def __init__(
        self,
        examples: Examples,
        measure: Measure,
        plain: Array,
        describe: Callable[[Sequence[Array]], dict[str, float]] = lambda _: {},
    ) -> None:
        examples.check_direction(plain)
        self.examples, self.measure, self.plain = examples, measure, plain
        self._describe = describe
        self.steps: list[Step] = []
        self.impose("plain cosine", plain)

    def impose(self, name: str, scores: Array, detail: str = "") -> None:
        """Take a step whether or not it helps."""
        self.current: Choice[Any] = self._choose({None: scores})
        measures = self.measures(self.current.scores_by_fold)
        self.steps.append(Step(name=name, kept=True, detail=detail, measures=measures))

    def offer(
        self,
        name: str,
        candidates: Mapping[K, Array],
        detail: Callable[[K], str] = lambda _: "",
        margin: float = 0.0,
        errors: float = 0.0,
    ) -> K | None:
        """Take the best of the candidates' scores and return its key, or None if that is no gain.

        The gain must exceed `margin`, and `errors` times its standard error over the folds.
        """
        choice = self._choose(candidates)
        gains = choice.held_out - self.current.held_out
        error = gains.std(ddof=1) / np.sqrt(len(gains))
        kept = bool(gains.mean() > max(margin, errors * error, 1e-6))
        measures = self.measures(choice.scores_by_fold)
        self.steps.append(Step(name=name, kept=kept, detail=detail(choice.key), measures=measures))
        if not kept:
            return None
        self.current = choice
        return choice.key

    def settle(self) -> None:
        """Hold the next step to the kept scores themselves, and not to each fold's own choice.

        Those choices score a little less, so a step that changes nothing could seem to gain.
        """
        self.current = self._choose({None: self.current.scores})

    def skip(self, name: str, reason: str) -> None:
        self.steps.append(Step(name=name, kept=False, detail=reason))

    def explore(
        self, search: BayesianSearch, scores_at: Callable[[Point], Array], bounds: Bounds
    ) -> dict[Point, Array]:
        """The scores at every point that a Bayesian search visits, as candidates to offer."""
        visited: dict[Point, Array] = {}

        def objective(point: Point) -> float:
            visited[point] = scores_at(point)
            return self.examples.measure(self.measure, visited[point])

        search.maximise(objective, bounds)
        return visited

    def measures(self, scores_by_fold: Sequence[Array]) -> dict[str, float]:
        """The measures that a step's record shows."""
        mean = float(np.mean(self._on_each_fold(scores_by_fold)))
        return {self.measure.__name__: mean} | self._describe(scores_by_fold)

    def _on_each_fold(self, scores_by_fold: Iterable[Array]) -> list[float]:
        return [
            self.examples.measure(self.measure, scores, test)
            for scores, (_, test) in zip(scores_by_fold, self.examples.splits(), strict=False)
        ]

    def _choose(self, candidates: Mapping[K, Array]) -> Choice[K]:
        keys = list(candidates)
        # (candidates, folds)
        table = np.array([self._on_each_fold(repeat(candidates[key])) for key in keys])
        totals = table.sum(1)
        best = keys[int(totals.argmax())]
        best_on_others = (totals[:, None] - table).argmax(0)
        scores_by_fold = [candidates[keys[number]] for number in best_on_others]
        held_out = table[best_on_others, np.arange(table.shape[1])]
        return Choice(best, candidates[best], scores_by_fold, held_out)
