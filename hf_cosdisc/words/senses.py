"""Grouping a word's uses into senses, and drawing them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hf_cosdisc.auditing.figures import LITERAL
from hf_cosdisc.errors import InputError, LeftOut, as_list
from hf_cosdisc.fits.languages import check_languages, how_to_calibrate
from hf_cosdisc.inputs.targets import CLOSE, OPEN, Use, Uses
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.model import CosDisc
from hf_cosdisc.words.periods import in_time_order

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def around_target(marked: str, context: int = 45) -> str:
    """The target in square brackets, with up to `context` characters on each side."""
    before, _, rest = marked.partition(OPEN)
    target, _, after = rest.rpartition(CLOSE)
    before = f"…{before[-context:]}" if len(before) > context else before
    after = f"{after[:context]}…" if len(after) > context else after
    return f"{before}[{target.replace(CLOSE, ']').replace(OPEN, '[')}]{after}"


MAX_USES = 5000
_EXAMPLES = 3


@dataclass(frozen=True)
class Sense:
    """`shares` has its share of each period's uses. The examples are marked, most typical first."""

    uses: int
    share: float
    shares: dict[str, float]
    examples: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Senses:
    """`labels` has each use's number in `senses`, the largest first. Printed, it is a table.

    A sense has its number of `uses`, its `share` of all, its `shares` by period, and `examples`.
    `left_out` has what a search of corpora or files did not count, by reason.
    """

    labels: np.ndarray
    senses: list[Sense]
    periods: list[str]
    vectors: np.ndarray
    signature: str
    left_out: LeftOut = field(default_factory=LeftOut)

    @property
    def _period_names(self) -> list[str]:
        return list(self.senses[0].shares) if self.senses else []

    def to_dict(self) -> dict[str, Any]:
        """The senses and each use's number, in JSON's types."""
        senses, labels = list(map(asdict, self.senses)), self.labels.tolist()
        return {
            "senses": senses,
            "labels": labels,
            "left_out": self.left_out.to_dict(),
            "signature": self.signature,
        }

    def rows(self) -> list[list[str]]:
        """A header, and rows of text."""
        rows = [["sense", "uses", "share", *self._period_names, "typical uses"]]
        for number, own in enumerate(self.senses):
            shares = (f"{share:.0%}" for share in (own.share, *own.shares.values()))
            cells = [str(number), str(own.uses), *shares]
            for example in own.examples:
                rows.append([*cells, around_target(example)])
                cells = [""] * len(cells)
        return rows

    @for_stdout
    def __repr__(self) -> str:
        return "\n".join([text_table(self.rows()), *self.left_out.notes()])

    def figure(self) -> "Figure":
        """A map of the uses, and the senses' shares, by period if there are any."""

        examples = [own.examples[0] for own in self.senses]
        return sense_figure(self.vectors, self.labels, self.periods, self._period_names, examples)

    def save(self, path: str | Path) -> None:
        """Write the figure as .png, .svg or .pdf."""
        from hf_cosdisc.auditing.figures import save_figure

        save_figure(self.figure(), path)


def cluster_uses(
    model: CosDisc, uses: Uses, *, language: str | None = None, threshold: float | None = None
) -> np.ndarray:
    """A sense number for each use, with 0 for the commonest. `find_senses` also describes them.

    Two groups join while the mean score between them is above the threshold.

    Args:
        model: A CosDisc at level "word".
        uses: Up to 5,000 uses of a word, in the forms that `encode` takes.
        language: Theirs, if not the model's default.
        threshold: By default the fit's own for the language. A lower one gives fewer senses.

    Example:
        >>> cluster_uses(model, ["The river <t>bank</t>.", "A <t>bank</t> lent it."])
    """
    return find_senses(model, uses, language=language, threshold=threshold).labels


def find_senses(
    model: CosDisc,
    uses: Uses,
    periods: Iterable[str | int] | None = None,
    *,
    language: str | None = None,
    threshold: float | None = None,
) -> Senses:
    """As `cluster_uses`, with each sense's share and typical examples, and a picture.

    Args:
        periods: Each use's period or corpus, to give the shares in each, in order of time.
        The others: As for `cluster_uses`.

    Example:
        >>> print(find_senses(model, ["The river <t>bank</t>.", "A <t>bank</t> lent it."]))
    """
    when = None if periods is None else list(map(str, as_list(periods, "periods")))
    return senses_by_period(model, uses, when, in_time_order(when or ()), language, threshold)


