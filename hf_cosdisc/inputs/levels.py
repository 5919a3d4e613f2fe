"""The three levels. Each checks a user's items, cuts them into windows, and weighs the tokens.

A new level is a subclass of Level with `parse_item` and `batch`, and an entry in LEVELS.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from hf_cosdisc.errors import InputError, RowErrors, as_list, check_rows, excerpt
from hf_cosdisc.formula.matching import Weighting
from hf_cosdisc.formula.parameters import Parameters
from hf_cosdisc.frequency.lexicon import Frequencies, Lexicon, Words
from hf_cosdisc.frequency.words import RowLanguages, row_codes, side_languages
from hf_cosdisc.inputs.batch import Batch, RowNames, Tokenizer, Tokens, runs, text_starts
from hf_cosdisc.inputs.targets import Use, is_one_use, parse_text, parse_use

LevelName = Literal["word", "sentence", "tokens"]
# Every token meets every token of the other text, so the work grows as the two lengths' product.
MAX_PAIR_CHARACTERS = 50_000
_USE_ANOTHER_MODEL = "Use a model that knows them, such as FacebookAI/xlm-roberta-base."


@dataclass(frozen=True, eq=False)
class Level:
    """Turns a user's items into Uses, and Uses into a Batch."""

    tokenizer: Tokenizer
    parameters: Parameters
    lexicon: Lexicon
    prompt: str = ""  # Goes before each text.
    pools_prompt: bool = True  # Whether the prompt's tokens are pooled with the text's.

    has_targets: ClassVar[bool] = False
    is_pooled: ClassVar[bool] = True  # One vector for each use, as against one for each token.
    max_alpha: ClassVar[float] = math.inf

    @staticmethod
    def parse_item(item: object, language: str) -> Use:
        raise NotImplementedError

    def batch(self, uses: Sequence[Use]) -> Batch:
        """The Batch of `uses`, which must be cleaned as `parse` cleans them."""
        raise NotImplementedError

    def parse(self, items: object, language: object = None, name: str = "row {}") -> list[Use]:
        """Check and clean a user's items. `language` is one for all, or one for each."""
        listed = self.listed(items)
        rows = zip(listed, row_codes(language, len(listed), self.lexicon.language), strict=True)
        return check_rows(lambda row: self.parse_item(*row).cleaned(), rows, name.format)

    def listed(self, items: object) -> list[Any]:
        """`items` as a list. A single item counts as a list of one."""
        if isinstance(items, set):
            raise InputError("Expected a list, got a set, which has no order.")
        is_single = isinstance(items, Use) or (self.has_targets and is_one_use(items))
        return [items] if is_single else as_list(items)

    def parse_pairs(
        self, items_a: object, items_b: object, language: RowLanguages
    ) -> tuple[list[Use], list[Use]]:
        """Parse both sides. One error lists the bad rows of both."""
        sides, problems = [], []
        tags = _languages_by_side(self.lexicon.sides if language is None else language)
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
        """Those of `uses` that the model can read."""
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
        problems = _indistinguishable_pairs(batch) if self.is_pooled else {}
        problems |= {use % len(first): why for use, why in batch.problems.items()}
        return replace(batch, problems=problems).checked(name)

    def _prompt_lengths(self, tokens: Tokens, texts: Sequence[str], prompt: str) -> np.ndarray:
        """(texts,) How many of each text's tokens belong to the prompt that it starts with."""
        if not prompt:
            return np.zeros_like(tokens.lengths)
        in_prompt = tokens.ends <= tokens.per_token(text_starts(texts)) + len(prompt)
        lengths = np.bincount(tokens.per_token(np.arange(len(texts))), in_prompt, len(texts))
        capacity = self.tokenizer.capacity
        if lengths.max(initial=0) > capacity - 2:
            raise InputError(f"The prompt leaves no room in the model's {capacity} tokens.")
        return lengths.astype(int)


