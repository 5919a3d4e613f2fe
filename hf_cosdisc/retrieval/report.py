"""A retrieval audit's report: a recommendation, and the figures behind it."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_cosdisc.auditing.report import Report
from hf_cosdisc.data.collections import Collection
from hf_cosdisc.fits.card import Rows, bracket, coverage_note, gain, points
from hf_cosdisc.formula.statistics import (
    CUT_OFF,
    Array,
    frequency_bins,
    mean_intervals,
    ranking_measures,
)
from hf_cosdisc.frequency.lexicon import Lexicon
from hf_cosdisc.frequency.words import clean
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.retrieval.thresholds import FOLDS, cut_offs

if TYPE_CHECKING:
    from hf_cosdisc.auditing.figures import CaptionedFigure

Run = dict[str, dict[str, float]]  # For each query's id, its documents' ids and scores, best first.

ALONE, ATTACHED, QUERIES_ONLY, RERANKED = "model alone", "attached", "attached queries", "reranked"
BM25, HYBRID = "BM25", "model + BM25"
SYSTEMS = ALONE, RERANKED, ATTACHED, QUERIES_ONLY, BM25, HYBRID
_NDCG = "ndcg@10"
_TITLES = {_NDCG: "nDCG@10", "mrr@10": "MRR@10", "recall@10": "recall@10"}
_ENOUGH_QUERIES, _FREQUENCY_BINS, _MOVED_EACH_WAY, _CHARACTERS_SHOWN = 30, 4, 5, 110
_DEPTHS, _SHARE_OF_GAIN_TO_KEEP = (10, 20, 30, 50, 100, 200, 500), 0.95
_ADVICE = {
    RERANKED: "Keep your index and add the Reranker",
    QUERIES_ONLY: "Keep your index and encode your queries with the attached model",
    ATTACHED: "Attach the model and encode your documents again",
}


@dataclass(frozen=True)
class Costs:
    """Seconds to encode the corpus, to encode one query's candidates, and to rerank them."""

    corpus: float
    reading: float
    matching: float


