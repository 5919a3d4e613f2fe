"""The vectors that an index is built from, and that its queries must share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor

from hf_cosdisc.encoding.batch import for_alpha
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import excerpt
from hf_cosdisc.formula.directions import whitening
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.model import CosDisc
from hf_cosdisc.runtime.parts import parts
from hf_cosdisc.runtime.progress import progress

SpaceName = Literal["adapted", "fit", "plain"]
_REFERENCE_WORDS, _REFERENCE_STRIDE, _FEWEST_REFERENCE_WORDS = 2000, 10, 50
_USES_AT_ONCE = 20_000


def alone(word: str, language: str) -> Use:
    return Use(word, ((0, len(word)),), language)


def _frequent_words(model: CosDisc, count: int) -> list[Use]:
    """Of the table's `count` commonest words, those that the model can read, each alone."""
    table = model.frequencies
    return model.batcher.readable([alone(w, table.language) for w in table.most_frequent(count)])


@dataclass(frozen=True, eq=False)
class Space:
    """A model's vectors. `tensors` may hold an `offset` for words alone, and a rescaling."""

    model: CosDisc
    prompt: str
    tensors: Mapping[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, model: CosDisc, kind: str, prompt: str, tensors: Mapping[str, Tensor]) -> "Space":
        plain = CosDisc(model.backbone, model.fit.uncorrected(model.backbone))
        return cls(plain if kind == "plain" else model, prompt, tensors)

    def adapted(self, rescale: bool) -> "Space":
        """Centre words alone on their own mean, and even out their variance if `rescale`.

        A fit is made on words in sentences. Out of one, all words share an offset and a few strong
        directions, which drown their meanings. Both are measured on a fixed sample of the table,
        so a score does not depend on what else is in the index.
        """
        words = _frequent_words(self.model, _REFERENCE_WORDS * _REFERENCE_STRIDE)
        if len(words) < _FEWEST_REFERENCE_WORDS:
            return self
        vectors = self._raw(words[:: -(-len(words) // _REFERENCE_WORDS)])
        rescaling = Transform().rescaled(*whitening(vectors, torch.ones(len(vectors))))
        return replace(
            self, tensors={"offset": vectors.mean(0), **(rescaling.tensors if rescale else {})}
        )

    def embed(self, groups: Sequence[Sequence[Use]]) -> Tensor:
        """(groups, width): the mean of each group's uses, normalised, and divided by its α."""
        rescaling = Transform(basis=self.tensors.get("basis"), gain=self.tensors.get("gain"))
        head, found = replace(self.model.fit, transform=rescaling).head(), []
        for part in progress("Indexing", list(parts(groups, len, _USES_AT_ONCE)), unit="part"):
            raw = self._raw([use for group in part for use in group])
            means = torch.stack([own.mean(0) for own in raw.split(list(map(len, part)))])
            frequencies = self.model.fit.lexicon.look_up(
                [(own[0].target, own[0].language) for own in part]
            )
            found.append(head(means[:, None], *for_alpha(frequencies)))
        return torch.cat(found)

    def _raw(self, uses: Sequence[Use]) -> Tensor:
        fit, level = self.model.fit, replace(self.model.batcher, prompt=self.prompt)
        batch = level.batch(uses).checked(lambda number: excerpt(uses[number].target))
        vectors = fit.transform(self.model.reader.pooled(batch, fit.parameters.layers)).cpu()
        if "offset" in self.tensors:
            vectors[[use.target == use.text for use in uses]] -= self.tensors["offset"]
        return vectors
