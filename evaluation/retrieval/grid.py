"""Every candidate recipe's scores for one model on one collection, from one forward pass."""

import copy
import itertools
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from evaluation import public_data as data
from evaluation.cached import remembered
from evaluation.retrieval.collections import Collection
from hf_cosdisc import Reranker
from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.states import Encoder
from hf_cosdisc.formula.discount import token_discount
from hf_cosdisc.formula.matching import SURPRISAL, Weighting, match_query
from hf_cosdisc.frequency.words import clean
from hf_cosdisc.retrieval.contextual import Recipe, Side, unbalanced_fit, unrelated_scores

CANDIDATES = 50
TWELFTHS = (3, 6, 9, 12)
DISCOUNTS = (None, token_discount(0.005))
WEIGHTINGS = (
    None,
    SURPRISAL,
    *(Weighting(a, punctuation=0.01, special=0.0, per_word=True) for a in (1e-2, 1e-3, 1e-4)),
)
BALANCES = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0)


def reranker_for(name: str, language: str, **options) -> Reranker:
    """E5's card asks for these prompts, and its files do not hold them."""
    prompts = {"query_prompt": "query: ", "document_prompt": "passage: "} if name == data.E5 else {}
    return Reranker(name, language=language, **prompts, **options)


@dataclass(frozen=True, eq=False)
class _EveryLayer(Encoder):
    """Runs each batch once, and keeps all the layers that a recipe may ask for."""

    layers: list[int]
    kept: dict[bytes, torch.Tensor] = field(default_factory=dict)

    def tokens(self, batch, layers, batch_size=None):
        key = batch.ids.numpy().tobytes()
        if key not in self.kept:
            self.kept[key] = super().tokens(batch, self.layers, batch_size)
        return self.kept[key][:, [self.layers.index(layer) for layer in layers]]


@dataclass(frozen=True)
class Grid:
    """`cosines` are (queries, documents). `scores` are (queries, candidates) for each recipe."""

    cosines: np.ndarray
    candidates: np.ndarray
    scores: dict[Recipe, np.ndarray]


def grid(name: str, collection: Collection) -> Grid:
    key = name, collection.name, TWELFTHS, DISCOUNTS, WEIGHTINGS, CANDIDATES
    found = remembered(key, lambda: _computed(name, collection))
    of_chance = remembered((name, collection.language, key[2:]), lambda: _floors(name, collection))
    candidates = _best(found["cosines"])
    own, scores = np.take_along_axis(found["cosines"], candidates, 1), {}
    each = zip(_kinds(), found["matches"], of_chance["floors"], strict=True)
    for vectors, matches, floors in each:
        for weighting, matching, floor in zip(WEIGHTINGS, matches, floors, strict=True):
            for balance in BALANCES:
                recipe = Recipe(*vectors, weighting, balance)
                scores[recipe] = own + recipe.weight(*floor) * matching
    return Grid(found["cosines"], candidates, scores)


def _kinds():
    return itertools.product(TWELFTHS, (False, True), DISCOUNTS)


def _best(cosines: np.ndarray) -> np.ndarray:
    return np.argsort(-cosines, axis=1, kind="stable")[:, :CANDIDATES]


def _prepared(name: str, language: str) -> tuple[Backbone, tuple[str, str]]:
    """The model, and its prompts."""
    dtype = "float32" if name in (data.MINILM, data.E5) else "bfloat16"
    reranker = reranker_for(name, language, dtype=dtype)
    backbone = copy.copy(reranker.backbone)
    backbone.encoder = _EveryLayer(
        backbone.network, list(backbone.network.layers_at_depth(*np.divide(TWELFTHS, 12)))
    )
    return backbone, (reranker.queries.prompt, reranker.documents.prompt)


def _floors(name: str, collection: Collection) -> dict[str, np.ndarray]:
    language, floors = collection.language, []
    backbone, prompts = _prepared(name, language)
    for kind in _kinds():
        recipes = (Recipe(*kind, weighting, 1.0) for weighting in WEIGHTINGS)
        fits = (unbalanced_fit(backbone, language, prompts, own) for own in recipes)
        floors.append([unrelated_scores(backbone, fit, language) for fit in fits])
    return {"floors": np.array(floors)}


def _computed(name: str, collection: Collection) -> dict[str, np.ndarray]:
    language = collection.language
    backbone, prompts = _prepared(name, language)
    asked, texts = (
        list(map(clean, own.values())) for own in (collection.queries, collection.corpus)
    )
    readings, matches = {}, []
    for kind in _kinds():
        fit = unbalanced_fit(backbone, language, prompts, Recipe(*kind, None, 1.0))
        if kind[0] not in readings:  # Only the latest layer's are kept.
            sides = zip(Side.both(backbone, fit), (asked, texts), strict=True)
            readings = {kind[0]: [side.read(own, language) for side, own in sides]}
        questions, answers = readings[kind[0]]
        documents = answers.passages(fit, backbone)
        fits = [fit.with_parameters(weighting=weighting) for weighting in WEIGHTINGS]
        queries = list(zip(*(questions.passages(own, backbone) for own in fits), strict=True))
        vectors = torch.stack([query[0].vector for query in queries])
        cosines = (vectors @ torch.stack([own.vector for own in documents]).T).numpy()
        rows = []
        for query, best in zip(queries, _best(cosines), strict=True):
            # The weights apply after the matching, so one matching serves all of them.
            weights = torch.stack([own.pieces.weights for own in query])[:, None]
            pieces = replace(query[0].pieces, weights=weights)
            rows.append(match_query(pieces, [documents[n].pieces for n in best]))
        matches.append(torch.stack(rows, 1).numpy())
    return {"cosines": cosines, "matches": np.array(matches)}
