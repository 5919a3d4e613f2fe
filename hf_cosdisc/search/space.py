"""The vectors that an index is built from, and that its queries must share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.formula.discount import discounted
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.model import CosDisc
from hf_cosdisc.parts import parts
from hf_cosdisc.progress import progress
from hf_cosdisc.training.directions import whitening

SPACES = ("adapted", "fit", "plain")
_REFERENCE_WORDS, _REFERENCE_STRIDE, _FEWEST_REFERENCE_WORDS = 2000, 10, 50
_USES_AT_ONCE = 20_000


def alone(word: str, language: str) -> Use:
    return Use(word, ((0, len(word)),), language)


@dataclass(frozen=True, eq=False)
class Space:
    """A model's vectors. `tensors` may hold an `offset` for words alone, and a rescaling."""

    model: CosDisc
    tensors: Mapping[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, model: CosDisc, kind: str, tensors: Mapping[str, Tensor]) -> "Space":
        return cls(model.uncorrected() if kind == "plain" else model, tensors)

    @classmethod
    def adapted(cls, model: CosDisc, rescale: bool) -> "Space":
        """Centre words alone on their own mean, and even out their variance if `rescale`.

        A fit is made on words in sentences. Out of one, all words share an offset and a few strong
        directions, which drown their meanings. Both are measured on a fixed sample of the table,
        so a score does not depend on what else is in the index.
        """
        words = model.frequencies.most_frequent(_REFERENCE_WORDS * _REFERENCE_STRIDE)
        if len(words) < _FEWEST_REFERENCE_WORDS:
            return cls(model)
        sample = words[:: -(-len(words) // _REFERENCE_WORDS)]
        vectors = cls(model)._raw([alone(word, model.frequencies.language) for word in sample])
        rescaling = Transform().rescaled(*whitening(vectors, torch.ones(len(vectors))))
        return cls(model, {"offset": vectors.mean(0), **(rescaling.tensors if rescale else {})})

    def embed(self, groups: Sequence[Sequence[Use]]) -> Tensor:
        """(groups, width): the mean of each group's uses, normalised, and divided by its α."""
        rescaling = Transform(basis=self.tensors.get("basis"), gain=self.tensors.get("gain"))
        found = torch.empty(len(groups), self.model.backbone.network.width)
        done = 0
        for part in progress("Indexing", list(parts(groups, len, _USES_AT_ONCE)), unit="part"):
            raw = self._raw([use for group in part for use in group])
            means = torch.stack([own.mean(0) for own in raw.split(list(map(len, part)))])
            alpha = self.model.pipeline.alpha_of([group[0] for group in part])
            found[done : done + len(part)] = discounted(rescaling(means[:, None]), alpha)
            done += len(part)
        return found

    def _raw(self, uses: Sequence[Use]) -> Tensor:
        model = self.model
        vectors = model.fit.transform(model.pipeline.pooled(model.reader, uses)).cpu()
        if "offset" in self.tensors:
            vectors[[use.target == use.text.strip() for use in uses]] -= self.tensors["offset"]
        return vectors
