"""The transformer block that BERT, RoBERTa, DistilBERT and BART share, run without padding.

The texts' tokens lie end to end in one (tokens, width) matrix. Only attention needs to know where
a text ends, and it takes the texts of one length together, so there is no mask either.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from hf_cosdisc.encoder.kernels import run_linear

# Where each family keeps the parts of a Block, in the order of its fields.
_BERT = (
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "intermediate.intermediate_act_fn", "output.dense", "output.LayerNorm"),
)
_PARTS = {
    **dict.fromkeys(("bert", "camembert", "electra", "roberta", "xlm-roberta"), _BERT),
    "bart": (
        *("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        *("self_attn.out_proj", "self_attn_layer_norm"),
        *("fc1", "activation_fn", "fc2", "final_layer_norm"),
    ),
    "distilbert": (
        *("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        *("attention.out_lin", "sa_layer_norm"),
        *("ffn.lin1", "ffn.activation", "ffn.lin2", "output_layer_norm"),
    ),
}
# Runs of texts that follow each other and have one length: how many texts, and that length.
Groups = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Block:
    """The modules of one of the model's own blocks."""

    heads: int
    query: nn.Module
    key: nn.Module
    value: nn.Module
    attention_output: nn.Module
    attention_norm: nn.Module
    expand: nn.Module
    activation: Callable[[Tensor], Tensor]
    contract: nn.Module
    output_norm: nn.Module

    def __call__(self, states: Tensor, groups: Groups, rows: Tensor | None = None) -> Tensor:
        """The next layer's (tokens, width) states, or only its `rows`."""
        context = self._attention(states, groups)
        if rows is not None:
            states, context = states[rows], context[rows]
        states = self.attention_norm(run_linear(self.attention_output, context).add_(states))
        hidden = self.activation(run_linear(self.expand, states))
        output: Tensor = self.output_norm(run_linear(self.contract, hidden).add_(states))
        return output

    def _attention(self, states: Tensor, groups: Groups) -> Tensor:
        sizes = [texts * length for texts, length in groups]
        projections = (run_linear(layer, states) for layer in (self.query, self.key, self.value))
        context = torch.empty_like(states)
        by_group = (matrix.split(sizes) for matrix in (*projections, context))
        for shape, *matrices in zip(groups, *by_group, strict=True):
            query, key, value, output = (
                matrix.view(*shape, self.heads, -1).transpose(1, 2) for matrix in matrices
            )
            output.copy_(nn.functional.scaled_dot_product_attention(query, key, value))
        return context


def unpadded_blocks(config: Any, blocks: Sequence[nn.Module]) -> list[Block]:
    """A Block for each of a model's `blocks`, or none if they are of another kind."""
    parts = _PARTS.get(config.model_type)
    positions = getattr(config, "position_embedding_type", "absolute")
    if parts is None or positions != "absolute" or getattr(config, "is_decoder", False):
        return []
    return [Block(config.num_attention_heads, *attrgetter(*parts)(block)) for block in blocks]
