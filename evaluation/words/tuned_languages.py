"""The tuned XLM-R in other languages: python -m evaluation.words.tuned_languages"""

from dataclasses import replace

import numpy as np

from evaluation import public_data as data
from evaluation.cached import cached
from evaluation.reporting import show
from evaluation.words import languages
from hf_cosdisc import CosDisc
from hf_cosdisc.data.pairs import LabelledPairs, labelled_pairs
from hf_cosdisc.fits.card import bracket, points
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.formula.statistics import bootstrap
from hf_cosdisc.training.thresholds import Multilingual

# CoMeDi's Norwegian is from NorDiaChange, which is for measuring only.
BORROWER, LENDER = "nb", "sv"


def tuned() -> CosDisc:
    return cached(CosDisc.from_pretrained(data.XLMR, method="tuned", dtype="bfloat16"))


def pairs_of(model: CosDisc) -> tuple[Multilingual, list[LabelledPairs], LabelledPairs]:
    """The pairs to calibrate on, their sets, and the set that is left out."""
    sets = [
        languages.readable(model, labelled_pairs(dataset, True))
        for dataset in data.other_languages()
    ]
    left_out = next(pairs for pairs in sets if pairs.language_keys[0] == BORROWER)
    sets = [pairs for pairs in sets if pairs is not left_out]
    fit, examples = languages.english_part(model.fit), languages.examples_of(sets)
    first, second = examples.uses[: len(examples)], examples.uses[len(examples) :]
    comparison, frequencies = CosDisc(model.backbone, fit).pipeline.compare(first, second)
    cosines = comparison.cosine.astype(float)
    return Multilingual(fit, examples, frequencies, cosines, cosines), sets, left_out


def completed(fit: Fit, frozen: Fit) -> Fit:
    """With a threshold for Norwegian. Plain cosine's thresholds are those on record in `frozen`."""
    calibrations, discounts = dict(fit.parameters.calibrations), dict(fit.parameters.discounts)
    calibrations[BORROWER] = calibrations[LENDER]
    if discounts:
        discounts[BORROWER] = discounts[LENDER]
    calibrations = {
        key: replace(
            calibration, plain_threshold=frozen.parameters.calibrations[key].plain_threshold
        )
        for key, calibration in calibrations.items()
    }
    return fit.with_parameters(calibrations=calibrations, discounts=discounts)


def main() -> None:
    model = tuned()
    pairs, sets, norwegian = pairs_of(model)
    examples, alpha = pairs.examples, bool(model.fit.parameters.discounts)
    frequency, labels = pairs.frequencies.log.reshape(2, -1).mean(0), examples.labels
    predictions = [pairs.out_of_fold(with_alpha) for with_alpha in (False, True)]
    rows = [["language", "ours − people's", "left out", "no α", "with α"]]
    for key in np.unique(examples.language_keys).tolist():
        mask = examples.language_keys == key
        compared = predictions[alpha], languages.left_out(pairs, key, False)
        excess = (points((same[mask] - labels[mask]).mean(), "+") for same in compared)
        cells = (languages.cell(same[mask], labels[mask], frequency[mask]) for same in predictions)
        rows.append([key, *excess, *cells])
    comparison = model.pipeline.compare(norwegian.first, norwegian.second)[0]
    same = comparison.calibrations.same(comparison.score)
    accuracy, excess = (
        (same == norwegian.scaled_labels).mean(),
        (same - norwegian.scaled_labels).mean(),
    )
    note = (
        f"The shipped fit is the one with{' ' if alpha else 'out '}α. Norwegian has the "
        f"Swedish threshold. On CoMeDi's pairs that has accuracy {points(accuracy)}, and misses "
        f"people's share by {points(excess, '+')}."
    )
    show("languages-tuned", rows, note)

    names = np.repeat([dataset.name for dataset in sets], list(map(len, sets)))
    of_mcl = [dataset.name for dataset in sets if dataset.name.startswith("MCL-WiC")]
    right = predictions[alpha] == labels

    def accuracies(weights: np.ndarray) -> dict[str, float]:
        each = {n.split()[-1]: np.average(right, weights=weights * (names == n)) for n in of_mcl}
        return each | {"mean": np.mean(list(each.values()))}

    intervals = bootstrap(accuracies, examples.groups.tolist())
    cells = [
        f"{points(v)} {bracket(intervals[k])}" for k, v in accuracies(np.ones(len(right))).items()
    ]
    show("mcl-tuned", [["MCL-WiC dev, accuracy", *intervals], ["xlm-roberta-base, tuned", *cells]])


if __name__ == "__main__":
    main()
