"""Pairs of texts for the metric: their tokens, and which words and numbers they have in common."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np
import regex
import torch

from hf_cosdisc.formula.matching import CONFLICTS, Evidence, Weighting
from hf_cosdisc.inputs.batch import runs, text_starts
from hf_cosdisc.inputs.facts import UNSPACED, WORD, Number, conflicts, find_numbers
from hf_cosdisc.inputs.levels import Level, TokenizedTexts, TokenLevel
from hf_cosdisc.inputs.targets import Use

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_MARKDOWN = regex.compile(
    r"(?<![A-Za-z0-9*_])(?P<mark>\*{1,3}|_{1,3}|`|~~)(?P<text>[^\s*_`].{0,500}?)(?<! )(?P=mark)"
    r"(?![A-Za-z0-9*_])"  # Emphasis and code.
    r"|\[(?P<text>[^\[\]]{1,500})\]\(https?://[^ )]{1,500}\)"  # A link.
    r"|(?<!\S)#{1,6} |(?<=^|[.:!?] )[-*+•>] "  # The mark of a heading, an item or a quotation.
)
_NEEDLESS_SPACE = regex.compile(rf"(?<=[{UNSPACED}。、]) | (?=[{UNSPACED}。、])")
# Words that start with the same so many letters may be forms or spellings of one word.
_STEM = 5
_COMMONEST_NAME = -15.0  # In log2.


def without_formatting(use: Use) -> Use:
    """The text without Markdown's marks, full-width forms, or spaces in Chinese and Japanese."""
    text = _MARKDOWN.sub(lambda match: match["text"] or "", use.text.translate(_FULL_WIDTH))
    if use.language in ("ja", "zh"):
        text = _NEEDLESS_SPACE.sub("", text)
    return replace(use, text=text)


@dataclass(frozen=True, eq=False)
class TokenPairs:
    """Pairs, ready to be embedded and scored. A text that is in several pairs is read once."""

    uses: list[Use]  # The distinct texts, as the model reads them.
    texts: TokenizedTexts  # Their tokens.
    rows: np.ndarray  # (pairs, 2) The numbers of each pair's prediction and reference in `uses`.
    tokens: np.ndarray  # For each token of `evidence`, its number in `texts`.
    evidence: Evidence

    @classmethod
    def of(cls, level: Level, pairs: Sequence[tuple[Use, Use]]) -> "TokenPairs":
        """A fit with no penalties is bert-score's formula: it takes no notice of the words."""
        assert isinstance(level, TokenLevel)
        has_penalties = level.parameters.penalties is not None
        row_of: dict[Use, int] = {}
        flat = np.array([row_of.setdefault(use, len(row_of)) for p in pairs for use in p], int)
        uses = [without_formatting(use) if has_penalties else use for use in row_of]
        texts, rows = level.tokenize(uses), flat.reshape(-1, 2)
        sizes = texts.batch.tokens_per_use.numpy()
        tokens = runs((sizes.cumsum() - sizes)[flat], sizes[flat])
        sides = np.repeat(np.arange(len(flat)), sizes[flat])

        numbers = [find_numbers(use.text, use.language) for use in uses if has_penalties]
        words = _words_of_tokens(uses if has_penalties else [], numbers, texts, level.prompt)
        texts = _with_names_capped(texts, words.is_name)
        keys, stems, is_name, is_number = (values[tokens] for values in words)

        def in_other_text(keys: np.ndarray) -> np.ndarray:
            return np.isin(keys * len(flat) + sides, keys * len(flat) + (sides ^ 1))

        has_conflict = np.zeros((len(rows), len(CONFLICTS)), bool)
        for pair, (a, b) in enumerate(rows.tolist() if has_penalties else ()):
            for conflict in conflicts(uses[a], uses[b], (numbers[a], numbers[b])):
                has_conflict[pair, CONFLICTS.index(conflict.flag)] = True
        evidence = Evidence(
            sides=sides,
            log_frequency=np.nan_to_num(texts.batch.log_frequency.numpy()[tokens]),
            is_shared=(keys > 0) & in_other_text(keys),
            is_missing=(keys > 0) & ~in_other_text(stems),
            is_name=is_name,
            is_number=is_number,
            conflicts=has_conflict,
        )
        return cls(uses, texts, rows, tokens, evidence)

    def weights(self, weighting: Weighting | None) -> np.ndarray:
        """The weight of each token of `evidence`. They add up to 1 in each text."""
        weights: np.ndarray = self.texts.weighted_batch(weighting).weights.numpy()[self.tokens]
        return weights


class _TokenWords(NamedTuple):
    """The word or number that each token is in. Each array is (tokens,)."""

    keys: np.ndarray  # Equal words and numbers have one key. Outside them it is 0.
    stems: np.ndarray  # The same for words that start alike.
    is_name: np.ndarray
    is_number: np.ndarray


def _words_of_tokens(
    uses: Sequence[Use], numbers: Sequence[list[Number]], texts: TokenizedTexts, prompt: str
) -> _TokenWords:
    offsets = text_starts([prompt + use.text for use in uses]) + len(prompt)
    key_of: dict[object, int] = defaultdict(count(1).__next__)
    entries = [(0, 0, -np.inf, False)]  # A key, a stem, `_name_limit`, and whether it is a number.
    # For each character of the joined texts, its entry.
    length = max([texts.tokens.ends.max(initial=0), *(offsets + [len(use.text) for use in uses])])
    entry_at = np.zeros(int(length) + 1, int)
    for use, offset, in_text in zip(uses, offsets.tolist(), numbers, strict=True):
        for word in WORD.finditer(use.text):
            entry_at[offset + word.start() : offset + word.end()] = len(entries)
            folded = word[0].casefold()
            entries.append((key_of[folded], key_of[folded[:_STEM]], _name_limit(use, word), False))
        for number in in_text:
            entry_at[offset + number.start : offset + number.end] = len(entries)
            key = key_of[number.value]
            entries.append((key, key, -np.inf, not number.is_ambiguous))
    # A token goes by its last character, or if that is punctuation, as in "5%", by its middle.
    first, last = texts.tokens.starts, texts.tokens.ends - 1
    places = np.where(entry_at[last] > 0, last, (first + last) // 2)
    keys, stems, limits, is_number = np.array(entries)[entry_at[places] * (first <= last)].T
    is_name = texts.batch.log_frequency.numpy() < limits
    return _TokenWords(keys.astype(int), stems.astype(int), is_name, is_number > 0)


def _with_names_capped(texts: TokenizedTexts, is_name: np.ndarray) -> TokenizedTexts:
    """The table ignores case, so it takes "WHO" for "who". No name is that common."""
    log_frequency = texts.batch.log_frequency
    capped = torch.where(
        torch.from_numpy(is_name), log_frequency.clamp(max=_COMMONEST_NAME), log_frequency
    )
    return replace(texts, batch=replace(texts.batch, log_frequency=capped))


def _name_limit(use: Use, word: regex.Match[str]) -> float:
    """The log2 frequency below which a word that is written like this one is a name."""
    if not word[0][0].isupper():
        return -np.inf
    if word[0][1:].isupper():
        return np.inf
    if use.language == "de":  # All its nouns have a capital.
        return -np.inf
    starts_sentence = use.text[max(0, word.start() - 2) : word.start()] in ("", ". ", "! ", "? ")
    return -13.0 if starts_sentence else -9.0
