"""Tuned fits in English: python -m evaluation.words.tuning [PART]..."""

from evaluation import public_data as data
from evaluation.cached import cached
from evaluation.fits import tuned as tuned_fits
from evaluation.reporting import chosen, difference, show, weighted_mean
from hf_cosdisc.data.pairs import labelled_pairs
from hf_cosdisc.fits.card import bracket, points
from hf_cosdisc.fits.catalog import SHIPPED
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.format import read_fit

MEASURES = ("accuracy", "auc", "frequency_gap")
HEADER = ["WiC dev", "AUC", "gap", "MCL-WiC dev", "AUC", "gap"]


def cells(fit: Fit, system: str = "discounted") -> list[str]:
    """From the fit's record."""
    return [
        points(result.measures[name]) + f" {bracket(result.intervals[name])}" * (name == "accuracy")
        for result in fit.record.results
        if result.system == system
        for name in MEASURES
    ]


def shipped() -> None:
    rows = [["model", "fit", *HEADER]]
    for name in tuned_fits.PASSES:
        for folder in sorted((SHIPPED / name.replace("/", "--")).glob("cosdisc/word-*")):
            fit = read_fit(folder)[0]
            if fit.adapter and (bare := cells(fit, "undiscounted")):
                rows.append([data.short(name), f"{fit.method}, α taken off", *bare])
            rows.append([data.short(name), fit.method, *cells(fit)])
    show("tuned", rows)


def alpha() -> None:
    """Two short runs that differ in α alone."""
    models = [tuned_fits.on_wic(data.ROBERTA, discount) for discount in (False, True)]
    rows = [["roberta-base, on WiC train alone", *HEADER]]
    rows.append(["tuned without α", *cells(models[0].fit)])
    if bare := cells(models[1].fit, "undiscounted"):
        rows.append(["tuned with α, which is then taken off", *bare])
    rows.append(["tuned with α", *cells(models[1].fit)])
    dev = labelled_pairs(data.wic("dev"), True)
    without, with_it = (
        cached(model).pipeline.compare(dev.first, dev.second)[0].same == dev.scaled_labels
        for model in models
    )
    gain = difference(weighted_mean, with_it, without, dev.groups)
    show("tuned-alpha", rows, f"On WiC dev, α changes the accuracy by {gain}.")


if __name__ == "__main__":
    chosen({"shipped": shipped, "alpha": alpha})
