"""Method `unlabelled`: a fit at any level from a sample of plain texts.

Nothing can be validated without labels, so the constants here are what labelled fits chose.
`evaluation/unlabelled.py` checks them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hf_cosdisc.artifact.config import Step
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.auditing.profile import Siblings, repeated_words
from hf_cosdisc.data.sampling import sample_passages
from hf_cosdisc.encoding.pooling_mode import is_sentence_model
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.discount import ExponentialDiscount
from hf_cosdisc.formula.pooling import Weighting
from hf_cosdisc.formula.transform import standardiser
from hf_cosdisc.frequency.lexicon import LOW_COVERAGE
from hf_cosdisc.frequency.words import word_spans
from hf_cosdisc.measures import trend
from hf_cosdisc.model import CosDisc
from hf_cosdisc.training.crops import transform_from_crops
from hf_cosdisc.training.texts import Texts
from hf_cosdisc.training.tokens_calibrated import piece_discount

PASSAGES, MIN_WORDS = 2000, 3000
_PROBE_PASSAGES = 100
_REPEATED_WORDS, _REPEATED_FOR_ALL = 20, 300
# m = share × (the m that would flatten self-similarity − the part of it that is polysemy).
RULE_SHARE, RULE_POLYSEMY = 0.45, 0.0125

_RAW_WEIGHTS = Weighting(1e-4, punctuation=0.01, special=0.01, per_word=True)
_TUNED_WEIGHTS = Weighting(0.1, punctuation=0.1, special=1.0)
_PIECE_WEIGHTS = Weighting(1e-7, punctuation=0.3, special=0.0, power=0.15, per_word=True)
_PIECE_DISCOUNT = piece_discount(0.005)
# Mild whitening carries over to other kinds of text better than full strength.
_WHITENING = 0.25
_NO_VERDICT = "It was made without labels, so it gives scores but no verdict or probability."


def sample(corpus: Any, language: str, seed: int) -> list[str]:
    """The passages to fit on. Raises InputError if they are too few."""
    texts = sample_passages(corpus, PASSAGES, seed)
    words = sum(1 for text in texts for _ in word_spans(text, language))
    if words < MIN_WORDS:
        raise InputError(
            f"The corpus is too small: stable statistics need {MIN_WORDS:,} words in distinct "
            f"texts (about 200 sentences), and its sample has {words:,}."
        )
    return texts


def fit_unlabelled(model: CosDisc, texts: Sequence[str], seed: int) -> Fit:
    """`model` has every correction off."""
    return _RECIPES[model.level](model, texts, seed).with_record(notes=(_NO_VERDICT,))


def fall(siblings: Siblings, vectors: torch.Tensor) -> float:
    """The m under which a word's self-similarity would no longer fall with its frequency."""
    rows = ~siblings.is_stop & siblings.seen
    similarity = siblings.self_similarity(vectors)[rows]
    if not rows.any() or similarity.mean() <= 0:
        return 0.0
    return -trend(siblings.log_frequency[rows], similarity)[0] / (2 * float(similarity.mean()))


def _kind(model: CosDisc, texts: Sequence[str]) -> tuple[bool, str]:
    """Whether the model is tuned for sentences, which makes a sentence's pieces all alike."""
    probe = model.with_fit(model.fit.with_parameters(pooling="mean")).uncorrected("sentence")
    cohesion = Texts.read(probe, probe.pipeline.parse(texts[:_PROBE_PASSAGES])).cohesion()
    tuned = cohesion > (0.2 if is_sentence_model(model.backbone) else 0.32)
    return (
        tuned,
        f"{'a tuned sentence model' if tuned else 'a raw encoder'}, of cohesion {cohesion:.2f}",
    )


def _words(model: CosDisc, texts: Sequence[str], seed: int) -> Fit:
    uses = repeated_words(texts, model.frequencies.language, seed)
    if len(uses) < _REPEATED_WORDS:
        raise InputError(f"The corpus needs {_REPEATED_WORDS} words that each occur in two texts.")
    model.pipeline.check_coverage([own[0] for own in uses.values()])
    tuned, kind = _kind(model, texts)
    network = model.backbone.network
    layers = network.layers_at(6) if tuned else network.layers_at(10, 11)
    siblings = Siblings.read(model, uses, layers)
    enough = len(uses) >= _REPEATED_FOR_ALL
    if enough:
        transform = transform_from_crops(model, uses, siblings, layers, seed)
    else:
        transform = standardiser(siblings.states, siblings.weights)
    flattening, discount = fall(siblings, siblings.standardised()), None
    m, detail = (
        RULE_SHARE * (flattening - RULE_POLYSEMY),
        f"self-similarity would be level at m = {flattening:.4f}",
    )
    if not enough or siblings.seen.mean() < LOW_COVERAGE:
        detail = f"it needs {_REPEATED_FOR_ALL} repeated words, mostly in the table"
    elif m > 0:
        low, pivot, high = np.quantile(siblings.log_frequency, [0.005, 0.5, 0.995]).tolist()
        discount = ExponentialDiscount(m, pivot, low, high)
    steps = (
        Step(name="choose layers", kept=True, detail=kind),
        Step(name="standardise", kept=True),
        Step(
            name="rescale directions",
            kept=enough,
            detail=f"it needs {_REPEATED_FOR_ALL} repeated words" * (not enough),
        ),
        Step(name="discount", kept=discount is not None, detail=detail),
    )
    fit = replace(model.fit, transform=transform).with_record(steps=steps)
    return fit.with_parameters(layers=layers, discount=discount)


def _sentences(model: CosDisc, texts: Sequence[str], _: int) -> Fit:
    uses, fit = model.pipeline.parse(texts), model.fit
    model.pipeline.check_coverage(uses)
    tuned, kind = _kind(model, texts)
    single = fit.parameters.pooling in ("cls", "lasttoken")
    weighting = None if single else _TUNED_WEIGHTS if tuned else _RAW_WEIGHTS
    # A model that pools one piece was set up for sentences, whatever its other pieces look like.
    whiten = not (tuned or single)
    if whiten:
        read = Texts.read(model, uses)
        fit = replace(fit, transform=read.whitener(read.pooled(weighting), _WHITENING))
    own = "the model pools a single piece" if single else kind
    steps = (
        Step(name="weight by frequency", kept=not single, detail=own),
        Step(name="whiten", kept=whiten, detail="" if whiten else "it harms tuned models"),
    )
    return fit.with_parameters(weighting=weighting).with_record(steps=steps)


def _tokens(model: CosDisc, texts: Sequence[str], _: int) -> Fit:
    uses = model.pipeline.parse(texts)
    model.pipeline.check_coverage(uses)
    fit = model.fit.with_parameters(layers=model.backbone.network.layers_at(10))
    read = Texts.read(model.with_fit(fit), uses[: PASSAGES // 2])
    steps = (
        Step(name="standardise", kept=True),
        Step(name="weight by frequency", kept=True),
        Step(name="discount", kept=True),
    )
    transform = standardiser(read.states[~read.facts.special][:, None])
    fit = fit.with_parameters(weighting=_PIECE_WEIGHTS, discount=_PIECE_DISCOUNT)
    return replace(fit, transform=transform).with_record(steps=steps)


_RECIPES: dict[str, Callable[[CosDisc, Sequence[str], int], Fit]] = {
    "word": _words,
    "sentence": _sentences,
    "tokens": _tokens,
}
