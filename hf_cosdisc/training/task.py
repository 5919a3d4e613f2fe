"""What a recipe works from."""

from dataclasses import dataclass

from torch import Tensor

from hf_cosdisc.model import CosDisc
from hf_cosdisc.training.bayesian import Search
from hf_cosdisc.training.examples import Examples


@dataclass(frozen=True)
class Task:
    """`model` has every correction off. A recipe returns its fit with some turned on."""

    model: CosDisc
    examples: Examples
    search: Search
    objective: str = "accuracy"

    def every_layer(self) -> Tensor:
        """(uses, layers, width) pooled states. Recipes read all layers, to share one cache."""
        model = self.model
        layers = range(model.backbone.network.depth + 1)
        return model.pipeline.pooled(model.reader, self.examples.uses, layers)
