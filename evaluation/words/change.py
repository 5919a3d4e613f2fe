"""Change and senses against people's judgements: python -m evaluation.words.change [PART]..."""

import csv
import random
from dataclasses import dataclass
from functools import cache
from typing import get_args

import numpy as np
from scipy.stats import bootstrap
from sklearn.metrics import adjusted_rand_score

from evaluation import public_data as data
from evaluation.cached import cached, sharing_layers
from evaluation.reporting import chosen, difference, show, weighted_mean
from hf_cosdisc import CosDisc, cluster_uses, rank_change
from hf_cosdisc.data.uses import UsesFiles
from hf_cosdisc.fits.card import points
from hf_cosdisc.formula.statistics import frequency_bins, spearman
from hf_cosdisc.words.change_measures import Measure
from hf_cosdisc.words.periods import Sampling, plain_use
from hf_cosdisc.words.senses import sense_labels

USES = 50
MEASURES = get_args(Measure)


@dataclass(frozen=True)
class Benchmark:
    name: str
    folder: str
    language: str
    model: str

    def rows(self, pattern: str) -> list[dict[str, str]]:
        with next(data.path(self.folder).glob(pattern)).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))

    @property
    def uses(self):
        return data.path(f"{self.folder}/data")


ENGLISH = Benchmark("DWUG EN", "dwug_en", "en", data.ROBERTA)
NORWEGIAN = Benchmark("NorDiaChange 1", "nordiachange", "nb", data.XLMR)


@cache
def systems(benchmark: Benchmark) -> dict[str, CosDisc]:
    def load(method: str) -> CosDisc:
        return CosDisc.from_pretrained(benchmark.model, method=method, language=benchmark.language)

    models = {method: sharing_layers(load(method)) for method in ("plain", "calibrated")}
    tuned = models["tuned"] = cached(load("tuned"))
    if tuned.fit.parameters.has_discount:
        fit = tuned.fit.with_parameters(
            discount=None, discounts={}, calibration=None, calibrations={}
        )
        models["tuned, α taken off"] = CosDisc(tuned.backbone, fit)
    return models


def correlation(first: np.ndarray, second: np.ndarray) -> str:
    """Spearman's correlation, with its 95% bootstrap interval over words."""
    low, high = bootstrap(
        (first, second),
        spearman,
        paired=True,
        n_resamples=2000,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return f"{spearman(first, second):.2f} [{low:.2f}, {high:.2f}]"


def ranking() -> None:
    rows = [["Spearman", "fit", *MEASURES, "pairwise, with frequency"]]
    for benchmark in ENGLISH, NORWEGIAN:
        gold = {row["lemma"]: float(row["change_graded"]) for row in benchmark.rows("stats/opt/*")}
        for name, model in systems(benchmark).items():
            row = [f"{benchmark.name}, {data.short(benchmark.model)}", name]
            for measure in MEASURES:
                if measure == "senses" and model.threshold is None:
                    row.append("")
                    continue
                entries = rank_change(model, benchmark.uses, measure=measure, uses=USES).changes
                assert len(entries) == len(gold)
                changes = np.array([entry.change for entry in entries])
                row.append(correlation(changes, np.array([gold[entry.word] for entry in entries])))
                if measure == "pairwise":
                    bias = correlation(changes, np.array([entry.frequency for entry in entries]))
            rows.append([*row, bias])
    show("change", rows)


def sampled(model: CosDisc) -> dict[str, list]:
    """Each word's uses from both periods, as `rank_change` draws them."""
    first, second = (
        Sampling(model.preprocessor, None, USES, 0).two_periods(ENGLISH.uses, None).values()
    )
    return {word: first[word] + second[word] for word in first}


def level() -> None:
    """Dealing a word's uses out to two periods at random leaves it unchanged."""
    model, choose, trials = systems(ENGLISH)["tuned"], random.Random(0), 20
    uses, rankings = sampled(model), []
    for trial in range(trials):
        dealt = {word: choose.sample(sample, len(sample)) for word, sample in uses.items()}
        periods = ({word: sample[n::2] for word, sample in dealt.items()} for n in (0, 1))
        rankings.append(rank_change(model, *periods, uses=USES, seed=trial).changes)
    words = [entry for trial in rankings for entry in trial]
    flagged = np.array([entry.uncorrected_p_value < 0.05 for entry in words])
    thirds = frequency_bins(np.log([entry.frequency for entry in words]), 3)
    anywhere = sum(any(entry.p_value < 0.05 for entry in trial) for trial in rankings)
    header = ["shuffled periods", "rare words", "middling", "frequent", "all"]
    shares = [f"{flagged[thirds == n].mean():.1%}" for n in range(3)]
    show(
        "change-level",
        [header, ["uncorrected p < 0.05", *shares, f"{flagged.mean():.1%}"]],
        f"That is {len(words)} tests. After the correction, {anywhere} of {trials} rankings "
        "flagged any word.",
    )


def senses() -> None:
    """Plain cosine's threshold is chosen on these same words, which favours it."""
    models, gold = systems(ENGLISH), {}
    by_identifier = {
        (given.word, given.identifier): plain_use(given.use)
        for given in UsesFiles.of(ENGLISH.uses).read("en")[0]
    }
    uses = sampled(models["plain"])
    for word in uses:
        clusters = {
            by_identifier.get((word, row["identifier"])): row["cluster"]
            for row in ENGLISH.rows(f"clusters/opt/{word}.*")
        }
        uses[word] = [use for use in uses[word] if clusters.get(use, "-1") != "-1"]
        gold[word] = [clusters[use] for use in uses[word]]

    def agreement(labels: dict[str, np.ndarray]) -> np.ndarray:
        return np.array([adjusted_rand_score(gold[word], labels[word]) for word in uses])

    vectors = {word: models["plain"].encode(sample) for word, sample in uses.items()}
    cuts = {
        cut: {word: sense_labels(models["plain"], matrix, cut) for word, matrix in vectors.items()}
        for cut in np.arange(0.7, 0.99, 0.005)
    }
    cut = max(cuts, key=lambda threshold: agreement(cuts[threshold]).mean())
    clusterings = {f"plain, at its best threshold ({cut:.3f})": cuts[cut]}
    for name in "calibrated", "tuned":
        clusterings[name] = {
            word: cluster_uses(models[name], sample) for word, sample in uses.items()
        }
    rows = [["DWUG EN, roberta-base", "adjusted Rand", "− plain", "median senses a word"]]
    for name, labels in clusterings.items():
        rand, plain = agreement(labels), agreement(cuts[cut])
        count = np.median([numbers.max() + 1 for numbers in labels.values()])
        gain = "" if labels is cuts[cut] else difference(weighted_mean, rand, plain)
        rows.append([name, points(rand.mean()), gain, f"{count:g}"])
    people = np.median([len(set(clusters)) for clusters in gold.values()])
    show("senses", rows, f"People's clusters of these uses have a median of {people:g} senses.")


if __name__ == "__main__":
    chosen({"ranking": ranking, "level": level, "senses": senses})
