"""The metric against bert-score: python -m evaluation.metric.benchmark [PART]..."""

import random
from dataclasses import dataclass, replace
from functools import cache, partial

import bert_score
import evaluate
import numpy as np
from datasets import Dataset
from scipy.stats import kendalltau

from evaluation import public_data as data
from evaluation.cached import cached
from evaluation.metric import ratings as translations
from evaluation.metric.bertscore import DEFAULTS, peer_scores
from evaluation.reporting import chosen, difference, show
from evaluation.retrieval import collections as retrieval_data
from evaluation.speed.timing import RATIO_HEADER, hardware, ratio_row
from hf_cosdisc import METRIC_PATH, CosDisc
from hf_cosdisc.fits.card import points
from hf_cosdisc.formula.matching import SURPRISAL
from hf_cosdisc.formula.statistics import bin_means, pearson
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.metric.significance import paired_test

# The default comes first.
ENGLISH = (data.BART, data.ROBERTA_LARGE, data.MODERNBERT, data.ROBERTA, data.DISTILBERT)
MULTILINGUAL = (data.XLMR, data.MBERT)


@cache
def fitted(name: str, language: str) -> CosDisc:
    if name not in data.TOKEN_MODELS:
        return cached(translations.fitted_on_wmt16(name))
    return cached(CosDisc.from_pretrained(name, level="tokens", language=language))


def choice() -> None:
    """Each model's steps, as its fit recorded them out of fold."""
    rows = [["WMT16, Pearson", "layer", "raw", "standardised", "weights", "α", "the fit"]]
    for name in (*ENGLISH, *MULTILINGUAL):
        fit = fitted(name, "en").fit
        steps = fit.record.steps[1:]
        cells = [points(own.measures["pearson"]) + " (left out)" * (not own.kept) for own in steps]
        final = [own for own in fit.record.steps if own.kept][-1].measures["pearson"]
        rows.append([data.short(name), fit.parameters.layers[0], *cells, points(final)])
    show("wmt-choice", rows)


def variants(model: CosDisc) -> dict[str, CosDisc]:
    """The fit with fewer of its steps, and with idf=True."""
    fit = model.fit
    unweighted = fit.with_parameters(weighting=None, discount=None)
    fits = {
        "its raw layer": replace(unweighted, transform=Transform()),
        "standardised only": unweighted,
        "without α": fit.with_parameters(discount=None),
        "with `idf=True`": fit.with_parameters(weighting=SURPRISAL),
    }
    kinds = {own.digest: (name, own) for name, own in reversed(fits.items())}
    others = [kind for digest, kind in reversed(kinds.items()) if digest != fit.digest]
    return {name: CosDisc(model.backbone, own) for name, own in others}


def all_scores(sets: list[Dataset], names: tuple[str, ...], language: str) -> dict[str, np.ndarray]:
    first, second = ([text for own in sets for text in own[f"sentence{n}"]] for n in "12")
    plain, idf = np.concatenate([peer_scores(own, language) for own in sets], 1)
    peer = f"bert-score ({data.short(DEFAULTS[language][0])})"
    scores = {peer: plain, "bert-score, idf": idf}
    for name in names:
        model = fitted(name, language)
        is_default = name == names[0]
        title = f"**{data.short(name)}, the default**" if is_default else data.short(name)
        scores[title] = model.compare(first, second).score
        for kind, own in variants(model).items() if is_default else ():
            scores[f"– {kind}"] = own.compare(first, second).score
    return scores


@dataclass(frozen=True)
class Ratings:
    """People's ratings, and each one's language pair. A measure is the mean over those."""

    labels: np.ndarray
    sets: np.ndarray

    @classmethod
    def of(cls, sets: list[Dataset]) -> "Ratings":
        labels = np.concatenate([list(own["label"]) for own in sets])
        return cls(labels, np.repeat(np.arange(len(sets)), list(map(len, sets))))

    def pearsons(self, scores, weights) -> list[float]:
        return [pearson(scores, self.labels, weights * (self.sets == n)) for n in set(self.sets)]

    def pearson(self, scores, weights) -> float:
        return float(np.mean(self.pearsons(scores, weights)))

    def kendall(self, scores, weights) -> float:
        drawn = np.repeat(np.arange(len(scores)), weights.astype(int))
        each = (drawn[self.sets[drawn] == n] for n in set(self.sets))
        return float(np.mean([kendalltau(scores[own], self.labels[own])[0] for own in each]))


