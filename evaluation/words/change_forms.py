"""Other forms of the default measure of change: python -m evaluation.words.change_forms

`forms` applies a rule on SemCor: take the candidate that ranks best on average, among those under
which an unchanged word outranks a changed one no more often than under the default.
"""

import random
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import squareform
from scipy.special import expit, logit

from evaluation import public_data as data
from evaluation.cached import cached
from evaluation.fits.multilingual import held_out_english_words
from evaluation.reporting import chosen, show
from evaluation.words.change import ENGLISH, NORWEGIAN, embedded, gold_column, systems
from hf_cosdisc import CosDisc
from hf_cosdisc.data.senses import tag_files, tags_in
from hf_cosdisc.formula.calibration import Calibration
from hf_cosdisc.formula.statistics import spearman
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.words.change_measures import changes
from hf_cosdisc.words.senses import threshold_shifts

FITS = {
    "tuned RoBERTa": (data.ROBERTA, "tuned"),
    "tuned XLM-R": (data.XLMR, "tuned"),
    "calibrated RoBERTa": (data.ROBERTA, "calibrated"),
}
BASELINES, DEFAULT = ("pairwise", "prototype", "senses"), "probability"
MIN_USES, MAX_USES, FEW_USES = 60, 100, 11
TRIALS, SHUFFLES, TEST_SHUFFLES = 8, 10, 100
CHANGED_BITS = 0.25
# The log odds at which ten thresholds lie, if each is as likely as the others to be the right one.
CUTS = logit(np.arange(0.05, 1, 0.1))


@dataclass(frozen=True)
class Word:
    """A word's uses, with each one's WordNet sense key and its genre in the Brown corpus."""

    uses: tuple[Use, ...]
    senses: tuple[str, ...]
    genres: tuple[str, ...]


@dataclass(frozen=True)
class Draw:
    """Two periods of a word: the `rows` of its uses, and their true divergence.

    The first row of `before` marks the earlier period, and the others shuffle it.
    """

    rows: np.ndarray
    before: np.ndarray
    gold: float


def held_out_words() -> list[Word]:
    """The common nouns and verbs among the lemmas that tuning left out of all its data."""
    held_out = held_out_english_words()
    tagged = defaultdict(list)
    for content in tag_files(data.semcor()):
        genre = re.search(r"filename=\"?br-(\w)", content)[1]
        for use, word, sense in tags_in(content):
            if word in held_out and sense[0] in "12":
                tagged[word, sense[0]].append((use, sense, genre))
    choose = random.Random(0)
    common = (rows for rows in tagged.values() if len(rows) >= MIN_USES)
    samples = (choose.sample(rows, min(MAX_USES, len(rows))) for rows in common)
    return [Word(*zip(*sample, strict=True)) for sample in samples]


