"""Matching a query's tokens in context, from one forward pass over each document."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.automatic import reference_fit, unrelated_pairs
from hf_cosdisc.fits.fit import Fit, Step
from hf_cosdisc.formula.discount import ExponentialDiscount
from hf_cosdisc.formula.matching import MatchedTexts, Weighting, match_query
from hf_cosdisc.formula.parameters import Reranking
from hf_cosdisc.formula.transform import Transform, pool
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.inputs.batch import for_alpha, runs
from hf_cosdisc.inputs.levels import SentenceLevel, TokenLevel, Unweighted
from hf_cosdisc.io.forks import fork_safe


@dataclass(frozen=True, eq=False)
class Passage:
    """A text's unit vector, as the model itself gives it, and its pieces for matching."""

    vector: Tensor
    pieces: MatchedTexts


@dataclass(frozen=True, eq=False)
class Reading:
    """Texts' states: of all pieces on the fit's layers, and of first windows on the last layer.

    A text's first window is what the model itself reads of it.
    """

    whole: Unweighted
    states: Tensor
    first: Unweighted
    last_layer: Tensor
    dimensions: int | None

    @property
    def frequencies(self) -> Frequencies:
        return self.whole.batch.frequencies

    def pooled(self, fit: Fit, backbone: Backbone) -> Tensor:
        """The texts' vectors under a fit at level "sentence"."""
        batch = self.first.weighted(fit.parameters.weighting)
        rows, head = torch.arange(len(batch.ids)), fit.head(backbone).to(self.states.device)
        states = pool([self.last_layer], rows, batch.tokens_per_use, batch.weights)
        with torch.no_grad():
            vectors: Tensor = head(states, *for_alpha(batch.frequencies))
        return normalize(vectors[:, : self.dimensions]) if self.dimensions else vectors

    def passages(self, fit: Fit, backbone: Backbone) -> list[Passage]:
        """The texts under a reranking fit."""
        batch = self.whole.weighted(fit.parameters.weighting)
        vectors = fit.head().to(self.states.device)(self.states, batch.log_frequency)
        pieces = MatchedTexts(vectors, batch.weights, batch.unknown, batch.tokens_per_use).split()
        own = self.pooled(fit.uncorrected(backbone, "sentence"), backbone)
        return [Passage(vector.clone(), text) for vector, text in zip(own, pieces, strict=True)]


@dataclass(frozen=True, eq=False)
class Side:
    """How one side of a search is read: the queries, or the documents."""

    backbone: Backbone
    fit: Fit
    prompt: str

    @classmethod
    def both(cls, backbone: Backbone, fit: Fit) -> tuple["Side", "Side"]:
        """The queries' side and the documents'. They share a backbone, unless it has a Router."""
        asking, own = backbone.route("query"), fit.parameters
        of_queries = fit if asking is backbone else fit.with_parameters(pooling=asking.pooling())
        query_prompt = own.reranking.query_prompt if own.reranking else ""
        return cls(asking, of_queries, query_prompt), cls(backbone, fit, own.prompt or "")

    def read(self, texts: Sequence[str], language: str, batch_size: int | None = None) -> Reading:
        """`texts` are clean, and at least one."""
        backbone, parameters = self.backbone, self.fit.parameters
        shared = backbone.tokenizer, parameters, self.fit.lexicon, self.prompt
        sentence = SentenceLevel(*shared, backbone.settings.pools_prompt)
        prompted, languages = [self.prompt + text for text in texts], [language] * len(texts)
        windows, owners = sentence.windows(prompted, even=False)
        whole = TokenLevel(*shared).annotated(windows, owners, prompted, languages)
        is_first = np.diff(owners, prepend=-1) > 0
        rows = runs(windows.firsts[is_first], windows.lengths[is_first])
        opening = windows.taken(rows, windows.lengths[is_first])
        first = sentence.annotated(opening, owners[is_first], prompted, languages)
        states, last_layer = self._states(whole, batch_size)
        dimensions = parameters.reranking.dimensions if parameters.reranking else None
        return Reading(whole, states, first, last_layer[rows], dimensions)

    def passages(
        self, texts: Sequence[str], language: str, batch_size: int | None = None
    ) -> list[Passage]:
        return self.read(texts, language, batch_size).passages(self.fit, self.backbone)

    def _states(self, whole: Unweighted, batch_size: int | None) -> tuple[Tensor, Tensor]:
        network, (layer,) = self.backbone.network, self.fit.parameters.layers
        layers = sorted({layer, network.depth})
        states = self.backbone.encoder.tokens(whole.batch, layers, batch_size)
        return states[:, :1], states[:, -1, : network.width]


