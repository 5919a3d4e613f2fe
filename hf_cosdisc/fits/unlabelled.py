"""Method `unlabelled`: a fit at any level from a sample of plain texts.

Nothing can be validated without labels, so the constants here are what labelled fits chose.
`evaluation/fits/unlabelled.py` checks them.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.data.corpora import sample_passages, word_uses
from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.fit import NOT_CALIBRATED, Fit, Step
from hf_cosdisc.fits.pipeline import Pipeline
from hf_cosdisc.formula.discount import ExponentialDiscount, token_discount
from hf_cosdisc.formula.matching import DEFAULT_PENALTIES, Weighting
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
from hf_cosdisc.inputs.levels import Level, SentenceLevel, TokenizedTexts
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.parts import parts

PASSAGES, MIN_WORDS, USES_PER_WORD = 2000, 3000, 8
_PROBE_PASSAGES, _CROPPED_WORDS = 100, 1000
# How many words must occur in two texts: for any word-level fit, and for all of its steps.
_MIN_REPEATED_WORDS, _REPEATED_FOR_ALL = 20, 300
# About the length of the passages that are sampled from a corpus of sentences.
_ECHOED_CHARACTERS = 300_000
_SHRINKAGE_AND_POWER = (10, 2)
# m = share × (the m that would flatten self-similarity − the part of it that is polysemy).
RULE_SHARE, RULE_POLYSEMY = 0.45, 0.0125
_RAW_WEIGHTS = Weighting(1e-4, punctuation=0.01, special=0.01, per_word=True)
_TUNED_WEIGHTS = Weighting(0.1, punctuation=0.1, special=1.0)
_TOKEN_WEIGHTS = Weighting(1e-5, punctuation=0.05, special=0.0, power=0.2, per_word=True)
_TOKEN_DISCOUNT = token_discount(0.003)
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
    """Fit `fit`, which is plain, on `texts`. At level "tokens", `layer` replaces the usual one."""
    preprocessor = fit.uncorrected(backbone, "sentence").level_on(backbone)
    uses = preprocessor.parse(texts)
    batch = preprocessor.batch(uses)
    if len(batch.problems) > len(uses) / 2:
        problem = next(iter(batch.problems.values()))
        raise InputError(f"In most of the corpus, {problem} Or give the language that it knows.")
    batch.frequencies.check_coverage()
    passages = [use for row, use in enumerate(uses) if row not in batch.problems]
    if fit.level == "word":
        fit = _fit_words(backbone, fit, passages, seed)
    elif fit.level == "sentence":
        fit = _fit_sentences(backbone, fit, passages)
    else:
        fit = _fit_tokens(backbone, fit, passages, layer)
    return fit.with_record(notes=(NOT_CALIBRATED,))


def _fit_words(backbone: Backbone, fit: Fit, passages: Sequence[Use], seed: int) -> Fit:
    uses = repeated_words(fit.level_on(backbone), [passage.text for passage in passages], seed)
    if len(uses) < _MIN_REPEATED_WORDS:
        raise InputError(
            f"The corpus needs {_MIN_REPEATED_WORDS} words that each occur in two texts."
        )
    if fit.parameters.echo and not fit.reference:  # The reference text is short as it is.
        uses = _few_uses(uses, seed)
    is_tuned, model_kind = _is_tuned_for_sentences(backbone, fit, passages)
    depths = (6 / 12,) if is_tuned else (10 / 12, 11 / 12)
    fit = fit.with_parameters(layers=backbone.network.layers_at_depth(*depths))
    words = WordStates.read(backbone, fit, uses)
    has_enough = len(uses) >= _REPEATED_FOR_ALL
    if has_enough:
        transform = _transform_from_crops(Pipeline(backbone, fit), uses, words, seed)
    else:
        transform = standardiser(words.states, words.weights)
    flattening, discount = flattening_m(words, words.standardised()), None
    m = round(RULE_SHARE * (flattening - RULE_POLYSEMY), 4)  # Rounded, so that machines agree.
    needs_words = f"it needs {_REPEATED_FOR_ALL} repeated words"
    detail = f"self-similarity would be level at m = {flattening:.4f}"
    if not has_enough or words.frequencies.coverage < LOW_COVERAGE:
        detail = f"{needs_words}, mostly in the table"
    elif m > 0:
        low, pivot, high = np.quantile(words.frequencies.log, [0.005, 0.5, 0.995]).tolist()
        discount = ExponentialDiscount(m, pivot, low, high)
    steps = (
        Step(name="choose layers", kept=True, detail=model_kind),
        Step(name="standardise", kept=True),
        Step(name="rescale directions", kept=has_enough, detail="" if has_enough else needs_words),
        Step(name="discount", kept=discount is not None, detail=detail),
    )
    fit = replace(fit, transform=transform).with_record(steps=steps)
    return fit.with_parameters(discount=discount)


def _fit_sentences(backbone: Backbone, fit: Fit, passages: Sequence[Use]) -> Fit:
    is_tuned, detail = _is_tuned_for_sentences(backbone, fit, passages)
    weighting: Weighting | None = _TUNED_WEIGHTS if is_tuned else _RAW_WEIGHTS
    if fit.parameters.pooling in ("cls", "lasttoken"):
        # It was set up for sentences, whatever its other tokens look like.
        is_tuned, weighting, detail = True, None, "the model pools a single token"
    if not is_tuned:
        texts = TokenStates.read(backbone, fit, passages)
        fit = replace(fit, transform=texts.whitener(texts.pooled(weighting), _WHITENING))
    steps = (
        Step(name="weight by frequency", kept=weighting is not None, detail=detail),
        Step(name="whiten", kept=not is_tuned, detail="it harms tuned models" if is_tuned else ""),
    )
    return fit.with_parameters(weighting=weighting).with_record(steps=steps)


def _fit_tokens(backbone: Backbone, fit: Fit, passages: Sequence[Use], layer: int | None) -> Fit:
    layers = backbone.network.layers_at_depth(10 / 12) if layer is None else (layer,)
    fit = fit.with_parameters(layers=layers)
    texts = TokenStates.read(backbone, fit, passages[: PASSAGES // 2])
    fit = replace(fit, transform=standardiser(texts.states[texts.ordinary]))
    fit = fit.with_parameters(
        weighting=_TOKEN_WEIGHTS, discount=_TOKEN_DISCOUNT, penalties=DEFAULT_PENALTIES
    )
    names = "standardise", "weight by frequency", "discount", "penalties"
    return fit.with_record(steps=tuple(Step(name=name, kept=True) for name in names))


def _is_tuned_for_sentences(
    backbone: Backbone, fit: Fit, passages: Sequence[Use]
) -> tuple[bool, str]:
    """The answer, and a phrase for the record. Such tuning makes a text's tokens all alike."""
    probe = fit.uncorrected(backbone, "sentence")
    cohesion = TokenStates.read(backbone, probe, passages[:_PROBE_PASSAGES]).cohesion()
    threshold = 0.2 if backbone.is_sentence_model else 0.32
    is_tuned = backbone.settings.is_composite or cohesion > threshold
    kind = "a tuned sentence model" if is_tuned else "a raw encoder"
    return is_tuned, f"{kind}, of cohesion {cohesion:.2f}"


