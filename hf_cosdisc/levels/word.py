"""Level `word`: one vector for a word in its context."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hf_cosdisc.encoding.batch import Batch
from hf_cosdisc.encoding.pieces import Pieces, text_starts
from hf_cosdisc.encoding.targets import Use, has_markers, parse_use
from hf_cosdisc.errors import excerpt
from hf_cosdisc.levels.base import Level, unreadable


class WordLevel(Level):
    has_targets = True

    @staticmethod
    def parse_item(item: object, language: str) -> Use:
        return parse_use(item, language)

    def listed(self, items: object) -> list[Any]:
        return [items] if _is_one_use(items) else super().listed(items)

    def batch(self, uses: Sequence[Use]) -> Batch:
        """One window for each use: its whole text if that fits, else the target's surroundings."""
        twice, splitter = self.parameters.twice, self.splitter
        # A decoder's first piece has outsized states, so a full stop takes that place.
        prompt = self.prompt or ". " * twice
        numbers = {text: n for n, text in enumerate(dict.fromkeys(use.text for use in uses))}
        texts = [prompt + text for text in numbers]
        pieces, starts = splitter.split(texts, prompt), text_starts(texts)
        own = np.array([numbers[use.text] for use in uses], int)
        spans = _spans(uses) + (starts[own] + len(prompt))[:, None]
        lead = self._prompt_pieces(pieces, starts, prompt)[own]
        begin, end = pieces.firsts[own] + lead, (pieces.firsts + pieces.lengths)[own]

        first = np.searchsorted(np.maximum.accumulate(pieces.ends), spans[0, :, 0], "right")
        last = np.searchsorted(np.maximum.accumulate(pieces.starts), spans[..., 1].max(0))
        width = (last - first).clip(0)
        room = (splitter.room - 2 * lead) // 3 if twice else splitter.room - lead
        size = np.minimum(end - begin, room)
        start = np.clip(first - (room - width) // 2, begin, end - size)
        stretches = [(begin - lead, lead), (start, size)]
        if twice:  # The target alone, and the text again up to it. Both have seen all the text.
            again = start, (last - start).clip(0, size)
            stretches += [(first, np.minimum(width, size)), (begin - lead, lead), again]
        windows = splitter.windows(pieces, *stretches)

        owners = windows.each(np.arange(len(uses)))
        is_target = _overlaps(windows, spans)
        counts = np.bincount(owners, is_target, len(uses))
        targets = [use.target for use in uses]
        problems = unreadable(windows, owners, is_target, targets)
        for n in np.flatnonzero(counts == 0).tolist():
            problems[n] = (
                f"the tokenizer keeps nothing of {excerpt(targets[n])}. Mark visible text."
            )
        for n in np.flatnonzero(width > room).tolist():
            problems[n] = f"the target has {width[n]} pieces; the model takes {room[n]}."
        frequencies = self.lexicon.look_up([(use.target, use.language) for use in uses])
        return Batch(
            torch.from_numpy(windows.ids),
            torch.from_numpy(is_target / counts.clip(1)[owners]).float(),
            torch.from_numpy(np.where(is_target, frequencies.log[owners], np.nan)).float(),
            torch.from_numpy(windows.unknown * is_target),
            torch.from_numpy(windows.lengths),
            torch.arange(len(uses)),
            frequencies,
            problems,
            self.parameters.token_type,
        )


def _spans(uses: Sequence[Use]) -> np.ndarray:
    """(parts, uses, 2). A target with fewer parts than the others repeats its last."""
    counts = np.array([len(use.spans) for use in uses], int)
    flat = np.array([edge for use in uses for span in use.spans for edge in span], int)
    parts = np.minimum(np.arange(counts.max(initial=1))[:, None], counts - 1)
    spans: np.ndarray = flat.reshape(-1, 2)[counts.cumsum() - counts + parts]
    return spans


def _overlaps(windows: Pieces, spans: np.ndarray) -> np.ndarray:
    """Whether each piece shares a character with its window's target."""
    found = np.zeros(len(windows.ids), bool)
    for start, end in spans.transpose(0, 2, 1):
        found |= (windows.starts < windows.each(end)) & (windows.each(start) < windows.ends)
    overlaps: np.ndarray = found & (windows.starts < windows.ends)
    return overlaps


def _is_one_use(items: object) -> bool:
    """Whether `items` is a bare (text, word) or (text, span), and not two marked texts."""
    if not (isinstance(items, tuple) and len(items) == 2 and isinstance(items[0], str)):
        return False
    return not has_markers(items[0]) and not (isinstance(items[1], str) and has_markers(items[1]))
