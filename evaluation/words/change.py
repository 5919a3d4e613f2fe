"""Change and senses against people's judgements: python -m evaluation.words.change [PART]..."""

import csv
import json
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress, product
from typing import get_args

import numpy as np
from scipy.stats import binomtest, bootstrap
from sklearn.metrics import adjusted_rand_score

from evaluation import public_data as data
from evaluation.cached import cached, sharing_layers
from evaluation.reporting import chosen, difference, show, weighted_mean
from hf_cosdisc import CosDisc, cluster_uses, rank_change
from hf_cosdisc.data.uses import UsesFiles
from hf_cosdisc.fits.card import points
from hf_cosdisc.formula.statistics import frequency_bins, holm, spearman
from hf_cosdisc.words.change import likeness
from hf_cosdisc.words.change_measures import History, Measure, changes
from hf_cosdisc.words.periods import Sampling, plain_use
from hf_cosdisc.words.senses import sense_labels, threshold_shifts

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


def correlation(gold: np.ndarray, ours: np.ndarray, baseline: np.ndarray | None = None) -> str:
    """Spearman's correlation, or its gain over a baseline's, with a 95% interval over words."""

    def measured(rows: np.ndarray) -> float:
        less = 0 if baseline is None else spearman(baseline[rows], gold[rows])
        return spearman(ours[rows], gold[rows]) - less

    words = np.arange(len(gold))
    low, high = bootstrap(
        (words,),
        measured,
        n_resamples=2000,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    style = ".2f" if baseline is None else "+.2f"
    return f"{measured(words):{style}} [{low:{style}}, {high:{style}}]"


@dataclass(frozen=True)
class Word:
    """A word's uses from both periods, as `rank_change` draws them."""

    uses: list
    is_before: np.ndarray
    vectors: np.ndarray


@cache
def embedded(benchmark: Benchmark, system: str) -> dict[str, Word]:
    model = systems(benchmark)[system]
    first, second = Sampling(model.preprocessor, None, USES, 0).draw(benchmark.uses).values()
    uses = {word: first[word] + second[word] for word in first}
    vectors = model.encode([use for listed in uses.values() for use in listed]).astype(float)
    parts = np.split(vectors, np.cumsum([len(listed) for listed in uses.values()])[:-1])
    return {
        word: Word(listed, np.arange(len(listed)) < len(first[word]), part)
        for (word, listed), part in zip(uses.items(), parts, strict=True)
    }


def likenesses(benchmark: Benchmark, system: str, measure: Measure) -> dict[str, np.ndarray]:
    model, words = systems(benchmark)[system], embedded(benchmark, system)
    return {name: likeness(model, measure, word.uses, word.vectors) for name, word in words.items()}


def measured(benchmark: Benchmark, system: str, measure: Measure) -> np.ndarray:
    """Each word's change, without the time that its intervals take."""
    sides = [word.is_before[None] for word in embedded(benchmark, system).values()]
    matrices = likenesses(benchmark, system, measure).values()
    return np.concatenate(
        [changes(measure, m, s, ~s) for m, s in zip(matrices, sides, strict=True)]
    )


def gold_column(benchmark: Benchmark, column: str) -> np.ndarray:
    gold = {row["lemma"]: float(row[column]) for row in benchmark.rows("stats/opt/*")}
    assert gold.keys() == embedded(benchmark, "tuned").keys()
    return np.array([gold[word] for word in embedded(benchmark, "tuned")])


def ranking(benchmark: Benchmark) -> None:
    rows = [["Spearman", "fit", *MEASURES, "default − pairwise", "default, with frequency"]]
    gold = gold_column(benchmark, "change_graded")
    for name, model in systems(benchmark).items():
        possible = [m for m in MEASURES if model.threshold or m not in ("divergence", "senses")]
        values = {measure: measured(benchmark, name, measure) for measure in possible}
        result = rank_change(model, benchmark.uses, uses=USES)
        by_word = {entry.word: entry for entry in result.changes}
        entries = [by_word[word] for word in embedded(benchmark, name)]
        default = np.array([entry.change for entry in entries])
        assert np.allclose(default, values[result.measure], atol=1e-5)
        rows.append(
            [
                f"{benchmark.name}, {data.short(benchmark.model)}",
                name,
                *(correlation(gold, values[m]) if m in values else "" for m in MEASURES),
                correlation(gold, default, values["pairwise"]),
                correlation(np.array([entry.frequency for entry in entries]), default),
            ]
        )
    show("change", rows, keyed_by=2)


def cuts() -> None:
    """How the ranking by `senses` moves with the threshold, under the tuned fits."""
    moves = [-0.1, -0.05, -0.025, 0, 0.025, 0.05, 0.1]
    rows = [["threshold moved by", *(f"{move:+g}" if move else "0" for move in moves)]]
    for benchmark in ENGLISH, NORWEGIAN:
        model, gold = systems(benchmark)["tuned"], gold_column(benchmark, "change_graded")
        calibration, cells = model.fit.calibration_for(*[benchmark.language] * 2), []
        for move in moves:
            values, counts = [], []
            for word in embedded(benchmark, "tuned").values():
                shifts, side = threshold_shifts(calibration, word.uses), word.is_before[None]
                labels = sense_labels(model, word.vectors, calibration.threshold + move, shifts)
                values.append(changes("senses", 1.0 * (labels[:, None] == labels), side, ~side)[0])
                counts.append(labels.max() + 1)
            cells.append(f"{spearman(np.array(values), gold):.2f} ({np.median(counts):g})")
        rows.append([benchmark.name, *cells])
    sizes = [json.loads(row["cluster_freq_dist"]) for row in NORWEGIAN.rows("stats/opt/*")]
    people = np.median(list(map(len, sizes)))
    show(
        "change-cuts",
        rows,
        f"In NorDiaChange, people's clusters have a median of {people:g} senses.",
    )


@cache
def peoples_senses() -> dict[str, np.ndarray]:
    """For each word of DWUG EN, the cluster of each sampled use, or −1 if it has none."""
    by_identifier = {
        (given.word, given.identifier): plain_use(given.use)
        for given in UsesFiles.of(ENGLISH.uses).read("en")[0]
    }
    labels = {}
    for name, word in embedded(ENGLISH, "tuned").items():
        clusters = {
            by_identifier.get((name, row["identifier"])): int(row["cluster"])
            for row in ENGLISH.rows(f"clusters/opt/{name}.*")
        }
        labels[name] = np.array([clusters.get(use, -1) for use in word.uses])
    return labels


def unchanged() -> None:
    """Dealing a word's uses out to two periods at random leaves it unchanged."""
    counts = np.array([len(set(labels) - {-1}) for labels in peoples_senses().values()])
    groups = {
        "1 to 3 senses": counts <= 3,
        "4 to 8": (counts > 3) & (counts < 9),
        "9 or more": counts > 8,
    }
    is_changed = gold_column(ENGLISH, "change_binary") == 1
    header = [f"shuffled, {name} ({group.sum()} words)" for name, group in groups.items()]
    changed = f"changed ({is_changed.sum()} words)"
    rows = [["mean value", "against itself", *header, changed, "shuffled above changed"]]
    for measure in MEASURES:
        generator, itself, shuffled = np.random.default_rng(0), [], []
        for matrix in likenesses(ENGLISH, "tuned", measure).values():
            first = np.tile(np.arange(len(matrix)) < len(matrix) // 2, (100, 1))
            itself.append(changes(measure, matrix, first[:1], first[:1]))
            dealt = generator.permuted(first, axis=1)
            shuffled.append(changes(measure, matrix, dealt, ~dealt))
        real, by_chance = measured(ENGLISH, "tuned", measure)[is_changed], np.array(shuffled)
        values = [itself, *(by_chance[group] for group in groups.values()), real]
        cells = (f"{round(np.mean(value), 3) + 0:.3f}" for value in values)
        rows.append([measure, *cells, f"{(by_chance[..., None] >= real).mean():.1%}"])
    show("change-unchanged", rows)


def share(outcomes: list[bool] | np.ndarray) -> str:
    low, high = binomtest(int(np.sum(outcomes)), len(outcomes)).proportion_ci(method="wilson")
    return f"{points(np.mean(outcomes))} [{points(low)}, {points(high)}]"


def level() -> None:
    """The default's test, on each word's uses dealt out to periods at random."""
    model, words, trials = systems(ENGLISH)["tuned"], embedded(ENGLISH, "tuned"), 20
    matrices, generator = likenesses(ENGLISH, "tuned", "divergence"), np.random.default_rng(0)
    targets = ([(use.target, use.language) for use in word.uses] for word in words.values())
    thirds = frequency_bins(np.array([model.fit.lexicon.look_up(t).log.mean() for t in targets]), 3)
    header = ["% with uncorrected p < 0.05", "rare words", "middling", "frequent", "all"]
    rows = [[*header, "rankings that flag a word, corrected"]]
    for name, shares in {
        "2 equal periods": [0.5, 0.5],
        "5 unequal periods": [0.05, 0.1, 0.35, 0.3, 0.2],
    }.items():
        p_values = np.empty((trials, len(words)))
        for number, matrix in enumerate(matrices.values()):
            periods = np.searchsorted(
                np.cumsum(shares), (np.arange(len(matrix)) + 0.5) / len(matrix)
            )
            for trial in range(trials):
                history = History("divergence", matrix, generator.permutation(periods), trial)
                p_values[trial, number] = history.largest_shift(150 * len(words))[1]
        flagged = p_values < 0.05
        anywhere = sum((holm(row) < 0.05).any() for row in p_values)
        by_frequency = [points(flagged[:, thirds == n].mean()) for n in range(3)]
        rows.append([name, *by_frequency, share(flagged.ravel()), f"{anywhere} of {trials}"])
    show("change-level", rows, f"Each row has {p_values.size} tests.")


def power() -> None:
    """Five periods of a word's main sense. From one of them on, some uses have its other senses."""
    size, count, trials, pools = 10, 5, 20, {}
    for word, labels in peoples_senses().items():
        is_main = labels == np.bincount(labels[labels >= 0]).argmax()
        main, others = np.flatnonzero(is_main), np.flatnonzero(~is_main & (labels >= 0))
        if len(main) >= size * count and len(others) >= size * (count - 1) // 2:
            pools[word] = main, others
    periods = np.repeat(range(count), size)
    rows = [["new senses' share", "measure", "% with p < 0.05", "% of those dated right"]]
    for new, measure in product((2, 3, 5), ("divergence", "pairwise")):
        generator, matrices = np.random.default_rng(0), likenesses(ENGLISH, "tuned", measure)
        is_flagged, is_dated = [], []
        for (word, (main, others)), trial in product(pools.items(), range(trials)):
            planted = 1 + trial % (count - 1)
            is_new = (periods >= planted) & (np.arange(len(periods)) % size < new)
            drawn = generator.choice(main, len(periods), replace=False)
            drawn[is_new] = generator.choice(others, is_new.sum(), replace=False)
            history = History(measure, matrices[word][np.ix_(drawn, drawn)], periods, trial)
            cut, p_value = history.largest_shift(1000)
            is_flagged.append(p_value < 0.05)
            is_dated += [cut == planted] if p_value < 0.05 else []
        rows.append([f"{new / size:.0%}", measure, share(is_flagged), share(is_dated)])
    show("change-power", rows, f"Each row has {trials} trials of each of {len(pools)} words.")


def senses() -> None:
    """Plain cosine's threshold is chosen on these same words, which favours it."""
    models, uses, gold = systems(ENGLISH), {}, {}
    for word, labels in peoples_senses().items():
        uses[word] = list(compress(embedded(ENGLISH, "tuned")[word].uses, labels >= 0))
        gold[word] = labels[labels >= 0]

    def agreement(labels: dict[str, np.ndarray]) -> np.ndarray:
        return np.array([adjusted_rand_score(gold[word], labels[word]) for word in uses])

    vectors = {word: models["plain"].encode(sample) for word, sample in uses.items()}
    by_cut = {
        cut: {word: sense_labels(models["plain"], matrix, cut) for word, matrix in vectors.items()}
        for cut in np.arange(0.7, 0.99, 0.005)
    }
    cut = max(by_cut, key=lambda threshold: agreement(by_cut[threshold]).mean())
    clusterings = {f"plain, at its best threshold ({cut:.3f})": by_cut[cut]}
    for name in "calibrated", "tuned":
        clusterings[name] = {
            word: cluster_uses(models[name], sample) for word, sample in uses.items()
        }
    rows = [["DWUG EN, roberta-base", "adjusted Rand", "− plain", "median senses a word"]]
    for name, labels in clusterings.items():
        rand, plain = agreement(labels), agreement(by_cut[cut])
        count = np.median([numbers.max() + 1 for numbers in labels.values()])
        gain = "" if labels is by_cut[cut] else difference(weighted_mean, rand, plain)
        rows.append([name, points(rand.mean()), gain, f"{count:g}"])
    people = np.median([len(set(clusters)) for clusters in gold.values()])
    show("senses", rows, f"People's clusters of these uses have a median of {people:g} senses.")


if __name__ == "__main__":
    chosen(
        {
            "english": partial(ranking, ENGLISH),
            "norwegian": partial(ranking, NORWEGIAN),
            "cuts": cuts,
            "unchanged": unchanged,
            "level": level,
            "power": power,
            "senses": senses,
        }
    )
