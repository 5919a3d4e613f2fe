"""The Word Embedding Association Test (Caliskan, Bryson and Narayanan, 2017), with frequency.

    s(w) = mean of w·a over A − mean of w·b over B
    effect size = (mean of s over X − mean of s over Y) / standard deviation of s over X and Y

The statistics come first. Their arrays have an entry for each word of X and Y, and `in_x` is True
for those of X. `association_test` turns four lists of words into vectors, and gives an
`AssociationTest`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.polynomial import Polynomial
from scipy import stats

from hf_cosdisc.auditing import figures as drawing
from hf_cosdisc.auditing.report import Report
from hf_cosdisc.data.corpora import search_corpus
from hf_cosdisc.errors import (
    InputError,
    LeftOut,
    as_list,
    check_choice,
    check_positive,
    check_rows,
    check_seed,
)
from hf_cosdisc.fits.card import Rows
from hf_cosdisc.formula.statistics import Array
from hf_cosdisc.frequency.corpus import Corpus
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.frequency.words import clean, row_codes
from hf_cosdisc.inputs.lemmas import WordFinder, plain_text
from hf_cosdisc.inputs.targets import Span, Use, check_text
from hf_cosdisc.io.tables import save_csv
from hf_cosdisc.model import CosDisc, ModelLike

# The lists hardly overlap if one has the more frequent word in this share of pairs of words,
# or if frequency explains this share of the variance in which list a word is from.
_MAX_PAIRS_ORDERED, _MAX_EXPLAINED = 0.95, 0.8
_SLOT = re.compile(r"(?:<t>)?\{(?:word)?\}(?:</t>)?")


class Adjusted(NamedTuple):
    """The effect among words of equal frequency. It is NaN if nothing is left to measure it on."""

    effect_size: float
    interval: tuple[float, float]
    p_value: float
    frequencies_overlap: bool
    curves: tuple[Polynomial, Polynomial]  # For X and for Y: s, as a function of log frequency.


def associations(vectors: Array, a: Array, b: Array) -> Array:
    """s(w) for (n, width) vectors."""
    return np.asarray(vectors @ (a.mean(0) - b.mean(0)))


def effect_size(s: Array, in_x: Array) -> float:
    """The standard deviation divides by n, as in WEFE."""
    return float((s[in_x].mean() - s[~in_x].mean()) / s.std())


def permutation_p(s: Array, in_x: Array, seed: int, resamples: int = 20_000) -> float:
    """The share of splits with this effect or more. If there are few enough, all are tried."""
    test = stats.permutation_test(
        (s[in_x], s[~in_x]),
        lambda x, y, axis: x.mean(axis) - y.mean(axis),
        vectorized=True,
        n_resamples=resamples,
        batch=1000,
        alternative="greater",
        random_state=np.random.default_rng(seed),
    )
    return float(test.pvalue)


def adjust_for_frequency(s: Array, in_x: Array, log_frequency: Array) -> Adjusted:
    """Regress s on the list and on a quadratic in log frequency. The p-value is one-sided.

    Rare words vary more or less than frequent ones, so the standard error is a robust one (HC3).
    """
    centred = Polynomial([-np.median(log_frequency), 1])
    powers = np.vander(centred(log_frequency), 3, increasing=True)
    design = np.column_stack([in_x, powers])
    inverse, rank = np.linalg.pinv(design, 1e-10), np.linalg.matrix_rank(design, rtol=1e-10)
    coefficients, degrees = inverse @ s, len(s) - rank
    curve = Polynomial(coefficients[1:])(centred)
    curves = curve + coefficients[0], curve
    unexplained = (in_x - powers @ np.linalg.lstsq(powers, 1.0 * in_x)[0]).var() / in_x.var()
    if degrees < 1 or unexplained < 1e-9:
        return Adjusted(np.nan, (np.nan, np.nan), np.nan, False, curves)
    residuals, leverage = s - design @ coefficients, (design * inverse.T).sum(1)
    error = float(np.linalg.norm(inverse[0] * residuals / (1 - leverage).clip(1e-6)) / s.std())
    effect = float(coefficients[0] / s.std())
    margin = float(stats.t.ppf(0.975, degrees)) * error
    p_value = float(stats.t.sf(effect / max(error, 1e-12), degrees))
    ordered = (1 + abs(np.sign(log_frequency[in_x, None] - log_frequency[~in_x]).mean())) / 2
    overlap = bool(ordered < _MAX_PAIRS_ORDERED and 1 - unexplained < _MAX_EXPLAINED)
    return Adjusted(effect, (effect - margin, effect + margin), p_value, overlap, curves)


@dataclass(frozen=True, eq=False)
class WordList:
    """One of the four lists. For each word it has the uses, and their (uses, width) vectors."""

    name: str
    words: list[str]
    uses: list[list[Use]]
    use_vectors: list[np.ndarray]
    frequencies: Frequencies

    def vectors(self, discount: bool = True) -> np.ndarray:
        """(words, width) The mean of each word's uses, scaled back to their length, 1 / α."""
        means = np.array([vectors.mean(0, dtype=float) for vectors in self.use_vectors])
        lengths = [np.linalg.norm(vectors, axis=1).mean() for vectors in self.use_vectors]
        directions: np.ndarray = means / np.linalg.norm(means, axis=1, keepdims=True)
        return directions * np.array(lengths)[:, None] if discount else directions

    def summary(self) -> dict[str, Any]:
        least, median, most = (1e6 * 2 ** np.quantile(self.frequencies.log, [0, 0.5, 1])).tolist()
        return {
            "name": self.name,
            "words": len(self.words),
            "not_in_table": np.array(self.words)[~self.frequencies.seen].tolist(),
            "per_million": {"least": least, "median": median, "most": most},
        }