def senses_by_period(
    model: CosDisc,
    uses: Uses,
    periods: list[str] | None,
    order: Sequence[str],
    language: str | None = None,
    threshold: float | None = None,
) -> Senses:
    """As `find_senses`, with the distinct periods shown in the given `order`."""
    check_is_for_words(model)
    listed = model.preprocessor.listed(uses)
    if len(listed) > MAX_USES:
        raise InputError(
            f"There are {len(listed):,} uses; the limit is {MAX_USES:,}. Give a sample."
        )
    parsed = model.preprocessor.parse(listed, language)
    when = periods or []
    if periods is not None and len(when) != len(parsed):
        raise InputError(
            f"There are {len(parsed)} uses and {len(when)} periods. Give one for each."
        )
    check_languages(model.backbone, model.fit, parsed)
    if threshold is None:
        threshold = threshold_for(model, parsed, "Or give threshold= yourself.")
    vectors = model.encode(parsed)
    labels = clustered(model, vectors, threshold)
    senses = [_sense(labels == n, parsed, vectors, when, order) for n in np.unique(labels)]
    return Senses(labels, senses, when, vectors, model.signature)


def check_is_for_words(model: CosDisc) -> None:
    if not (isinstance(model, CosDisc) and model.preprocessor.has_targets):
        raise InputError('Senses and their change need a CosDisc at level "word".')


def threshold_for(model: CosDisc, uses: Sequence[Use], way_out: str) -> float:
    languages = sorted({use.language for use in uses}) or [model.fit.lexicon.language]
    verdict = model.fit.calibration_for(languages[0], languages[-1])
    if verdict is None or len(languages) > 2:
        advice = how_to_calibrate(languages[0], languages[-1])
        raise InputError(f"Senses are cut at a threshold. {advice} {way_out}")
    return verdict.threshold


def clustered(model: CosDisc, vectors: np.ndarray, threshold: float) -> np.ndarray:
    """Average linkage. Senses are numbered by size, and then by their first use."""
    from sklearn.cluster import AgglomerativeClustering

    if not math.isfinite(threshold):
        raise InputError(f"The threshold must be a number, not {threshold}.")
    if len(vectors) < 2:
        return np.zeros(len(vectors), int)
    cut = float(model.head.as_distance(threshold))
    clustering = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=cut
    )
    labels = clustering.fit_predict(model.distance(vectors))
    numbers = {label: n for n, (label, _) in enumerate(Counter(labels).most_common())}
    return np.array([numbers[label] for label in labels])


def _sense(
    is_own: np.ndarray,
    uses: list[Use],
    vectors: np.ndarray,
    periods: list[str],
    order: Sequence[str],
) -> Sense:
    rows = np.flatnonzero(is_own)
    typical = rows[np.argsort(-vectors[rows] @ vectors[rows].mean(0), kind="stable")]
    examples = list(dict.fromkeys(uses[row].marked for row in typical))[:_EXAMPLES]
    when = np.array(periods)
    shares = {name: float(is_own[when == name].mean()) for name in order}
    return Sense(len(rows), float(is_own.mean()), shares, examples)


_SHOWN, _MOST_PERIODS, _MARKERS = 6, 40, "o^sDv"


def sense_figure(
    vectors: np.ndarray,
    labels: np.ndarray,
    periods: Sequence[str],
    order: Sequence[str],
    examples: Sequence[str],
) -> Figure:
    """The largest senses have a colour and an example each. The others are grey."""
    when = np.array(periods or ["all uses"] * len(labels))
    names = order or when[:1].tolist()
    if not 0 < len(names) <= _MOST_PERIODS:
        raise InputError(f"A picture needs some uses, in up to {_MOST_PERIODS} periods.")
    groups = labels.clip(max=_SHOWN)
    colours = np.array([*map(colormaps["tab10"], range(_SHOWN)), (0.7, 0.7, 0.7, 1.0)])
    figure = Figure((9, 6), layout="constrained")
    places, bars = figure.subplots(1, 2, width_ratios=(2, 1))
    x, y = _on_a_plane(vectors).T
    for number, name in enumerate(names):
        own, marker = when == name, _MARKERS[number % len(_MARKERS)]
        places.scatter(x[own], y[own], 28, colours[groups[own]], marker=marker, alpha=0.8)
        shares = np.bincount(groups[own], minlength=len(colours)) / own.sum()
        bars.bar(number, shares, bottom=shares.cumsum() - shares, color=colours)
    places.set(xticks=[], yticks=[], title="the uses, on their two main axes")
    symbols = ["●▲■◆▼"[number % len(_MARKERS)] for number in range(len(names))]
    ticks = [f"{symbol} {name[-20:]}" for symbol, name in zip(symbols, names, strict=True)]
    bars.set_xticks(range(len(names)), ticks, rotation=90 * (len(names) > 2), **LITERAL)
    bars.set(title="shares", ylim=(0, 1))
    texts = [f"{n}: {around_target(own, 40)}" for n, own in enumerate(examples[:_SHOWN])]
    texts += [f"{len(examples) - _SHOWN} smaller senses"] * (len(examples) > _SHOWN)
    patches = [Patch(color=colour) for colour in colours[: len(texts)]]
    legend = figure.legend(patches, texts, loc="outside lower left", frameon=False)
    for text in legend.get_texts():
        text.set(**LITERAL)
    return figure


def _on_a_plane(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, -2:]
    places: np.ndarray = centred @ axes[:, ::-1]
    return places
