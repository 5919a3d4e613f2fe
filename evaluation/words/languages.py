"""Same or different in many languages: python -m evaluation.words.languages [PART]...

The pairs are the held-out ones of `language_sets`, and the thresholds are out of fold by word.
"""

from dataclasses import dataclass, replace

import numpy as np

from evaluation import public_data as data
from evaluation.fits.tuned import ENGLISH_STAGE
from evaluation.reporting import chosen, difference, show, weighted_mean
from evaluation.words import language_sets, sense_examples
from evaluation.words.pair_scores import cosines, readable, without_languages
from hf_cosdisc import CosDisc
from hf_cosdisc.data.pairs import LabelledPairs
from hf_cosdisc.fits.card import bracket, points
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.languages import calibrations_for
from hf_cosdisc.formula.calibration import best_threshold
from hf_cosdisc.formula.statistics import Array, bootstrap, frequency_gap
from hf_cosdisc.training.search import Examples
from hf_cosdisc.training.thresholds import Multilingual

MODELS = (data.XLMR, data.MBERT)
# No threshold is fitted on these. The first is drawn from NorDiaChange, which is kept for measuring
# change, and the sentences of the second differ by one word.
ONLY_MEASURED = ("CoMeDi dev nb", "SAW-C")
# A set counts as its number of words, up to this many.
_MAX_WORDS = 100


def load(name: object, method: str) -> CosDisc:
    return CosDisc.from_pretrained(name, method=method, dtype="bfloat16", allow_mismatch=True)


def held_out(model: CosDisc) -> list[LabelledPairs]:
    return [readable(model, pairs) for pairs in language_sets.split()[1]]


def to_calibrate_on(model: CosDisc) -> list[LabelledPairs]:
    return [pairs for pairs in held_out(model) if pairs.name not in ONLY_MEASURED]


def scored(model: CosDisc, sets: list[LabelledPairs]) -> Multilingual:
    """The pairs under the model's vectors. A tuned fit's cosines stand in for plain ones."""
    weights = [min(len(set(pairs.groups)), _MAX_WORDS) for pairs in sets]
    fit, examples = without_languages(model.fit), Examples.of(sets, weights, seed=0)
    by_set = [cosines(model, pairs) for pairs in sets]
    fitted = np.concatenate([columns["fitted"] for columns in by_set])
    plain = np.concatenate([columns.get("plain", columns["fitted"]) for columns in by_set])
    frequencies = fit.lexicon.look_up([(use.target, use.language) for use in examples.uses])
    return Multilingual(fit, examples, frequencies, fitted, plain, is_balanced=True)


