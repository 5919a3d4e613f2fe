"""The metric against its peers: python -m evaluation.metric.benchmark [PART]..."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

from evaluation import public_data as data
from evaluation.cached import cached
from evaluation.metric import peers, sets
from evaluation.metric.sets import Rated
from evaluation.reporting import chosen, difference, show
from hf_cosdisc import CosDisc
from hf_cosdisc.fits.card import points
from hf_cosdisc.formula.matching import Penalties
from hf_cosdisc.formula.statistics import auc, pearson
from hf_cosdisc.inputs.facts import conflicts
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.inputs.token_pairs import without_formatting
from hf_cosdisc.metric.scorer import ScorerCache
from hf_cosdisc.metric.systems import paired_test

Array = np.ndarray
OTHER_ENGLISH_MODELS = (data.ROBERTA, data.DISTILBERT)


@cache
def shipped(name: str) -> CosDisc:
    return cached(CosDisc.from_pretrained(name, level="tokens", dtype=peers.DTYPE))


def default_model(language: str) -> CosDisc:
    return shipped(data.BART if language == "en" else data.XLMR)


def with_penalties(model: CosDisc, **changes: float) -> CosDisc:
    penalties = replace(model.fit.parameters.penalties or Penalties(), **changes)
    return CosDisc(model.backbone, model.fit.with_parameters(penalties=penalties))


def without_penalties(model: CosDisc) -> CosDisc:
    return CosDisc(model.backbone, model.fit.with_parameters(penalties=None))


def computed(model: CosDisc, predictions: list, references: list, **options: object) -> dict:
    """The result of the metric's `compute`."""
    scorer = ScorerCache().get({"model": model, **options})
    return scorer.score({"predictions": predictions, "references": references}, options)


def our_scores(model: CosDisc, rated: Sequence[Rated], key: str = "scores", **options) -> Array:
    results = (
        computed(
            model, list(r.rows.hypothesis), list(r.rows.references), language=r.language, **options
        )
        for r in rated
    )
    return np.concatenate([result[key] for result in results])


def each(score: Callable[[Rated], Array], rated: Sequence[Rated]) -> Array:
    return np.concatenate([score(one) for one in rated])


def bert_scores(rated: Sequence[Rated], key: str = "f1") -> Array:
    return each(lambda one: peers.bert_scores(one)[key], rated)


@dataclass(frozen=True)
class Ratings:
    """People's ratings in several sets. Each measure is a mean over the sets, under row weights."""

    labels: Array
    segments: list[str]
    rows: list[Array]  # Each set's rows.
    ranked: list[Array]  # Each set's (2, n) rows of one segment, of which the first is better.

    @classmethod
    def of(cls, rated: Sequence[Rated]) -> "Ratings":
        table = pd.concat([one.rows.assign(set=one.name) for one in rated], ignore_index=True)
        table = table[["set", "segment", "score"]].reset_index()
        pairs = table.merge(table, on=["set", "segment"]).query("score_x > score_y")
        return cls(
            table.score.to_numpy(float),
            list(table.set + table.segment),
            [np.flatnonzero(table.set == one.name) for one in rated],
            [pairs[pairs.set == one.name][["index_x", "index_y"]].to_numpy().T for one in rated],
        )

    def pearson(self, scores: Array, weights: Array) -> float:
        return np.mean([pearson(scores[n], self.labels[n], weights[n]) for n in self.rows])

    def kendall(self, scores: Array, weights: Array) -> float:
        drawn = (np.repeat(rows, weights[rows].astype(int)) for rows in self.rows)
        return np.mean([kendalltau(scores[n], self.labels[n])[0] for n in drawn])

    def accuracy(self, scores: Array, weights: Array) -> float:
        """How often the better of two outputs for one segment scores higher. A tie is half."""
        wins = ((np.sign(scores[a] - scores[b]) / 2 + 0.5, weights[a]) for a, b in self.ranked)
        return np.mean([np.average(won, weights=counts) for won, counts in wins])

    def auc(self, scores: Array, weights: Array) -> float:
        return auc(scores, self.labels, weights)

    def value(self, measure: str, scores: Array) -> str:
        return points(getattr(self, measure)(scores, np.ones(len(scores))))

    def gain(self, measure: str, ours: Array, theirs: Array) -> str:
        """With its 95% interval, over resamples of whole segments."""
        return difference(getattr(self, measure), ours, theirs, self.segments)


