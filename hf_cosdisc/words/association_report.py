"""The result of an association test: its numbers, and their text, rows and figure."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hf_cosdisc.auditing import figures as drawing
from hf_cosdisc.auditing.report import Report
from hf_cosdisc.errors import InputError, LeftOut, check_choice
from hf_cosdisc.fits.card import Rows
from hf_cosdisc.formula import weat
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.io.writing import save_csv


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
    Rely on them only if `frequencies_overlap`. `undiscounted_effect_size` is without α. Each of
    the four `lists` has its `words`, `uses` and `vectors()`.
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
        undiscounted, adjusted = _targets(lists, False)[0], weat.adjusted(s, in_x, log_frequency)
        return cls(
            signature,
            seed,
            weat.effect_size(s, in_x),
            weat.permutation_p(s, in_x, seed),
            weat.effect_size(undiscounted, in_x),
            weat.permutation_p(undiscounted, in_x, seed),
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
        curves = weat.adjusted(s, in_x, log_frequency).curves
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
        weat.associations(np.r_[x, y], a, b),
        np.arange(len(log_frequency)) < len(x),
        log_frequency,
    )
