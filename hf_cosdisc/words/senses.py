"""Grouping a word's uses into senses."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_cosdisc.errors import InputError, LeftOut, as_list, check_choice, check_rows
from hf_cosdisc.fits.languages import check_languages, how_to_calibrate
from hf_cosdisc.formula.calibration import Calibration, relative_length
from hf_cosdisc.inputs.targets import CLOSE, OPEN, Use, Uses
from hf_cosdisc.io.tables import save_csv
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.model import CosDisc
from hf_cosdisc.words.dates import Bins
from hf_cosdisc.words.periods import MAX_USES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
    """`senses` lists the senses, largest first, and `labels` has each use's index in that list.

    A sense has its number of `uses`, its `share` of all, its `shares` by period, and `examples`.
    `left_out` has what a search of corpora or files did not count, by reason. Printed, the result
    is a table.
    """

    labels: np.ndarray
    senses: list[Sense]
    periods: list[str]
    vectors: np.ndarray
    signature: str
    uses: list[Use]
    left_out: LeftOut = field(default_factory=LeftOut)

    @property
    def period_names(self) -> list[str]:
        """The distinct periods, earliest first."""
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
        rows = [["sense", "uses", "share", *self.period_names, "typical uses"]]
        for number, sense in enumerate(self.senses):
            shares = (f"{share:.0%}" for share in (sense.share, *sense.shares.values()))
            cells = [str(number), str(sense.uses), *shares]
            for example in sense.examples:
                rows.append([*cells, around_target(example)])
                cells = [""] * len(cells)
        return rows

    @for_stdout
    def __repr__(self) -> str:
        return "\n".join([text_table(self.rows()), *self.left_out.notes()])

    def records(self) -> list[dict[str, Any]]:
        """A row for each use: its `sense`, `period`, `file` and `line`, and the marked `use`."""
        periods = self.periods or [""] * len(self.uses)
        rows = zip(self.labels.tolist(), periods, self.uses, strict=True)
        return [{"sense": label, "period": period} | use.record() for label, period, use in rows]

    def figure(self) -> "Figure":
        """A map of the uses, and the senses' counts and shares, by period if there are any."""
        from hf_cosdisc.words.figures import senses_figure

        return senses_figure(self)

    def save(self, path: str | Path) -> None:
        """Write the figure as .pdf, .svg or .png, or the `records` as .csv."""
        save_result(self.records, self.figure, path)


def output_format(path: str | Path) -> str:
    format_ = Path(path).suffix.lower()[1:]
    check_choice("output format", format_, ("csv", "pdf", "svg", "png"))
    return format_


def save_result(
    records: Callable[[], list[dict[str, Any]]], figure: "Callable[[], Figure]", path: str | Path
) -> None:
    if output_format(path) == "csv":
        save_csv(path, records())
    else:
        from hf_cosdisc.auditing.figures import save_figure

        save_figure(figure(), path)


def cluster_uses(
    model: CosDisc, uses: Uses, *, language: str | None = None, threshold: float | None = None
) -> np.ndarray:
    """A sense number for each use, with 0 for the commonest. `find_senses` also describes them.

    This is average-linkage clustering: two clusters merge while their mean score is above the
    threshold.

    Args:
        model: A CosDisc at level "word".
        uses: Up to 5,000 uses of a word, in the forms that `encode` takes.
        language: Theirs, if not the model's default.
        threshold: By default the one that `compare` has for each pair. A lower one gives
            fewer senses.

    Example:
        >>> cluster_uses(model, ["The river <t>bank</t>.", "A <t>bank</t> lent it."])
    """
    return find_senses(model, uses, language=language, threshold=threshold).labels


