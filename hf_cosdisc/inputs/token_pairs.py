"""Pairs of texts for the metric: their tokens, and which words and numbers they have in common."""

import re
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
from hf_cosdisc.inputs.facts import UNSPACED, WORD, Facts
from hf_cosdisc.inputs.levels import Level, TokenizedTexts, TokenLevel
from hf_cosdisc.inputs.targets import Use

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_MARKDOWN = regex.compile(
    r"(?<![A-Za-z0-9*_])(?P<mark>\*{1,3}|_{1,3}|`|~~)(?P<text>[^\s*_`].{0,500}?)(?<! )(?P=mark)"
    r"(?![A-Za-z0-9*_])"  # Emphasis and code.
    r"|\[(?P<text>[^\[\]]{1,500})\]\(https?://[^ )]{1,500}\)"  # A link.
    r"|(?<!\S)#{1,6} |(?<=^|[.:!?] )[-*+•>] "  # The mark of a heading, an item or a quotation.
)
# A quick test, which every text with such a mark or a full-width form passes.
_MAY_BE_FORMATTED = re.compile(r"[*_`~\[#+•>！-～]|- ")
_WORD_APART = regex.compile(f"({WORD.pattern})", regex.V1)
_NEEDLESS_SPACE = regex.compile(rf"(?<=[{UNSPACED}。、]) | (?=[{UNSPACED}。、])")
# Words that start with the same so many letters may be forms or spellings of one word.
_STEM = 5
_COMMONEST_NAME = -15.0  # In log2.


def without_formatting(use: Use) -> Use:
    """The text without Markdown's marks, full-width forms, or spaces in Chinese and Japanese."""
    text = use.text
    if _MAY_BE_FORMATTED.search(text):
        text = _MARKDOWN.sub(lambda match: match["text"] or "", text.translate(_FULL_WIDTH))
    if use.language in ("ja", "zh"):
        text = _NEEDLESS_SPACE.sub("", text)
    return use if text == use.text else replace(use, text=text)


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

        facts = [Facts(use) for use in uses if has_penalties]
        words = _words_of_tokens(facts, texts, level.prompt)
        texts = _with_names_capped(texts, words.is_name)
        keys, stems, is_name, is_number = (values[tokens] for values in words)

        has_conflict = np.zeros((len(rows), len(CONFLICTS)), bool)
        for pair, (a, b) in enumerate(rows.tolist() if has_penalties else ()):
            for conflict in facts[a].conflicts(facts[b]):
                has_conflict[pair, CONFLICTS.index(conflict.flag)] = True
        evidence = Evidence(
            sides=sides,
            log_frequency=np.nan_to_num(texts.batch.log_frequency.numpy()[tokens]),
            is_shared=(keys > 0) & _is_in_other_text(keys, sides),
            is_missing=(keys > 0) & ~_is_in_other_text(stems, sides),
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


def _words_of_tokens(facts: Sequence[Facts], texts: TokenizedTexts, prompt: str) -> _TokenWords:
    # With blanks for the prompt, the joined texts have the offsets of the tokens.
    padded = [" " * len(prompt) + text.use.text for text in facts]
    joined, offsets = " ".join(padded), text_starts(padded) + len(prompt)
    pieces = _WORD_APART.split(joined)  # A gap, a word, a gap and so on.
    sizes = np.fromiter(map(len, pieces), int, len(pieces))

    # An entry is a key, a stem, the two `_name_limits`, and whether it is a number.
    key_of: dict[object, int] = defaultdict(count(1).__next__)
    entry_of: dict[str, int] = defaultdict(count(1).__next__)
    piece_entries = np.zeros(len(pieces), int)
    piece_entries[1::2] = np.fromiter(map(entry_of.__getitem__, pieces[1::2]), int)
    entries = [(0, 0, -np.inf, -np.inf, False)]
    for word in entry_of:
        folded = word.casefold()
        entries.append((key_of[folded], key_of[folded[:_STEM]], *_name_limits(word), False))
    # For each character, and for any token past the last: its entry, and its place in a sentence.
    sizes[-1] += 1 + max(0, texts.tokens.ends.max(initial=0) - len(joined))
    entry_at = np.repeat(piece_entries, sizes)
    sentence_starts = [*offsets, *(stop.end() for stop in re.finditer("[.!?] ", joined))]
    opens_sentence_at = np.repeat(np.isin(sizes.cumsum() - sizes, sentence_starts), sizes)
    for text, offset in zip(facts, offsets.tolist(), strict=True):
        for number in text.numbers:
            entry_at[offset + number.start : offset + number.end] = len(entries)
            key = key_of[number.value]
            entries.append((key, key, -np.inf, -np.inf, not number.is_ambiguous))

    # A token goes by its last character, or if that is punctuation, as in "5%", by its middle.
    first, last = texts.tokens.starts, texts.tokens.ends - 1
    places = np.where(entry_at[last] > 0, last, (first + last) // 2)
    token_entries = entry_at[places] * (first <= last)
    keys, stems, at_start, limits, is_number = np.array(entries).T[:, token_entries]
    opens = opens_sentence_at[places]
    limits[opens] = at_start[opens]
    is_german = (texts.batch.frequencies.languages == "de")[texts.token_uses]
    limits[is_german & (limits < np.inf)] = -np.inf  # All its nouns have a capital.
    is_name = texts.batch.log_frequency.numpy() < limits
    return _TokenWords(keys.astype(int), stems.astype(int), is_name, is_number > 0)


def _name_limits(word: str) -> tuple[float, float]:
    """The log2 frequencies below which a word is a name: at a sentence's start, and inside it."""
    if not word[0].isupper():
        return -np.inf, -np.inf
    return (np.inf, np.inf) if word[1:].isupper() else (-13.0, -9.0)


def _with_names_capped(texts: TokenizedTexts, is_name: np.ndarray) -> TokenizedTexts:
    """The table ignores case, so it takes "WHO" for "who". No name is that common."""
    log_frequency = texts.batch.log_frequency.numpy()
    capped = np.where(is_name, log_frequency.clip(max=_COMMONEST_NAME), log_frequency)
    return replace(texts, batch=replace(texts.batch, log_frequency=torch.from_numpy(capped)))


def _is_in_other_text(keys: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Whether the other text of each token's pair has its key. `np.isin` is many times slower."""
    step = keys.max(initial=0) + 1
    present, wanted = np.sort(sides * step + keys), (sides ^ 1) * step + keys
    is_present: np.ndarray = present.take(present.searchsorted(wanted), mode="clip") == wanted
    return is_present
