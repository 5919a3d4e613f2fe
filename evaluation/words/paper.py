"""Publish the tables of `cosdisc paper`, and fit the paper's method anew.

python -m evaluation.words.paper [PART]...
"""

from evaluation import public_data as data
from evaluation.reporting import chosen, show
from hf_cosdisc import CosDisc, DiscountTrainer
from hf_cosdisc.auditing.paper import MODEL, reproduce
from hf_cosdisc.data.pairs import labelled_pairs
from hf_cosdisc.fits.card import parameter_rows, points, result_table


def published() -> None:
    model = CosDisc.from_pretrained(MODEL, method="paper")
    dev = labelled_pairs(data.wic("dev"), targets=True)
    (_, figures), (_, systems) = reproduce(model, data.wic("train"), dev, cache=True).tables()
    show("paper", figures)
    show("constant", systems)


def fitted() -> None:
    fit = DiscountTrainer(data.BERT, data.wic("train"), data.wic("dev"), method="paper").train().fit
    plain, discounted = (points(step.measures["accuracy"]) for step in fit.record.steps)
    parameters = dict(parameter_rows(fit))
    note = (
        f"Train accuracy is {discounted}, against {plain} for plain cosine. "
        f"θ = {parameters['threshold']}; {parameters['discount']}."
    )
    show("paper-fit", result_table(fit.record.results), note)


if __name__ == "__main__":
    chosen({"published": published, "fitted": fitted})
