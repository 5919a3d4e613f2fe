"""Fits made on the spot, from the reference text: python -m evaluation.fits.automatic [PART]..."""

import os
import tempfile
from functools import partial
from unittest import mock

from evaluation import public_data as data
from evaluation.cached import compared
from evaluation.fits.unlabelled import fitted
from evaluation.reporting import chosen, difference, show
from evaluation.sentences import sts_cells, sts_scores
from evaluation.speed.timing import medians
from hf_cosdisc import CosDisc
from hf_cosdisc.data.pairs import labelled_pairs
from hf_cosdisc.fits.card import points
from hf_cosdisc.formula.statistics import auc, spearman

RAW_ENCODERS = (data.DISTILBERT, data.ROBERTA, data.MODERNBERT)


def on_the_spot(model: object, level: str, language: str = "en") -> CosDisc:
    """Made anew, whether or not one is shipped or cached."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, COSDISC_CACHE=folder):
        return CosDisc.from_pretrained(model, level=level, method="unlabelled", language=language)


def raw_encoders() -> None:
    wic, labels = (
        labelled_pairs(data.wic("dev"), True),
        data.stsb("dev").to_pandas()["label"].to_numpy(),
    )
    rows = [["model", "measure", "plain", "from Wikipedia", "on the spot", "− Wikipedia"]]
    for name in RAW_ENCODERS:
        plain = CosDisc.plain(name)
        models = plain, fitted(plain, "word"), on_the_spot(plain, "word")
        scores = [compared(plain, model.fit, wic.uses).score for model in models]
        gain = difference(
            lambda s, w: auc(s, wic.scaled_labels, w), scores[2], scores[1], wic.groups
        )
        rows.append(
            [
                data.short(name),
                "WiC dev AUC",
                *(points(auc(s, wic.scaled_labels)) for s in scores),
                gain,
            ]
        )
        models = (
            CosDisc.plain(plain, level="sentence"),
            fitted(plain, "sentence"),
            on_the_spot(plain, "sentence"),
        )
        scores = list(map(sts_scores, models))
        gain = difference(lambda s, w: spearman(s, labels, w), scores[2], scores[1])
        rows.append(
            [
                data.short(name),
                "STS-B dev Spearman",
                *(points(spearman(s, labels)) for s in scores),
                gain,
            ]
        )
    show("reference", rows)


def tuned_models() -> None:
    rows = [["STS-B dev, Spearman", "language", "unmodified", "on the spot", "difference"]]
    cases = [(name, "en") for name in (data.MINILM, data.MPNET, data.E5)]
    for name, language in [
        *cases,
        *((data.MULTILINGUAL_MINILM, code) for code in ("en", "de", "zh")),
    ]:
        model, prompt = on_the_spot(name, "sentence", language), "query: " * (name == data.E5)
        rows.append([data.short(name), language, *sts_cells(model, prompt, language)])
    show("reference-tuned", rows)


def cost() -> None:
    plain = CosDisc.plain(data.DISTILBERT, level="sentence")
    texts = data.wikipedia().read_text("utf-8").splitlines()[:1500]
    runs = {level: partial(on_the_spot, plain, level) for level in ("word", "sentence", "tokens")}
    seconds = medians(
        runs | {"`CosDisc.encode`, 1,500 Wikipedia sentences": partial(plain.encode, texts)}, 1
    )
    show(
        "reference-cost",
        [["DistilBERT", *seconds], ["seconds", *(f"{s:.1f}" for s in seconds.values())]],
    )


if __name__ == "__main__":
    chosen({"raw": raw_encoders, "tuned": tuned_models, "cost": cost})