def draw(
    word: Word, is_coarse: bool, by_genre: bool, is_small: bool, generator: np.random.Generator
) -> Draw:
    """The uses are split in two. People label a whole small sample, or twice a larger one."""

    def leaning(labels: np.ndarray | tuple[str, ...]) -> np.ndarray:
        numbers = np.unique(labels, return_inverse=True)[1]
        return generator.normal(size=numbers.max() + 1)[numbers]

    # A sense key starts with its part of speech and its supersense, as in 1:14.
    senses = np.array([sense[:4] if is_coarse else sense for sense in word.senses])
    noise, half = generator.normal(size=len(senses)), len(senses) // 2
    if by_genre:
        time = leaning(word.genres) + noise / 100
    else:
        time = generator.uniform(0, 4) * leaning(senses) + noise
    periods = generator.permuted(np.argsort(time)[: 2 * half].reshape(2, half), axis=1)
    rows = periods[:, : FEW_USES if is_small else half // 2].ravel()
    labelled = senses[rows if is_small else periods.ravel()]
    is_first = np.arange(len(labelled))[None] < len(labelled) // 2
    gold = changes("divergence", 1.0 * (labelled[:, None] == labelled), is_first, ~is_first)[0]
    before = np.tile(np.arange(len(rows)) < len(rows) // 2, (1 + SHUFFLES, 1))
    before[1:] = generator.permuted(before[1:], axis=1)
    return Draw(rows, before, gold)


def candidates(
    calibration: Calibration, vectors: np.ndarray, shifts: np.ndarray, before: np.ndarray
) -> dict[str, np.ndarray]:
    """Each form's value for each row of `before`."""
    scores = vectors @ vectors.T
    log_odds = calibration.sharpness * (scores - calibration.threshold - shifts)

    def divergence(likeness: np.ndarray) -> np.ndarray:
        return changes("divergence", 1.0 * likeness, before, ~before)

    # Average linkage, as for `senses`: the log odds at which each two uses join a cluster.
    top = log_odds.max()
    tree = linkage(squareform(top - log_odds, checks=False), "average")
    joined = top - squareform(cophenet(tree))
    odds, is_itself = np.exp(log_odds), np.eye(len(vectors), dtype=bool)
    clusters = [divergence((joined > cut) | is_itself) for cut in CUTS]
    neighbours = [divergence((log_odds > cut) | is_itself) for cut in CUTS]
    return {
        "pairwise": changes("pairwise", scores, before, ~before),
        "prototype": changes("prototype", scores, before, ~before),
        "senses": np.sqrt(divergence(joined > 0)),
        "clusters, averaged over thresholds": np.mean(clusters, 0),
        "neighbours, averaged over thresholds": np.mean(neighbours, 0),
        "probability": divergence(expit(log_odds)),
        "probability, twice as sharp": divergence(expit(2 * log_odds)),
        **{f"odds, up to {cap}": divergence(odds.clip(max=cap)) for cap in (5, 10, 20, 50)},
        "odds, less chance": divergence(odds) - divergence(odds)[2:].mean(),
    }


def results(model: CosDisc, words: list[Word], trials: list[list[Draw]]) -> dict[str, np.ndarray]:
    """For each form: Spearman's correlation, unchanged above changed, and its value by chance."""
    vectors = model.encode([use for word in words for use in word.uses]).astype(float)
    vectors = np.split(vectors, np.cumsum([len(word.uses) for word in words])[:-1])
    calibration = model.fit.calibration_for("en", "en")
    shifts = [threshold_shifts(calibration, word.uses) for word in words]
    correlations, above, chance = defaultdict(list), defaultdict(list), defaultdict(list)
    for trial in trials:
        by_word = [
            candidates(calibration, rows[each.rows], moved[each.rows][:, each.rows], each.before)
            for each, rows, moved in zip(trial, vectors, shifts, strict=True)
        ]
        gold = np.array([each.gold for each in trial])
        for name in by_word[0]:
            values = np.array([of_word[name] for of_word in by_word])
            real, shuffled = values[:, 0], values[:, 1:]
            correlations[name].append(spearman(real, gold))
            above[name] += [(shuffled >= value).mean() for value in real[gold >= CHANGED_BITS]]
            chance[name].append(shuffled[:, 0].mean())
    return {
        name: np.array([np.mean(series[name]) for series in (correlations, above, chance)])
        for name in correlations
    }


def forms() -> None:
    words, generator = held_out_words(), np.random.default_rng(0)
    settings = list(product([False, True], repeat=3)) * TRIALS
    trials = [[draw(word, *setting, generator) for word in words] for setting in settings]
    by_fit = [
        results(cached(CosDisc.from_pretrained(name, method=how, dtype="bfloat16")), words, trials)
        for name, how in FITS.values()
    ]
    means = {name: np.mean([of_fit[name] for of_fit in by_fit], 0) for name in by_fit[0]}
    rows = [[f"SemCor, {len(words)} words", *FITS, "mean", "shuffled above changed", "by chance"]]
    for name, (correlation, above, chance) in means.items():
        cells = (f"{of_fit[name][0]:.2f}" for of_fit in by_fit)
        rows.append([name, *cells, f"{correlation:.3f}", f"{above:.1%}", f"{abs(chance):.3f}"])
    allowed = [n for n in means if n not in BASELINES and means[n][1] <= means[DEFAULT][1]]
    show("change-forms", rows, f"The rule chooses: {max(allowed, key=lambda n: means[n][0])}.")


def tested() -> None:
    """The same forms on the test sets."""
    generator, header, columns = np.random.default_rng(0), [], []
    for benchmark, system in product((ENGLISH, NORWEGIAN), ("tuned", "calibrated")):
        calibration = systems(benchmark)[system].fit.calibration_for(*[benchmark.language] * 2)
        by_word = []
        for word in embedded(benchmark, system).values():
            before = np.tile(word.is_before, (1 + TEST_SHUFFLES, 1))
            before[1:] = generator.permuted(before[1:], axis=1)
            shifts = threshold_shifts(calibration, word.uses)
            by_word.append(candidates(calibration, word.vectors, shifts, before))
        values = {name: np.array([of_word[name] for of_word in by_word]) for name in by_word[0]}
        gold = gold_column(benchmark, "change_graded")
        header.append(f"{benchmark.name}, {system}")
        columns.append([f"{spearman(form[:, 0], gold):.2f}" for form in values.values()])
        if (benchmark, system) == (ENGLISH, "tuned"):
            is_changed = gold_column(benchmark, "change_binary") == 1
            above = [(v[:, 1:, None] >= v[is_changed, 0]).mean() for v in values.values()]
    rows = zip(values, *columns, map("{:.1%}".format, above), strict=True)
    show("change-forms-tested", [["Spearman", *header, "shuffled above changed"], *rows])


if __name__ == "__main__":
    chosen({"forms": forms, "tested": tested})
