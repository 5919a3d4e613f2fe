"""What the levels share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.encoding.batches import Reading
from hf_cosdisc.encoding.pieces import Splitter, Window
from hf_cosdisc.encoding.shared import Reader
from hf_cosdisc.encoding.targets import Span, Use
from hf_cosdisc.errors import InputError, as_list, check_rows
from hf_cosdisc.formula.discount import discounted
from hf_cosdisc.frequency.lexicon import Entry, warn_of_low_coverage
from hf_cosdisc.frequency.words import language_code
from hf_cosdisc.pipeline.comparison import Comparison

Bag = tuple[Sequence[int], Sequence[float]]
_COVERAGE_SAMPLE = 300


class Pipeline(nn.Module):
    """pool over the span → transform → normalise → ÷ α. A level says what is pooled."""

    has_targets: ClassVar[bool] = False

    def __init__(self, fit: Fit) -> None:
        super().__init__()
        self.fit = fit

    def parse_item(self, item: Any, language: str) -> Use:
        raise NotImplementedError

    def windows(
        self, splitter: Splitter, use: Use, ids: list[int], offsets: list[Span]
    ) -> list[Window]:
        """The model inputs for one use."""
        return splitter.across(ids, offsets)

    def bags(self, use: Use, windows: Sequence[Window]) -> list[Bag]:
        """The positions to pool in each window, and their weights, which add up to 1."""
        raise NotImplementedError

    def words(self, use: Use) -> list[Entry]:
        """The entries of the words that a use's frequency comes from."""
        raise NotImplementedError

    def entry(self, use: Use) -> Entry:
        raise NotImplementedError

    def forward(self, pooled: Tensor, alpha: Tensor) -> Tensor:
        """(n, layers, width) pooled states to (n, width) vectors."""
        return discounted(self.fit.transform(pooled), alpha.to(pooled))

    def alpha(self, entries: Sequence[Entry]) -> Tensor:
        discount = self.fit.parameters.discount
        if discount is None:
            return torch.ones(len(entries))
        log_frequency = torch.tensor([e.log_frequency for e in entries], dtype=torch.float64)
        is_stop = torch.tensor([e.is_stop for e in entries], dtype=torch.bool)
        return discount(log_frequency, is_stop).float()

    def alpha_of(self, uses: Sequence[Use]) -> Tensor:
        if self.fit.parameters.discount is None:
            return torch.ones(len(uses))
        return self.alpha([self.entry(use) for use in uses])

    def longest(self) -> float:
        """The greatest norm that a vector can have. α is monotone, so it is at either extreme."""
        ends = [Entry(log, True, is_stop) for log in (-64.0, 0.0) for is_stop in (False, True)]
        return float(1 / self.alpha(ends).min())

    def parse(self, items: Any, language: str | None = None, name: str = "row {}") -> list[Use]:
        """Check a user's items. One bare item counts as a list of one."""
        code = language_code(language) if language else self.fit.lexicon.language
        return check_rows(
            lambda item: self.parse_item(item, code).cleaned(), self.listed(items), name.format
        )

    def listed(self, items: Any) -> list[Any]:
        if isinstance(items, set):
            raise InputError("Expected a list, got a set, which has no order.")
        return [items] if isinstance(items, Use) else as_list(items)

    def split(self, splitter: Splitter, uses: Sequence[Use]) -> list[list[Window]]:
        pieces = splitter.split([use.text for use in uses])
        return check_rows(
            lambda row: self.windows(splitter, row[0], *row[1]), zip(uses, pieces, strict=True)
        )

    def pooled(
        self,
        reader: Reader,
        uses: Sequence[Use],
        layers: Sequence[int] | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """(n, layers, width) pooled states, of the fit's layers by default."""
        parameters = self.fit.parameters
        layers = parameters.layers if layers is None else layers
        split = self.split(reader.splitter, uses)
        readings = [
            Reading(window.ids, *bag)
            for use, windows in zip(uses, split, strict=True)
            for window, bag in zip(windows, self.bags(use, windows), strict=True)
        ]
        states = reader.read(readings, layers, parameters.token_type, batch_size)
        device = states[0].device if states else None
        pooled = torch.zeros(len(uses), len(layers), reader.network.width, device=device)
        owners = [number for number, windows in enumerate(split) for _ in windows]
        while states:  # In parts, so that the states are never held twice.
            part = torch.tensor(owners[-1024:], device=device)
            pooled.index_add_(0, part, torch.cat(states[-1024:]))
            del states[-1024:], owners[-1024:]
        return pooled

    def vectors(self, reader: Reader, uses: Sequence[Use], batch_size: int | None = None) -> Tensor:
        return self.forward(self.pooled(reader, uses, batch_size=batch_size), self.alpha_of(uses))

    def compare(
        self,
        reader: Reader,
        first: Sequence[Use],
        second: Sequence[Use],
        batch_size: int | None = None,
    ) -> Comparison:
        uses = [*first, *second]
        entries = [self.entry(use) for use in uses]
        return self.compare_pooled(self.pooled(reader, uses, batch_size=batch_size), entries)

    def compare_pooled(self, pooled: Tensor, entries: Sequence[Entry]) -> Comparison:
        """Compare the first half of the uses with the second."""
        half, alpha = len(entries) // 2, self.alpha(entries)
        units = self.forward(pooled, torch.ones(len(entries)))
        cosine = (units[:half] * units[half:]).sum(-1).cpu().clamp(-1, 1)
        return self.comparison(cosine / (alpha[:half] * alpha[half:]), cosine, entries)

    def comparison(
        self, score: Tensor, cosine: Tensor, entries: Sequence[Entry], **more: np.ndarray
    ) -> Comparison:
        frequency = np.exp2([entry.log_frequency for entry in entries]).reshape(2, -1)
        seen = np.array([entry.seen for entry in entries], dtype=bool).reshape(2, -1)
        return Comparison(
            score.numpy(),
            cosine.numpy(),
            frequency[0],
            frequency[1],
            seen[0],
            seen[1],
            verdict=self.fit.parameters.verdict,
            **more,
        )

    def check_coverage(self, uses: Sequence[Use], least: int = 0) -> None:
        """Warn if the frequency table lacks many of the words, given `least` to judge by."""
        sample = uses[:: max(1, len(uses) // _COVERAGE_SAMPLE)]
        warn_of_low_coverage([entry.seen for use in sample for entry in self.words(use)], least)