# For the objects around a passage's numbers.
_OVERHEAD = 2000
_LOCK = fork_safe(threading.RLock())


class PassageCache:
    """Safe to share among threads. A copy starts empty."""

    def __init__(self, megabytes: float) -> None:
        if not megabytes >= 0:
            raise InputError(f"cache_megabytes must be 0 or more, not {megabytes}.")
        self._megabytes = megabytes
        self._passages: LRUCache[tuple[str, str], Passage] = LRUCache(1e6 * megabytes, _bytes)

    def known(self, texts: Iterable[str], language: str) -> dict[str, Passage]:
        with _LOCK:
            return {text: own for text in texts if (own := self._passages.get((text, language)))}

    def add(self, passages: Mapping[str, Passage], language: str) -> None:
        with _LOCK:
            for text, own in passages.items():
                if _bytes(own) <= self._passages.maxsize:
                    self._passages[text, language] = own

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return PassageCache, (self._megabytes,)


def _bytes(passage: Passage) -> int:
    return passage.vector.nbytes + passage.pieces.vectors.nbytes + _OVERHEAD


@dataclass(frozen=True)
class Recipe:
    """`twelfths` is the layer in a model of twelve. `balance` is how much matching counts against
    the model's own cosine, once each is scaled to run from 0, for unrelated texts, to 1."""

    twelfths: int
    standardises: bool
    discount: ExponentialDiscount | None
    weighting: Weighting | None
    balance: float

    def weight(self, cosine: float, matching: float) -> float:
        """From what unrelated texts score. It is rounded, so that all machines agree on it."""
        return float(f"{self.balance * max(1 - cosine, 0) / max(1 - matching, 1e-3):.2g}")


RECIPE = Recipe(
    twelfths=9,
    standardises=False,
    discount=None,
    weighting=Weighting(1e-4, punctuation=0.01, special=0.0, per_word=True),
    balance=1.0,
)


def reranking_fit(backbone: Backbone, language: str, prompts: tuple[str, str]) -> Fit:
    """`prompts` are the queries' and the documents'."""
    fit = unbalanced_fit(backbone, language, prompts, RECIPE)
    cosine, matching = unrelated_scores(backbone, fit, language)
    detail = f"unrelated texts have cosine {cosine:.2f}, and match at {matching:.2f}"
    steps = (
        Step(name="weight by frequency", kept=True),
        Step(name="balance the two scores", kept=True, detail=detail),
    )
    fit = _with_weight(fit, backbone, prompts[0], RECIPE.weight(cosine, matching))
    return replace(fit, method="reranking").with_record(steps=steps, notes=())


def unbalanced_fit(
    backbone: Backbone, language: str, prompts: tuple[str, str], recipe: Recipe
) -> Fit:
    """All but the weight of matching, which is measured with this."""
    (layer,) = backbone.network.layers_at_depth(recipe.twelfths / 12)
    fit = reference_fit(backbone, "tokens", [language], layer).with_parameters(
        pooling=backbone.pooling(),
        prompt=prompts[1],
        weighting=recipe.weighting,
        discount=recipe.discount,
    )
    fit = fit if recipe.standardises else replace(fit, transform=Transform())
    return _with_weight(fit, backbone, prompts[0], 0.0)


def _with_weight(fit: Fit, backbone: Backbone, query_prompt: str, weight: float) -> Fit:
    dimensions = backbone.settings.truncate_dim
    reranking = Reranking(weight=weight, query_prompt=query_prompt, dimensions=dimensions)
    return fit.with_parameters(reranking=reranking)


def unrelated_scores(backbone: Backbone, fit: Fit, language: str) -> tuple[float, float]:
    """The mean cosine and the mean matching of unrelated texts."""
    sides = zip(Side.both(backbone, fit), unrelated_pairs(language, language), strict=True)
    queries, documents = (
        side.passages([use.text for use in uses], uses[0].language) for side, uses in sides
    )
    pairs = list(zip(queries, documents, strict=True))
    cosine = torch.stack([a.vector @ b.vector for a, b in pairs]).mean()
    matching = torch.cat([match_query(a.pieces, [b.pieces]) for a, b in pairs]).mean()
    return float(cosine), float(matching)
