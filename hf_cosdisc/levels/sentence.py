"""Level `sentence`: one vector for a text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from hf_cosdisc.encoding.batch import Batch, runs
from hf_cosdisc.encoding.pieces import Pieces, text_starts
from hf_cosdisc.encoding.targets import Use, parse_text
from hf_cosdisc.formula.weighting import Weighting
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.levels.base import Level, unreadable


@dataclass(frozen=True, eq=False)
class Unweighted:
    """A Batch under the model's own pooling, and what weighing it by frequency needs.

    For each piece: its use, and how many pieces its word has.
    """

    batch: Batch
    owners: np.ndarray
    pieces: Pieces
    word_sizes: np.ndarray

    def weighted(self, weighting: Weighting | None) -> Batch:
        """The Batch, with each use's weights adding up to 1."""
        weights = shares = self.batch.weights.numpy()
        if weighting is not None:
            log_frequency = self.batch.log_frequency.numpy()
            weights = shares * weighting(log_frequency, self.pieces.special, self.word_sizes)
            weights = np.where(np.bincount(self.owners, weights)[self.owners] > 0, weights, shares)
        totals = np.bincount(self.owners, weights).clip(1e-30)[self.owners]
        return replace(self.batch, weights=torch.from_numpy(weights / totals).float())


class SentenceLevel(Level):
    @staticmethod
    def parse_item(item: object, language: str) -> Use:
        return parse_text(item, language)

    def batch(self, uses: Sequence[Use]) -> Batch:
        return self.unweighted(uses).weighted(self.parameters.weighting)

    def unweighted(self, uses: Sequence[Use]) -> Unweighted:
        texts = [self.prompt + use.text for use in uses]
        return self.annotated(*self.windows(texts), texts, [use.language for use in uses])

    def windows(self, texts: Sequence[str], even: bool = True) -> tuple[Pieces, np.ndarray]:
        """Model inputs that cover `texts`, each with the prompt, and the text that each is for.

        They are of near-equal length if `even`. Otherwise a text's first is what truncating leaves.
        """
        pieces = self.splitter.split(texts, self.prompt)
        lead = self._prompt_pieces(pieces, text_starts(texts), self.prompt)
        body = pieces.lengths - lead
        counts = np.maximum(-(-body // (self.splitter.room - lead)), self._fewest_windows())
        size = -(-body // counts.clip(1)) if even else self.splitter.room - lead
        owners = np.repeat(np.arange(len(texts)), counts)
        done, first = runs(0 * counts, counts) * size[owners], pieces.firsts[owners]
        stretch = first + lead[owners] + done, (body[owners] - done).clip(0, size[owners])
        return self.splitter.windows(pieces, (first, lead[owners]), stretch), owners

    def annotated(
        self, windows: Pieces, owners: np.ndarray, texts: Sequence[str], languages: Sequence[str]
    ) -> Unweighted:
        """`windows` are model inputs for `texts`, which start with the prompt, and `owners` say
        for which. They come from this level, or from a sentence model's own tokenising."""
        words, starts = self.lexicon.words(texts, languages), text_starts(texts)
        # The first word that ends after a piece starts, if they overlap, and else one past all.
        word, count = np.searchsorted(words.ends, windows.starts, "right"), len(words.ends)
        word_starts = np.r_[words.starts, np.iinfo(int).max]
        in_word = (word_starts[word] < windows.ends) & (windows.starts < windows.ends)
        word[~in_word] = count

        text = np.searchsorted(starts, words.starts, "right") - 1
        counted = words.starts >= starts[text] + (0 if self.pools_prompt else len(self.prompt))
        sizes, logs, unseen = (
            np.bincount(text[counted], values[counted], len(texts))
            for values in (counted, words.log_frequency, ~words.seen)
        )
        for n in np.flatnonzero(sizes == 0).tolist():
            logs[n] = np.log2(self.lexicon.table(languages[n]).floor)
        frequencies = Frequencies(
            logs / sizes.clip(1),
            np.zeros(len(texts), bool),
            sizes,
            unseen,
            np.array(languages, str),
        )

        piece_owners = windows.each(owners)
        is_text = in_word & (windows.ends > starts[piece_owners] + len(self.prompt))
        batch = Batch(
            torch.from_numpy(windows.ids),
            torch.from_numpy(self._shares(windows, starts[piece_owners])).float(),
            torch.from_numpy(np.r_[words.log_frequency, np.nan][word]).float(),
            torch.from_numpy(windows.unknown),
            torch.from_numpy(windows.lengths),
            torch.from_numpy(owners),
            frequencies,
            unreadable(windows, piece_owners, is_text, texts) if self.is_pooled else {},
            self.parameters.token_type,
        )
        return Unweighted(batch, piece_owners, windows, np.bincount(word)[word])

    def _fewest_windows(self) -> int:
        """An empty text is its special tokens, where the model has any."""
        return int(bool(self.splitter.head or self.splitter.tail or self.prompt.strip()))

    def _shares(self, windows: Pieces, text_starts: np.ndarray) -> np.ndarray:
        """Each piece's weight under the model's own pooling."""
        places, last, skip = windows.places, windows.each(windows.lengths - 1), 0
        if self.prompt and not self.pools_prompt:  # Counted as sentence-transformers counts it.
            prompt = self.splitter.split([self.prompt], self.prompt)
            skip = len(self.splitter.head) + len(prompt.ids)
        first = np.minimum(skip, last)
        shares: dict[str, np.ndarray] = {
            "mean": places >= first,
            "weightedmean": (places + 1) * (places >= first),
            "cls": places == first,
            "lasttoken": places == last,
        }
        return shares[self.parameters.pooling]