@dataclass(frozen=True, eq=False, repr=False)
class RetrievalReport(Report):
    """`runs` has each system's results. The attached ones are absent if `why_not_attached`."""

    collection: Collection
    runs: Mapping[str, Run]
    candidates: int
    prompts: tuple[str, str]
    similarity: str
    lexicon: Lexicon
    costs: Costs
    why_not_attached: str

    def findings(self) -> dict[str, Any]:
        systems = {name: self._system(name) for name in self.runs}
        depths = [depth for depth in _DEPTHS if depth < self.candidates] + [self.candidates]
        by_depth = [self._at_depth(depth) for depth in depths]
        return {
            "verdict": self._recommendation(systems),
            "queries": len(self.collection.queries),
            "documents": len(self.collection.corpus),
            "left_out": self.collection.left_out.to_dict(),
            "prompts": {"query": self.prompts[0], "document": self.prompts[1]},
            "similarity": self.similarity,
            "candidates": self.candidates,
            "candidate_recall": by_depth[-1]["candidate_recall"],
            "coverage": self._query_frequencies[1],
            "systems": systems,
            "smallest_depth": _smallest_depth(by_depth) if self._can_advise else None,
            "by_depth": by_depth,
            "no_answer": list(self._no_answer()) if self._can_advise else [],
            "seconds": asdict(self.costs),
            "by_frequency": self._by_frequency(),
            "moved": self._moved(),
            "per_query": list(self._per_query()),
        }

    def tables(self) -> Iterator[tuple[str, Rows]]:
        findings = self.to_dict()
        yield "Ranking, × 100", _ranking_rows(findings["systems"])
        yield "Cost", self._cost_rows()
        yield _depth_table(findings["by_depth"], findings["smallest_depth"])
        if findings["no_answer"]:
            title = 'Say "no answer" when the best score is below a cut-off'
            yield title, _no_answer_rows(findings["no_answer"])
        rows = [["mean frequency of the words, per million", "queries", "gain in nDCG@10"]]
        for group in findings["by_frequency"]:
            rows.append([f"{group['per_million']:.0f}", str(group["queries"]), _gain(group)])
        yield "Reranking, from rare queries to common ones", rows
        if findings["moved"]:
            yield "The queries that reranking moved most", _moved_rows(findings["moved"])

    def notes(self) -> Iterator[str]:
        findings = self.to_dict()
        yield (
            f"Brackets are 95% intervals, from {findings['queries']:,} queries, over "
            f"{findings['documents']:,} documents. Those of gains come from a paired bootstrap."
        )
        prompts = "no prompts. If your index was made with prompts, give them"
        if any(self.prompts):
            prompts = "the query prompt {!r} and the document prompt {!r}".format(*self.prompts)
        yield f"The model is searched by its own similarity ({self.similarity}), with {prompts}."
        if self.why_not_attached:
            yield f"There are no rows for attach(). {self.why_not_attached}"
        else:
            yield (
                f'"{ATTACHED}" has queries and documents encoded by the model after attach(); '
                f'"{QUERIES_ONLY}" has only the queries so encoded, against your present index.'
            )
        yield (
            f'"{RERANKED}" reorders the model\'s best {self.candidates}, and finds no others. '
            f'"{BM25}" is a keyword search of the whole corpus, and "{HYBRID}" merges the best '
            f"{self.candidates} of each by reciprocal rank fusion. Neither is tuned."
        )
        if findings["no_answer"]:
            unanswerable = "each query without its relevant documents, which is a hard case"
            if self._has_unanswerable:
                count = len(self.collection.unanswerable)
                unanswerable = (
                    f"your {count:,} queries with no answer, which other tables leave out"
                )
            yield (
                f'"Unanswerable" stands for {unanswerable}. Error rates are measured on queries '
                f"that did not help to choose the cut-off, in {FOLDS} folds."
            )
        yield from self.collection.left_out.notes()
        yield coverage_note(findings["coverage"], "the queries' words")

    def figures(self) -> Iterator["CaptionedFigure"]:
        from hf_cosdisc.auditing import figures

        figure, (axes,) = figures.frequency_axes("gain in nDCG@10, × 100")
        log_frequency, gains = self._query_frequencies[0], 100 * self._gains(RERANKED)
        figures.scatter_with_trend(axes, log_frequency, gains, "queries", figures.BLUE)
        caption = "What reranking does for each query, against the mean frequency of its words."
        yield figures.CaptionedFigure("Gain against frequency", caption, figure)

    def records(self) -> dict[str, list[dict[str, Any]]]:
        rows = []
        for query in self.to_dict()["per_query"]:
            ndcg = {name: system[_NDCG] for name, system in query.pop("systems").items()}
            rows.append(query | ndcg)
        return {"gains": rows}

    @property
    def _can_advise(self) -> bool:
        return len(self.collection.queries) >= _ENOUGH_QUERIES and not self.collection.is_broken

    @property
    def _has_unanswerable(self) -> bool:
        return len(self.collection.unanswerable) >= _ENOUGH_QUERIES

    @cached_property
    def _measures(self) -> dict[str, dict[str, Array]]:
        """For each system and measure, a value for each query."""
        return {name: self._measured(run) for name, run in self.runs.items()}

    def _measured(self, rankings: Mapping[str, Iterable[str]]) -> dict[str, Array]:
        """The measures of each query, given its documents' ids, best first."""
        judgements = self.collection.relevant
        grades = np.zeros((len(judgements), CUT_OFF))
        judged = np.zeros((len(judgements), max(map(len, judgements.values()))))
        for row, (query, relevant) in enumerate(judgements.items()):
            first = [relevant.get(key, 0) for key in list(rankings[query])[:CUT_OFF]]
            grades[row, : len(first)] = first
            judged[row, : len(relevant)] = list(relevant.values())
        return ranking_measures(grades, judged)

    @cached_property
    def _query_frequencies(self) -> tuple[Array, float]:
        """Each query's mean log2 frequency, and the share of all their words in the table."""
        means, seen = [], []
        for query in self.collection.queries.values():
            words = self.lexicon.words([clean(query)], [self.lexicon.language])
            as_one_word = self.lexicon.table().look_up(query)[0]
            means.append(words.log_frequency.mean() if len(words.seen) else as_one_word)
            seen += words.seen.tolist()
        return np.array(means), float(np.mean(seen or [True]))

    def _gains(self, system: str, measure: str = _NDCG, over: str = ALONE) -> Array:
        gains: Array = self._measures[system][measure] - self._measures[over][measure]
        return gains

    def _mean_gain(self, gains: Array) -> dict[str, Any]:
        interval = mean_intervals(gains[None], self.seed)[0].tolist()
        return {"difference": float(gains.mean()), "interval": interval}

    def _system(self, name: str) -> dict[str, Any]:
        means = {key: float(values.mean()) for key, values in self._measures[name].items()}
        gains = {key: self._mean_gain(self._gains(name, key)) for key in means}
        return means | {"against_model": gains}

    def _recommendation(self, systems: dict[str, Any]) -> str:
        if self.collection.is_broken:
            return (
                "No recommendation: many of the judged queries or their relevant documents are "
                "absent. Mend the collection first. " + " ".join(self.collection.left_out.notes())
            )
        gains = {name: systems[name]["against_model"][_NDCG] for name in _ADVICE if name in systems}
        clear = [name for name in gains if gains[name]["interval"][0] > 0]
        best = max(clear or gains, key=lambda name: gains[name]["difference"])
        before, after = points(systems[ALONE][_NDCG]), points(systems[best][_NDCG])
        change = f"nDCG@10 from {before} to {after} ({_gain(gains[best])})"
        if not self._can_advise:
            return (
                f"Judge at least {_ENOUGH_QUERIES} queries before you decide: on these "
                f"{len(self.collection.queries)}, the best route ({best}) takes {change}."
            )
        if clear:
            advice = f"{_ADVICE[best]}, which takes {change}."
        else:
            advice = (
                f"Keep your model as it is: no gain is clear, and the best ({best}) takes {change}."
            )
        keywords = max(BM25, HYBRID, key=lambda name: systems[name][_NDCG])
        lead = self._mean_gain(self._gains(keywords, over=best if clear else ALONE))
        if lead["interval"][0] > 0:
            score = points(systems[keywords][_NDCG])
            advice += f' A keyword index would do better: "{keywords}" reaches {score}.'
        return advice

    def _at_depth(self, depth: int) -> dict[str, Any]:
        """The result of reranking fewer candidates, whose scores do not depend on the others."""
        rankings, recalls = {}, []
        for query, relevant in self.collection.relevant.items():
            candidates = set(list(self.runs[ALONE][query])[:depth])
            rankings[query] = [key for key in self.runs[RERANKED][query] if key in candidates]
            recalls.append(len(candidates & relevant.keys()) / len(relevant))
        gains = self._measured(rankings)[_NDCG] - self._measures[ALONE][_NDCG]
        recall = float(np.mean(recalls))
        return {"depth": depth, "candidate_recall": recall} | self._mean_gain(gains)

    def _no_answer(self) -> Iterator[dict[str, Any]]:
        collection = self.collection
        for name in ALONE, RERANKED:
            run = self.runs[name]
            answerable = [_best_score(run[query]) for query in collection.queries]
            unanswerable = [_best_score(run[query]) for query in collection.unanswerable]
            if not self._has_unanswerable:
                unanswerable = [_best_score(run[q], ids) for q, ids in collection.relevant.items()]
            for choice in cut_offs(np.array(answerable), np.array(unanswerable), self.seed):
                yield {"system": name, "is_simulated": not self._has_unanswerable} | choice

    def _by_frequency(self) -> list[dict[str, Any]]:
        log_frequency, gains = self._query_frequencies[0], self._gains(RERANKED)
        bins, groups = frequency_bins(log_frequency, _FREQUENCY_BINS), []
        for number in np.unique(bins):
            rows = bins == number
            per_million = 1e6 * 2 ** float(log_frequency[rows].mean())
            group = {"per_million": per_million, "queries": int(rows.sum())}
            groups.append(group | self._mean_gain(gains[rows]))
        return groups

    def _moved(self) -> list[dict[str, Any]]:
        """The greatest gains, and then the greatest losses."""
        gains, ids = self._gains(RERANKED), list(self.collection.queries)
        order = np.argsort(-gains, kind="stable")
        rows = [row for row in order[:_MOVED_EACH_WAY] if gains[row] > 0]
        rows += [row for row in order[-_MOVED_EACH_WAY:] if gains[row] < 0]
        return [
            {
                "id": ids[row],
                "query": self.collection.queries[ids[row]],
                "before": float(self._measures[ALONE][_NDCG][row]),
                "after": float(self._measures[RERANKED][_NDCG][row]),
                "documents": self._moved_documents(ids[row], gains[row]),
            }
            for row in rows
        ]

    def _moved_documents(self, query: str, gain: float) -> list[dict[str, Any]]:
        """The relevant document that did most for the gain or loss, and each ranking's first."""
        before = {key: rank for rank, key in enumerate(self.runs[ALONE][query], 1)}
        after = {key: rank for rank, key in enumerate(self.runs[RERANKED][query], 1)}
        relevant = self.collection.relevant[query]
        cause = max(
            (key for key in before if key in relevant),
            key=lambda key: gain * relevant[key] * (1 / after[key] - 1 / before[key]),
        )
        return [
            {
                "id": key,
                "text": self.collection.corpus[key],
                "grade": relevant.get(key, 0),
                "before": before[key],
                "after": after[key],
            }
            for key in dict.fromkeys([cause, next(iter(before)), next(iter(after))])
        ]

    def _per_query(self) -> Iterator[dict[str, Any]]:
        for row, (query, text) in enumerate(self.collection.queries.items()):
            systems = {}
            for name, run in self.runs.items():
                measures = {key: float(values[row]) for key, values in self._measures[name].items()}
                best_score = max(run[query].values(), default=None)
                first = list(run[query])[:CUT_OFF]
                systems[name] = measures | {"best_score": best_score, "documents": first}
            log_frequency = float(self._query_frequencies[0][row])
            yield {"id": query, "query": text, "log_frequency": log_frequency, "systems": systems}

    def _cost_rows(self) -> Rows:
        with_scores = 1000 * self.costs.matching
        without = with_scores + 1000 * self.costs.reading
        costs = {
            ATTACHED: [f"encode all documents again, about {self.costs.corpus:,.1f} s", "nothing"],
            QUERIES_ONLY: ["nothing", "nothing"],
            RERANKED: [
                "nothing",
                f"{with_scores:,.1f} ms with scores=, about {without:,.0f} ms without",
            ],
            HYBRID: ["build a keyword index, and keep it up to date", "a second search"],
        }
        rows = [[name, *cells] for name, cells in costs.items() if name in self.runs]
        return [["", "once", "more for each query"], *rows]