def repeated_words(level: Level, texts: Sequence[str], seed: int) -> dict[str, list[Use]]:
    """A few uses of each word that the model can read, and that is in at least two texts."""
    sampled = word_uses(texts, level.lexicon.language, USES_PER_WORD, seed)
    repeated = {word: uses for word, uses in sampled.items() if len(uses) > 1}
    readable = set(level.readable([uses[0] for uses in repeated.values()]))
    return {word: uses for word, uses in repeated.items() if uses[0] in readable}


def _few_uses(uses: dict[str, list[Use]], seed: int) -> dict[str, list[Use]]:
    """Two uses each of as many words as _ECHOED_CHARACTERS allows, unless all the uses fit.

    An encoder reads a passage once for all its words, and a decoder with echo once for each.
    """

    def characters(of_word: list[Use]) -> int:
        return sum(len(use.text) for use in of_word)

    if sum(map(characters, uses.values())) <= _ECHOED_CHARACTERS:
        return uses
    words = random.Random(seed).sample(list(uses), len(uses))
    chosen = next(parts(words, lambda word: characters(uses[word][:2]), _ECHOED_CHARACTERS))
    return {word: uses[word][:2] for word in chosen}


def flattening_m(words: "WordStates", vectors: Tensor) -> float:
    """The m under which a word's self-similarity would no longer fall with its frequency."""
    frequencies = words.frequencies
    rows = ~frequencies.is_stop & frequencies.seen
    similarity = words.self_similarity(vectors)[rows]
    if not rows.any() or similarity.mean() <= 0:
        return 0.0
    return -trend(frequencies.log[rows], similarity)[0] / (2 * float(similarity.mean()))


