"""Why one pair scores as it does: which words matched, how well, and at what weight."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.matching import token_scores
from hf_cosdisc.frequency.words import word_spans
from hf_cosdisc.inputs.batch import text_starts
from hf_cosdisc.inputs.levels import TokenLevel
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.inputs.token_pairs import TokenPairs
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
        return sum(match.score * match.weight for match in self.prediction)

    @property
    def recall(self) -> float:
        return sum(match.score * match.weight for match in self.reference)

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

        row_labels, column_labels = (
            [f"{match.word[:24]}  {match.weight:.2f}" for match in side]
            for side in (self.prediction, self.reference)
        )
        cell = min(0.35, 30 / max(len(row_labels), len(column_labels)))  # In inches.
        figure = Figure(
            (4 + cell * len(column_labels), 2.5 + cell * len(row_labels)), layout="constrained"
        )
        axes, size = figure.subplots(), min(10, 50 * cell)
        figure.colorbar(axes.imshow(self.scores, "Blues", vmin=0, vmax=1), label="score")
        axes.plot(self.scores.argmax(1), range(len(row_labels)), ".", color="darkorange")
        axes.set_xticks(range(len(column_labels)), column_labels, rotation=90, size=size, **LITERAL)
        axes.set_yticks(range(len(row_labels)), row_labels, size=size, **LITERAL)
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
    predictions, references = level.parse_pairs([prediction], [reference], None)
    uses = predictions + references
    if not all(0 < len(use.text) <= MAX_CHARACTERS for use in uses):
        raise InputError(f"Each text needs from 1 to {MAX_CHARACTERS:,} characters to be shown.")
    pairs = TokenPairs.of(level, [(uses[0], uses[1])])
    read, uses = pairs.texts, pairs.uses
    texts = model.pipeline.embed_tokens(read.weighted(level.parameters.weighting))
    (a, unknown_a, _), (b, unknown_b, _) = map(texts.padded, torch.tensor(pairs.rows).T)
    scores = token_scores(a, b, unknown_a, unknown_b)[0].clamp(0, 1).cpu().numpy()
    offsets = text_starts([level.prompt + use.text for use in uses]) + len(level.prompt)
    spans = np.stack([read.tokens.starts, read.tokens.ends], 1)
    sides = []
    for number in pairs.rows[0]:
        use = uses[number]
        in_text = read.token_uses == number
        weights = texts.weights.numpy()[in_text]
        sides.append(_Words.of(use, spans[in_text] - offsets[number], weights))
    predicted, expected = sides
    return Explanation(
        predicted.matches(expected, scores),
        expected.matches(predicted, scores.T),
        predicted.word_scores(expected, scores),
    )


@dataclass(frozen=True, eq=False)
class _Words:
    """A text's words and punctuation marks, the numbers of each one's tokens, and their weights."""

    words: list[str]
    tokens: list[list[int]]
    weights: np.ndarray

    @classmethod
    def of(cls, use: Use, token_spans: np.ndarray, weights: np.ndarray) -> "_Words":
        """Group the tokens by word. Those with no weight, such as special tokens, are in none."""
        spans = list(word_spans(use.text, use.language))
        groups: dict[tuple[int, int], list[int]] = {}
        for token in np.flatnonzero(weights).tolist():
            start, end = token_spans[token].tolist()
            end = max(end, start + 1)  # A token that is only a space joins the word after it.
            overlapping = (span for span in spans if span[0] < end and start < span[1])
            groups.setdefault(next(overlapping, (start, end)), []).append(token)
        words = [use.text[start:end].strip() for start, end in groups]
        return cls(words, list(groups.values()), weights)

    def by_word(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean of `values` over each word's tokens, along the first axis."""
        return np.array([np.average(values[word], 0, self.weights[word]) for word in self.tokens])

    def word_scores(self, other: "_Words", scores: np.ndarray) -> np.ndarray:
        """(words, other's words) scores from (tokens, other's tokens) scores."""
        return self.by_word(np.stack([scores[:, word].max(1) for word in other.tokens], 1))

    def matches(self, other: "_Words", scores: np.ndarray) -> list[WordMatch]:
        closest, best = self.word_scores(other, scores).argmax(1), self.by_word(scores.max(1))
        # A word may be more like the other text's special tokens than like any of its words.
        has_match = self.by_word(scores[:, np.concatenate(other.tokens)].max(1)) > best / 2
        return [
            WordMatch(
                word,
                other.words[closest[n]] if has_match[n] else _NO_WORD,
                float(best[n]),
                float(self.weights[self.tokens[n]].sum()),
            )
            for n, word in enumerate(self.words)
        ]


def _table(side: str, matches: list[WordMatch], total: str) -> str:
    rows = [[side, "best match", "score", "weight"]]
    rows += [[row.word, row.match, f"{row.score:.2f}", f"{row.weight:.3f}"] for row in matches]
    return f"{text_table(rows)}\n{total}"
