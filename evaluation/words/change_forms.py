"""Choosing the default measure of change, on SemCor: python -m evaluation.words.change_forms"""

import random
import re
from collections import defaultdict

import numpy as np
from scipy.special import expit, logit

from evaluation import public_data as data
from evaluation.cached import cached
from evaluation.reporting import chosen, show
from hf_cosdisc import CosDisc
from hf_cosdisc.data.senses import tag_files, tags_in
from hf_cosdisc.formula.statistics import spearman
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.words.change_measures import changes
from hf_cosdisc.words.senses import sense_labels

WORDS = {"1": 36, "2": 12}  # Nouns and verbs, as WordNet numbers them.
USES, MAX_CHARACTERS = 30, 170
TRIALS, SHUFFLES = 12, 40


def tagged_words() -> list[list[tuple[Use, str]]]:
    """For each word, uses with their senses: `USES` from non-fiction, and as many from fiction."""
    tagged = defaultdict(lambda: ([], []))
    for content in tag_files(data.semcor()):
        is_fiction = re.search(r"filename=\"?br-(\w)", content)[1] >= "k"
        for use, word, sense in tags_in(content):
            if len(use.text) <= MAX_CHARACTERS:
                tagged[word, sense[0]][is_fiction].append((use, sense))
    choose, words = random.Random(0), []
    for part_of_speech, count in WORDS.items():
        common = [
            genres
            for (_, tag), genres in tagged.items()
            if tag == part_of_speech and min(map(len, genres)) >= USES
        ]
        for genres in choose.sample(common, min(count, len(common))):
            words.append([use for genre in genres for use in choose.sample(genre, USES)])
    return words


def candidates(model: CosDisc, vectors: np.ndarray, before: np.ndarray) -> dict[str, np.ndarray]:
    """Each form's values. The first row of `before` marks the first period; the rest shuffle it."""
    calibration, scores = model.fit.calibration_for("en", "en"), vectors @ vectors.T

    def divergence(likeness: np.ndarray) -> np.ndarray:
        return changes("divergence", likeness, before, ~before)

    def of_clusters(probability: float) -> np.ndarray:
        threshold = calibration.threshold + logit(probability) / calibration.sharpness
        labels = sense_labels(model, vectors, threshold)
        return divergence(1.0 * (labels[:, None] == labels))

    margins = calibration.sharpness * (scores - calibration.threshold)
    same = expit(margins)
    share_before = before @ same / same.sum(0)
    return {
        "pairwise": changes("pairwise", scores, before, ~before),
        "prototype": changes("prototype", scores, before, ~before),
        "senses": np.sqrt(of_clusters(0.5)),
        "clusters at five thresholds": np.mean([of_clusters(p / 10) for p in range(1, 10, 2)], 0),
        "divergence": divergence(same),
        "the same, twice as sharp": divergence(expit(2 * margins)),
        "four times as sharp": divergence(expit(4 * margins)),
        "as a mean log ratio": np.log2(2 * np.where(before, share_before, 1 - share_before)).mean(
            1
        ),
        "divergence, less chance": divergence(same) - divergence(same)[2:].mean(),
    }


def forms() -> None:
    model = cached(CosDisc.from_pretrained(data.ROBERTA, method="tuned", dtype="bfloat16"))
    words, generator = tagged_words(), np.random.default_rng(0)
    vectors = model.encode([use for word in words for use, _ in word]).astype(float)
    vectors = vectors.reshape(len(words), 2 * USES, -1)
    senses = [np.unique([sense for _, sense in word], return_inverse=True)[1] for word in words]

    def trial(is_planted: bool, size: int) -> dict[str, tuple[float, float]]:
        """Each form's Spearman correlation with the tags' divergence, and its mean by chance."""
        values, gold = defaultdict(list), []
        for word_vectors, tags in zip(vectors, senses, strict=True):
            order = np.arange(2 * USES)
            if is_planted:  # Each sense leans to one period, by an amount that differs by word.
                leaning = generator.uniform(0, 2) * generator.normal(size=tags.max() + 1)
                order = np.argsort(leaning[tags] + generator.normal(size=len(tags)))
            rows = generator.permuted(order.reshape(2, USES), axis=1)[:, :size].ravel()
            before = np.tile(np.arange(2 * size) < size, (SHUFFLES + 2, 1))
            before[1:] = generator.permuted(before[1:], axis=1)
            share_a_tag = 1.0 * (tags[rows, None] == tags[rows])
            gold.append(changes("senses", share_a_tag, before, ~before)[0])
            for name, form in candidates(model, word_vectors[rows], before).items():
                values[name].append(form[:2])
        return {
            name: (spearman(np.array(pairs)[:, 0], np.array(gold)), np.mean(pairs, 0)[1])
            for name, pairs in values.items()
        }

    settings = {
        f"{name}, {size} uses": [trial(name == "planted", size) for _ in range(trials)]
        for name, size, trials in [
            ("genres", 11, TRIALS),
            ("genres", USES, 1),
            ("planted", 11, TRIALS),
            ("planted", USES, TRIALS),
        ]
    }
    rows = [[f"SemCor, {len(words)} words", *settings, "mean", f"value by chance, {USES} uses"]]
    for name in settings["genres, 11 uses"][0]:
        means = np.array([np.mean([run[name] for run in runs], 0) for runs in settings.values()])
        cells = (f"{value:.2f}" for value in (*means[:, 0], means[:, 0].mean()))
        rows.append([name, *cells, f"{abs(means[-1, 1]):.3f}"])
    show("change-forms", rows)


if __name__ == "__main__":
    chosen({"forms": forms})
