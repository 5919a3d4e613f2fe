"""Texts as a tokenizer's pieces, and windows of them that fit a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hf_cosdisc.encoding.targets import Span, Use
from hf_cosdisc.errors import InputError, excerpt

SPECIAL: Span = (0, 0)
WORD_START = "▁"


@dataclass(frozen=True, slots=True)
class Window:
    """One model input. `offsets` are characters; special and blank pieces have none."""

    ids: tuple[int, ...]
    offsets: Sequence[Span]
    special: Sequence[bool]


def target_positions(use: Use, offsets: Sequence[Span]) -> list[int]:
    """The pieces that share a character with the target."""
    positions = [
        position
        for position, (left, right) in enumerate(offsets)
        for start, end in use.spans
        if left < end and start < right and left < right
    ]
    if not positions:
        raise InputError(
            f"the tokenizer keeps nothing of the target {excerpt(use.target)}. Mark visible text."
        )
    return sorted(set(positions))


class Splitter:
    """Tokenises as the model expects, except that special tokens in a text stay text.

    It configures `backend`, a `tokenizers.Tokenizer`, so it needs one of its own.
    """

    def __init__(self, backend: Any, unknown_id: int | None, max_length: int) -> None:
        self.backend = backend
        backend.no_padding()
        backend.no_truncation()
        added = backend.get_added_tokens_decoder()
        self._reserved = {i for i, token in added.items() if token.special} - {unknown_id}
        probe = backend.encode("a")
        own = [position for position, s in enumerate(probe.sequence_ids) if s is not None]
        self._head, self._tail = tuple(probe.ids[: own[0]]), tuple(probe.ids[own[-1] + 1 :])
        self.room = max_length - len(self._head) - len(self._tail)

    def split(self, texts: Sequence[str]) -> list[tuple[list[int], list[Span]]]:
        """Each text's piece ids and offsets, without special tokens."""
        self.backend.encode_special_tokens = True  # A pickled tokenizer forgets this.
        distinct = list(dict.fromkeys(texts))
        encodings = self.backend.encode_batch(distinct, add_special_tokens=False)
        found = {text: self._pieces(text, e) for text, e in zip(distinct, encodings, strict=True)}
        return [found[text] for text in texts]

    def around(self, use: Use, ids: list[int], offsets: list[Span]) -> Window:
        """The whole text if it fits, else a window with the target in its middle."""
        positions = target_positions(use, offsets)
        width = positions[-1] - positions[0] + 1
        if width > self.room:
            raise InputError(f"the target has {width} pieces; the model takes {self.room}.")
        start = max(0, min(positions[0] - (self.room - width) // 2, len(ids) - self.room))
        return self._window(ids[start : start + self.room], offsets[start : start + self.room])

    def across(self, ids: list[int], offsets: list[Span]) -> list[Window]:
        """Windows of near-equal length that cover the text."""
        if not ids:
            return [self._window([], [])] if self._head or self._tail else []
        size = -(-len(ids) // -(-len(ids) // self.room))
        starts = range(0, len(ids), size)
        return [self._window(ids[i : i + size], offsets[i : i + size]) for i in starts]

    def _window(self, ids: list[int], offsets: list[Span]) -> Window:
        head, tail = len(self._head), len(self._tail)
        return Window(
            (*self._head, *ids, *self._tail),
            [SPECIAL] * head + offsets + [SPECIAL] * tail,
            [True] * head + [False] * len(ids) + [True] * tail,
        )

    def _pieces(self, text: str, encoding: Any) -> tuple[list[int], list[Span]]:
        ids, offsets = [], []
        for id_, token, span in zip(encoding.ids, encoding.tokens, encoding.offsets, strict=True):
            if id_ in self._reserved and len(token) > 1:
                # A Unigram vocabulary matches "</s>" even with special tokens switched off.
                parts = [part.id for c in token for part in self.backend.model.tokenize(c)]
                ids += parts
                offsets += [span] * len(parts)
            else:
                ids.append(id_)
                offsets.append(own_characters(text, token == WORD_START, span))
        return ids, offsets


def own_characters(text: str, is_word_start: bool, span: Span) -> Span:
    """A piece's offsets, without the space before it and empty for a lone word-start mark."""
    start, end = span
    if is_word_start:
        return start, start
    while start < end and text[start].isspace():
        start += 1
    return start, end
