"""Pairs of texts for the metric: their tokens, and which words and numbers they have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import regex

from hf_cosdisc.formula.matching import Weighting
from hf_cosdisc.formula.penalties import CONFLICTS, Evidence, Penalties
from hf_cosdisc.inputs.batch import runs, text_starts
from hf_cosdisc.inputs.facts import Conflict, conflicts
from hf_cosdisc.inputs.levels import Level, TokenLevel, Unweighted
from hf_cosdisc.inputs.numbers import UNSPACED, WORD, find_numbers
from hf_cosdisc.inputs.targets import Use

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_MARKDOWN = regex.compile(
    r"(?<![A-Za-z0-9*_])(?P<mark>\*{1,3}|_{1,3}|`|~~)(?P<text>[^\s*_`].{0,500}?)(?<! )(?P=mark)"
    r"(?![A-Za-z0-9*_])"  # Emphasis and code.
    r"|\[(?P<text>[^\[\]]{1,500})\]\(https?://[^ )]{1,500}\)"  # A link.
    r"|(?<!\S)#{1,6} |(?<=^|[.:!?] )[-*+•>] "  # The mark of a heading, an item or a quotation.
)
_NEEDLESS_SPACE = regex.compile(rf"(?<=[{UNSPACED}。、]) | (?=[{UNSPACED}。、])")
# Words that start with the same so many letters count as forms of one word.
_STEM = 6
# A capitalised word is a name if its log2 frequency is under the first of these. Any word can have
# a capital at the start of a sentence, so there it must be under the second.
_NAME, _NAME_AT_START = -9.0, -13.0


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
    texts: Unweighted  # Their tokens.
    rows: np.ndarray  # (pairs, 2) The numbers of each pair's prediction and reference in `uses`.
    tokens: np.ndarray  # For each token of `evidence`, its number in `texts`.
    evidence: Evidence
    conflicts: list[list[Conflict]]

    @classmethod
    def of(cls, level: Level, pairs: Sequence[tuple[Use, Use]]) -> "TokenPairs":
        """A fit with no penalties is bert-score's formula: it takes no notice of the words."""
        assert isinstance(level, TokenLevel)
        has_penalties = level.parameters.penalties is not None
        row_of: dict[Use, int] = {}
        flat = np.array([row_of.setdefault(use, len(row_of)) for p in pairs for use in p], int)
        uses = [without_formatting(use) if has_penalties else use for use in row_of]
        texts, rows = level.unweighted(uses), flat.reshape(-1, 2)
        sizes = texts.batch.tokens_per_use.numpy()
        tokens = runs((sizes.cumsum() - sizes)[flat], sizes[flat])
        sides = np.repeat(np.arange(len(flat)), sizes[flat])

        words = _words_of_tokens(uses if has_penalties else [], texts, level.prompt)
        keys, is_name, is_number = (values[tokens] for values in words)
        is_shared = np.isin(keys * len(flat) + sides, keys * len(flat) + (sides ^ 1)) & (keys > 0)
        listed = [conflicts(uses[a], uses[b]) if has_penalties else [] for a, b in rows]
        flags = [[any(c.flag == flag for c in pair) for flag in CONFLICTS] for pair in listed]
        evidence = Evidence(
            sides=sides,
            log_frequency=np.nan_to_num(texts.batch.log_frequency.numpy()[tokens]),
            is_shared=is_shared,
            is_missing=(keys > 0) & ~is_shared,
            is_name=is_name,
            is_number=is_number,
            conflicts=np.array(flags, bool).reshape(-1, len(CONFLICTS)),
        )
        return cls(uses, texts, rows, tokens, evidence, listed)

    def weights(self, weighting: Weighting | None) -> np.ndarray:
        """The weight of each token of `evidence`. They add up to 1 in each text."""
        weights: np.ndarray = self.texts.weighted(weighting).weights.numpy()[self.tokens]
        return weights

    def scores(
        self, matches: np.ndarray, weights: np.ndarray, penalties: Penalties | None
    ) -> np.ndarray:
        """(3, pairs) precision, recall and score, from the tokens' best matches."""
        return (penalties or Penalties()).scores(matches, weights, self.evidence)


def _words_of_tokens(
    uses: Sequence[Use], texts: Unweighted, prompt: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each token: a key that equal words and numbers share, or 0; whether it is in a name;
    and whether it is in a number."""
    starts = text_starts([prompt + use.text for use in uses]) + len(prompt)
    length = max(texts.tokens.ends.max(initial=0), sum(len(prompt + u.text) + 1 for u in uses)) + 1
    keys, is_number = np.zeros(length, int), np.zeros(length, bool)
    name_below = np.full(length, -np.inf, np.float32)
    key_of: dict[object, int] = {}
    for use, offset in zip(uses, starts.tolist(), strict=True):
        for word in WORD.finditer(use.text):
            start, end = word.span()
            span = slice(offset + start, offset + end)
            keys[span] = key_of.setdefault(word[0].casefold()[:_STEM], len(key_of) + 1)
            if word[0].isupper() and end - start > 1:
                name_below[span] = np.inf
            elif word[0][0].isupper():
                is_first = use.text[max(0, start - 2) : start] in ("", ". ", "! ", "? ")
                name_below[span] = _NAME_AT_START if is_first else _NAME
        for number in find_numbers(use.text, use.language):
            span = slice(offset + number.start, offset + number.end)
            keys[span] = key_of.setdefault(number.value, len(key_of) + 1)
            is_number[span] = not number.is_ambiguous
    # A token goes by its last character, or if that is punctuation, as in "5%", by its middle.
    first, last = texts.tokens.starts, texts.tokens.ends - 1
    at = np.where(keys[last] > 0, last, (first + last) // 2)
    at[first > last] = -1  # Special and blank tokens get the place after the texts.
    return keys[at], texts.batch.log_frequency.numpy() < name_below[at], is_number[at]
