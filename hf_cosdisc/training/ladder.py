"""Adding steps to a fit one at a time, each only if cross-validation says that it helps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from hf_cosdisc.artifact.config import Step
from hf_cosdisc.formula.statistics import Array
from hf_cosdisc.training.bayesian import BayesianSearch, Bounds, Point
from hf_cosdisc.training.examples import Examples, Measure

K = TypeVar("K")


@dataclass(frozen=True, eq=False)
class Choice(Generic[K]):
    """The best candidate and its scores; and for each fold, the best one on the other folds."""

    key: K
    scores: Array
    scores_by_fold: Sequence[Array]
    held_out: Array


class Ladder:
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
