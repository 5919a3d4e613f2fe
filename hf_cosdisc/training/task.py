"""What a recipe works from."""

from dataclasses import dataclass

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
