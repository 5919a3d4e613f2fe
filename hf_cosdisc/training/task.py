"""What a recipe works from."""

from dataclasses import dataclass

from torch import Tensor

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.formula.statistics import Array
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.training.bayesian import BayesianSearch
from hf_cosdisc.training.examples import Examples, cosines_of


@dataclass(frozen=True)
class Task:
    """`fit` has every correction off. A recipe returns it with some turned on.

    `frequencies` are those of the examples' uses.
    """

    backbone: Backbone
    fit: Fit
    examples: Examples
    frequencies: Frequencies
    search: BayesianSearch
    objective: str = "accuracy"

    def states(self, fit: Fit | None = None) -> Tensor:
        """The uses' pooled (uses, layers, width) states, on every layer."""
        batch = (fit or self.fit).level_on(self.backbone).batch(self.examples.uses)
        return self.backbone.reader.pooled(batch, self.backbone.network.layers)

    def plain_cosines(self, states: Tensor) -> Array:
        """Those of the last layer of `states`, unless the plain model would read otherwise."""
        once = self.fit.uncorrected(self.backbone)
        return cosines_of((self.states(once) if self.fit.parameters.twice else states)[:, -1])
