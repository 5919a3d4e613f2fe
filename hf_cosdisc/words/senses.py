"""Grouping a word's uses into senses."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_cosdisc.artifact.languages import check_languages
from hf_cosdisc.artifact.verdicts import how_to_calibrate
from hf_cosdisc.encoding.targets import Use, Uses
from hf_cosdisc.errors import InputError, LeftOut, as_list
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.model import CosDisc
from hf_cosdisc.words.chronology import in_time_order
from hf_cosdisc.words.excerpts import around_target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
        from hf_cosdisc.words.sense_figure import sense_figure

        examples = [own.examples[0] for own in self.senses]
        return sense_figure(self.vectors, self.labels, self.periods, self._period_names, examples)

    def save(self, path: str | Path) -> None:
        """Write the figure as .png, .svg or .pdf."""
        from hf_cosdisc.auditing.drawing import save_figure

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
    listed = model.batcher.listed(uses)
    if len(listed) > MAX_USES:
        raise InputError(
            f"There are {len(listed):,} uses; the limit is {MAX_USES:,}. Give a sample."
        )
    parsed = model.batcher.parse(listed, language)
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
    if not (isinstance(model, CosDisc) and model.batcher.has_targets):
        raise InputError('Senses and their change need a CosDisc at level "word".')


def threshold_for(model: CosDisc, uses: Sequence[Use], way_out: str) -> float:
    languages = sorted({use.language for use in uses}) or [model.fit.lexicon.language]
    verdict = model.fit.verdict_for(languages[0], languages[-1])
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