def with_norwegian(fit: Fit) -> Fit:
    """Norwegian takes the calibration, and any α, of the language with the median threshold."""
    calibrations, discounts = fit.parameters.calibrations, fit.parameters.discounts
    codes = [key for key in calibrations if "-" not in key]
    median = sorted(codes, key=lambda code: calibrations[code].threshold)[len(codes) // 2]
    return fit.with_parameters(
        calibrations=calibrations | {"nb": calibrations[median]},
        discounts=discounts and discounts | {"nb": discounts[median]},
    )


@dataclass(frozen=True)
class Predictions:
    """One system's "same" for each pair of a set."""

    pairs: LabelledPairs
    same: Array

    @property
    def correct(self) -> Array:
        return self.same == self.pairs.labels

    @property
    def excess(self) -> Array:
        return self.same - self.pairs.labels

    def summary(self) -> str:
        return f"{points(self.correct.mean())} ({points(self.excess.mean(), '+')})"

    def estimate(self, values: Array, sign: str = "") -> str:
        interval = bootstrap(lambda w: {0: weighted_mean(values, w)}, self.pairs.groups)[0]
        return f"{points(values.mean(), sign)} {bracket(interval, sign)}"

    def gain_over(self, other: "Predictions") -> str:
        return difference(weighted_mean, self.correct, other.correct, self.pairs.groups)


def as_saved(model: CosDisc, pairs: LabelledPairs, plain: bool = False) -> Predictions | None:
    """By the thresholds that the fit has. None if it has none for the pairs' language."""
    calibrations = calibrations_for(model.backbone, model.fit, pairs.first, pairs.second)
    if calibrations.withheld:
        return None
    if plain:
        return Predictions(pairs, cosines(model, pairs)["plain"] > calibrations.plain_threshold)
    return Predictions(pairs, calibrations.same(scored(model, [pairs]).scores(model.fit)))


def by_set(model: CosDisc, same: Array, plain: bool = False) -> dict[str, Predictions]:
    """Split predictions for the pairs `to_calibrate_on`, and add those of the other sets."""
    sets = to_calibrate_on(model)
    parts = np.split(same, np.cumsum(list(map(len, sets)))[:-1])
    predictions = {s.name: Predictions(s, part) for s, part in zip(sets, parts, strict=True)}
    others = (pairs for pairs in held_out(model) if pairs.name in ONLY_MEASURED)
    return predictions | {pairs.name: as_saved(model, pairs, plain) for pairs in others}


def plain_out_of_fold(pairs: Multilingual) -> Array:
    """Plain cosine, with its most accurate threshold for each language."""
    examples, same = pairs.examples, np.zeros(len(pairs.examples), bool)
    for key in np.unique(examples.language_keys):
        in_language = examples.language_keys == key
        for train, test in examples.splits():
            rows, tested = in_language & train, in_language & test
            threshold = best_threshold(
                pairs.plain[rows], examples.labels[rows], pairs.weights[rows]
            )
            same[tested] = pairs.plain[tested] > threshold
    return same


def tuned() -> None:
    """The default outside English, against the tuned fit that release 0.2.0 shipped."""
    model, earlier = load(data.XLMR, "tuned"), load(ENGLISH_STAGE, "tuned")
    pairs = scored(model, to_calibrate_on(model))
    ours = by_set(model, pairs.out_of_fold(bool(model.fit.parameters.discounts)))
    before = {name: as_saved(earlier, each.pairs) for name, each in ours.items()}
    mcl = [name for name in ours if name.startswith("MCL-WiC")]
    for system in ours, before:
        system["MCL-WiC dev, all four"] = _joined([system[name] for name in mcl])
    header = ["data", "pairs (words)", "length", "people's share", "ours − people's", "accuracy"]
    rows = [[*header, "0.2.0", "accuracy − 0.2.0's"]]
    for name in sorted(ours):
        new, old, labelled = ours[name], before[name], ours[name].pairs
        size = f"{len(labelled):,} ({len(set(labelled.groups))})"
        length = round(np.median([len(use.text) for use in labelled.uses]))
        cells = [new.estimate(new.excess, "+"), new.estimate(new.correct)]
        cells += [old.summary(), new.gain_over(old)] if old else ["", ""]
        rows.append([name, size, length, points(labelled.labels.mean()), *cells])
    show("languages-tuned", rows)


def frozen() -> None:
    header, cells = ["data"], {}
    for name, title in zip(MODELS, ("XLM-R", "mBERT"), strict=True):
        model = load(name, "calibrated")
        pairs = scored(model, to_calibrate_on(model))
        ours = by_set(model, pairs.out_of_fold(bool(model.fit.parameters.discounts)))
        plain = by_set(model, plain_out_of_fold(pairs), plain=True)
        header += [title, "− plain"]
        for key in sorted(ours):
            cells.setdefault(key, []).extend([ours[key].summary(), ours[key].gain_over(plain[key])])
    show("languages-frozen", [header, *([key, *row] for key, row in cells.items())])


class _FixedThresholds(Multilingual):
    def _slopes(self, scores: Array, rows: Array) -> tuple[float, float]:
        return 0.0, 0.0


def steps() -> None:
    """What balancing, the slopes and α each do, as means over the sets."""
    header = ["fit", "thresholds", "accuracy", "error in the share", "sets over 8", "frequency gap"]
    rows = [header]
    for name, method in (data.XLMR, "tuned"), *((name, "calibrated") for name in MODELS):
        model = load(name, method)
        pairs = scored(model, to_calibrate_on(model))
        fixed = _FixedThresholds(**vars(pairs))
        variants = {
            "by each set's share": replace(fixed, is_balanced=False).out_of_fold(False),
            "balanced": fixed.out_of_fold(False),
            "and by length and form": pairs.out_of_fold(False),
            "and with α": pairs.out_of_fold(True),
        }
        for title, same in variants.items():
            rows.append([f"{data.short(name)}, {method}", title, *_means(pairs, same)])
    show("languages-steps", rows)


def checks() -> None:
    """The default as shipped, on pairs that had no part in choosing the calibration's form."""
    model = load(data.XLMR, "tuned")
    pairs = scored(model, to_calibrate_on(model))
    every = np.ones(len(pairs.examples), bool)
    with_alpha = bool(model.fit.parameters.discounts)
    fixed = CosDisc(model.backbone, _FixedThresholds(**vars(pairs)).fitted(every, with_alpha))
    spare = [readable(model, each) for each in language_sets.split()[2]]
    sets = {"Spare pairs": spare, "SweWiC, other words": [language_sets.unread()]}
    sets["Homonyms"] = [language_sets.homonyms()]
    written = sense_examples.written_pairs(set(fixed.fit.parameters.calibrations))
    sets[written.name] = [readable(model, written)]
    header = ["data", "pairs (words)", "ours − labels'", "accuracy", "fixed thresholds"]
    rows = [[*header, "accuracy − theirs"]]
    for title, parts in sets.items():
        ours, other = (_joined([as_saved(m, each) for each in parts]) for m in (model, fixed))
        size = f"{len(ours.pairs):,} ({len(set(ours.pairs.groups))})"
        cells = [ours.estimate(ours.excess, "+"), ours.estimate(ours.correct)]
        rows.append([title, size, *cells, other.summary(), ours.gain_over(other)])
    show("languages-checks", rows)


def _joined(parts: list[Predictions]) -> Predictions:
    pairs = LabelledPairs.joined([each.pairs for each in parts])
    return Predictions(pairs, np.concatenate([each.same for each in parts]))


def _means(pairs: Multilingual, same: Array) -> list[str]:
    labels, sets = pairs.examples.labels, pairs.examples.sets
    frequency = pairs.frequencies.log.reshape(2, -1).mean(0)
    masks = [sets == number for number in np.unique(sets)]
    errors = np.array([abs((same - labels)[mask].mean()) for mask in masks])
    return [
        points(np.mean([(same == labels)[mask].mean() for mask in masks])),
        points(errors.mean()),
        f"{(errors > 0.08).sum()} of {len(masks)}",
        points(np.mean([frequency_gap(same[m], labels[m], frequency[m]) for m in masks])),
    ]


if __name__ == "__main__":
    chosen({"tuned": tuned, "frozen": frozen, "steps": steps, "checks": checks})
