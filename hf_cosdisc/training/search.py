"""Searching for parameters: Bayesian optimisation, and forward selection of steps."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from hf_cosdisc.fits.fit import Step
from hf_cosdisc.formula.statistics import Array
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.training.examples import Examples, Measure

Point = tuple[float, ...]
Bounds = Sequence[tuple[float, float]]
K = TypeVar("K")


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
