"""Level `word`: one vector for a word in its context."""

from collections.abc import Sequence
from typing import Any

from hf_cosdisc.encoding.pieces import Splitter, Window, target_positions
from hf_cosdisc.encoding.targets import Span, Use, has_markers, parse_use
from hf_cosdisc.frequency.lexicon import Entry
from hf_cosdisc.pipeline.base import Bag, Pipeline


class WordPipeline(Pipeline):
    has_targets = True

    def parse_item(self, item: Any, language: str) -> Use:
        return parse_use(item, language)

    def listed(self, items: Any) -> list[Any]:
        return [items] if _is_one_use(items) else super().listed(items)

    def windows(
        self, splitter: Splitter, use: Use, ids: list[int], offsets: list[Span]
    ) -> list[Window]:
        return [splitter.around(use, ids, offsets)]

    def bags(self, use: Use, windows: Sequence[Window]) -> list[Bag]:
        positions = target_positions(use, windows[0].offsets)
        return [(positions, [1 / len(positions)] * len(positions))]

    def words(self, use: Use) -> list[Entry]:
        return [self.entry(use)]

    def entry(self, use: Use) -> Entry:
        return self.fit.lexicon.look_up(use.target, use.language)


def _is_one_use(items: Any) -> bool:
    """Whether `items` is a bare (text, word) or (text, span), and not two marked texts."""
    if not (isinstance(items, tuple) and len(items) == 2 and isinstance(items[0], str)):
        return False
    return not has_markers(items[0]) and not (isinstance(items[1], str) and has_markers(items[1]))
