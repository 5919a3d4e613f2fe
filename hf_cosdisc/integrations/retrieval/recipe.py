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
    (layer,) = backbone.network.layers_at(recipe.twelfths)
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