def steps() -> None:
    """The default fits' steps, as they recorded them out of fold."""
    records = [shipped(name).fit.record.steps for name in (data.BART, data.XLMR)]
    rows = [["Pearson, out of fold", data.short(data.BART), data.short(data.XLMR)]]
    for both in zip(*records, strict=True):
        cells = [
            f"{points(step.measures['pearson'])} ({step.detail or 'kept'})"
            if step.kept
            else "left out"
            for step in both
        ]
        rows.append([both[0].name, *cells])
    show("metric-steps", rows)


def english() -> None:
    rated, model = sets.wmt17(), default_model("en")
    ratings, peer = Ratings.of(rated), bert_scores(rated)
    models = {
        f"**{data.short(data.BART)}, the default**": model,
        "– without the allowance for length": with_penalties(model, length=0),
        "– without any penalty": without_penalties(model),
    }
    models |= {data.short(name): shipped(name) for name in OTHER_ENGLISH_MODELS}
    systems = {"bert-score": peer, "chrF": each(peers.chrf, rated)}
    systems |= {name: our_scores(model, rated) for name, model in models.items()}
    rows = [["WMT17 into English", "Pearson", "− bert-score", "Kendall", "− bert-score"]]
    for name, scores in systems.items():
        rows.append([name])
        for measure in "pearson", "kendall":
            gain = "" if scores is peer else ratings.gain(measure, scores, peer)
            rows[-1] += [ratings.value(measure, scores), gain]
    show("wmt", rows)


def _systems(rated: Rated, key: str = "f1") -> pd.DataFrame:
    model = default_model(rated.language)
    columns = {
        "chrF": peers.chrf(rated),
        "COMET": rated.rows.get("metric_COMET", np.nan),
        "bert-score": bert_scores([rated], key),
        "ours": our_scores(model, [rated], key),
        "without length": our_scores(with_penalties(model, length=0), [rated], key),
    }
    return pd.DataFrame(columns).astype(float)


def _two_tables(name: str, lines: dict[str, tuple[list[Rated], pd.DataFrame]]) -> None:
    """Correlations over all rows, and accuracy within segments."""
    shown = ["chrF", "COMET", "bert-score", "ours"]
    correlations = [["Pearson", "rows", *shown, "− bert-score", "without the allowance for length"]]
    accuracies = [["accuracy within a segment", *shown, "− bert-score"]]
    for title, (rated, systems) in lines.items():
        ratings, scores = Ratings.of(rated), {key: systems[key].to_numpy() for key in systems}

        def cells(measure: str, ratings: Ratings = ratings, scores: dict = scores) -> list[str]:
            values = [
                "" if np.isnan(scores[s]).any() else ratings.value(measure, scores[s])
                for s in shown
            ]
            return [*values, ratings.gain(measure, scores["ours"], scores["bert-score"])]

        ablated = ratings.gain("pearson", scores["without length"], scores["bert-score"])
        correlations.append([title, f"{len(systems):,}", *cells("pearson"), ablated])
        accuracies.append([title, *cells("accuracy")])
    show(name, correlations)
    show(f"{name}-accuracy", accuracies)


def languages() -> None:
    rated = sets.other_languages()
    lines = {one.name: ([one], _systems(one)) for one in rated}
    lines["**mean**"] = rated, pd.concat([systems for _, systems in lines.values()])
    _two_tables("metric-languages", lines)


def tasks() -> None:
    lines = {}
    for rated in sets.other_tasks():
        lines[rated.name] = [rated], _systems(rated)
        if rated.name == "REALSumm":  # Its ratings are of recall.
            lines["REALSumm, by recall"] = [rated], _systems(rated, "recall")
    _two_tables("metric-tasks", lines)


