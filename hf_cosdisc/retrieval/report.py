"""What a retrieval audit found: a recommendation, and the figures behind it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_cosdisc.auditing.report import Report
from hf_cosdisc.errors import LeftOut
from hf_cosdisc.fits.card import Rows, coverage_note, gain, points
from hf_cosdisc.formula.statistics import Array, frequency_bins, mean_intervals
from hf_cosdisc.frequency.lexicon import Frequencies

if TYPE_CHECKING:
    from hf_cosdisc.auditing.figures import CaptionedFigure

ALONE, ATTACHED, QUERIES_ONLY, RERANKED = "model alone", "attached", "attached queries", "reranked"
_NDCG = "ndcg@10"
_TITLES = {_NDCG: "nDCG@10", "mrr@10": "MRR@10", "recall@10": "recall@10"}
_ENOUGH_QUERIES, _BINS, _MOVED = 30, 4, 5
_ADVICE = {
    RERANKED: "Keep your index and add the Reranker",
    QUERIES_ONLY: "Keep your index and encode your queries with the attached model",
    ATTACHED: "Attach the model and encode your documents again",
}


@dataclass(frozen=True)
class Costs:
    """Seconds: to read the corpus, and for each query, to read its candidates and to match them."""

    corpus: float
    reading: float
    matching: float


@dataclass(frozen=True, eq=False, repr=False)
class RetrievalReport(Report):
    """`measures` has each system's values for each query. `reachable` is the candidates' recall."""

    queries: Mapping[str, str]
    documents: int
    candidates: int
    measures: Mapping[str, Mapping[str, Array]]
    reachable: float
    frequencies: Frequencies
    costs: Costs
    left_out: LeftOut
    is_broken: bool

    def findings(self) -> dict[str, Any]:
        systems = {name: self._system(name) for name in self.measures}
        return {
            "verdict": self._recommendation(systems),
            "queries": len(self.queries),
            "documents": self.documents,
            "left_out": self.left_out.to_dict(),
            "candidates": self.candidates,
            "candidate_recall": self.reachable,
            "coverage": self.frequencies.coverage,
            "systems": systems,
            "seconds": asdict(self.costs),
            "by_frequency": self._by_frequency(),
            "moved": self._moved(),
        }

    def tables(self) -> Iterator[tuple[str, Rows]]:
        found = self.to_dict()
        rows = [["", *(cell for title in _TITLES.values() for cell in (title, "gain"))]]
        for name, own in found["systems"].items():
            rows.append([name])
            for key in _TITLES:
                change = "" if name == ALONE else _gain(own["against_model"][key])
                rows[-1] += [points(own[key]), change]
        yield "Ranking, × 100", rows
        yield "Cost", self._cost_rows()
        rows = [["mean frequency of the words, per million", "queries", "gain in nDCG@10"]]
        for own in found["by_frequency"]:
            rows.append([f"{own['per_million']:.0f}", str(own["queries"]), _gain(own)])
        yield "Reranking, from rare queries to common ones", rows
        rows = [["id", "query", ALONE, RERANKED]]
        for own in found["moved"]:
            texts = _shortened(own["id"], 30), _shortened(own["query"], 100)
            rows.append([*texts, points(own["before"]), points(own["after"])])
        yield "The queries whose nDCG@10 moved most", rows

    def notes(self) -> Iterator[str]:
        yield (
            f"Brackets are 95% intervals from a paired bootstrap of {len(self.queries):,} queries, "
            f"over {self.documents:,} documents. The model is searched by cosine."
        )
        yield (
            f'"{ATTACHED}" has queries and documents encoded by the model after attach(); '
            f'"{QUERIES_ONLY}" has only the queries so encoded, against the index that you have.'
        )
        yield (
            f"The best {self.candidates} are reranked. They hold {self.reachable:.1%} of a query's "
            "relevant documents, and reranking finds no others."
        )
        yield from self.left_out.notes()
        yield coverage_note(self.frequencies.coverage, "the queries' words")

    def figures(self) -> Iterator["CaptionedFigure"]:
        from hf_cosdisc.auditing.figures import (
            BLUE,
            CaptionedFigure,
            frequency_axes,
            scatter_with_trend,
        )

        figure, (axes,) = frequency_axes("gain in nDCG@10, × 100")
        scatter_with_trend(axes, self.frequencies.log, 100 * self._gains(RERANKED), "queries", BLUE)
        caption = "What reranking does for each query, against the mean frequency of its words."
        yield CaptionedFigure("Gain against frequency", caption, figure)

    def _gains(self, system: str, measure: str = _NDCG) -> Array:
        gains: Array = self.measures[system][measure] - self.measures[ALONE][measure]
        return gains

    def _difference(self, gains: Array) -> dict[str, Any]:
        interval = mean_intervals(gains[None], self.seed)[0].tolist()
        return {"difference": float(gains.mean()), "interval": interval}

    def _system(self, name: str) -> dict[str, Any]:
        means = {key: float(values.mean()) for key, values in self.measures[name].items()}
        gains = {key: self._difference(self._gains(name, key)) for key in means}
        return means | {"against_model": gains}

    def _recommendation(self, systems: dict[str, Any]) -> str:
        gains = {name: systems[name]["against_model"][_NDCG] for name in _ADVICE}
        clear = [name for name, own in gains.items() if own["interval"][0] > 0]
        best = max(clear or gains, key=lambda name: gains[name]["difference"])
        before, after = (points(systems[name][_NDCG]) for name in (ALONE, best))
        change = f"nDCG@10 from {before} to {after} ({_gain(gains[best])})"
        if self.is_broken:
            return (
                "No recommendation: many of the judged queries or their relevant documents are "
                f"absent. Mend the collection first. {' '.join(self.left_out.notes())}"
            )
        if len(self.queries) < _ENOUGH_QUERIES:
            return (
                f"Judge at least {_ENOUGH_QUERIES} queries before you decide: on these "
                f"{len(self.queries)}, the best route ({best}) takes {change}."
            )
        if clear:
            return f"{_ADVICE[best]}, which takes {change}."
        return f"Keep your model as it is: no gain is clear, and the best ({best}) takes {change}."

    def _by_frequency(self) -> list[dict[str, Any]]:
        log, gains = self.frequencies.log, self._gains(RERANKED)
        bins = frequency_bins(log, _BINS)
        return [
            {"per_million": 1e6 * 2 ** float(log[own].mean()), "queries": int(own.sum())}
            | self._difference(gains[own])
            for own in (bins == number for number in np.unique(bins))
        ]

    def _moved(self) -> list[dict[str, Any]]:
        """The greatest gains, and then the greatest losses."""
        gains, queries = self._gains(RERANKED), list(self.queries.items())
        order = np.argsort(-gains, kind="stable")
        rows = [n for n in order[:_MOVED] if gains[n] > 0] + [
            n for n in order[-_MOVED:] if gains[n] < 0
        ]
        return [
            {
                "id": queries[n][0],
                "query": queries[n][1],
                "before": float(self.measures[ALONE][_NDCG][n]),
                "after": float(self.measures[RERANKED][_NDCG][n]),
            }
            for n in rows
        ]

    def _cost_rows(self) -> Rows:
        cached = 1000 * self.costs.matching
        fresh = cached + 1000 * self.costs.reading
        return [
            ["", "once", "more for each query"],
            [ALONE, "nothing", "nothing"],
            [ATTACHED, f"encode all documents again, about {self.costs.corpus:,.1f} s", "nothing"],
            [QUERIES_ONLY, "nothing", "nothing"],
            [
                RERANKED,
                "nothing",
                f"{cached:,.1f} ms with scores=, or {fresh:,.0f} ms without",
            ],
        ]


def _gain(own: Mapping[str, Any]) -> str:
    return gain(own["difference"], own["interval"])


def _shortened(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else f"{line[:length]}…"
