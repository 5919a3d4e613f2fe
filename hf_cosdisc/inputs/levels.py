"""The three levels, each of which turns texts into a Batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from hf_cosdisc.errors import InputError, RowErrors, as_list, check_rows, excerpt
from hf_cosdisc.formula.matching import Weighting
from hf_cosdisc.formula.parameters import Parameters
from hf_cosdisc.frequency.lexicon import Frequencies, Lexicon
from hf_cosdisc.frequency.words import RowLanguages, row_codes, side_languages
from hf_cosdisc.inputs.batch import Batch, RowNames, Tokenizer, Tokens, runs, text_starts
from hf_cosdisc.inputs.targets import Use, has_markers, parse_text, parse_use

_OTHER_MODEL = "Use a model that knows them, such as FacebookAI/xlm-roberta-base."


@dataclass(frozen=True, eq=False)
class Level:
    """`prompt` goes before each text, and `pools_prompt` says whether it counts as part of it."""

    tokenizer: Tokenizer
    parameters: Parameters
    lexicon: Lexicon
    prompt: str = ""
    pools_prompt: bool = True

    has_targets: ClassVar[bool] = False
    # Whether a use has one vector. If not, its pieces are matched.
    is_pooled: ClassVar[bool] = True
    max_alpha: ClassVar[float] = math.inf

    @staticmethod
    def parse_item(item: object, language: str) -> Use:
        raise NotImplementedError

    def batch(self, uses: Sequence[Use]) -> Batch:
        """`uses` are clean, as `parse` gives them."""
        raise NotImplementedError

    def parse(self, items: object, language: object = None, name: str = "row {}") -> list[Use]:
        """Check and clean a user's items, in one language or one each. A bare item is a list."""
        listed = self.listed(items)
        rows = zip(listed, row_codes(language, len(listed), self.lexicon.language), strict=True)
        return check_rows(lambda row: self.parse_item(*row).cleaned(), rows, name.format)

    def listed(self, items: object) -> list[Any]:
        if isinstance(items, set):
            raise InputError("Expected a list, got a set, which has no order.")
        return [items] if isinstance(items, Use) else as_list(items)

    def parse_pairs(
        self, items_a: object, items_b: object, language: RowLanguages
    ) -> tuple[list[Use], list[Use]]:
        """Both sides, with the bad rows of both raised together."""
        sides, problems = [], []
        tags = _of_sides(self.lexicon.sides if language is None else language)
        for name, items, tag in zip(("uses_a", "uses_b"), (items_a, items_b), tags, strict=True):
            try:
                sides.append(self.parse(items, tag, "row {} of " + name))
            except RowErrors as error:
                problems += error.problems
        if problems:
            raise RowErrors(problems)
        first, second = sides
        if len(first) != len(second):
            raise InputError(
                f"The lists differ in length, {len(first)} and {len(second)}: "
                f"row {min(len(first), len(second))} has no partner."
            )
        return first, second

    def readable(self, uses: Sequence[Use]) -> list[Use]:
        """Those of a corpus's uses that the model can read."""
        problems = self.batch(uses).problems
        return [use for number, use in enumerate(uses) if number not in problems]

    @staticmethod
    def check_length(first: Use, second: Use) -> None:
        """Raise InputError for a pair that is past the level's limit, if it has one."""

    def check_lengths(self, first: Sequence[Use], second: Sequence[Use], name: RowNames) -> None:
        check_rows(lambda pair: self.check_length(*pair), zip(first, second, strict=True), name)

    def batch_of_pairs(self, first: Sequence[Use], second: Sequence[Use], name: RowNames) -> Batch:
        """A Batch of `first` and then `second`. Raises RowErrors for pairs that have no score."""
        self.check_lengths(first, second, name)
        batch = self.batch([*first, *second])
        of_uses = {use % len(first): what for use, what in batch.problems.items()}
        return replace(batch, problems=self._pair_problems(batch) | of_uses).checked(name)

    def _pair_problems(self, batch: Batch) -> dict[int, str]:
        """The pairs that would falsely score 1."""
        half, sizes = len(batch) // 2, batch.tokens_per_use
        lacking = set(
            batch.window_uses.repeat_interleave(batch.window_lengths)[batch.unknown > 0].tolist()
        )
        suspects = [n for n in sorted(lacking) if n < half and n + half in lacking]
        if not (suspects and self.is_pooled):
            return {}
        ids, unknown = (values.split(sizes.tolist()) for values in (batch.ids, batch.unknown))
        what = f"the two differ only in characters that the model cannot read. {_OTHER_MODEL}"
        return {
            n: what
            for n in suspects
            if torch.equal(ids[n], ids[n + half]) and not torch.equal(unknown[n], unknown[n + half])
        }

    def _prompt_pieces(self, pieces: Tokens, starts: np.ndarray, prompt: str) -> np.ndarray:
        """How many pieces of each text, which begins at `starts`, lie within its prompt."""
        if not prompt:
            return np.zeros_like(pieces.lengths)
        is_inside = pieces.ends <= pieces.each(starts) + len(prompt)
        counts = np.bincount(pieces.each(np.arange(len(starts))), is_inside, len(starts))
        if counts.max(initial=0) > self.tokenizer.room - 2:
            raise InputError(
                f"The prompt leaves no room in the model's {self.tokenizer.room} pieces."
            )
        return counts.astype(int)


