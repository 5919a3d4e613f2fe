"""Method `unlabelled`: a fit at any level from a sample of plain texts.

Nothing can be validated without labels, so the constants here are what labelled fits chose.
`evaluation/unlabelled.py` checks them.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.data.corpora import sample_passages, word_uses
from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.fit import NOT_CALIBRATED, Fit, Step
from hf_cosdisc.formula.discount import ExponentialDiscount, token_discount
from hf_cosdisc.formula.matching import Weighting
from hf_cosdisc.formula.statistics import trend
from hf_cosdisc.formula.transform import (
    Directions,
    Transform,
    contrasts,
    pool,
    scatter,
    standardiser,
    whitening,
)
from hf_cosdisc.frequency.corpus import Corpus
from hf_cosdisc.frequency.lexicon import LOW_COVERAGE, Frequencies
from hf_cosdisc.frequency.words import word_spans
from hf_cosdisc.inputs.levels import Level, SentenceLevel, Unweighted
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.io.forks import cached_property


@dataclass(frozen=True, eq=False)
class Texts:
    """The pieces of many texts, end to end, with their (pieces, layers, width) states."""

    states: Tensor
    unweighted: Unweighted

    @classmethod
    def read(cls, backbone: Backbone, fit: Fit, uses: Sequence[Use]) -> "Texts":
        """`fit` is at level `sentence` or `tokens`."""
        level = fit.level_on(backbone)
        assert isinstance(level, SentenceLevel)
        pieces = level.unweighted(uses)
        return cls(backbone.encoder.tokens(pieces.batch, fit.parameters.layers).cpu(), pieces)

    @cached_property
    def ordinary(self) -> Tensor:
        """Which pieces are pooled text, or under CLS pooling, which are pooled."""
        pooled = self.unweighted.batch.weights > 0
        special = torch.from_numpy(self.unweighted.tokens.special)
        return pooled & ~special if (pooled & ~special).any() else pooled

    def pooled(self, weighting: Weighting | None) -> Tensor:
        """(texts, layers, width)."""
        batch = self.unweighted.weighted(weighting)
        rows = torch.arange(len(batch.ids))
        return pool(self.states.unbind(1), rows, batch.tokens_per_use, batch.weights)

    def cohesion(self) -> float:
        """The mean cosine between two standardised pieces of one text."""
        is_text = ~self.unweighted.tokens.special
        states, owners = self.states[is_text], self.unweighted.token_uses[is_text]
        units = torch.nn.functional.normalize(standardiser(states)(states), dim=-1)
        sums = torch.zeros(len(self.unweighted.batch), units.shape[1])
        sums.index_add_(0, torch.from_numpy(owners), units)
        sizes = np.bincount(owners)
        return float(sums.square().sum() - len(owners)) / max(1, int(sizes @ (sizes - 1)))

    @cached_property
    def axes(self) -> Directions:
        return whitening(self.states[:, 0], self.ordinary.double())

    def whitener(self, pooled: Tensor, strength: float) -> Transform:
        """Centres the pooled vectors, and evens out the pieces' variance to a power `strength`."""
        mean, (axes, factors) = pooled.mean(0), self.axes
        return Transform(mean, torch.ones_like(mean)).rescaled(axes, factors**strength)


USES_PER_WORD = 8


def repeated_words(level: Level, texts: Sequence[str], seed: int) -> dict[str, list[Use]]:
    """A few uses of each word that the model can read, and that is in at least two texts."""
    found = word_uses(texts, level.lexicon.language, USES_PER_WORD, seed)
    repeated = {word: own for word, own in found.items() if len(own) > 1}
    readable = set(level.readable([own[0] for own in repeated.values()]))
    return {word: own for word, own in repeated.items() if own[0] in readable}


@dataclass(frozen=True, eq=False)
class WordStates:
    """(uses, layers, width) states, with each word's `counts` uses together."""

    frequencies: Frequencies
    counts: np.ndarray
    states: Tensor

    @classmethod
    def read(cls, backbone: Backbone, fit: Fit, uses: Mapping[str, Sequence[Use]]) -> "WordStates":
        """`fit` is at level `word`."""
        batch = fit.level_on(backbone).batch([use for own in uses.values() for use in own])
        counts = np.array([len(own) for own in uses.values()], dtype=int)
        states = backbone.encoder.pooled(batch, fit.parameters.layers).cpu()
        return cls(batch.frequencies[counts.cumsum() - counts], counts, states)

    @property
    def weights(self) -> Tensor:
        """Each use's share, with every word counting once."""
        return torch.from_numpy(np.repeat(1 / self.counts, self.counts) / len(self.counts))

    def standardised(self) -> Tensor:
        return standardiser(self.states, self.weights)(self.states)

    def self_similarity(self, vectors: Tensor) -> np.ndarray:
        """Each word's mean cosine between different uses."""
        return self._mean_product(normalize(vectors, dim=-1))

    def mean_of_norms(self, vectors: Tensor) -> np.ndarray:
        """The mean length of each word's embeddings, which the paper plots."""
        owners = np.repeat(np.arange(len(self.counts)), self.counts)
        means: np.ndarray = np.bincount(owners, vectors.norm(dim=-1)) / self.counts
        return means

    def norm_of_mean(self, vectors: Tensor) -> np.ndarray:
        """The norm of each word's mean embedding, estimated without bias from its few uses.

        The plain mean of a few uses is longer than that of many, which would fake a trend.
        """
        norms: np.ndarray = np.sqrt(self._mean_product(vectors).clip(0))
        return norms

    def _mean_product(self, vectors: Tensor) -> np.ndarray:
        counts = self.counts
        owners = torch.arange(len(counts)).repeat_interleave(torch.from_numpy(counts))
        sums = torch.zeros(len(counts), vectors.shape[1]).index_add_(0, owners, vectors)
        own = np.bincount(owners, vectors.square().sum(-1), len(counts))
        products: np.ndarray = (sums.square().sum(-1).numpy() - own) / (counts * (counts - 1))
        return products


