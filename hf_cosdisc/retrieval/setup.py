"""Finding a reranker's model and saved settings, or setting the weights of a new one."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hf_cosdisc.encoder.loading import LoadOptions, locate
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.automatic import unrelated_sentences
from hf_cosdisc.fits.fit import BaseModelRecord, Fit, Step
from hf_cosdisc.fits.resolve import FitSelector, find_by_name, load_model_of, try_hub_ids
from hf_cosdisc.formula.parameters import Parameters, Reranking
from hf_cosdisc.frequency.table import common_words_table
from hf_cosdisc.io.hub import is_hub_id
from hf_cosdisc.retrieval.contextual import ContextualMatcher, for_matching
from hf_cosdisc.retrieval.retriever import DocumentCache, Retriever, check_is_for_search


class Balance(NamedTuple):
    """How much each term counts against a model's span, and the power of its scatter."""

    embeddings: float
    stems: float
    phrases: float
    contextual: float
    power: float


# evaluation/retrieval chooses these.
BALANCE = Balance(0.2, 0.3, 0.1, 0.0, power=2)
CONTEXTUAL_BALANCE = Balance(0.0, 0.3, 0.1, 0.3, power=2)
_USUAL_SCATTER, _FACTOR_LIMITS = 0.063, (0.3, 1.6)


class Scale(NamedTuple):
    """How a model scores sentences on different topics.

    `unrelated` is their mean similarity, and `span` how far above that a copy scores. `scatter`
    is the standard deviation of their cosines.
    """

    unrelated: float
    span: float
    scatter: float

    @classmethod
    def of(cls, retriever: Retriever, prompts: tuple[str, str], language: str) -> "Scale":
        sentences = [use.text for use in unrelated_sentences(language)]
        similarities, cosines = retriever.probe(sentences, prompts)
        are_copies = np.eye(len(sentences), dtype=bool)
        unrelated = similarities[~are_copies]
        # Two routes that were not trained together may score a copy no higher than any other text.
        span = max(similarities[are_copies].mean() - unrelated.mean(), unrelated.std())
        return cls(float(unrelated.mean()), float(span), float(cosines[~are_copies].std()))

    def weights(self, balance: Balance) -> list[float]:
        """Those of the four terms. The more the cosines scatter, the more the words count."""
        factor = np.clip((self.scatter / _USUAL_SCATTER) ** balance.power, *_FACTOR_LIMITS)
        return [share * self.span * float(factor) for share in balance[:4]]


def load_reranker(
    source: object, base_model: object, options: LoadOptions, allow_mismatch: bool
) -> tuple[Retriever, Fit]:
    """The model and its saved reranker's fit, or else a fit that has no `reranking` yet."""
    saved = None
    if isinstance(source, str | Path):
        saved = find_by_name(source, FitSelector("tokens", "reranking"), options)
    if saved is None:
        if base_model is not None:
            what = source if isinstance(source, str | Path) else "The encoder given"
            raise InputError(f"base_model= is for a saved reranker. {what} is a model.")
        retriever = _retriever(source, options, "torch", is_new=True)
        origin = retriever.origin
        record = BaseModelRecord(
            name=origin.name, revision=origin.revision, fingerprint=retriever.fingerprint
        )
        fit = Fit("tokens", "reranking", record, Parameters(layers=(0,)))
        return retriever, replace(fit, allow_mismatch=allow_mismatch)
    fit, settings = saved.fit, saved.fit.parameters.reranking
    if settings is None or len(fit.parameters.layers) > 1:
        raise InputError("The saved reranker is damaged. Copy or save it again.")

    def load(model: object, options: LoadOptions) -> Retriever:
        return _retriever(model, options, settings.backend, is_new=False)

    if base_model is None:
        retriever = load_model_of(saved, options, load)
    else:  # The revision that was given is the reranker's.
        retriever = load(base_model, replace(options, revision=None))
    if not allow_mismatch:
        fit.check_model(retriever.source.name, retriever.fingerprint)
    retriever.settings = replace(retriever.settings, truncate_dim=settings.dimensions)
    fit = fit if fit.hub_model else fit.named_after(retriever)  # Local weights may have moved.
    return retriever, replace(fit, allow_mismatch=allow_mismatch)


def _retriever(model: object, options: LoadOptions, backend: str, is_new: bool) -> Retriever:
    def load(name: str | Path) -> Retriever:
        if is_new:
            check_is_for_search(locate(name, options.revision, options.token))
        return Retriever(name, options, backend)

    if not isinstance(model, str | Path):
        return Retriever(model, options)
    return try_hub_ids(str(model), load) if is_hub_id(model) else load(model)


def balanced(fit: Fit, retriever: Retriever, prompts: tuple[str, str], contextual: bool) -> Fit:
    """`fit` with weights that suit the range of this model's similarities."""
    language = fit.lexicon.language
    scale = Scale.of(retriever, prompts, language)
    balance = CONTEXTUAL_BALANCE if contextual else BALANCE
    embeddings, stems, phrases, in_context = scale.weights(balance)
    by_chance = None
    if contextual:
        fit = for_matching(fit, retriever.backbone)
        matcher = ContextualMatcher(retriever.backbone, fit, DocumentCache(0))
        by_chance = _rounded(matcher.unrelated_matching(prompts, language))
        in_context /= max(1 - by_chance, 0.01)
    else:  # Word matching needs no rarer words than these, and they take a tenth of the memory.
        tables = {language: common_words_table(language), **fit.lexicon.tables}
        fit = replace(fit, lexicon=replace(fit.lexicon, tables=tables))
    settings = Reranking(
        weight=_rounded(in_context),
        embeddings=_rounded(embeddings),
        stems=_rounded(stems),
        phrases=_rounded(phrases),
        unrelated=_rounded(scale.unrelated),
        span=_rounded(scale.span),
        unrelated_matching=by_chance,
        dimensions=retriever.settings.truncate_dim,
        backend=retriever.encoder.backend,
    )
    detail = f"unrelated texts score {settings.unrelated:g}, and a copy {settings.span:g} more"
    steps = (
        Step(name="weight by frequency", kept=True),
        Step(name="balance the terms", kept=True, detail=detail),
    )
    fit = replace(fit, languages=(language,)).with_parameters(reranking=settings)
    return fit.with_record(steps=steps)


def _rounded(number: float) -> float:
    """Two significant digits, on which machines that round differently still agree."""
    return float(f"{number:.2g}")