def _of_sides(language: Any) -> Sequence[object]:
    """Each side's language or languages. A tuple is for the two sides, and a list for the rows."""
    if isinstance(language, tuple) and not all(isinstance(tag, str | None) for tag in language):
        return language
    if language is None or isinstance(language, str | tuple):
        return side_languages(language)
    sides = [side_languages(own) for own in as_list(language, "languages")]
    return [first for first, _ in sides], [second for _, second in sides]


def unreadable(
    pieces: Tokens, owners: np.ndarray, counted: np.ndarray, texts: Sequence[str]
) -> dict[int, str]:
    """The uses in which most characters of the `counted` pieces are not in the vocabulary."""
    if not pieces.unknown.any():
        return {}
    sizes = (pieces.ends - pieces.starts) * counted
    lacking, whole = (np.bincount(owners, own) for own in (sizes * (pieces.unknown > 0), sizes))
    return {
        n: f"the model cannot read most characters of {excerpt(texts[n])}. {_OTHER_MODEL}"
        for n in np.flatnonzero(2 * lacking > whole).tolist()
    }


class WordLevel(Level):
    has_targets = True

    @staticmethod
    def parse_item(item: object, language: str) -> Use:
        return parse_use(item, language)

    def listed(self, items: object) -> list[Any]:
        return [items] if _is_one_use(items) else super().listed(items)

    def batch(self, uses: Sequence[Use]) -> Batch:
        """One window for each use: its whole text if that fits, else the target's surroundings."""
        twice, tokenizer = self.parameters.echo, self.tokenizer
        # A decoder's first piece has outsized states, so a full stop takes that place.
        prompt = self.prompt or ". " * twice
        numbers = {text: n for n, text in enumerate(dict.fromkeys(use.text for use in uses))}
        texts = [prompt + text for text in numbers]
        pieces, starts = tokenizer.split(texts, prompt), text_starts(texts)
        own = np.array([numbers[use.text] for use in uses], int)
        spans = _spans(uses) + (starts[own] + len(prompt))[:, None]
        lead = self._prompt_pieces(pieces, starts, prompt)[own]
        begin, end = pieces.firsts[own] + lead, (pieces.firsts + pieces.lengths)[own]

        first = np.searchsorted(np.maximum.accumulate(pieces.ends), spans[0, :, 0], "right")
        last = np.searchsorted(np.maximum.accumulate(pieces.starts), spans[..., 1].max(0))
        width = (last - first).clip(0)
        room = (tokenizer.room - 2 * lead) // 3 if twice else tokenizer.room - lead
        size = np.minimum(end - begin, room)
        start = np.clip(first - (room - width) // 2, begin, end - size)
        stretches = [(begin - lead, lead), (start, size)]
        if twice:  # The target alone, and the text again up to it. Both have seen all the text.
            again = start, (last - start).clip(0, size)
            stretches += [(first, np.minimum(width, size)), (begin - lead, lead), again]
        windows = tokenizer.windows(pieces, *stretches)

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


def _overlaps(windows: Tokens, spans: np.ndarray) -> np.ndarray:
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


@dataclass(frozen=True, eq=False)
class Unweighted:
    """A Batch under the model's own pooling, and what weighing it by frequency needs.

    For each piece: its use, and how many pieces its word has.
    """

    batch: Batch
    token_uses: np.ndarray
    tokens: Tokens
    word_sizes: np.ndarray

    def weighted(self, weighting: Weighting | None) -> Batch:
        """The Batch, with each use's weights adding up to 1."""
        weights = shares = self.batch.weights.numpy()
        if weighting is not None:
            log_frequency = self.batch.log_frequency.numpy()
            weights = shares * weighting(log_frequency, self.tokens.special, self.word_sizes)
            weights = np.where(
                np.bincount(self.token_uses, weights)[self.token_uses] > 0, weights, shares
            )
        totals = np.bincount(self.token_uses, weights).clip(1e-30)[self.token_uses]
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

    def windows(self, texts: Sequence[str], even: bool = True) -> tuple[Tokens, np.ndarray]:
        """Model inputs that cover `texts`, each with the prompt, and the text that each is for.

        They are of near-equal length if `even`. Otherwise a text's first is what truncating leaves.
        """
        pieces = self.tokenizer.split(texts, self.prompt)
        lead = self._prompt_pieces(pieces, text_starts(texts), self.prompt)
        body = pieces.lengths - lead
        counts = np.maximum(-(-body // (self.tokenizer.room - lead)), self._fewest_windows())
        size = -(-body // counts.clip(1)) if even else self.tokenizer.room - lead
        owners = np.repeat(np.arange(len(texts)), counts)
        done, first = runs(0 * counts, counts) * size[owners], pieces.firsts[owners]
        stretch = first + lead[owners] + done, (body[owners] - done).clip(0, size[owners])
        return self.tokenizer.windows(pieces, (first, lead[owners]), stretch), owners

    def annotated(
        self, windows: Tokens, owners: np.ndarray, texts: Sequence[str], languages: Sequence[str]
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
        return int(bool(self.tokenizer.head or self.tokenizer.tail or self.prompt.strip()))

    def _shares(self, windows: Tokens, text_starts: np.ndarray) -> np.ndarray:
        """Each piece's weight under the model's own pooling."""
        places, last, skip = windows.places, windows.each(windows.lengths - 1), 0
        if self.prompt and not self.pools_prompt:  # Counted as sentence-transformers counts it.
            prompt = self.tokenizer.split([self.prompt], self.prompt)
            skip = len(self.tokenizer.head) + len(prompt.ids)
        first = np.minimum(skip, last)
        shares: dict[str, np.ndarray] = {
            "mean": places >= first,
            "weightedmean": (places + 1) * (places >= first),
            "cls": places == first,
            "lasttoken": places == last,
        }
        return shares[self.parameters.pooling]


# Every piece meets every piece of the other text, so the work grows as the two lengths' product.
MAX_PAIR_CHARACTERS = 50_000


class TokenLevel(SentenceLevel):
    is_pooled = False
    max_alpha = 1.0

    @staticmethod
    def check_length(first: Use, second: Use) -> None:
        a, b = len(first.text), len(second.text)
        if a * b > MAX_PAIR_CHARACTERS**2:
            raise InputError(
                f"the texts have {a:,} and {b:,} characters; the limit for their product is that "
                f"of two texts of {MAX_PAIR_CHARACTERS:,}. Split them into passages."
            )

    def _fewest_windows(self) -> int:
        return 0

    def _shares(self, windows: Tokens, text_starts: np.ndarray) -> np.ndarray:
        """Special tokens and the prompt can be matched, but do not count themselves."""
        is_prompt = bool(self.prompt) & (windows.ends <= text_starts + len(self.prompt))
        shares: np.ndarray = ~(windows.special | is_prompt)
        return shares


LevelName = Literal["word", "sentence", "tokens"]
LEVELS: dict[LevelName, type[Level]] = {
    "word": WordLevel,
    "sentence": SentenceLevel,
    "tokens": TokenLevel,
}
