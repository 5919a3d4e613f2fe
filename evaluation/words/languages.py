"""A threshold for each language, out of fold by lemma.

python -m evaluation.words.languages [PART]...
"""

from dataclasses import replace
from functools import partial

import numpy as np

from evaluation import public_data as data
from evaluation.cached import compared
from evaluation.reporting import chosen, difference, show, weighted_mean
from hf_cosdisc import CosDisc
from hf_cosdisc.data.pairs import LabelledPairs, labelled_pairs
from hf_cosdisc.fits.card import points
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.formula.calibration import best_threshold
from hf_cosdisc.formula.statistics import Array, frequency_gap
from hf_cosdisc.training.examples import Examples
from hf_cosdisc.training.thresholds import Multilingual

MODELS = (data.XLMR, data.MBERT)
# A set counts as its number of lemmas, up to this many. Some have thousands of pairs for a few.
_MAX_LEMMAS = 300


def readable(model: CosDisc, pairs: LabelledPairs) -> LabelledPairs:
    """Without the pairs whose target is not in the model's vocabulary."""
    bad = {use % len(pairs) for use in model.preprocessor.batch(pairs.uses).problems}
    return pairs.subset([row not in bad for row in range(len(pairs))])


def examples_of(sets: list[LabelledPairs]) -> Examples:
    return Examples.of(sets, [min(len(set(pairs.groups)), _MAX_LEMMAS) for pairs in sets], seed=0)


def english_part(fit: Fit) -> Fit:
    return replace(fit.with_parameters(discounts={}, calibrations={}), allow_mismatch=True)


def multilingual(model: CosDisc) -> tuple[Multilingual, list[LabelledPairs]]:
    """The other languages' pairs, under the English part of the model's fit."""
    sets = [readable(model, labelled_pairs(dataset, True)) for dataset in data.other_languages()]
    fit, examples = english_part(model.fit), examples_of(sets)
    cosines, plain = (
        compared(model, variant, examples.uses).cosine.astype(float)
        for variant in (fit, fit.uncorrected(model.backbone))
    )
    frequencies = fit.lexicon.look_up([(use.target, use.language) for use in examples.uses])
    return Multilingual(fit, examples, frequencies, cosines, plain), sets


def plain_predictions(pairs: Multilingual) -> Array:
    """Plain cosine, with its own threshold for each language from the other folds."""
    examples, same = pairs.examples, np.zeros(len(pairs.examples), bool)
    for key in np.unique(examples.language_keys):
        for train, test in examples.splits():
            in_language = examples.language_keys == key
            if (rows := in_language & train).any():
                threshold = best_threshold(
                    pairs.plain[rows], examples.labels[rows], examples.weights[rows]
                )
                same[in_language & test] = pairs.plain[in_language & test] > threshold
    return same


def left_out(pairs: Multilingual, key: str, alpha: bool) -> Array:
    """Predictions by the median threshold of all other languages."""
    fit = pairs.fitted(pairs.examples.language_keys != key, alpha)
    median = np.median(
        [
            calibration.threshold
            for k, calibration in fit.parameters.calibrations.items()
            if "-" not in k
        ]
    )
    return pairs.scores(fit) > median


def cell(same: Array, labels: Array, frequency: Array) -> str:
    return f"{points((same == labels).mean())} ({points(frequency_gap(same, labels, frequency))})"


def table(name: str) -> None:
    model = CosDisc.from_pretrained(name)
    pairs, _ = multilingual(model)
    examples, alpha = pairs.examples, bool(model.fit.parameters.discounts)
    frequency, labels = pairs.frequencies.log.reshape(2, -1).mean(0), examples.labels
    plain, without, with_alpha = plain_predictions(pairs), *map(pairs.out_of_fold, (False, True))
    ours = with_alpha if alpha else without
    header = ["language", "pairs (lemmas)", "people's share", "ours − people's", "left out"]
    rows = [[*header, "plain", "no α", "with α", "accuracy − plain"]]
    for key in np.unique(examples.language_keys).tolist():
        mask = examples.language_keys == key
        excess = [
            (same[mask] - labels[mask]).mean() for same in (ours, left_out(pairs, key, False))
        ]
        cells = [
            cell(same[mask], labels[mask], frequency[mask]) for same in (plain, without, with_alpha)
        ]
        right = [(same == labels)[mask] for same in (ours, plain)]
        groups = examples.groups[mask].tolist()
        size = f"{mask.sum():,} ({len(set(groups))})"
        shares = [points(labels[mask].mean()), *(points(value, "+") for value in excess)]
        rows.append([key, size, *shares, *cells, difference(weighted_mean, *right, groups)])
    show(
        f"languages-{data.short(name)}",
        rows,
        f"The shipped fit is the one with{' ' if alpha else 'out '}α.",
    )


if __name__ == "__main__":
    chosen({data.short(name): partial(table, name) for name in MODELS})