_WORDS = 1000
_SHRINKAGE_AND_POWER = (10, 2)


def crop(use: Use, before: int, after: int) -> Use:
    """The target with so many words on each side, written as a sentence."""
    ((start, end),) = use.spans
    spans = list(word_spans(use.text, use.language))
    left = [*(a for a, b in spans if b <= start), start][-before - 1 :][0]
    right = [end, *(b for a, b in spans if a >= end)][: after + 1][-1]
    text = use.text[left:right]
    capital = text[0].upper() if len(text[0].upper()) == 1 else text[0]
    return Use(f"{capital}{text[1:]}.", ((start - left, end - left),), use.language)


def transform_from_crops(
    backbone: Backbone,
    fit: Fit,
    uses: Mapping[str, Sequence[Use]],
    word_states: WordStates,
    seed: int,
) -> Transform:
    """Standardise over long and short contexts, and shrink the directions that cropping moves.

    Those carry a word's position, its capital and the length of its context, and not its meaning.
    """
    choose = random.Random(seed)
    order = choose.sample(range(len(uses)), len(uses))
    order.sort(key=lambda n: (word_states.frequencies.is_stop[n], word_states.counts[n] < 3))
    first_uses = [own[0] for own in uses.values()]
    chosen = [first_uses[n] for n in order[:_WORDS]]
    early = [crop(use, choose.choice([0, 0, 1]), choose.randint(2, 5)) for use in chosen]
    late = [crop(use, choose.randint(2, 5), choose.randint(0, 2)) for use in chosen]
    batch = fit.level_on(backbone).batch(early + late)
    short = backbone.encoder.pooled(batch, fit.parameters.layers).cpu()
    weights = torch.cat([word_states.weights, torch.full((len(short),), 1 / len(short))])
    transform = standardiser(torch.cat([word_states.states, short]), weights)
    firsts = torch.from_numpy(np.cumsum(word_states.counts) - word_states.counts)
    whole, other = (normalize(transform(word_states.states[firsts + n]), dim=-1) for n in (0, 1))
    (a, b), own = normalize(transform(short), dim=-1).chunk(2), whole[order[:_WORDS]]
    differences = torch.cat([a - own, b - own, a - b]), whole - other
    candidates = dict(contrasts(*(scatter(d, torch.ones(len(d))) for d in differences)))
    return transform.rescaled(*candidates[_SHRINKAGE_AND_POWER])


PASSAGES, MIN_WORDS = 2000, 3000
_PROBE_PASSAGES = 100
_REPEATED_WORDS, _REPEATED_FOR_ALL = 20, 300
# m = share × (the m that would flatten self-similarity − the part of it that is polysemy).
RULE_SHARE, RULE_POLYSEMY = 0.45, 0.0125

_RAW_WEIGHTS = Weighting(1e-4, punctuation=0.01, special=0.01, per_word=True)
_TUNED_WEIGHTS = Weighting(0.1, punctuation=0.1, special=1.0)
_PIECE_WEIGHTS = Weighting(1e-7, punctuation=0.3, special=0.0, power=0.15, per_word=True)
_PIECE_DISCOUNT = token_discount(0.005)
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
            layers=backbone.network.layers_at_depth(10 / 12) if layer is None else (layer,)
        )
    level = fit.uncorrected(backbone, "sentence").level_on(backbone)
    uses = level.parse(texts)
    batch = level.batch(uses)
    if len(batch.problems) > len(uses) / 2:
        problem = next(iter(batch.problems.values()))
        raise InputError(f"In most of the corpus, {problem} Or give the language that it knows.")
    batch.frequencies.check_coverage()
    readable = [use for number, use in enumerate(uses) if number not in batch.problems]
    return _RECIPES[fit.level](backbone, fit, readable, seed).with_record(notes=(NOT_CALIBRATED,))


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
    fit = fit.with_parameters(
        layers=network.layers_at_depth(6 / 12)
        if tuned
        else network.layers_at_depth(10 / 12, 11 / 12)
    )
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
