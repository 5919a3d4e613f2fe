"""One forward pass over queries or documents, for both their own vectors and their pieces'."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.batch import for_alpha, runs
from hf_cosdisc.formula.head import Head
from hf_cosdisc.formula.matching import MatchedTexts
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.levels.sentence import SentenceLevel, Unweighted
from hf_cosdisc.levels.tokens import TokenLevel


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
        states = Head.pool([self.last_layer], rows, batch.sizes, batch.weights)
        with torch.no_grad():
            vectors: Tensor = head(states, *for_alpha(batch.frequencies))
        return normalize(vectors[:, : self.dimensions]) if self.dimensions else vectors

    def passages(self, fit: Fit, backbone: Backbone) -> list[Passage]:
        """The texts under a reranking fit."""
        batch = self.whole.weighted(fit.parameters.weighting)
        vectors = fit.head().to(self.states.device)(self.states, batch.log_frequency)
        pieces = MatchedTexts(vectors, batch.weights, batch.unknown, batch.sizes).split()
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
        shared = backbone.splitter, parameters, self.fit.lexicon, self.prompt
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
        states = self.backbone.reader.pieces(whole.batch, layers, batch_size)
        return states[:, :1], states[:, -1, : network.width]
