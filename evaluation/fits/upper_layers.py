"""Tuning XLM-R on a CPU at half the cost, by running its frozen lower layers once for each use."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, normalize

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.training.lora import _FOR_SENSES, _GAIN_RATE, LoraModel, Tuning
from hf_cosdisc.training.tuning_data import PairBatch


@dataclass(frozen=True)
class WordBatch:
    """Several uses of a few words. Any two uses of one word are a labelled pair."""

    uses: list[Use]
    words: list[int]
    senses: list[int]

    @classmethod
    def of(cls, words: list[list[list[Use]]]) -> "WordBatch":
        """From each word's uses, in one list for each of its senses."""
        rows = [
            (use, word, sense)
            for word, senses in enumerate(words)
            for sense, uses in enumerate(senses)
            for use in uses
        ]
        return cls(*map(list, zip(*rows, strict=True)))

    def scores(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The scores of the pairs with the same sense, and of those with different senses."""
        words, senses = torch.tensor(self.words), torch.tensor(self.senses)
        is_pair, is_same = (words[:, None] == words).triu(1), senses[:, None] == senses
        scores = vectors @ vectors.T
        return scores[is_pair & is_same], scores[is_pair & ~is_same]


class UpperLayers(LoraModel):
    """A LoraModel that keeps each use's states below its adapter, and runs the rest unpadded.

    In a step, each token outside the target is left out with the chance `token_dropout`.
    """

    def __init__(
        self, backbone: Backbone, fit: Fit, tuning: Tuning, sample: list[Use], token_dropout: float
    ) -> None:
        super().__init__(backbone, fit, tuning, sample, sense_words=[])
        self.token_dropout = token_dropout
        network = self.encoder.network
        self.frozen_depth = network.depth // 2
        self.upper = list(network.blocks[self.frozen_depth : self.fit.parameters.layers[0]])
        self.lower: dict[Use, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def remember(self, uses: Sequence[Use]) -> None:
        """Keep the tokens' states and pooling weights of the uses that are new."""
        new = [use for use in dict.fromkeys(uses) if use not in self.lower]
        new.sort(key=lambda use: len(use.text))
        for start in range(0, len(new), 1024):
            part = new[start : start + 1024]
            batch = self.preprocessor.batch(part)
            states = self.encoder.tokens(batch, (self.frozen_depth,))[:, 0]
            states = states.to(self.upper[0].output.LayerNorm.weight)
            sizes = batch.tokens_per_use.tolist()
            by_use = zip(states.split(sizes), batch.weights.split(sizes), strict=True)
            self.lower.update(zip(part, by_use, strict=True))

    def states(self, uses: Sequence[Use]) -> Tensor:
        """(uses, 1, width) pooled states of the adapter's last layer."""
        self.remember(uses)
        by_use, weights_by_use = zip(*(self.lower[use] for use in uses), strict=True)
        states, weights = torch.cat(by_use), torch.cat(weights_by_use)
        sizes = torch.tensor(list(map(len, by_use)))
        owners = torch.repeat_interleave(sizes)
        if self.token_dropout and torch.is_grad_enabled():
            kept = (torch.rand(len(owners)) >= self.token_dropout) | (weights > 0)
            kept[sizes.cumsum(0) - sizes] = kept[sizes.cumsum(0) - 1] = True
            states, weights, owners = states[kept], weights[kept], owners[kept]
        for block in self.upper[:-1]:
            states = _through(block, states, owners, slice(None))
        targets = weights.nonzero()[:, 0]
        states = _through(self.upper[-1], states, owners, targets).float() * weights[targets, None]
        pooled = states.new_zeros(len(uses), states.shape[1]).index_add(0, owners[targets], states)
        return pooled[:, None]

    def vectors(self, uses: Sequence[Use]) -> Tensor:
        """(uses, width) vectors of unit length, without α."""
        transform = Transform(self.mean, self.scale, self.basis, self.gain * _GAIN_RATE)
        return normalize(transform(self.states(uses)), dim=-1)

    def loss(self, batch: PairBatch | WordBatch) -> Tensor:
        """In a batch of words, the "same" pairs count as much as the "different" ones."""
        if isinstance(batch, PairBatch):
            return super().loss(batch)
        same, different = batch.scores(self.vectors(batch.uses))
        of_same = self._losses(same, torch.ones_like(same), _FOR_SENSES)
        of_different = self._losses(different, torch.zeros_like(different), _FOR_SENSES)
        return (of_same.mean() + of_different.mean()) / 2


def _through(block: nn.Module, states: Tensor, owners: Tensor, wanted: Tensor | slice) -> Tensor:
    """One block's output for the `wanted` tokens. `owners` numbers each token's use."""
    attention, asking = block.attention.self, states[wanted]

    def padded(rows: Tensor, places: Tensor, length: int) -> Tensor:
        grid = rows.new_zeros(count * length, rows.shape[1]).index_copy_(0, places, rows)
        return grid.view(count, length, attention.num_attention_heads, -1).transpose(1, 2)

    count, for_keys, for_queries = int(owners[-1]) + 1, _grid(owners), _grid(owners[wanted])
    queries = padded(_adapted(attention.query, asking), *for_queries)
    keys = padded(_adapted(attention.key, states), *for_keys)
    values = padded(_adapted(attention.value, states), *for_keys)
    mask = states.new_full((count * for_keys[1],), -torch.inf).index_fill_(0, for_keys[0], 0)
    logits = queries @ keys.mT
    logits = torch.add(mask.view(count, 1, 1, -1), logits, alpha=keys.shape[-1] ** -0.5)
    mixed = (logits.softmax(-1) @ values).transpose(1, 2).reshape(-1, states.shape[1])
    mixed = _adapted(block.attention.output.dense, mixed.index_select(0, for_queries[0]))
    states = block.attention.output.LayerNorm(asking + mixed)
    inner = gelu(_adapted(block.intermediate.dense, states))
    return block.output.LayerNorm(states + _adapted(block.output.dense, inner))


def _grid(owners: Tensor) -> tuple[Tensor, int]:
    """Each token's place once every use is padded to one length, and that length."""
    sizes = torch.bincount(owners)
    length = int(sizes.max())
    return owners * length + torch.arange(len(owners)) - (sizes.cumsum(0) - sizes)[owners], length


def _adapted(layer: nn.Module, states: Tensor) -> Tensor:
    """What PEFT's layer computes, in the states' precision."""
    down, up = (part["default"].weight.to(states) for part in (layer.lora_A, layer.lora_B))
    output = layer.base_layer(states)
    return output.addmm_(linear(states, down), up.T, alpha=layer.scaling["default"])
