"""Tokenising, and the Batch that the encoder and the Head take."""

import copy
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import tokenizers
import torch
from tokenizers import Encoding, Regex, models, pre_tokenizers
from torch import Tensor

from hf_cosdisc.errors import RowErrors
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.io.forks import cached_property

RowNames = Callable[[int], str]


@dataclass(frozen=True, eq=False)
class Batch:
    """Uses as model inputs, called windows, whose pieces lie end to end. All is on the CPU.

    Each piece has an id, a pooling weight, its word's log2 frequency (NaN outside words), and in
    `unknown` 0, or a number for characters that the vocabulary lacks. Each window has a length
    and an owner, the number of its use. Padding and masks are made for each forward pass, so that
    one long text costs the others nothing. `problems` says why some uses cannot be scored.
    """

    ids: Tensor
    weights: Tensor
    log_frequency: Tensor
    unknown: Tensor
    window_lengths: Tensor
    window_uses: Tensor
    frequencies: Frequencies
    problems: Mapping[int, str]
    token_type: int = 0

    def __len__(self) -> int:
        return len(self.frequencies.log)

    @property
    def window_starts(self) -> Tensor:
        """The number of each window's first piece."""
        return self.window_lengths.cumsum(0) - self.window_lengths

    @property
    def tokens_per_use(self) -> Tensor:
        """How many pieces each use has."""
        return torch.zeros(len(self), dtype=torch.long).index_add_(
            0, self.window_uses, self.window_lengths
        )

    def checked(self, name: RowNames = "row {}".format) -> "Batch":
        """This batch, unless a use cannot be scored. Then all such are raised together."""
        if self.problems:
            raise RowErrors([(name(use), what) for use, what in sorted(self.problems.items())])
        return self


def for_alpha(frequencies: Frequencies) -> tuple[Tensor, Tensor, np.ndarray]:
    """What the Head needs of uses' frequencies."""
    log_frequency = torch.tensor(frequencies.log, dtype=torch.float32)
    return log_frequency, torch.tensor(frequencies.is_stop), frequencies.languages


