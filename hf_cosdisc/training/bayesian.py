"""Bayesian optimisation with BoTorch, for objectives that have no gradient."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import torch

from hf_cosdisc.runtime.progress import progress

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