def crop(use: Use, before: int, after: int) -> Use:
    """The target with at most so many words on each side, written as a sentence."""
    ((start, end),) = use.spans
    spans = list(word_spans(use.text, use.language))
    starts = [*(a for a, b in spans if b <= start), start]
    ends = [end, *(b for a, b in spans if a >= end)]
    left, right = min(starts[-before - 1 :]), max(ends[: after + 1])
    text = use.text[left:right]
    capital = text[0].upper() if len(text[0].upper()) == 1 else text[0]  # "ß" would move the span.
    return Use(f"{capital}{text[1:]}.", ((start - left, end - left),), use.language)


def _transform_from_crops(
    pipeline: Pipeline, uses: Mapping[str, Sequence[Use]], words: "WordStates", seed: int
) -> Transform:
    """Standardise over long and short contexts, and shrink the directions that cropping moves.

    Those carry a word's position, its capital and the length of its context, and not its meaning.
    """
    rng = random.Random(seed)
    order = rng.sample(range(len(uses)), len(uses))
    order.sort(key=lambda word: (words.frequencies.is_stop[word], words.counts[word] < 3))
    chosen = order[:_CROPPED_WORDS]
    first_uses = [of_word[0] for of_word in uses.values()]
    early = [crop(first_uses[word], rng.choice([0, 0, 1]), rng.randint(2, 5)) for word in chosen]
    late = [crop(first_uses[word], rng.randint(2, 5), rng.randint(0, 2)) for word in chosen]
    crops = pipeline.states(pipeline.preprocessor.batch(early + late)).cpu()
    weights = torch.cat([words.weights, torch.full((len(crops),), 1 / len(crops))])
    transform = standardiser(torch.cat([words.states, crops]), weights)

    def units(states: Tensor) -> Tensor:
        return normalize(transform(states), dim=-1)

    first_rows = torch.from_numpy(words.counts.cumsum() - words.counts)
    first, second = units(words.states[first_rows]), units(words.states[first_rows + 1])
    (a, b), whole = units(crops).chunk(2), first[chosen]
    by_cropping, by_context = torch.cat([a - whole, b - whole, a - b]), first - second
    candidates = contrasts(
        scatter(by_cropping, torch.ones(len(by_cropping))),
        scatter(by_context, torch.ones(len(by_context))),
    )
    return transform.rescaled(*dict(candidates)[_SHRINKAGE_AND_POWER])


