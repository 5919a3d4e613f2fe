"""Searching for parameters: Bayesian optimisation, and forward selection of steps."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from hf_cosdisc.fits.fit import Step
from hf_cosdisc.formula.statistics import Array
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.training.examples import Examples, Measure

Point = tuple[float, ...]
Bounds = Sequence[tuple[float, float]]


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
        best, _ = optimize_acqf(improvement, cube, 1, 4, 256, options={"maxiter": 30})
    proposal: torch.Tensor = best.detach()
    return proposal


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    """A seed and one thread, with the caller's own restored afterwards, and no warnings."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng([]), torch.enable_grad(), warnings.catch_warnings(record=True):
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


K = TypeVar("K")


@dataclass(frozen=True, eq=False)
class Choice(Generic[K]):
    """The best candidate and its scores; and for each fold, the best one on the other folds."""

    key: K
    scores: Array
    scores_by_fold: Sequence[Array]
    held_out: Array


class ForwardSelection:
    """Starts from plain cosine. `scores` are those of the steps kept so far.

    `describe` gives more measures to record, from each fold's scores.
    """

    def __init__(
        self,
        examples: Examples,
        measure: Measure,
        plain: Array,
        describe: Callable[[Sequence[Array]], dict[str, float]] = lambda _: {},
    ) -> None:
        examples.check_direction(plain)
        self._examples, self._measure, self._describe = examples, measure, describe
        self.steps: list[Step] = []
        self.impose("plain cosine", plain)

    def impose(self, name: str, scores: Array, detail: str = "") -> None:
        """Take a step whether or not it helps."""
        self.current: Choice[Any] = self._choose({None: scores})
        measures = self.measures(self.current.scores_by_fold)
        self.steps.append(Step(name=name, kept=True, detail=detail, measures=measures))

    @property
    def scores(self) -> Array:
        return self.current.scores

    def offer(
        self,
        name: str,
        candidates: Mapping[K, Array],
        detail: Callable[[K], str] = lambda _: "",
        margin: float = 0.0,
        errors: float = 0.0,
    ) -> K | None:
        """The best candidate's key, if choosing one gains `margin` and so many standard errors."""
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

    def explore(
        self, search: BayesianSearch, scores_at: Callable[[Point], Array], bounds: Bounds
    ) -> dict[Point, Array]:
        """The scores at every point that a Bayesian search visits."""
        visited: dict[Point, Array] = {}

        def objective(point: Point) -> float:
            visited[point] = scores_at(point)
            return self._examples.measure(self._measure, visited[point])

        search.maximise(objective, bounds)
        return visited

    def skip(self, name: str, reason: str) -> None:
        self.steps.append(Step(name=name, kept=False, detail=reason))

    def measures(self, scores_by_fold: Sequence[Array]) -> dict[str, float]:
        folds = zip(scores_by_fold, self._examples.splits(), strict=True)
        values = [
            self._examples.measure(self._measure, scores, test) for scores, (_, test) in folds
        ]
        return {self._measure.__name__: float(np.mean(values))} | self._describe(scores_by_fold)

    def _choose(self, candidates: Mapping[K, Array]) -> Choice[K]:
        examples, keys = self._examples, list(candidates)
        table = np.array(
            [
                [examples.measure(self._measure, scores, test) for _, test in examples.splits()]
                for scores in candidates.values()
            ]
        )
        totals = table.sum(1)
        picks = (totals[:, None] - table).argmax(0)
        best = keys[int(totals.argmax())]
        by_fold = [candidates[keys[pick]] for pick in picks]
        return Choice(best, candidates[best], by_fold, table[picks, np.arange(len(picks))])