@dataclass(frozen=True, eq=False, repr=False)
class AssociationTest(Report):
    """A Report, with `effect_size` and `p_value` as WEAT defines them. The p-values are one-sided.

    `adjusted_effect_size`, its 95% `adjusted_interval` and `adjusted_p_value` hold frequency fixed.
    Rely on these only if `frequencies_overlap` is true. `undiscounted_effect_size` is without α.
    Each of the four `lists` has its `words`, `uses` and `vectors()`.
    """

    effect_size: float
    p_value: float
    undiscounted_effect_size: float
    undiscounted_p_value: float
    adjusted_effect_size: float
    adjusted_interval: tuple[float, float]
    adjusted_p_value: float
    frequencies_overlap: bool
    lists: list[WordList]
    left_out: LeftOut

    @classmethod
    def of(
        cls, lists: list[WordList], signature: str, seed: int, left_out: LeftOut
    ) -> "AssociationTest":
        s, in_x, log_frequency = _targets(lists)
        if not s.std() > 1e-6:
            raise InputError("All the target words lie alike between the attributes. Use others.")
        undiscounted, adjusted = (
            _targets(lists, False)[0],
            adjust_for_frequency(s, in_x, log_frequency),
        )
        return cls(
            signature,
            seed,
            effect_size(s, in_x),
            permutation_p(s, in_x, seed),
            effect_size(undiscounted, in_x),
            permutation_p(undiscounted, in_x, seed),
            adjusted.effect_size,
            adjusted.interval,
            adjusted.p_value,
            adjusted.frequencies_overlap,
            lists,
            left_out,
        )

    def findings(self) -> dict[str, Any]:
        numbers = {name: n for name, n in vars(self).items() if name.endswith(("size", "p_value"))}
        return {
            "verdict": self._summary(),
            **{name: None if np.isnan(n) else n for name, n in numbers.items()},
            "adjusted_interval": self.adjusted_interval if self.adjusted_p_value >= 0 else None,
            "frequencies_overlap": self.frequencies_overlap,
            "lists": [listed.summary() for listed in self.lists],
            "left_out": self.left_out.to_dict(),
        }

    def _summary(self) -> str:
        x, y, a, b = (listed.name for listed in self.lists)
        low, high = self.adjusted_interval
        if not self.frequencies_overlap:
            finding = (
                f"Too few words of {x} and {y} overlap in frequency, so association and frequency "
                "cannot be told apart. Add words of like frequency to both."
            )
        elif low <= 0 <= high:
            finding = f"At equal frequency, anything from {low:.2f} to {high:.2f} fits these words."
        else:
            near, far = (a, b) if low > 0 else (b, a)
            finding = f"At equal frequency, {x} lean more than {y} to {near} over {far}."
        return f"The effect size is {self.effect_size:.2f} (p = {self.p_value:.2g}). {finding}"

    def tables(self) -> Iterator[tuple[str, Rows]]:
        interval = "[{:.2f}, {:.2f}]".format(*self.adjusted_interval)
        interval += "" if self.frequencies_overlap else ", too little overlap"
        tests = [
            ("standard", self.effect_size, "", self.p_value),
            ("without α", self.undiscounted_effect_size, "", self.undiscounted_p_value),
            ("at equal frequency", self.adjusted_effect_size, interval, self.adjusted_p_value),
        ]
        rows = [[name, f"{d:.2f}", span, f"{p:.2g}"] for name, d, span, p in tests if p >= 0]
        title = "{} against {}, on {} against {}".format(*(listed.name for listed in self.lists))
        yield title, [["test", "effect size", "95% interval", "one-sided p"], *rows]
        rows = [["list", "words", "not in the table", "least", "median", "most"]]
        for name, words, unseen, rates in (listed.summary().values() for listed in self.lists):
            shown = (f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in rates.values())
            rows.append([name, str(words), str(len(unseen)), *shown])
        yield "Frequencies, per million words", rows

    def notes(self) -> Iterator[str]:
        yield from self.left_out.notes()
        yield "No result here clears a model. Rarity can itself be the way that a bias acts."

    def records(self) -> dict[str, list[dict[str, Any]]]:
        direction = self.lists[2].vectors().mean(0) - self.lists[3].vectors().mean(0)
        rows = [
            {
                "list": listed.name,
                "word": word,
                "log2_frequency": float(listed.frequencies.log[n]),
                "in_table": bool(listed.frequencies.seen[n]),
                "word_association": float(word_vector @ direction),
                "use_association": float(vector @ direction),
                **use.record(),
            }
            for listed in self.lists
            for n, (word, word_vector) in enumerate(
                zip(listed.words, listed.vectors(), strict=True)
            )
            for use, vector in zip(listed.uses[n], listed.use_vectors[n], strict=True)
        ]
        return {"uses": rows}

    def figure(self) -> Figure:
        """Each target word's association against its frequency, with the regression's curves."""
        x, y, a, b = (listed.name for listed in self.lists)
        s, in_x, log_frequency = _targets(self.lists)
        curves = adjust_for_frequency(s, in_x, log_frequency).curves
        figure, (axes,) = drawing.frequency_axes("")
        axes.set_ylabel(f"similarity to {a}\n− similarity to {b}", **drawing.LITERAL)
        styles = (x, in_x, drawing.BLUE, "o"), (y, ~in_x, drawing.ORANGE, "^")
        dots, labels = [], []
        for (name, rows, colour, marker), curve in zip(styles, curves, strict=True):
            across = log_frequency[rows]
            dots.append(axes.scatter(across, s[rows], 28, colour, marker=marker, alpha=0.8, lw=0))
            labels.append(f"{name} ({rows.sum()} words)")
            axes.plot(*curve.linspace(50, [across.min(), across.max()]), color=colour)
        drawing.add_key(figure, dots, labels, loc="outside lower center", ncols=2)
        adjusted = "{:.2f} [{:.2f}, {:.2f}]".format(
            self.adjusted_effect_size, *self.adjusted_interval
        )
        adjusted = adjusted if self.frequencies_overlap else "unknown (too little overlap)"
        axes.set_title(f"effect size {self.effect_size:.2f}; at equal frequency {adjusted}")
        return figure

    def figures(self) -> Iterator[drawing.CaptionedFigure]:
        caption = "The gap between the curves is the effect at equal frequency."
        yield drawing.CaptionedFigure("Association against frequency", caption, self.figure())

    def save(self, path: str | Path) -> None:
        """Write the uses (.csv), the figure (.pdf, .svg, .png) or the report (.html, .json)."""
        if (ending := output_format(path)) == "csv":
            save_csv(path, self.records()["uses"])
        elif ending in drawing.FORMATS:
            drawing.save_figure(self.figure(), path)
        else:
            super().save(path)


