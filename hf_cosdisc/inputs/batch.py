"""Tokenising, and the Batch that the encoder and the Head take.

A *use* is one item of the user's input. A *window* is one input of the model: a short text is one
window, and a long text several. Arrays hold the tokens of all windows end to end, without padding,
so that one long text costs the others nothing.
"""

import copy
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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

# What an error calls the row with a given number.
RowNames = Callable[[int], str]
# A space alone, as SentencePiece and byte-level vocabularies write it.
BLANK_TOKENS = ("▁", "Ġ")


@dataclass(frozen=True, eq=False)
class Batch:
    """Uses, ready for the model. Every tensor is on the CPU."""

    ids: Tensor  # (tokens,)
    weights: Tensor  # (tokens,) How much each counts in pooling or matching. A use's add up to 1.
    log_frequency: Tensor  # (tokens,) log2 frequency of the token's word, and NaN outside words.
    unknown: Tensor  # (tokens,) As in Tokens.
    window_lengths: Tensor  # (windows,) In tokens.
    window_uses: Tensor  # (windows,) The number of the use that each window belongs to.
    frequencies: Frequencies  # (uses,) Of the target, or the mean over a text's words.
    problems: Mapping[int, str]  # Why a use cannot be scored, by its number.
    token_type: int = 0

    def __len__(self) -> int:
        """The number of uses."""
        return len(self.frequencies.log)

    @property
    def window_starts(self) -> Tensor:
        """(windows,) The index of each window's first token."""
        return self.window_lengths.cumsum(0) - self.window_lengths

    @property
    def tokens_per_use(self) -> Tensor:
        counts = torch.zeros(len(self), dtype=torch.long)
        return counts.index_add_(0, self.window_uses, self.window_lengths)

    def checked(self, name: RowNames = "row {}".format) -> "Batch":
        """This batch, if every use can be scored. Otherwise RowErrors lists those that cannot."""
        if self.problems:
            raise RowErrors([(name(use), why) for use, why in sorted(self.problems.items())])
        return self


@dataclass(frozen=True, eq=False)
class Tokens:
    """The tokens of several sequences, end to end. A sequence is a text or a window.

    Offsets count characters in the texts joined by spaces, so they rise from text to text.
    """

    ids: np.ndarray  # (tokens,)
    starts: np.ndarray  # (tokens,) The offset of the first character.
    ends: np.ndarray  # (tokens,) Exclusive. It equals the start for special and blank tokens.
    special: np.ndarray  # (tokens,) True for those that the tokenizer adds, such as [CLS].
    unknown: np.ndarray  # (tokens,) 0, or a hash of the characters that [UNK] stands for.
    lengths: np.ndarray  # (sequences,) In tokens.

    @property
    def firsts(self) -> np.ndarray:
        """(sequences,) The index of each sequence's first token."""
        firsts: np.ndarray = self.lengths.cumsum() - self.lengths
        return firsts

    def per_token(self, values: np.ndarray) -> np.ndarray:
        """Repeat each sequence's value for all its tokens: (sequences,) to (tokens,)."""
        return np.repeat(values, self.lengths)

    def taken(self, indices: np.ndarray, lengths: np.ndarray) -> "Tokens":
        """The tokens at `indices`, as new sequences of `lengths`."""
        columns = self.ids, self.starts, self.ends, self.special, self.unknown
        ids, starts, ends, special, unknown = (column[indices] for column in columns)
        return Tokens(ids, starts, ends, special, unknown, lengths)


