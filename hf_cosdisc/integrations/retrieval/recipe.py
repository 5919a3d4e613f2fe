"""A reranker's fit for any model, from reference text. `evaluation/retrieval.py` chose the rest."""

from dataclasses import dataclass, replace

import torch

from hf_cosdisc.artifact.config import Step
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.formula.discount import ExponentialDiscount
from hf_cosdisc.formula.matching import match_query
from hf_cosdisc.formula.parameters import Reranking
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.formula.weighting import Weighting
from hf_cosdisc.integrations.retrieval.reading import Side
from hf_cosdisc.unlabelled.reference import reference_fit
from hf_cosdisc.unlabelled.unrelated import unrelated_pairs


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


RECIPE = Recipe(6, True, None, Weighting(1e-3, punctuation=0.01, special=0.0, per_word=True), 2.0)


def reranking_fit(queries: Backbone, documents: Backbone, language: str) -> Fit:
    """The two backbones are one, unless the model has a Router."""
    fit = matching_fit(documents, language, RECIPE)
    cosine, matching = unrelated_scores(queries, documents, fit, language)
    detail = f"unrelated texts have cosine {cosine:.2f}, and match at {matching:.2f}"
    steps = (
        Step(name="standardise", kept=RECIPE.standardises),
        Step(name="weight by frequency", kept=True),
        Step(name="balance the two scores", kept=True, detail=detail),
    )
    reranking = Reranking(
        weight=RECIPE.weight(cosine, matching), query_prompt=documents.settings.search_prompts[0]
    )
    fit = fit.with_parameters(reranking=reranking).with_record(steps=steps, notes=())
    return replace(fit, method="reranking")


def matching_fit(documents: Backbone, language: str, recipe: Recipe) -> Fit:
    (layer,) = documents.network.layers_at(recipe.twelfths)
    fit = reference_fit(documents, "tokens", [language], layer).with_parameters(
        pooling=documents.pooling(),
        prompt=documents.settings.search_prompts[1],
        weighting=recipe.weighting,
        discount=recipe.discount,
    )
    return fit if recipe.standardises else replace(fit, transform=Transform())


def unrelated_scores(
    queries: Backbone, documents: Backbone, fit: Fit, language: str
) -> tuple[float, float]:
    """The mean cosine and the mean matching of unrelated texts."""
    asked, found = unrelated_pairs(language, language)
    query_prompt, document_prompt = documents.settings.search_prompts
    asking = Side(queries, fit.with_parameters(pooling=queries.pooling()), query_prompt)
    first = asking.passages([use.text for use in asked], asked[0].language)
    second = Side(documents, fit, document_prompt).passages(
        [use.text for use in found], found[0].language
    )
    pairs = list(zip(first, second, strict=True))
    cosine = torch.stack([a.vector @ b.vector for a, b in pairs]).mean()
    matching = torch.cat([match_query(a.pieces, [b.pieces]) for a, b in pairs]).mean()
    return float(cosine), float(matching)