def english() -> None:
    sets = translations.wmt17()
    ratings = Ratings.of(sets)
    scores, ones = all_scores(sets, ENGLISH, "en"), np.ones(len(ratings.labels))
    plain, idf, *_ = scores.values()
    pairs = [own.info.dataset_name.split()[1] for own in sets]
    rows = [["WMT17", *pairs, "Pearson", "− bert-score", "− with idf", "Kendall", "− bert-score"]]
    for name, own in scores.items():
        gain = partial(_gain, name, own)
        rows.append(
            [
                name,
                *map(points, ratings.pearsons(own, ones)),
                points(ratings.pearson(own, ones)),
                *(gain(ratings.pearson, peer) for peer in (plain, idf)),
                points(ratings.kendall(own, ones)),
                gain(ratings.kendall, plain),
            ]
        )
    show("wmt", rows)


def german() -> None:
    pairs = translations.ted()
    ratings = Ratings.of([pairs])
    systems, segments = np.unique(pairs["system"], return_inverse=True)[1], list(pairs["segment"])

    def of_systems(scores, weights) -> float:
        return pearson(*(bin_means(own, systems, weights) for own in (scores, ratings.labels)))

    measures = {"Pearson": ratings.pearson, "Kendall": ratings.kendall, "by system": of_systems}
    scores = all_scores([pairs], MULTILINGUAL, "de")
    peer, ones = next(iter(scores.values())), np.ones(len(pairs))
    rows = [["TED, English to German", *(c for m in measures for c in (m, "− bert-score"))]]
    for name, own in scores.items():
        rows.append([name])
        for measure in measures.values():
            rows[-1] += [points(measure(own, ones)), _gain(name, own, measure, peer, segments)]
    show("ted", rows)


def _gain(name: str, scores, measure, peer, groups=None) -> str:
    return "" if name.startswith("bert-score") else difference(measure, scores, peer, groups)


def rescaling() -> None:
    """Unrelated texts are far apart in a data set, or drawn from it at random."""
    metric, rows = evaluate.load(METRIC_PATH), [["unrelated pairs", "F1", "rescaled"]]
    for language in "en", "de", "zh":
        sources = {
            "STS-B": list(data.stsb("dev", language)["sentence1"]),
            "XQuAD": list(retrieval_data.xquad(language).corpus.values()),
        }
        for name, texts in sources.items():
            drawn = random.Random(0).sample(texts, 100)
            call = partial(metric.compute, predictions=drawn[:50], references=drawn[50:])
            means = (call(lang=language, rescale_with_baseline=on)["mean"] for on in (False, True))
            rows.append([f"{name}, {language}", *(f"{mean:.2f}" for mean in means)])
    show("rescaling", rows)


def level() -> None:
    """Two systems are made equal by dealing two real ones' outputs out to them at random."""
    pairs, random_ = translations.ted(), np.random.default_rng(0)
    model, trials = fitted(MULTILINGUAL[0], "de"), 2000
    scores = model.compare(list(pairs["sentence1"]), list(pairs["sentence2"])).score
    order = np.lexsort((np.array(pairs["system"]), np.array(pairs["segment"])))
    by_segment = scores[order].reshape(len(set(pairs["segment"])), -1)
    rows = [[f"{trials:,} pairs of equal systems", "p < 0.05", "p < 0.01"]]
    for size in 20, 100, len(by_segment):
        dealt = (
            random_.permuted(random_.choice(by_segment, size, replace=False), axis=1)
            for _ in range(trials)
        )
        p_values, _ = paired_test(np.array([own[:, 0] - own[:, 1] for own in dealt]), seed=0)
        rows.append([f"{size} rows", *(f"{(p_values < p).mean():.1%}" for p in (0.05, 0.01))])
    show("significance", rows)


def speed() -> None:
    """Each with its own default model and settings, loaded beforehand."""
    metric, rows = evaluate.load(METRIC_PATH), [RATIO_HEADER]
    for language, pairs in ("en", translations.wmt16()[1]), ("de", translations.ted()):
        texts = [list(pairs[f"sentence{n}"])[:280] for n in "12"]
        peer = bert_score.BERTScorer(*DEFAULTS[language])
        ours = partial(metric.compute, lang=language)
        ours(predictions=texts[0][:1], references=texts[1][:1])
        runs = partial(ours, predictions=texts[0], references=texts[1]), partial(peer.score, *texts)
        rows.append(ratio_row(f"280 pairs of {pairs.info.dataset_name}", "bert-score", *runs, 1))
    show("speed-metric", rows, f"One run each. Hardware: {hardware()}.")


if __name__ == "__main__":
    chosen({own.__name__: own for own in (choice, english, german, rescaling, level, speed)})