def challenges() -> None:
    header = ["the paraphrase wins", "triples", "chrF", "bert-score", "without penalties", "ours"]
    rows, model = [[*header, "− bert-score"]], default_model("en")
    for rated in *sets.menli(training=False), sets.semantoneg(training=False):
        ratings, peer, ours = Ratings.of([rated]), bert_scores([rated]), our_scores(model, [rated])
        # Triples with one reference are much alike, so they are resampled together.
        ratings = replace(ratings, segments=list(rated.rows.reference))
        systems = peers.chrf(rated), peer, our_scores(without_penalties(model), [rated]), ours
        values = [ratings.value("accuracy", scores) for scores in systems]
        rows.append([rated.name, len(ours) // 2, *values, ratings.gain("accuracy", ours, peer)])
    show("metric-challenges", rows)


def answers() -> None:
    rated, model = sets.answers("NQ", 300), default_model("en")
    ratings, ours = Ratings.of([rated]), our_scores(model, [rated], task="answers")
    systems = {
        "bert-score's F1": bert_scores([rated]),
        "bert-score's recall": bert_scores([rated], "recall"),
        "our F1": our_scores(model, [rated]),
        "token F1": peers.token_f1(rated),
        "containment": peers.containment(rated),
    }
    rows = [[f"EVOUNA NQ, {len(ours):,} answers", "AUC", '`task="answers"` − that']]
    for name, scores in systems.items():
        rows.append([name, ratings.value("auc", scores), ratings.gain("auc", ours, scores)])
    show("metric-answers", [*rows, ['**`task="answers"`**', ratings.value("auc", ours), ""]])


def flags() -> None:
    """How often a translation is flagged, among those that people rated best and worst."""
    kinds = "number", "negation", "language"
    rows = [["% flagged: best quarter, worst quarter", *kinds]]
    for rated in *sets.other_languages(), sets.other_tasks()[-1]:
        predictions, references = (
            [without_formatting(Use(text, (), rated.language).cleaned()) for text in texts]
            for texts in (rated.rows.hypothesis, rated.rows.reference)
        )
        listed = [[c.flag for c in row] for row in map(conflicts, predictions, references)]
        flagged = np.array([[kind in row for kind in kinds] for row in listed])
        low, high = rated.rows.score.quantile([0.25, 0.75])
        best, worst = flagged[rated.rows.score >= high], flagged[rated.rows.score <= low]
        shares = zip(best.mean(0), worst.mean(0), strict=True)
        rows.append([rated.name, *(f"{points(a)}, {points(b)}" for a, b in shares)])
    show("metric-flags", rows)


def rescaling() -> None:
    """The openings of Wikipedia articles on different subjects, against each other."""
    lengths = 12, 50, 290, 600
    rows = [["unrelated texts: F1, rescaled", *(f"{words} words" for words in lengths)]]
    for language in "en", "de", "zh":
        articles = json.loads(data.path(f"xquad/xquad.{language}.json").read_text("utf-8"))["data"]
        texts = [" ".join(p["context"] for p in article["paragraphs"]) for article in articles[-8:]]
        rows.append([language])
        for words in lengths:
            # A Chinese word has about two characters.
            cut = [
                t[: 2 * words] if language == "zh" else " ".join(t.split()[:words]) for t in texts
            ]
            sides = map(list, zip(*permutations(cut, 2), strict=True))
            call = partial(computed, default_model(language), *sides, language=language)
            means = (call(rescale_with_baseline=on)["mean"] for on in (False, True))
            rows[-1].append(", ".join(f"{mean:.2f}" for mean in means))
    show("rescaling", rows)


def level() -> None:
    """Two systems are made equal by dealing two real ones' outputs out to them at random."""
    rated, random, trials = sets.ted(), np.random.default_rng(0), 2000
    scored = rated.rows.assign(ours=our_scores(default_model(rated.language), [rated]))
    by_segment = scored.pivot(index="segment", columns="system", values="ours").to_numpy()
    rows = [[f"{trials:,} pairs of equal systems", "p < 0.05", "p < 0.01"]]
    for size in 20, 100, len(by_segment):
        samples = (random.choice(by_segment, size, replace=False) for _ in range(trials))
        dealt = np.array([random.permuted(sample, axis=1) for sample in samples])
        p_values, _ = paired_test(dealt[..., 0] - dealt[..., 1], seed=0)
        rows.append([f"{size} rows", *(f"{(p_values < p).mean():.1%}" for p in (0.05, 0.01))])
    show("significance", rows)


if __name__ == "__main__":
    parts = steps, english, languages, tasks, challenges, answers, flags, rescaling, level
    chosen({part.__name__: part for part in parts})
