"""Method `unlabelled`: a fit at any level from a sample of plain texts.

Nothing can be validated without labels, so the constants here are what labelled fits chose.
`evaluation/unlabelled.py` checks them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from hf_cosdisc.artifact.calibrating import NO_VERDICT
from hf_cosdisc.artifact.config import Step
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.data.sampling import sample_passages
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.discount import ExponentialDiscount, piece_discount
from hf_cosdisc.formula.statistics import trend
from hf_cosdisc.formula.transform import standardiser
from hf_cosdisc.formula.weighting import Weighting
from hf_cosdisc.frequency.corpus import Corpus
from hf_cosdisc.frequency.lexicon import LOW_COVERAGE
from hf_cosdisc.frequency.words import word_spans
from hf_cosdisc.unlabelled.crops import transform_from_crops
from hf_cosdisc.unlabelled.texts import Texts
from hf_cosdisc.unlabelled.word_states import WordStates, repeated_words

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


def sample(corpus: Corpus, language: str, seed: int) -> list[str]:
    """The passages to fit on. Raises InputError if they are too few."""
    texts = sample_passages(corpus, PASSAGES, seed)
    words = sum(1 for text in texts for _ in word_spans(text, language))
    if words < MIN_WORDS:
        raise InputError(
            f"The corpus is too small: stable statistics need {MIN_WORDS:,} words in distinct "
            f"texts (about 200 sentences), and its sample has {words:,}."
        )
    return texts


def fit_unlabelled(
    backbone: Backbone, fit: Fit, texts: Sequence[str], seed: int, layer: int | None = None
) -> Fit:
    """`fit` has every correction off. At level "tokens", `layer` replaces the usual one."""
    if fit.level == "tokens":
        fit = fit.with_parameters(
            layers=backbone.network.layers_at(10) if layer is None else (layer,)
        )
    level = fit.uncorrected(backbone, "sentence").level_on(backbone)
    uses = level.parse(texts)
    batch = level.batch(uses)
    if len(batch.problems) > len(uses) / 2:
        problem = next(iter(batch.problems.values()))
        raise InputError(f"In most of the corpus, {problem} Or give the language that it knows.")
    batch.frequencies.check_coverage()
    readable = [use for number, use in enumerate(uses) if number not in batch.problems]
    return _RECIPES[fit.level](backbone, fit, readable, seed).with_record(notes=(NO_VERDICT,))


def fall(word_states: WordStates, vectors: torch.Tensor) -> float:
    """The m under which a word's self-similarity would no longer fall with its frequency."""
    frequencies = word_states.frequencies
    rows = ~frequencies.is_stop & frequencies.seen
    similarity = word_states.self_similarity(vectors)[rows]
    if not rows.any() or similarity.mean() <= 0:
        return 0.0
    return -trend(frequencies.log[rows], similarity)[0] / (2 * float(similarity.mean()))


def _kind(backbone: Backbone, fit: Fit, passages: Sequence[Use]) -> tuple[bool, str]:
    """Whether the model is tuned for sentences, which makes a sentence's pieces all alike."""
    probe = fit.uncorrected(backbone, "sentence")
    cohesion = Texts.read(backbone, probe, passages[:_PROBE_PASSAGES]).cohesion()
    tuned = backbone.settings.is_composite or cohesion > (
        0.2 if backbone.is_sentence_model else 0.32
    )
    return (
        tuned,
        f"{'a tuned sentence model' if tuned else 'a raw encoder'}, of cohesion {cohesion:.2f}",
    )


def _words(backbone: Backbone, fit: Fit, passages: Sequence[Use], seed: int) -> Fit:
    uses = repeated_words(fit.level_on(backbone), [own.text for own in passages], seed)
    if len(uses) < _REPEATED_WORDS:
        raise InputError(f"The corpus needs {_REPEATED_WORDS} words that each occur in two texts.")
    tuned, kind = _kind(backbone, fit, passages)
    network = backbone.network
    fit = fit.with_parameters(layers=network.layers_at(6) if tuned else network.layers_at(10, 11))
    word_states = WordStates.read(backbone, fit, uses)
    enough = len(uses) >= _REPEATED_FOR_ALL
    if enough:
        transform = transform_from_crops(backbone, fit, uses, word_states, seed)
    else:
        transform = standardiser(word_states.states, word_states.weights)
    flattening, discount = fall(word_states, word_states.standardised()), None
    m = round(RULE_SHARE * (flattening - RULE_POLYSEMY), 4)  # So that all machines agree on it.
    detail = f"self-similarity would be level at m = {flattening:.4f}"
    if not enough or word_states.frequencies.coverage < LOW_COVERAGE:
        detail = f"it needs {_REPEATED_FOR_ALL} repeated words, mostly in the table"
    elif m > 0:
        low, pivot, high = np.quantile(word_states.frequencies.log, [0.005, 0.5, 0.995]).tolist()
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
    fit = replace(fit, transform=transform).with_record(steps=steps)
    return fit.with_parameters(discount=discount)


def _sentences(backbone: Backbone, fit: Fit, passages: Sequence[Use], _: int) -> Fit:
    tuned, kind = _kind(backbone, fit, passages)
    single = fit.parameters.pooling in ("cls", "lasttoken")
    weighting = None if single else _TUNED_WEIGHTS if tuned else _RAW_WEIGHTS
    # A model that pools one piece was set up for sentences, whatever its other pieces look like.
    whiten = not (tuned or single)
    if whiten:
        read = Texts.read(backbone, fit, passages)
        fit = replace(fit, transform=read.whitener(read.pooled(weighting), _WHITENING))
    own = "the model pools a single piece" if single else kind
    steps = (
        Step(name="weight by frequency", kept=not single, detail=own),
        Step(name="whiten", kept=whiten, detail="" if whiten else "it harms tuned models"),
    )
    return fit.with_parameters(weighting=weighting).with_record(steps=steps)


def _tokens(backbone: Backbone, fit: Fit, passages: Sequence[Use], _: int) -> Fit:
    read = Texts.read(backbone, fit, passages[: PASSAGES // 2])
    steps = (
        Step(name="standardise", kept=True),
        Step(name="weight by frequency", kept=True),
        Step(name="discount", kept=True),
    )
    transform = standardiser(read.states[read.ordinary])
    fit = fit.with_parameters(weighting=_PIECE_WEIGHTS, discount=_PIECE_DISCOUNT)
    return replace(fit, transform=transform).with_record(steps=steps)


_RECIPES: dict[str, Callable[[Backbone, Fit, Sequence[Use], int], Fit]] = {
    "word": _words,
    "sentence": _sentences,
    "tokens": _tokens,
}
