"""Automatic fits, from the reference text: python -m evaluation.fits.automatic [PART]..."""

import os
import tempfile
from functools import partial
from unittest import mock

import numpy as np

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


def automatic(model: object, level: str, language: str = "en") -> CosDisc:
    """Made anew, whether or not one is shipped or cached."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, COSDISC_CACHE=folder):
        return CosDisc.from_pretrained(model, level=level, method="unlabelled", language=language)


def raw_encoders() -> None:
    """Plain cosine, a fit from the Wikipedia sample, and the automatic fit."""
    wic = labelled_pairs(data.wic("dev"), targets=True)
    ratings = np.array(data.stsb("dev")["label"])

    def on_wic(scores: np.ndarray, weights: np.ndarray | None = None) -> float:
        return auc(scores, wic.scaled_labels, weights)

    def on_sts(scores: np.ndarray, weights: np.ndarray | None = None) -> float:
        return spearman(scores, ratings, weights)

    rows = [["model", "measure", "plain", "from Wikipedia", "automatic", "− Wikipedia"]]
    for name in RAW_ENCODERS:
        plain = CosDisc.plain(name)
        models = plain, fitted(plain, "word"), automatic(plain, "word")
        scores = [compared(plain, model.fit, wic.uses).score for model in models]
        gain = difference(on_wic, scores[2], scores[1], wic.groups)
        rows.append([data.short(name), "WiC dev AUC", *(points(on_wic(s)) for s in scores), gain])

        plain = CosDisc.plain(plain, level="sentence")
        models = plain, fitted(plain, "sentence"), automatic(plain, "sentence")
        scores = [sts_scores(model) for model in models]
        cells = [*(points(on_sts(s)) for s in scores), difference(on_sts, scores[2], scores[1])]
        rows.append([data.short(name), "STS-B dev Spearman", *cells])
    show("reference", rows)


def tuned_models() -> None:
    rows = [["STS-B dev, Spearman", "language", "unmodified", "automatic", "difference"]]
    cases = [(name, "en") for name in (data.MINILM, data.MPNET, data.E5)]
    cases += [(data.MULTILINGUAL_MINILM, language) for language in ("en", "de", "zh")]
    for name, language in cases:
        model = automatic(name, "sentence", language)
        prompt = "query: " if name == data.E5 else ""
        rows.append([data.short(name), language, *sts_cells(model, prompt, language)])
    show("reference-tuned", rows)


def cost() -> None:
    plain = CosDisc.plain(data.DISTILBERT, level="sentence")
    texts = data.wikipedia().read_text("utf-8").splitlines()[:1500]
    runs = {level: partial(automatic, plain, level) for level in ("word", "sentence", "tokens")}
    runs["`CosDisc.encode`, 1,500 Wikipedia sentences"] = partial(plain.encode, texts)
    seconds = medians(runs, rounds=1)
    cells = [f"{value:.1f}" for value in seconds.values()]
    show("reference-cost", [["DistilBERT", *seconds], ["seconds", *cells]])


if __name__ == "__main__":
    chosen({"raw": raw_encoders, "tuned": tuned_models, "cost": cost})