def _best_score(hits: dict[str, float], without: Container[str] = ()) -> float:
    """If no hit is left, the next document would score about as much as the last hit."""
    return max([score for key, score in hits.items() if key not in without] or [min(hits.values())])


def _smallest_depth(by_depth: list[dict[str, Any]]) -> int | None:
    """The fewest candidates that keep most of the deepest's gain, if that gain is clear."""
    if by_depth[-1]["interval"][0] <= 0:
        return None
    enough = _SHARE_OF_GAIN_TO_KEEP * by_depth[-1]["difference"]
    return int(next(row["depth"] for row in by_depth if row["difference"] >= enough))


def _ranking_rows(systems: dict[str, Any]) -> Rows:
    rows = [["", *(cell for title in _TITLES.values() for cell in (title, "gain"))]]
    for name, system in systems.items():
        rows.append([name])
        for key in _TITLES:
            change = "" if name == ALONE else _gain(system["against_model"][key])
            rows[-1] += [points(system[key]), change]
    return rows


def _depth_table(by_depth: list[dict[str, Any]], smallest: int | None) -> tuple[str, Rows]:
    title = "How many candidates to rerank"
    if smallest == by_depth[-1]["depth"] and by_depth[-1]["candidate_recall"] < 1:
        title += f": all {smallest}, and more may gain more"
    elif smallest:
        title += f": {smallest} keep at least {_SHARE_OF_GAIN_TO_KEEP:.0%} of the gain"
    rows = [["candidates", "relevant documents among them, %", "gain in nDCG@10"]]
    rows += [[str(row["depth"]), points(row["candidate_recall"]), _gain(row)] for row in by_depth]
    return title, rows