class WordLevel(Level):
    """A use is a word in context. The tokens of the target weigh the same, and the others 0."""

    has_targets = True

    @staticmethod
    def parse_item(item: object, language: str) -> Use:
        return parse_use(item, language)

    def batch(self, uses: Sequence[Use]) -> Batch:
        windows, is_target, too_long = self._windows(uses)
        token_uses = windows.per_token(np.arange(len(uses)))
        target_lengths = np.bincount(token_uses, is_target, len(uses))
        targets = [use.target for use in uses]
        problems = _unreadable_uses(windows, token_uses, is_target, targets)
        for n in np.flatnonzero(target_lengths == 0).tolist():
            target = excerpt(targets[n])
            problems[n] = f"the tokenizer keeps nothing of {target}. Mark visible text."
        languages = [use.language for use in uses]
        frequencies = self.lexicon.look_up(list(zip(targets, languages, strict=True)))
        log_frequency = np.where(is_target, frequencies.log[token_uses], np.nan)
        return Batch(
            ids=torch.from_numpy(windows.ids),
            weights=_floats(is_target / target_lengths.clip(1)[token_uses]),
            log_frequency=_floats(log_frequency),
            unknown=torch.from_numpy(windows.unknown * is_target),
            window_lengths=torch.from_numpy(windows.lengths),
            window_uses=torch.arange(len(uses)),
            frequencies=frequencies,
            problems=problems | too_long,
            token_type=self.parameters.token_type,
        )

    def _windows(self, uses: Sequence[Use]) -> tuple[Tokens, np.ndarray, dict[int, str]]:
        """One window for each use: its whole text if that fits, or else what surrounds the target.

        Also returns which tokens are the target's, and the uses whose target alone does not fit.
        """
        echo, capacity = self.parameters.echo, self.tokenizer.capacity
        # A decoder's first token has outsized states, so a full stop takes that place.
        prompt = self.prompt or (". " if echo else "")
        text_numbers = {text: n for n, text in enumerate(dict.fromkeys(use.text for use in uses))}
        texts = [prompt + text for text in text_numbers]
        tokens = self.tokenizer.split(texts, prompt)
        use_texts = np.array([text_numbers[use.text] for use in uses], int)
        spans = _target_spans(uses) + (text_starts(texts)[use_texts] + len(prompt))[:, None]

        # From here on every array is (uses,), and counts tokens.
        prompt_start = tokens.firsts[use_texts]
        prompt_length = self._prompt_lengths(tokens, texts, prompt)[use_texts]
        text_start = prompt_start + prompt_length
        text_end = prompt_start + tokens.lengths[use_texts]
        target_start = np.searchsorted(np.maximum.accumulate(tokens.ends), spans[0, :, 0], "right")
        target_end = np.searchsorted(np.maximum.accumulate(tokens.starts), spans[..., 1].max(0))
        target_length = (target_end - target_start).clip(0)
        limit = (capacity - 2 * prompt_length) // 3 if echo else capacity - prompt_length
        length = np.minimum(text_end - text_start, limit)
        start = np.clip(target_start - (limit - target_length) // 2, text_start, text_end - length)
        slices = [(prompt_start, prompt_length), (start, length)]
        if echo:  # The target alone, then the text again up to it. Both have seen the whole text.
            slices.append((target_start, np.minimum(target_length, length)))
            slices += [(prompt_start, prompt_length), (start, (target_end - start).clip(0, length))]
        windows = self.tokenizer.windows(tokens, *slices)

        is_target = np.zeros(len(windows.ids), bool)
        for part in spans:
            part_start, part_end = map(windows.per_token, part.T)
            is_target |= (windows.starts < part_end) & (part_start < windows.ends)
        too_long = {
            n: f"the target has {target_length[n]} tokens; the model takes {limit[n]}."
            for n in np.flatnonzero(target_length > limit).tolist()
        }
        return windows, is_target & (windows.starts < windows.ends), too_long


@dataclass(frozen=True, eq=False)
class TokenizedTexts:
    """Texts whose tokens are not yet weighted by frequency, so that a fit can try several
    weightings on one forward pass."""

    batch: Batch  # Its weights are the level's `base_weights`.
    token_uses: np.ndarray  # (tokens,) The number of the use that each token belongs to.
    tokens: Tokens
    word_sizes: np.ndarray  # (tokens,) How many tokens the token's word has.

    def weighted_batch(self, weighting: Weighting | None) -> Batch:
        """The Batch in which a token weighs its base weight times `weighting` of its word's
        frequency, scaled so that each use's weights add up to 1."""
        weights = base = self.batch.weights.numpy()
        if weighting is not None:
            log_frequency = self.batch.log_frequency.numpy()
            weights = base * weighting(log_frequency, self.tokens.special, self.word_sizes)
            has_weight = np.bincount(self.token_uses, weights) > 0
            weights = np.where(has_weight[self.token_uses], weights, base)
        totals = np.bincount(self.token_uses, weights).clip(1e-30)
        weights = weights / totals[self.token_uses]
        return replace(self.batch, weights=_floats(weights))


class SentenceLevel(Level):
    """A use is a text. Its tokens are pooled as the model pools them, weighted by frequency."""

    @staticmethod
    def parse_item(item: object, language: str) -> Use:
        return parse_text(item, language)

    def batch(self, uses: Sequence[Use]) -> Batch:
        return self.tokenize(uses).weighted_batch(self.parameters.weighting)

    def tokenize(self, uses: Sequence[Use]) -> TokenizedTexts:
        texts = [self.prompt + use.text for use in uses]
        return self.annotated(*self.windows(texts), texts, [use.language for use in uses])

    def windows(self, texts: Sequence[str], even: bool = True) -> tuple[Tokens, np.ndarray]:
        """Windows that cover `texts`, and the number of each one's text. All repeat the prompt.

        A text's windows are about equally long if `even`. Otherwise all but its last are full.
        """
        tokens = self.tokenizer.split(texts, self.prompt)
        prompt_length = self._prompt_lengths(tokens, texts, self.prompt)
        text_length = tokens.lengths - prompt_length
        limit = self.tokenizer.capacity - prompt_length
        counts = np.ceil(text_length / limit).astype(int)
        if self.is_pooled and (self.tokenizer.head or self.tokenizer.tail or self.prompt.strip()):
            counts = counts.clip(1)  # An empty text is pooled from the tokens around it.
        stride = np.ceil(text_length / counts.clip(1)).astype(int) if even else limit

        # From here on every array is (windows,).
        window_uses = np.repeat(np.arange(len(texts)), counts)
        prompt_start, prompt_length = tokens.firsts[window_uses], prompt_length[window_uses]
        offset = runs(np.zeros_like(counts), counts) * stride[window_uses]
        length = (text_length[window_uses] - offset).clip(0, stride[window_uses])
        slices = (prompt_start, prompt_length), (prompt_start + prompt_length + offset, length)
        return self.tokenizer.windows(tokens, *slices), window_uses

    def annotated(
        self, windows: Tokens, window_uses: np.ndarray, texts: Sequence[str], codes: Sequence[str]
    ) -> TokenizedTexts:
        """Give each token its word's frequency and its base weight.

        `texts` start with the prompt, and `codes` are their languages. The windows come from
        `self.windows`, or from a sentence model's own tokenising.
        """
        words, starts = self.lexicon.words(texts, codes), text_starts(texts)
        # A token belongs to the first word that ends after it starts, if the two overlap.
        token_words = np.searchsorted(words.ends, windows.starts, "right")
        word_starts = np.r_[words.starts, np.iinfo(int).max][token_words]
        in_word = (word_starts < windows.ends) & (windows.starts < windows.ends)
        token_words[~in_word] = len(words.ends)  # One past the last word.
        log_frequency = np.r_[words.log_frequency, np.nan][token_words]

        token_uses = windows.per_token(window_uses)
        after_prompt = windows.ends > starts[token_uses] + len(self.prompt)
        problems = {}
        if self.is_pooled:
            problems = _unreadable_uses(windows, token_uses, in_word & after_prompt, texts)
        batch = Batch(
            ids=torch.from_numpy(windows.ids),
            weights=_floats(self.base_weights(windows, after_prompt)),
            log_frequency=_floats(log_frequency),
            unknown=torch.from_numpy(windows.unknown),
            window_lengths=torch.from_numpy(windows.lengths),
            window_uses=torch.from_numpy(window_uses),
            frequencies=self._mean_frequencies(words, starts, codes),
            problems=problems,
            token_type=self.parameters.token_type,
        )
        return TokenizedTexts(batch, token_uses, windows, np.bincount(token_words)[token_words])

    def base_weights(self, windows: Tokens, after_prompt: np.ndarray) -> np.ndarray:
        """(tokens,) Each token's weight under the model's own pooling."""
        skipped = 0
        if self.prompt and not self.pools_prompt:  # Counted as sentence-transformers counts it.
            prompt = self.tokenizer.split([self.prompt], self.prompt)
            skipped = len(self.tokenizer.head) + len(prompt.ids)
        positions = runs(np.zeros_like(windows.lengths), windows.lengths)
        last = windows.per_token(windows.lengths - 1)
        first = np.minimum(skipped, last)
        by_pooling: dict[str, np.ndarray] = {
            "mean": positions >= first,
            "weightedmean": (positions + 1) * (positions >= first),
            "cls": positions == first,
            "lasttoken": positions == last,
        }
        return by_pooling[self.parameters.pooling]

    def _mean_frequencies(
        self, words: Words, starts: np.ndarray, codes: Sequence[str]
    ) -> Frequencies:
        """Each text's mean log2 frequency over its words. One with no words counts as unseen."""
        word_uses = np.searchsorted(starts, words.starts, "right") - 1
        skipped = 0 if self.pools_prompt else len(self.prompt)
        is_counted = words.starts >= starts[word_uses] + skipped
        word_counts, log_sums, unseen_counts = (
            np.bincount(word_uses[is_counted], values[is_counted], len(starts))
            for values in (is_counted, words.log_frequency, ~words.seen)
        )
        for n in np.flatnonzero(word_counts == 0).tolist():
            log_sums[n] = np.log2(self.lexicon.table(codes[n]).floor)
        means, is_stop = log_sums / word_counts.clip(1), np.zeros(len(starts), bool)
        return Frequencies(means, is_stop, word_counts, unseen_counts, np.array(codes, str))


class TokenLevel(SentenceLevel):
    """The metric's level. Each token keeps its vector and is matched in the other text, and its
    weight from `TokenizedTexts.weighted_batch` is how much that match counts."""

    is_pooled = False
    max_alpha = 1.0  # α may only raise a match, so that a copy still scores 1.

    @staticmethod
    def check_length(first: Use, second: Use) -> None:
        a, b = len(first.text), len(second.text)
        if a * b > MAX_PAIR_CHARACTERS**2:
            raise InputError(
                f"the texts have {a:,} and {b:,} characters; the limit for their product is that "
                f"of two texts of {MAX_PAIR_CHARACTERS:,}. Split them into passages."
            )

    def base_weights(self, windows: Tokens, after_prompt: np.ndarray) -> np.ndarray:
        """1 for the text's tokens. Special tokens and the prompt can be matched, but weigh 0."""
        return ~windows.special & after_prompt if self.prompt else ~windows.special


LEVELS: dict[LevelName, type[Level]] = {
    "word": WordLevel,
    "sentence": SentenceLevel,
    "tokens": TokenLevel,
}


def _floats(values: np.ndarray) -> torch.Tensor:
    """Converted by NumPy, since waking torch's threads can take longer than the work."""
    return torch.from_numpy(values.astype(np.float32))


def _languages_by_side(language: Any) -> Sequence[object]:
    """Each side's language or languages. A tuple is for the two sides, and a list for the rows."""
    if isinstance(language, tuple) and not all(isinstance(tag, str | None) for tag in language):
        return language
    if language is None or isinstance(language, str | tuple):
        return side_languages(language)
    rows = [side_languages(row) for row in as_list(language, "languages")]
    return [first for first, _ in rows], [second for _, second in rows]


def _target_spans(uses: Sequence[Use]) -> np.ndarray:
    """(parts, uses, 2) offsets. A target with fewer parts than the others repeats its last."""
    counts = np.array([len(use.spans) for use in uses], int)
    edges = np.array([edge for use in uses for span in use.spans for edge in span], int)
    parts = np.minimum(np.arange(counts.max(initial=1))[:, None], counts - 1)
    spans: np.ndarray = edges.reshape(-1, 2)[counts.cumsum() - counts + parts]
    return spans


def _unreadable_uses(
    tokens: Tokens, token_uses: np.ndarray, is_counted: np.ndarray, texts: Sequence[str]
) -> dict[int, str]:
    """The uses in which most characters of the counted tokens are not in the vocabulary."""
    if not tokens.unknown.any():
        return {}
    characters = (tokens.ends - tokens.starts) * is_counted
    unknown = np.bincount(token_uses, characters * (tokens.unknown > 0))
    return {
        n: f"the model cannot read most characters of {excerpt(texts[n])}. {_USE_ANOTHER_MODEL}"
        for n in np.flatnonzero(2 * unknown > np.bincount(token_uses, characters)).tolist()
    }


def _indistinguishable_pairs(batch: Batch) -> dict[int, str]:
    """The pairs that would falsely score 1, because they differ only inside unknown tokens."""
    pairs = len(batch) // 2
    token_uses = np.repeat(batch.window_uses.numpy(), batch.window_lengths.numpy())
    with_unknown = set(token_uses[batch.unknown.numpy() > 0].tolist())
    suspects = [n for n in with_unknown if n < pairs and n + pairs in with_unknown]
    if not suspects:
        return {}
    lengths = batch.tokens_per_use.tolist()
    ids, unknown = batch.ids.split(lengths), batch.unknown.split(lengths)
    return {
        n: f"the two differ only in characters that the model cannot read. {_USE_ANOTHER_MODEL}"
        for n in suspects
        if ids[n].equal(ids[n + pairs]) and not unknown[n].equal(unknown[n + pairs])
    }