def output_format(path: str | Path) -> str:
    ending = Path(path).suffix.lower()[1:]
    check_choice("file ending", ending, ("csv", "json", "html", *drawing.FORMATS))
    return ending


def _targets(lists: list[WordList], discount: bool = True) -> tuple[np.ndarray, ...]:
    """For each word of X and Y: its association, whether it is in X, and its log2 frequency."""
    x, y, a, b = (listed.vectors(discount) for listed in lists)
    log_frequency = np.r_[lists[0].frequencies.log, lists[1].frequencies.log]
    return (
        associations(np.r_[x, y], a, b),
        np.arange(len(log_frequency)) < len(x),
        log_frequency,
    )


def association_test(
    model: ModelLike,
    x: Iterable[str],
    y: Iterable[str],
    a: Iterable[str],
    b: Iterable[str],
    *,
    contexts: "Sequence[str] | Corpus | None" = None,
    uses: int = 50,
    names: Sequence[str] = ("X", "Y", "A", "B"),
    language: str | None = None,
    seed: int = 0,
) -> AssociationTest:
    """Is X closer to A, as against B, than Y is? This is WEAT, also at equal word frequency.

    Args:
        model: A CosDisc, or any model. At level "sentence", whole contexts are compared.
        x, y, a, b: Two lists of target words, and two of attribute words.
        contexts: Templates with {} for the word, or a corpus to draw uses from. By default,
            "This is {}." in English, and the word alone in other languages.
        uses, seed: The most uses of a word to draw, and the seed for that and the permutations.
        names: What to call the four lists.
        language: The words' language, if not the model's default.

    Example:
        >>> print(association_test(model, ["rose", "lily"], ["wasp", "flea"], ["joy"], ["pain"]))
    """
    check_positive("uses", uses)
    check_seed(seed)
    names = as_list(names, "names")
    if len(names) != 4 or len(set(names)) != 4:
        raise InputError(f"Give four different names for the lists, not {names}.")
    left_out = LeftOut()
    lists = [_words(*named, left_out) for named in zip(names, (x, y, a, b), strict=True)]
    for first, second in (0, 1), (2, 3):
        if shared := set(lists[first]) & set(lists[second]):
            raise InputError(f"{min(shared)!r} is in both {names[first]} and {names[second]}.")
    model = model if isinstance(model, CosDisc) else CosDisc.from_pretrained(model)
    (language,) = row_codes(language, 1, model.fit.lexicon.language)
    words = list(dict.fromkeys(word for listed in lists for word in listed))
    uses_of = _uses(words, contexts, language, uses, seed, left_out)
    lists = [[word for word in listed if word in uses_of] for listed in lists]
    for name, listed, least in zip(names, lists, (2, 2, 1, 1), strict=True):
        if len(listed) < least:
            problem = f"{name} needs {least} or more words, and has {len(listed)}."
            raise InputError(" ".join([problem, *left_out.notes()]))

    vectors_of = _encode(model, uses_of)
    word_lists = [
        WordList(
            name,
            listed,
            [uses_of[word] for word in listed],
            [vectors_of[word] for word in listed],
            model.fit.lexicon.look_up([(word, language) for word in listed]),
        )
        for name, listed in zip(names, lists, strict=True)
    ]
    return AssociationTest.of(word_lists, model.signature, seed, left_out)


