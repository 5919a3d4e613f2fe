"""Why one pair scores as it does: which words matched, how well, and what the two disagree on."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import jinja2
import numpy as np
from rich.cells import cell_len

from hf_cosdisc.errors import InputError, check_choice, excerpt
from hf_cosdisc.formula.matching import Penalties, token_scores
from hf_cosdisc.frequency.words import word_spans
from hf_cosdisc.inputs.batch import text_starts
from hf_cosdisc.inputs.facts import conflicts
from hf_cosdisc.inputs.targets import Span, Use
from hf_cosdisc.inputs.token_pairs import TokenPairs
from hf_cosdisc.io.files import replacing
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.model import CosDisc

if TYPE_CHECKING:
    from matplotlib.figure import Figure


MAX_CHARACTERS = 10_000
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
class WordMatch:
    """A word, the word of the other text that it is most like, and what that match counts for."""

    word: str
    match: str
    score: float  # The similarity, after the fit's penalties for single words.
    weight: float
    similarity: float
    note: str  # Which of those penalties applies: "shared", "missing", "name", "number" or none.
    flag: str | None  # The conflict that the word is part of.
    span: Span


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One pair's score, word by word. Printed, it is two tables, or highlighted text if long.

    `prediction` and `reference` list their words, whose weights add up to 1. `conflicts` has the
    error that each flag adds. `precision` or `recall` is this, summed over that side's words, held
    at 0 or more, and raised to `length_exponent`:

        1 − (Σ weight · (1 − score)^power + Σ conflict^power)^(1/power)

    `scores` is the matrix of similarities between the prediction's words and the reference's.
    """

    prediction: list[WordMatch]
    reference: list[WordMatch]
    scores: np.ndarray
    texts: tuple[str, str]  # As the model read them. The words' spans are in these.
    precision: float
    recall: float
    score: float
    power: float
    length_exponent: float
    conflicts: dict[str, float]
    recall_only: bool

    def to_dict(self) -> dict[str, Any]:
        """Everything but `scores`, in JSON's types."""
        return {name: value for name, value in asdict(self).items() if name != "scores"}

    @for_stdout
    def __repr__(self) -> str:
        return _as_text(self)

    def to_html(self) -> str:
        """A page with both texts, in which a word is darker the more it costs."""
        return _as_html(self)

    _repr_html_ = to_html  # For notebooks.

    def figure(self) -> "Figure":
        """A heat map of the words' similarities, or for long texts highlighted text."""
        return _as_figure(self)

    def save(self, path: str | Path) -> None:
        """Write the page as .html, or the figure as .png, .svg or .pdf."""
        from hf_cosdisc.auditing.figures import rendered

        format_ = Path(path).suffix.lower()[1:]
        check_choice("format", format_, ("html", "png", "svg", "pdf"))
        data = self.to_html().encode() if format_ == "html" else rendered(self.figure(), format_)
        with replacing(path) as draft:
            draft.write_bytes(data)


def explain(model: CosDisc, prediction: str, reference: str) -> Explanation:
    """The matches behind one pair's score at level "tokens", word by word.

    Args:
        model: A model at level "tokens", such as a loaded metric's `model`.
        prediction, reference: Texts of up to 10,000 characters.

    Example:
        >>> tokens = CosDisc.from_pretrained("google-bert/bert-base-uncased", level="tokens")
        >>> print(explain(tokens, "A man is cooking.", "Someone makes dinner."))
    """
    if not isinstance(model, CosDisc) or model.level != "tokens":
        raise InputError(
            'explain needs a CosDisc at level "tokens", such as a metric\'s .model. '
            "For a Reranker, call reranker.explain(query, document)."
        )
    for text in prediction, reference:
        if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
            raise InputError(
                f"explain takes texts of up to {MAX_CHARACTERS:,} characters, not {excerpt(text)}."
            )
    level, parameters = model.preprocessor, model.fit.parameters
    [first], [second] = level.parse_pairs([prediction], [reference], None)
    pair = TokenPairs.of(level, [(first, second)])
    weights, evidence = pair.weights(parameters.weighting), pair.evidence
    if not np.bincount(evidence.sides, weights, 2).all():
        raise InputError("A text has no words to match, so the pair scores 0.")

    vectors = model.pipeline.embed_tokens(pair.texts.batch)
    (a, unknown_a, _), (b, unknown_b, _) = map(vectors.padded, pair.rows.T)
    similarities = token_scores(a, b, unknown_a, unknown_b)[0].clamp(0, 1).cpu().numpy()
    best = np.concatenate([similarities.max(1), similarities.max(0)])
    penalties = parameters.penalties or Penalties()
    precision, recall, score = penalties.scores(best, weights, evidence)[:, 0].tolist()

    errors = penalties.errors(best, evidence)
    notes = np.select(
        [evidence.is_shared, evidence.is_number, evidence.is_name, evidence.is_missing],
        ["shared", "number", "name", "missing"],
        "",
    )
    offsets = text_starts([level.prompt + use.text for use in pair.uses]) + len(level.prompt)
    spans = np.stack([pair.texts.tokens.starts, pair.texts.tokens.ends], 1)[pair.tokens]
    sides = []
    for side, row in enumerate(pair.rows[0]):
        in_side, use = evidence.sides == side, pair.uses[row]
        groups = _group_by_word(use, spans[in_side] - offsets[row], weights[in_side])
        sides.append(_Words(use, groups, weights[in_side], errors[in_side], notes[in_side]))
    predicted, expected = sides
    listed = conflicts(predicted.use, expected.use)  # Shown even where the fit ignores them.
    in_prediction = {span: conflict.flag for conflict in listed for span in conflict.prediction}
    in_reference = {span: conflict.flag for conflict in listed for span in conflict.reference}
    return Explanation(
        prediction=predicted.matches(expected, similarities, penalties.power, in_prediction),
        reference=expected.matches(predicted, similarities.T, penalties.power, in_reference),
        scores=predicted.word_similarities(expected, similarities),
        texts=(predicted.use.text, expected.use.text),
        precision=precision,
        recall=recall,
        score=score,
        power=penalties.power,
        length_exponent=float(penalties.length_exponents(weights, evidence)[0]),
        conflicts={conflict.flag: getattr(penalties, conflict.flag) for conflict in listed},
        recall_only=penalties.recall_only,
    )