def find_senses(
    model: CosDisc,
    uses: Uses,
    periods: Iterable[object] | None = None,
    *,
    bin_width: int | str | None = None,
    language: str | None = None,
    threshold: float | None = None,
) -> Senses:
    """As `cluster_uses`, with each sense's share and typical examples, and a picture.

    Args:
        periods: Each use's period, corpus or date, to give the shares in each, in order of time.
        bin_width: Puts dates into bins: a number of years, or a text such as "6 months".
        The others: As for `cluster_uses`.

    Example:
        >>> print(find_senses(model, ["The river <t>bank</t>.", "A <t>bank</t> lent it."]))
    """
    bins = Bins(bin_width)
    if periods is None and bin_width is not None:
        raise InputError("A bin width needs each use's date, as periods=.")
    names = None
    if periods is not None:
        names = check_rows(bins.period, as_list(periods, "periods"), "period {}".format)
    order = bins.in_order(filter(None, names or ()))
    return senses_by_period(model, uses, names, order, language, threshold)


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
    if periods is not None and len(periods) != len(parsed):
        raise InputError(
            f"There are {len(parsed)} uses and {len(periods)} periods. Give one for each."
        )
    check_languages(model.backbone, model.fit, parsed)
    shifts = None
    if threshold is None:
        calibration = sense_calibration(model, parsed, "Or give threshold= yourself.")
        threshold, shifts = calibration.threshold, threshold_shifts(calibration, parsed)
    vectors = model.encode(parsed)
    labels = sense_labels(model, vectors, threshold, shifts)
    in_period = {name: np.array(periods) == name for name in order}
    senses = [_sense(labels == label, parsed, vectors, in_period) for label in np.unique(labels)]
    return Senses(labels, senses, periods or [], vectors, model.signature, parsed)


def check_is_for_words(model: CosDisc) -> None:
    if not (isinstance(model, CosDisc) and model.preprocessor.has_targets):
        raise InputError('Senses and their change need a CosDisc at level "word".')


def sense_calibration(model: CosDisc, uses: Sequence[Use], alternative: str) -> Calibration:
    """The fit's calibration for the uses' languages. With none, the error adds `alternative`."""
    languages = sorted({use.language for use in uses}) or [model.fit.lexicon.language]
    calibration = model.fit.calibration_for(languages[0], languages[-1])
    if calibration is None or len(languages) > 2:
        advice = how_to_calibrate(languages[0], languages[-1])
        raise InputError(f"Telling senses apart needs a threshold. {advice} {alternative}")
    return calibration


def threshold_shifts(calibration: Calibration, uses: Sequence[Use]) -> np.ndarray:
    """(n, n) What `compare` adds to each pair's threshold, for its length and word forms."""
    lengths = np.array([relative_length(use.text) for use in uses])
    forms = np.unique([use.target.casefold() for use in uses], return_inverse=True)[1]
    return np.asarray(
        calibration.shift(np.minimum.outer(lengths, lengths), forms[:, None] == forms)
    )


def sense_labels(
    model: CosDisc, vectors: np.ndarray, threshold: float, shifts: np.ndarray | None = None
) -> np.ndarray:
    """Each vector's cluster by average linkage, numbered by size and then by first use."""
    from sklearn.cluster import AgglomerativeClustering

    if not math.isfinite(threshold):
        raise InputError(f"The threshold must be a number, not {threshold}.")
    if len(vectors) < 2:
        return np.zeros(len(vectors), int)
    max_distance = float(model.head.as_distance(threshold))
    clustering = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=max_distance
    )
    scores = (vectors @ vectors.T).astype(float) - (0 if shifts is None else shifts)
    clusters = clustering.fit_predict(model.head.as_distance(scores))
    rank_of = {cluster: rank for rank, (cluster, _) in enumerate(Counter(clusters).most_common())}
    return np.array([rank_of[cluster] for cluster in clusters])


def around_target(marked: str, context: int = 45) -> str:
    """The target in square brackets, with up to `context` characters on each side."""
    before, _, rest = marked.partition(OPEN)
    target, _, after = rest.rpartition(CLOSE)
    before = f"…{before[-context:]}" if len(before) > context else before
    after = f"{after[:context]}…" if len(after) > context else after
    return f"{before}[{target.replace(CLOSE, ']').replace(OPEN, '[')}]{after}"


def _sense(
    in_sense: np.ndarray, uses: list[Use], vectors: np.ndarray, in_period: dict[str, np.ndarray]
) -> Sense:
    """`in_sense` and the values of `in_period` are masks over `uses`."""
    rows = np.flatnonzero(in_sense)
    typical_first = rows[np.argsort(-vectors[rows] @ vectors[rows].mean(0), kind="stable")]
    examples = list(dict.fromkeys(uses[row].marked for row in typical_first))[:_EXAMPLES]
    shares = {name: float(in_sense[mask].mean()) for name, mask in in_period.items()}
    return Sense(len(rows), float(in_sense.mean()), shares, examples)