@dataclass(frozen=True, eq=False)
class TokenStates:
    """The (tokens, layers, width) states of many texts, which can be pooled in several ways."""

    states: Tensor
    tokenized: TokenizedTexts

    @classmethod
    def read(cls, backbone: Backbone, fit: Fit, uses: Sequence[Use]) -> "TokenStates":
        """`fit` is at level "sentence" or "tokens"."""
        pipeline = Pipeline(backbone, fit)
        assert isinstance(pipeline.preprocessor, SentenceLevel)
        tokenized = pipeline.preprocessor.tokenize(uses)
        return cls(pipeline.token_states(tokenized.batch).cpu(), tokenized)

    @cached_property
    def ordinary(self) -> Tensor:
        """A mask of the pooled tokens, without special ones unless only those are pooled."""
        pooled = self.tokenized.batch.weights > 0
        special = torch.from_numpy(self.tokenized.tokens.special)
        return pooled & ~special if (pooled & ~special).any() else pooled

    def pooled(self, weighting: Weighting | None) -> Tensor:
        """(texts, layers, width) weighted means."""
        batch = self.tokenized.weighted_batch(weighting)
        rows = torch.arange(len(batch.ids))
        return pool(self.states.unbind(1), rows, batch.tokens_per_use, batch.weights)

    def cohesion(self) -> float:
        """The mean cosine between two standardised tokens of one text."""
        is_text = ~self.tokenized.tokens.special
        states, text_of = self.states[is_text], self.tokenized.token_uses[is_text]
        units = normalize(standardiser(states)(states), dim=-1)
        sums = torch.zeros(len(self.tokenized.batch), units.shape[1])
        sums.index_add_(0, torch.from_numpy(text_of), units)
        sizes = np.bincount(text_of)
        return float(sums.square().sum() - len(text_of)) / max(1, int(sizes @ (sizes - 1)))

    @cached_property
    def _axes(self) -> Directions:
        return whitening(self.states[:, 0], self.ordinary.double())

    def whitener(self, pooled: Tensor, strength: float) -> Transform:
        """Centres the pooled vectors, and whitens by the tokens' variance: fully at strength 1."""
        mean, (axes, factors) = pooled.mean(0), self._axes
        return Transform(mean, torch.ones_like(mean)).rescaled(axes, factors**strength)


@dataclass(frozen=True, eq=False)
class WordStates:
    """The (uses, layers, width) states of many words, with each word's `counts` uses in a run."""

    frequencies: Frequencies
    counts: np.ndarray
    states: Tensor

    @classmethod
    def read(cls, backbone: Backbone, fit: Fit, uses: Mapping[str, Sequence[Use]]) -> "WordStates":
        """`fit` is at level "word"."""
        pipeline = Pipeline(backbone, fit)
        batch = pipeline.preprocessor.batch([use for of_word in uses.values() for use in of_word])
        counts = np.array([len(of_word) for of_word in uses.values()], dtype=int)
        frequencies = batch.frequencies[counts.cumsum() - counts]
        return cls(frequencies, counts, pipeline.states(batch).cpu())

    @property
    def weights(self) -> Tensor:
        """A weight for each use, such that all words count equally."""
        return torch.from_numpy(np.repeat(1 / self.counts, self.counts) / len(self.counts))

    def standardised(self) -> Tensor:
        return standardiser(self.states, self.weights)(self.states)

    def self_similarity(self, vectors: Tensor) -> np.ndarray:
        """Each word's mean cosine between different uses."""
        return self._mean_product(normalize(vectors, dim=-1))

    def mean_of_norms(self, vectors: Tensor) -> np.ndarray:
        """The mean length of each word's embeddings, which the paper plots."""
        means: np.ndarray = np.bincount(self._word_of_use(), vectors.norm(dim=-1)) / self.counts
        return means

    def norm_of_mean(self, vectors: Tensor) -> np.ndarray:
        """The norm of each word's mean embedding, estimated without bias from its few uses.

        The plain mean of a few uses is longer than that of many, which would fake a trend.
        """
        norms: np.ndarray = np.sqrt(self._mean_product(vectors).clip(0))
        return norms

    def _word_of_use(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def _mean_product(self, vectors: Tensor) -> np.ndarray:
        """Each word's mean dot product between different uses: (‖Σx‖² − Σ‖x‖²) / n(n − 1)."""
        counts, word_of = self.counts, self._word_of_use()
        sums = torch.zeros(len(counts), vectors.shape[1])
        sums.index_add_(0, torch.from_numpy(word_of), vectors)
        squares = np.bincount(word_of, vectors.square().sum(-1), len(counts))
        products: np.ndarray = (sums.square().sum(-1).numpy() - squares) / (counts * (counts - 1))
        return products
