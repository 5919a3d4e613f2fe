"""Fits from the Wikipedia sample alone: python -m evaluation.fits.unlabelled [PART]..."""

from dataclasses import replace
from functools import partial

import numpy as np

from evaluation import public_data as data
from evaluation.cached import cached
from evaluation.metric import sets
from evaluation.metric.benchmark import Ratings, our_scores
from evaluation.reporting import chosen, difference, show
from evaluation.sentences import sts_cells
from evaluation.speed.timing import medians
from hf_cosdisc import CosDisc, DiscountTrainer
from hf_cosdisc.auditing.measures import DISCOUNTED, PLAIN, UNDISCOUNTED, score_pairs
from hf_cosdisc.data.pairs import labelled_pairs
from hf_cosdisc.fits import unlabelled
from hf_cosdisc.fits.card import points
from hf_cosdisc.fits.unlabelled import WordStates, repeated_words
from hf_cosdisc.formula.statistics import auc, trend
from hf_cosdisc.formula.transform import Transform


def fitted(model: object, level: str = "word", cache: bool = True) -> CosDisc:
    return DiscountTrainer(model, corpus=data.wikipedia(), level=level, cache=cache).train()


def words() -> None:
    """Gains on WiC dev, and the rule for m with each model left out in turn."""
    dev = labelled_pairs(data.wic("dev"), targets=True)
    labels = dev.scaled_labels
    texts = unlabelled.sample(data.wikipedia(), "en", 0)
    header = ["WiC dev AUC", "plain", "calibrated", "unlabelled", "− plain", "share of the gain"]
    rows, falls, slopes = [[*header, "slope of same pairs, without and with α"]], [], []
    for name in data.WORD_MODELS:
        labelled = cached(CosDisc.from_pretrained(name))
        model = cached(fitted(labelled))
        word_states = WordStates.read(
            model.backbone, model.fit, repeated_words(model.preprocessor, texts, 0)
        )
        falls.append(unlabelled.flattening_m(word_states, word_states.standardised()))
        slopes.append(getattr(labelled.fit.parameters.discount, "m", 0.0))
        scored = score_pairs(model, dev)
        plain, ours = scored.systems[PLAIN].scores, scored.systems[DISCOUNTED].scores
        without_alpha = scored.systems.get(UNDISCOUNTED, scored.systems[DISCOUNTED]).scores
        calibrated = score_pairs(labelled, dev).systems[DISCOUNTED].scores
        low, high, value = (auc(scores, labels) for scores in (plain, calibrated, ours))
        gain = difference(lambda s, w: auc(s, labels, w), ours, plain, dev.groups)
        # As weights, the labels pick the pairs of the same meaning.
        before, after = (trend(scored.log_frequency, s, labels)[0] for s in (without_alpha, ours))
        cells = [gain, f"{(value - low) / (high - low):.0%}", f"{before:+.4f}, {after:+.4f}"]
        rows.append([data.short(name), *map(points, (low, high, value)), *cells])
    show("unlabelled-words", rows)
    rule(np.array(falls), np.array(slopes))


def rule(falls: np.ndarray, slopes: np.ndarray) -> None:
    """How well a model's labelled m is predicted from the fall in its self-similarity."""
    rows = [["model", "m that levels self-similarity", "m from labels", "m by the other eight"]]
    errors = []
    for n, name in enumerate(data.WORD_MODELS):
        others = np.arange(len(falls)) != n
        predicted = max(0, np.polyval(np.polyfit(falls[others], slopes[others], 1), falls[n]))
        errors.append(np.abs(np.array([predicted, slopes[others].mean(), 0]) - slopes[n]))
        rows.append([data.short(name), *(f"{m:.4f}" for m in (falls[n], slopes[n], predicted))])
    share, intercept = np.polyfit(falls, slopes, 1)
    by_rule, by_mean, by_none = np.mean(errors, 0)
    note = (
        f"Over all nine, m = {share:.2f} × (fall − {-intercept / share:.4f}). Left out, the mean "
        f"error of m is {by_rule:.4f} by the rule, {by_mean:.4f} by the others' mean m, and "
        f"{by_none:.4f} with no discount."
    )
    show("unlabelled-rule", rows, note)


def sentences() -> None:
    rows = [["STS-B dev, Spearman", "unmodified", "unlabelled fit", "difference"]]
    for name, prompt in (data.BERT, ""), (data.MINILM, ""), (data.E5, "query: "):
        rows.append([data.short(name), *sts_cells(fitted(name, "sentence"), prompt)])
    model = CosDisc.plain(data.MINILM, level="sentence")
    texts = data.wikipedia().read_text("utf-8").splitlines()[:5000]
    runs = {
        level: partial(fitted, model, level, cache=False)
        for level in ("word", "sentence", "tokens")
    }
    runs["encode"] = partial(model.encode, texts)
    word, sentence, token, encode = medians(runs, rounds=1).values()
    note = (
        f"On MiniLM, a fit takes {word:.1f}, {sentence:.1f} and {token:.1f} s at the levels word, "
        f"sentence and tokens. `CosDisc.encode` takes {encode:.0f} s for 5,000 of the sentences."
    )
    show("unlabelled-sentences", rows, note)


def tokens() -> None:
    """The weights, α and penalties are the same for every model."""
    rated = sets.wmt17()
    mean = Ratings.of(rated).pearson
    rows = [
        ["WMT17, mean Pearson", "the same layer, raw", "standardised", "unlabelled fit", "− raw"]
    ]
    for name in (data.MINILM,):
        model = fitted(name, "tokens")
        bare = model.fit.with_parameters(weighting=None, discount=None, penalties=None)
        fits = replace(bare, transform=Transform()), bare, model.fit
        scores = [our_scores(cached(model, fit), rated) for fit in fits]
        cells = [points(mean(values, np.ones(len(values)))) for values in scores]
        rows.append([data.short(name), *cells, difference(mean, scores[-1], scores[0])])
    show("unlabelled-tokens", rows)


if __name__ == "__main__":
    chosen({"words": words, "sentences": sentences, "tokens": tokens})