def runs(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """first, first + 1, … for each run of `counts` numbers, end to end."""
    numbers: np.ndarray = np.repeat(firsts - (counts.cumsum() - counts), counts)
    numbers += np.arange(len(numbers))
    return numbers


# A space alone, as SentencePiece and byte-level vocabularies write it.
_BLANKS = ("▁", "Ġ")


@dataclass(frozen=True, eq=False)
class Tokens:
    """Pieces end to end, in groups of `lengths`: a group is a text, or a model input.

    `starts` and `ends` count characters of the texts joined by spaces, and are equal for special
    and blank pieces. `unknown` is 0, or a number for characters that the vocabulary lacks.
    """

    ids: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    special: np.ndarray
    unknown: np.ndarray
    lengths: np.ndarray

    @property
    def firsts(self) -> np.ndarray:
        firsts: np.ndarray = self.lengths.cumsum() - self.lengths
        return firsts

    @property
    def places(self) -> np.ndarray:
        """Each piece's position in its group."""
        return runs(np.zeros_like(self.lengths), self.lengths)

    def each(self, values: np.ndarray) -> np.ndarray:
        """A value for each group as a value for each piece."""
        return np.repeat(values, self.lengths)

    def taken(self, numbers: np.ndarray, lengths: np.ndarray) -> "Tokens":
        own = self.ids, self.starts, self.ends, self.special, self.unknown
        ids, starts, ends, special, unknown = (values[numbers] for values in own)
        return Tokens(ids, starts, ends, special, unknown, lengths)


def text_starts(texts: Sequence[str]) -> np.ndarray:
    """Where each text starts once they are joined by spaces."""
    sizes = np.fromiter(map(len, texts), int, len(texts)) + 1
    starts: np.ndarray = sizes.cumsum() - sizes
    return starts


def tokens_of(encodings: Sequence[Encoding], texts: Sequence[str], tokenizer: Any) -> Tokens:
    """The pieces that a `transformers` tokenizer has made of `texts`."""
    backend = tokenizer.backend_tokenizer
    lengths = np.fromiter(map(len, encodings), int, len(encodings))
    ids = np.fromiter(chain.from_iterable(own.ids for own in encodings), int, lengths.sum())
    spans = chain.from_iterable(own.offsets for own in encodings)
    offsets = np.fromiter(chain.from_iterable(spans), int, 2 * len(ids)).reshape(-1, 2)
    starts, ends = offsets.T + np.repeat(text_starts(texts), lengths)
    for blank in set(map(backend.token_to_id, _BLANKS)) - {None}:
        ends = np.where(ids == blank, starts, ends)
    unknown = np.zeros_like(ids)
    lacking = np.flatnonzero((ids == tokenizer.unk_token_id) & (starts < ends))
    joined = " ".join(texts) if len(lacking) else ""
    for n in lacking:
        written = joined[starts[n] : ends[n]]
        normal = backend.normalizer.normalize_str(written) if backend.normalizer else written
        unknown[n] = 1 + zlib.crc32(normal.strip().encode())
    return Tokens(ids, starts, ends, np.zeros(len(ids), bool), unknown, lengths)


def keep_special_tokens_apart(backend: tokenizers.Tokenizer) -> None:
    """A Unigram vocabulary has "</s>" as a piece too, so it is cut after its first character."""
    specials = [t.content for t in backend.get_added_tokens_decoder().values() if t.special]
    if isinstance(backend.model, models.Unigram) and (long := [s for s in specials if s[1:]]):
        cuts = "|".join(f"{re.escape(s[0])}(?={re.escape(s[1:])})" for s in long)
        steps = [backend.pre_tokenizer, pre_tokenizers.Split(Regex(cuts), "merged_with_previous")]
        backend.pre_tokenizer = pre_tokenizers.Sequence([s for s in steps if s is not None])


def has_special_tokens(prompt: str, tokenizer: Any) -> bool:
    return bool(prompt) and any(token in prompt for token in tokenizer.all_special_tokens)


class Tokenizer:
    """Tokenises as the model expects, except that special tokens in a text stay text.

    It configures `tokenizer`, so it needs one of its own. `room` is how many pieces of text fit
    in a model input, between `head` and `tail`.
    """

    def __init__(self, tokenizer: Any, max_length: int) -> None:
        self.pretrained, backend = tokenizer, tokenizer.backend_tokenizer
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        keep_special_tokens_apart(backend)
        probe = backend.encode("a")
        own = [position for position, s in enumerate(probe.sequence_ids) if s is not None]
        self.head, self.tail = probe.ids[: own[0]], probe.ids[own[-1] + 1 :]
        self.room = max_length - len(self.head) - len(self.tail)

    def split(self, texts: Sequence[str], prompt: str = "") -> Tokens:
        """The pieces of `texts`, which start with `prompt`, without special tokens around them."""
        backend = self.pretrained.backend_tokenizer
        if has_special_tokens(prompt, self.pretrained):
            backend = self._with_special_tokens
        elif not backend.encode_special_tokens:  # A copy or a pickle forgets it.
            backend.encode_special_tokens = True
        encodings = backend.encode_batch(list(texts), add_special_tokens=False)
        return tokens_of(encodings, texts, self.pretrained)

    @cached_property
    def _with_special_tokens(self) -> tokenizers.Tokenizer:
        """A copy that reads special tokens as such. Switching the original for each call would
        take its lock, and disturb other threads."""
        backend: tokenizers.Tokenizer = copy.deepcopy(self.pretrained.backend_tokenizer)
        return backend

    def windows(self, pieces: Tokens, *stretches: tuple[np.ndarray, np.ndarray]) -> Tokens:
        """Model inputs. Each of `stretches` gives every input some pieces: (firsts, counts)."""
        added, count = np.array([*self.head, *self.tail], int), len(pieces.ids)
        nothing, ones = np.zeros_like(added), np.ones_like(stretches[0][0])
        extended = replace(
            pieces,
            ids=np.r_[pieces.ids, added],
            starts=np.r_[pieces.starts, nothing],
            ends=np.r_[pieces.ends, nothing],
            special=np.r_[pieces.special, nothing == 0],
            unknown=np.r_[pieces.unknown, nothing],
        )
        head = count * ones, len(self.head) * ones
        tail = (count + len(self.head)) * ones, len(self.tail) * ones
        firsts, counts = (np.stack(own, 1) for own in zip(head, *stretches, tail, strict=True))
        return extended.taken(runs(firsts.ravel(), counts.ravel()), counts.sum(1))