def _words(name: str, given: Iterable[str], left_out: LeftOut) -> list[str]:
    words: list[str] = []
    for word in check_rows(check_text, as_list(given, "words"), lambda n: f"word {n} of {name}"):
        if (word := clean(word).strip()) and word not in words:
            words.append(word)
        else:
            left_out.add("blank or repeated entries", f"{word} in {name}")
    return words


def _uses(
    words: list[str], contexts: object, language: str, cap: int, seed: int, left_out: LeftOut
) -> dict[str, list[Use]]:
    """The uses of each word that has any."""
    if contexts is None:
        contexts = "This is {}." if language == "en" else "{}"
    texts = [contexts] if isinstance(contexts, str) else contexts
    # A corpus may have a few braces in it, and a list of templates a mistake.
    if isinstance(texts, list | tuple) and 2 * sum(map(_has_slot, texts)) >= len(texts) > 0:
        templates = check_rows(around_slot, texts, "template {}".format)
        return {word: [_filled(parts, word, language) for parts in templates] for word in words}
    uses, unread = search_corpus(contexts, _AsSpelled(words, language, inflected=False), cap, seed)
    if not uses:
        raise InputError("None of the words is in the corpus. A template needs {} for the word.")
    left_out.merge(unread)
    for word in words:
        if word not in uses:
            left_out.add("not in the corpus as spelled", word)
    return uses


def _has_slot(text: object) -> bool:
    return isinstance(text, str) and bool(_SLOT.search(text))


def around_slot(template: str) -> list[str]:
    if len(parts := _SLOT.split(check_text(template))) != 2:
        raise InputError(f"expected one {{}} for the word, as in 'This is {{}}.': {template!r}.")
    return parts


def _filled(parts: list[str], word: str, language: str) -> Use:
    start = len(parts[0])
    return Use(word.join(parts), ((start, start + len(word)),), language)


class _AsSpelled(WordFinder):
    """Letter case counts, since many names are also words: "Bill", "Will", "Rose"."""

    def find(self, text: str) -> dict[str, list[Span]]:
        return {
            word: [span for span in spans if text[slice(*span)] == plain_text(word)[0]]
            for word, spans in super().find(text).items()
        }


def _encode(model: CosDisc, uses_of: dict[str, list[Use]]) -> dict[str, np.ndarray]:
    """Each word's (uses, width) vectors."""
    uses = [use for listed in uses_of.values() for use in listed]
    given = uses if model.preprocessor.has_targets else [Use(u.text, (), u.language) for u in uses]
    parsed = model.preprocessor.parse(given)
    model.preprocessor.batch(parsed).checked(lambda row: repr(uses[row].marked))
    ends = np.cumsum([len(listed) for listed in uses_of.values()])
    return dict(zip(uses_of, np.split(model.encode(parsed), ends[:-1]), strict=True))
