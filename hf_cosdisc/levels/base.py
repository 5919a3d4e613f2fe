"""What the levels share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch

from hf_cosdisc.encoding.batch import Batch, RowNames
from hf_cosdisc.encoding.pieces import Pieces, Splitter
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError, RowErrors, as_list, check_rows, excerpt
from hf_cosdisc.formula.parameters import Parameters
from hf_cosdisc.frequency.lexicon import Lexicon
from hf_cosdisc.frequency.words import RowLanguages, row_codes, side_languages

_OTHER_MODEL = "Use a model that knows them, such as FacebookAI/xlm-roberta-base."


@dataclass(frozen=True, eq=False)
class Level:
    """`prompt` goes before each text, and `pools_prompt` says whether it counts as part of it."""

    splitter: Splitter
    parameters: Parameters
    lexicon: Lexicon
    prompt: str = ""
    pools_prompt: bool = True

    has_targets: ClassVar[bool] = False
    # Whether a use has one vector. If not, its pieces are matched.
    is_pooled: ClassVar[bool] = True
    most_alpha: ClassVar[float] = math.inf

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
        half, sizes = len(batch) // 2, batch.sizes
        lacking = set(batch.owners.repeat_interleave(batch.lengths)[batch.unknown > 0].tolist())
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

    def _prompt_pieces(self, pieces: Pieces, starts: np.ndarray, prompt: str) -> np.ndarray:
        """How many pieces of each text, which begins at `starts`, lie within its prompt."""
        if not prompt:
            return np.zeros_like(pieces.lengths)
        is_inside = pieces.ends <= pieces.each(starts) + len(prompt)
        counts = np.bincount(pieces.each(np.arange(len(starts))), is_inside, len(starts))
        if counts.max(initial=0) > self.splitter.room - 2:
            raise InputError(
                f"The prompt leaves no room in the model's {self.splitter.room} pieces."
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
    pieces: Pieces, owners: np.ndarray, counted: np.ndarray, texts: Sequence[str]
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