class Tokenizer:
    """Tokenises as the model expects, except that a special token typed in a text stays text.

    It reconfigures `pretrained`, a `transformers` tokenizer, so give it a copy. `head` and `tail`
    are the ids that open and close a window, and `capacity` is how many tokens fit between them.
    """

    def __init__(self, pretrained: Any, max_length: int) -> None:
        self.pretrained = pretrained
        backend = pretrained.backend_tokenizer
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        keep_special_tokens_apart(backend)
        probe = backend.encode("a")
        in_text = [n for n, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        self.head, self.tail = probe.ids[: in_text[0]], probe.ids[in_text[-1] + 1 :]
        self.capacity = max_length - len(self.head) - len(self.tail)

    def split(self, texts: Sequence[str], prompt: str = "") -> Tokens:
        """The tokens of `texts`, which already start with `prompt`, without head or tail."""
        backend = self.pretrained.backend_tokenizer
        if self.has_special_tokens(prompt):
            backend = self._special_token_backend
        elif not backend.encode_special_tokens:  # A copy or a pickle forgets the setting.
            backend.encode_special_tokens = True
        return self.tokens_of(backend.encode_batch(list(texts), add_special_tokens=False), texts)

    def tokens_of(self, encodings: Sequence[Encoding], texts: Sequence[str]) -> Tokens:
        """The `tokenizers` library's encodings of `texts`, as arrays."""
        backend = self.pretrained.backend_tokenizer
        lengths = np.fromiter(map(len, encodings), int, len(encodings))
        all_ids = chain.from_iterable(encoding.ids for encoding in encodings)
        all_spans = chain.from_iterable(encoding.offsets for encoding in encodings)
        ids = np.fromiter(all_ids, int, lengths.sum())
        offsets = np.fromiter(chain.from_iterable(all_spans), int, 2 * len(ids)).reshape(-1, 2)
        starts, ends = offsets.T + np.repeat(text_starts(texts), lengths)
        for blank_id in set(map(backend.token_to_id, BLANK_TOKENS)) - {None}:
            ends = np.where(ids == blank_id, starts, ends)

        unknown = np.zeros_like(ids)
        unknown_indices = np.flatnonzero((ids == self.pretrained.unk_token_id) & (starts < ends))
        joined = " ".join(texts) if len(unknown_indices) else ""
        for n in unknown_indices:
            characters = joined[starts[n] : ends[n]]
            if backend.normalizer:
                characters = backend.normalizer.normalize_str(characters)
            unknown[n] = 1 + zlib.crc32(characters.strip().encode())
        return Tokens(ids, starts, ends, np.zeros(len(ids), bool), unknown, lengths)

    def windows(self, tokens: Tokens, *slices: tuple[np.ndarray, np.ndarray]) -> Tokens:
        """Windows that hold the head, some slices of `tokens`, and the tail.

        A slice is two (windows,) arrays: the index of its first token, and its length.
        """
        # With the head and tail appended to the tokens, they are two more slices.
        added = np.array([*self.head, *self.tail], int)
        zeros = np.zeros_like(added)
        extended = Tokens(
            ids=np.r_[tokens.ids, added],
            starts=np.r_[tokens.starts, zeros],
            ends=np.r_[tokens.ends, zeros],
            special=np.r_[tokens.special, np.ones(len(added), bool)],
            unknown=np.r_[tokens.unknown, zeros],
            lengths=tokens.lengths,
        )
        ones = np.ones_like(slices[0][0])
        head = len(tokens.ids) * ones, len(self.head) * ones
        tail = (len(tokens.ids) + len(self.head)) * ones, len(self.tail) * ones
        firsts, lengths = np.stack([head, *slices, tail], axis=-1)  # Each is (windows, slices).
        return extended.taken(runs(firsts.ravel(), lengths.ravel()), lengths.sum(1))

    def has_special_tokens(self, prompt: str) -> bool:
        return bool(prompt) and any(token in prompt for token in self.pretrained.all_special_tokens)

    @cached_property
    def _special_token_backend(self) -> tokenizers.Tokenizer:
        """A copy, which reads special tokens as such. Switching the original for each call would
        take its lock, and disturb other threads."""
        backend: tokenizers.Tokenizer = copy.deepcopy(self.pretrained.backend_tokenizer)
        return backend


def keep_special_tokens_apart(backend: tokenizers.Tokenizer) -> None:
    """Stop a Unigram model from finding "</s>" in a text, by a cut after its first character."""
    added = backend.get_added_tokens_decoder().values()
    specials = [token.content for token in added if token.special and len(token.content) > 1]
    if specials and isinstance(backend.model, models.Unigram):
        cuts = "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in specials)
        steps = [backend.pre_tokenizer, pre_tokenizers.Split(Regex(cuts), "merged_with_previous")]
        backend.pre_tokenizer = pre_tokenizers.Sequence([s for s in steps if s is not None])


def for_alpha(frequencies: Frequencies) -> tuple[Tensor, Tensor, np.ndarray]:
    """What the Head computes α from: each use's log2 frequency, stop-word flag and language."""
    log_frequency = torch.tensor(frequencies.log, dtype=torch.float32)
    return log_frequency, torch.tensor(frequencies.is_stop), frequencies.languages


def runs(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Ranges of indices, end to end: runs([5, 20], [3, 2]) is [5, 6, 7, 20, 21]."""
    indices: np.ndarray = np.repeat(firsts - (lengths.cumsum() - lengths), lengths)
    indices += np.arange(len(indices))
    return indices


def text_starts(texts: Sequence[str]) -> np.ndarray:
    """(texts,) The offset of each text, once they are joined by spaces."""
    sizes = np.fromiter(map(len, texts), int, len(texts)) + 1
    starts: np.ndarray = sizes.cumsum() - sizes
    return starts
