"""Showing an Explanation: as text for a terminal, as a page, and as a figure."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar

import jinja2
from rich.cells import cell_len

from hf_cosdisc.io.terminal import text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hf_cosdisc.metric.explanation import Explanation, WordMatch

T = TypeVar("T")

# With more words in a text, a table or a heat map of them all is too large to read.
_MAX_WORDS_LISTED = 30
_COLUMNS = 78
# Each mark's meaning and colour. A terminal gets the mark itself, on the line below the word.
_MARKS = {
    "~": ("weak match", "#fdeeb3"),
    "^": ("poor match", "#fbbf77"),
    "!": ("conflict", "#f58f9a"),
}


@dataclass(frozen=True)
class _Side:
    """One text as it is shown. `words` is empty if they do not count for the score."""

    name: str
    total: str
    text: str
    words: list["WordMatch"]
    power: float

    def cost(self, word: "WordMatch") -> float:
        """The error with which a word of average weight would cost as much as this one does."""
        return float((1 - word.score) * (word.weight * len(self.words)) ** (1 / self.power))

    def mark(self, word: "WordMatch | None") -> str:
        if word and word.flag:
            return "!"
        cost = min(self.cost(word), 1 - word.score) if word else 0
        return "^" if cost >= 0.55 else "~" if cost >= 0.3 else " "

    def characters(self) -> list[tuple[str, "WordMatch | None"]]:
        """Each character of the text, with the word that it is in."""
        word_at = {position: word for word in self.words for position in range(*word.span)}
        return [(character, word_at.get(n)) for n, character in enumerate(self.text)]

    def lines(self) -> Iterator[list[tuple[str, str]]]:
        """The text, wrapped. Each line is a list of (run of text, its mark)."""
        characters = self.characters()
        width = _COLUMNS * len(self.text) // max(1, cell_len(self.text))  # CJK is twice as wide.
        for line in textwrap.wrap(self.text, width, drop_whitespace=False):
            yield _runs([(text, self.mark(word)) for text, word in characters[: len(line)]])
            del characters[: len(line)]

    def table(self, costliest: bool) -> list[list[str]]:
        """A header, and a row for each word, or for the five that cost most."""
        words = sorted(self.words, key=self.cost, reverse=True)[:5] if costliest else self.words
        title = "costs most" if costliest else self.name
        rows = [[title, "best match", "similarity", "score", "weight", "note"]]
        for word in words:
            numbers = f"{word.similarity:.2f}", f"{word.score:.2f}", f"{word.weight:.3f}"
            note = f"{word.flag} conflict" if word.flag else word.note
            rows.append([word.word, word.match, *numbers, note])
        return rows


def as_text(why: "Explanation") -> str:
    parts = []
    for side in _sides(why):
        if _is_long(why):
            lines = [f"{side.name}: {side.total}"]
            for runs in side.lines():
                marks = "".join(mark * cell_len(text) for text, mark in runs).rstrip()
                lines += filter(None, ["".join(text for text, _ in runs).rstrip(), marks])
            parts.append("\n".join(lines))
            parts += [text_table(side.table(costliest=True))] if side.words else []
        elif side.words:
            parts.append(f"{text_table(side.table(costliest=False))}\n{side.total}")
    if _is_long(why):
        parts.append("   ".join(f"{mark * 3} {meaning}" for mark, (meaning, _) in _MARKS.items()))
    return "\n\n".join([*parts, _summary(why)])


def as_html(why: "Explanation") -> str:
    source = files(__package__).joinpath("explanation.html.jinja").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    return str(template.render(summary=_summary(why), sides=_sides(why), marks=_MARKS, runs=_runs))


def as_figure(why: "Explanation") -> "Figure":
    from matplotlib.figure import Figure

    from hf_cosdisc.auditing.figures import LITERAL

    if not _is_long(why):
        row_labels, column_labels = (
            [f"{word.word[:24]}  {word.weight:.2f}" for word in words]
            for words in (why.prediction, why.reference)
        )
        inches = 4 + 0.35 * len(column_labels), 2.5 + 0.35 * len(row_labels)
        figure = Figure(inches, layout="constrained")
        axes = figure.subplots()
        figure.colorbar(axes.imshow(why.scores, "Blues", vmin=0, vmax=1), label="similarity")
        axes.plot(why.scores.argmax(1), range(len(row_labels)), ".", color="darkorange")
        axes.set_xticks(range(len(column_labels)), column_labels, rotation=90, **LITERAL)
        axes.set_yticks(range(len(row_labels)), row_labels, **LITERAL)
        axes.set(xlabel="reference, and weight", ylabel="prediction, and weight")
        axes.set_title(f"precision {why.precision:.3f}, recall {why.recall:.3f}")
        return figure

    lines = [[(line, " ")] for line in textwrap.wrap(_summary(why), _COLUMNS)]
    lines.append([(f" {meaning} ", mark) for mark, (meaning, _) in _MARKS.items()])
    for side in _sides(why):
        lines += [[], [(f"{side.name}: {side.total}", " ")], *side.lines()]
    # A character of the monospaced font, at ten points, is 1/12 inch wide.
    figure = Figure(((_COLUMNS + 6) / 12, (len(lines) + 2) * 0.22))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-3, _COLUMNS + 3), ylim=(len(lines) + 1, -1))
    axes.set_axis_off()
    font: dict[str, Any] = LITERAL | {"family": ["monospace", *LITERAL["family"]], "size": 10}
    for row, runs in enumerate(lines):
        column = 0
        for text, mark in runs:
            if mark in _MARKS:
                axes.barh(row + 0.45, cell_len(text), 0.9, left=column, color=_MARKS[mark][1])
            axes.text(column, row + 0.7, text, **font)
            column += cell_len(text)
    return figure


def _is_long(why: "Explanation") -> bool:
    return max(len(why.prediction), len(why.reference)) > _MAX_WORDS_LISTED


def _sides(why: "Explanation") -> list[_Side]:
    words, total = why.prediction, f"precision {why.precision:.3f}"
    if why.recall_only:
        words, total = [], "its other words cost nothing"
    return [
        _Side("prediction", total, why.texts[0], words, why.power),
        _Side("reference", f"recall {why.recall:.3f}", why.texts[1], why.reference, why.power),
    ]


def _summary(why: "Explanation") -> str:
    sentences = [f"Score {why.score:.3f}."]
    for flag, error in why.conflicts.items():
        effect = f"adds an error of {error:.2f}" if error else "costs nothing under this fit"
        sentences.append(f"A {flag} conflict {effect}.")
    if why.power != 1:
        sentences.append(f"Errors add up with power {why.power:.1f}, so large ones count most.")
    if why.length_exponent != 1:
        sentences.append(f"For the text's length, scores are raised to {why.length_exponent:.2f}.")
    return "\n".join(sentences)


def _runs(characters: list[tuple[str, T]]) -> list[tuple[str, T]]:
    """Neighbouring characters with the same value, joined."""
    groups = groupby(characters, lambda item: item[1])
    return [("".join(character for character, _ in group), value) for value, group in groups]
