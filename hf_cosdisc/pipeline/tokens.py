"""Level `tokens`: a prediction and a reference, by greedy matching of their pieces."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.encoding.pieces import Splitter, Window
from hf_cosdisc.encoding.shared import Reader
from hf_cosdisc.encoding.targets import Span, Use
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.discount import Discount
from hf_cosdisc.formula.matching import Pieces, greedy_match
from hf_cosdisc.parts import parts
from hf_cosdisc.pipeline.comparison import Comparison
from hf_cosdisc.pipeline.sentence import PieceFacts, SentencePipeline
from hf_cosdisc.progress import progress

# Every piece's vector is held until its pair is scored, so pairs go through in parts.
_CHARACTERS_AT_ONCE = 500_000


class TokenPipeline(SentencePipeline):
    def parse_item(self, item: object, language: str) -> Use:
        use = super().parse_item(item, language)
        return replace(use, text=use.text.strip())

    def windows(
        self, splitter: Splitter, use: Use, ids: list[int], offsets: list[Span]
    ) -> list[Window]:
        return splitter.across(ids, offsets) if ids else []

    def shares(self, window: Window, skip: int) -> list[int]:
        """Special tokens can be matched, but do not count themselves."""
        return [int(not special) for special in window.special]

    def vectors(self, reader: Reader, uses: Sequence[Use], batch_size: int | None = None) -> Tensor:
        raise InputError(
            'Level "tokens" has no single vector for a text. Use compare(), or level="sentence".'
        )

    def matchable(self, states: Tensor, facts: PieceFacts) -> Pieces:
        parameters = self.fit.parameters
        alpha = piece_alpha(facts, parameters.discount)
        weights = facts.weights(parameters.weighting)
        shares = torch.from_numpy(weights if weights.any() else facts.share)
        units = self.forward(states, torch.ones(len(states)))
        return Pieces(units, alpha.to(units), shares.to(units))

    def compare(
        self,
        reader: Reader,
        first: Sequence[Use],
        second: Sequence[Use],
        batch_size: int | None = None,
    ) -> Comparison:
        """`first` are the predictions and `second` the references."""
        rows = []
        pairs = zip(first, second, strict=True)
        chunks = parts(pairs, lambda pair: len(pair[0].text + pair[1].text), _CHARACTERS_AT_ONCE)
        for part in progress("Matching", list(chunks), unit="part"):
            uses = list(dict.fromkeys(use for pair in part for use in pair))
            read = self.pieces(reader, uses, self.fit.parameters.layers, batch_size)
            pieces = {use: self.matchable(*read.pop()) for use in reversed(uses)}
            rows += [greedy_match(pieces[a], pieces[b]).cpu() for a, b in part]
        scores = torch.stack(rows) if rows else torch.zeros(0, 2, 3)
        precision, recall, f1 = scores[:, 0].T.contiguous()
        entries = [self.entry(use) for use in (*first, *second)]
        more = {"precision": precision.numpy(), "recall": recall.numpy()}
        return self.comparison(f1, scores[:, 1, 2].contiguous(), entries, **more)


def piece_alpha(facts: PieceFacts, discount: Discount | None) -> Tensor:
    """α for each piece, at most 1. Punctuation counts as a most frequent word."""
    if discount is None:
        return torch.ones(len(facts.share))
    log_frequency = torch.from_numpy(np.nan_to_num(facts.log_frequency))
    return discount(log_frequency, torch.tensor(False)).clamp(max=1).float()