def _no_answer_rows(choices: list[dict[str, Any]]) -> Rows:
    rows = [["", "aim", "cut-off", "answerable but refused, %", "unanswerable but answered, %"]]
    for choice in choices:
        errors = choice["wrongly_refused"], choice["wrongly_answered"]
        rates = [f"{points(error['rate'])} {bracket(error['interval'])}" for error in errors]
        rows.append([choice["system"], choice["aim"], f"{choice['cut_off']:#.4g}", *rates])
    return rows


def _moved_rows(moved: list[dict[str, Any]]) -> Rows:
    rows = [["query", "nDCG@10", "document", "relevant", "rank"]]
    for query in moved:
        cells = [_labelled(query["id"], query["query"]), _change(query, points)]
        for document in query["documents"]:
            text = _labelled(document["id"], document["text"])
            rows.append(
                [*cells, text, "yes" if document["grade"] else "no", _change(document, str)]
            )
            cells = ["", ""]
    return rows


def _change(moved: Mapping[str, Any], show: Callable[[float], str]) -> str:
    return f"{show(moved['before'])}→{show(moved['after'])}"


def _gain(mean_gain: Mapping[str, Any]) -> str:
    return gain(mean_gain["difference"], mean_gain["interval"])


def _labelled(key: str, text: str) -> str:
    line = " ".join(f"[{key[:30]}] {text}".split())
    return line if len(line) <= _CHARACTERS_SHOWN else f"{line[:_CHARACTERS_SHOWN]}…"
