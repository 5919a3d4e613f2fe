"""Why one pair scores as it does: which words matched, how well, and at what weight."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.matching import piece_scores
from hf_cosdisc.frequency.words import word_spans
from hf_cosdisc.inputs.batch import text_starts
from hf_cosdisc.inputs.levels import TokenLevel
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.model import CosDisc

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CHARACTERS = 2000
_NO_WORD = "(none)"


@dataclass(frozen=True)
class WordMatch:
    """A word, the word of the other text that it is most like, and what that match counts for."""

    word: str
    match: str
    score: float
    weight: float


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The weights of each side add up to 1, and its weighted scores to precision or recall.

    `scores` has a row for each word of the prediction, and a column for each of the reference.
    Printed, it is two tables.
    """

    prediction: list[WordMatch]
    reference: list[WordMatch]
    scores: np.ndarray

    @property
    def precision(self) -> float:
        return sum(own.score * own.weight for own in self.prediction)

    @property
    def recall(self) -> float:
        return sum(own.score * own.weight for own in self.reference)

    def to_dict(self) -> dict[str, list[dict[str, str | float]]]:
        """Each side's matches, in JSON's types."""
        sides = {"prediction": self.prediction, "reference": self.reference}
        return {name: list(map(asdict, side)) for name, side in sides.items()}

    @for_stdout
    def __repr__(self) -> str:
        return "\n\n".join(
            [
                _table("prediction", self.prediction, f"precision {self.precision:.3f}"),
                _table("reference", self.reference, f"recall {self.recall:.3f}"),
            ]
        )

    def figure(self) -> "Figure":
        """A heat map of the words' scores, with a dot on each row's best."""
        from matplotlib.figure import Figure

        from hf_cosdisc.auditing.figures import LITERAL

        down, across = (
            [f"{own.word[:24]}  {own.weight:.2f}" for own in side]
            for side in (self.prediction, self.reference)
        )
        cell = min(0.35, 30 / max(len(down), len(across)))  # In inches.
        figure = Figure((4 + cell * len(across), 2.5 + cell * len(down)), layout="constrained")
        axes, size = figure.subplots(), min(10, 50 * cell)
        figure.colorbar(axes.imshow(self.scores, "Blues", vmin=0, vmax=1), label="score")
        axes.plot(self.scores.argmax(1), range(len(down)), ".", color="darkorange")
        axes.set_xticks(range(len(across)), across, rotation=90, size=size, **LITERAL)
        axes.set_yticks(range(len(down)), down, size=size, **LITERAL)
        axes.set(xlabel="reference, and weight", ylabel="prediction, and weight")
        axes.set_title(f"precision {self.precision:.3f}, recall {self.recall:.3f}")
        return figure

    def save(self, path: str | Path) -> None:
        """Write the figure as .png, .svg or .pdf."""
        from hf_cosdisc.auditing.figures import save_figure

        save_figure(self.figure(), path)


def explain(model: CosDisc, prediction: str, reference: str) -> Explanation:
    """The matches behind one pair's score at level "tokens", word by word.

    Args:
        model: A model at level "tokens", such as a loaded metric's `model`.
        prediction, reference: Texts of up to 2,000 characters.

    Example:
        >>> tokens = CosDisc.from_pretrained("google-bert/bert-base-uncased", level="tokens")
        >>> print(explain(tokens, "A man is cooking.", "Someone makes dinner."))
    """
    level = model.preprocessor
    if not isinstance(level, TokenLevel):
        raise InputError(f'Words are matched at level "tokens". This model\'s is {model.level!r}.')
    first, second = level.parse_pairs([prediction], [reference], None)
    uses = first + second
    if not all(0 < len(use.text) <= MAX_CHARACTERS for use in uses):
        raise InputError(f"Each text needs from 1 to {MAX_CHARACTERS:,} characters to be shown.")
    read = level.unweighted(uses)
    texts = model.pipeline.embed_tokens(read.weighted(level.parameters.weighting))
    (a, _, unknown_a), (b, _, unknown_b) = (texts.padded(torch.tensor([n])) for n in (0, 1))
    scores = piece_scores(a, b, (unknown_a, unknown_b))[0].clamp(0, 1).cpu().numpy()
    starts = text_starts([level.prompt + use.text for use in uses]) + len(level.prompt)
    sides = []
    for number, use in enumerate(uses):
        own, weights = read.token_uses == number, texts.weights.numpy()
        spans = read.tokens.starts[own] - starts[number], read.tokens.ends[own] - starts[number]
        sides.append(_Side.of(use.text, use.language, *spans, weights[own]))
    one, other = sides
    return Explanation(
        one.matches(other, scores), other.matches(one, scores.T), one.against(other, scores)
    )


@dataclass(frozen=True, eq=False)
class _Side:
    """A text's words and marks, and for each its pieces. Special tokens belong to none."""

    words: list[str]
    pieces: list[list[int]]
    weights: np.ndarray

    @classmethod
    def of(
        cls, text: str, language: str, starts: np.ndarray, ends: np.ndarray, weights: np.ndarray
    ) -> "_Side":
        spans = list(word_spans(text, language))
        grouped: dict[tuple[int, int], list[int]] = {}
        for piece in np.flatnonzero(weights).tolist():
            start, end = int(starts[piece]), int(ends[piece])
            end = max(end, start + 1)  # A piece that is only a space joins the word after it.
            word = next((own for own in spans if own[0] < end and start < own[1]), (start, end))
            grouped.setdefault(word, []).append(piece)
        return cls([text[a:b].strip() for a, b in grouped], list(grouped.values()), weights)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        """A row for each piece as a row for each word."""
        return np.array([np.average(values[own], 0, self.weights[own]) for own in self.pieces])

    def against(self, other: "_Side", scores: np.ndarray) -> np.ndarray:
        return self._mean(np.stack([scores[:, own].max(1) for own in other.pieces], 1))

    def matches(self, other: "_Side", scores: np.ndarray) -> list[WordMatch]:
        by_word, best = self.against(other, scores), self._mean(scores.max(1))
        of_words = [piece for own in other.pieces for piece in own]
        # A word may be more like the start or the end of the other text than like any word of it.
        is_word = self._mean(scores[:, of_words].max(1)) > best / 2
        return [
            WordMatch(
                word,
                other.words[by_word[n].argmax()] if is_word[n] else _NO_WORD,
                float(best[n]),
                float(self.weights[self.pieces[n]].sum()),
            )
            for n, word in enumerate(self.words)
        ]


def _table(side: str, matches: list[WordMatch], total: str) -> str:
    rows = [[own.word, own.match, f"{own.score:.2f}", f"{own.weight:.3f}"] for own in matches]
    return f"{text_table([[side, 'best match', 'score', 'weight'], *rows])}\n{total}"