def _group_by_word(use: Use, token_spans: np.ndarray, weights: np.ndarray) -> dict[Span, list[int]]:
    """The tokens of each word and punctuation mark. Those with no weight are in none."""
    word_at = {n: span for span in word_spans(use.text, use.language) for n in range(*span)}
    groups: dict[Span, list[int]] = {}
    for token in np.flatnonzero(weights).tolist():
        start, end = token_spans[token].clip(0).tolist()
        start += use.text[start : start + 1].isspace()  # A space goes with the word after it.
        end = max(end, start + 1)
        start, end = word_at.get(start, (start, end))[0], word_at.get(end - 1, (start, end))[1]
        tokens = [token]
        if groups and start < next(reversed(groups))[1]:  # It goes on with the word before.
            (start, _), earlier = groups.popitem()
            tokens = [*earlier, token]
        groups[start, end] = tokens
    return groups


@dataclass(frozen=True, eq=False)
class _Words:
    """One text's tokens, grouped by word. The arrays have a value for each token."""

    use: Use
    tokens: dict[Span, list[int]]
    weights: np.ndarray
    errors: np.ndarray
    notes: np.ndarray

    @property
    def words(self) -> list[str]:
        return [self.use.text[start:end].strip() for start, end in self.tokens]

    def by_word(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean of `values` over each word's tokens, along the first axis."""
        groups = self.tokens.values()
        return np.array([np.average(values[word], 0, self.weights[word]) for word in groups])

    def word_similarities(self, other: "_Words", similarities: np.ndarray) -> np.ndarray:
        """(words, other's words) from (tokens, other's tokens)."""
        groups = other.tokens.values()
        return self.by_word(np.stack([similarities[:, word].max(1) for word in groups], 1))

    def matches(
        self, other: "_Words", similarities: np.ndarray, power: float, flags: dict[Span, str]
    ) -> list[WordMatch]:
        closest = self.word_similarities(other, similarities).argmax(1)
        best = self.by_word(similarities.max(1))
        # A word may be more like the other text's special tokens than like any of its words.
        has_match = self.by_word(similarities[:, other.weights > 0].max(1)) > best / 2
        errors = self.by_word(self.errors**power) ** (1 / power)
        words, other_words = self.words, other.words
        return [
            WordMatch(
                word=words[n],
                match=other_words[closest[n]] if has_match[n] else "(none)",
                score=float(1 - errors[n]),
                weight=float(self.weights[tokens].sum()),
                similarity=float(best[n]),
                note=str(self.notes[tokens[-1]]),
                flag=next((flags[a, b] for a, b in flags if a < end and start < b), None),
                span=(start, end),
            )
            for n, ((start, end), tokens) in enumerate(self.tokens.items())
        ]


@dataclass(frozen=True)
class _Side:
    """One text as it is shown. `words` is empty if they do not count for the score."""

    name: str
    total: str
    text: str
    words: list[WordMatch]
    power: float

    def cost(self, word: WordMatch) -> float:
        """The error with which a word of average weight would cost as much as this one does."""
        return float((1 - word.score) * (word.weight * len(self.words)) ** (1 / self.power))

    def mark(self, word: WordMatch | None) -> str:
        if word and word.flag:
            return "!"
        cost = min(self.cost(word), 1 - word.score) if word else 0
        return "^" if cost >= 0.55 else "~" if cost >= 0.3 else " "

    def characters(self) -> list[tuple[str, WordMatch | None]]:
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


def _as_text(why: Explanation) -> str:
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


def _as_html(why: Explanation) -> str:
    source = files(__package__).joinpath("explanation.html.jinja").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    return str(template.render(summary=_summary(why), sides=_sides(why), marks=_MARKS, runs=_runs))


def _as_figure(why: Explanation) -> "Figure":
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


def _is_long(why: Explanation) -> bool:
    return max(len(why.prediction), len(why.reference)) > _MAX_WORDS_LISTED


def _sides(why: Explanation) -> list[_Side]:
    words, total = why.prediction, f"precision {why.precision:.3f}"
    if why.recall_only:
        words, total = [], "its other words cost nothing"
    return [
        _Side("prediction", total, why.texts[0], words, why.power),
        _Side("reference", f"recall {why.recall:.3f}", why.texts[1], why.reference, why.power),
    ]


def _summary(why: Explanation) -> str:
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
