"""Comparing systems' outputs on one test set: means, flags, worst rows and significance."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from hf_cosdisc.errors import InputError, as_list, check_seed
from hf_cosdisc.fits.card import estimate
from hf_cosdisc.formula.statistics import mean_intervals
from hf_cosdisc.inputs.batch import RowNames
from hf_cosdisc.inputs.facts import FLAGS
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.metric.scorer import MetricOptions, ScorerCache, cell_items, parse_options

if TYPE_CHECKING:
    from pandas import DataFrame

Interval = tuple[float, float]

# One text can score this much differently in two batches.
_ROUNDING_ERROR = 1e-6
_CHARACTERS_SHOWN = 300
LEVEL = 0.05
# With n rows the lowest p-value is 2 / 2**n, so fewer than these can show no difference.
MIN_ROWS = 6
_DRAWS = 10_000
_NUMBERS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class WorstRow:
    """A row of one system, beside the first system's. `row` counts from 0, and `where` names it."""

    row: int
    where: str
    score: float
    flags: list[str]
    output: str
    references: list[str]
    first_score: float
    first_output: str


@dataclass(frozen=True)
class SystemResult:
    """Intervals are 95%. The difference is from the first system, and None for that one."""

    mean: float
    interval: Interval
    difference: float | None
    difference_interval: Interval | None
    p_value: float | None
    scores: list[float]
    flags: list[list[str]]
    flag_counts: dict[str, int]
    worst_rows: list[WorstRow]


@dataclass(frozen=True, eq=False, repr=False)
class SystemComparison(Mapping[str, SystemResult]):
    """Each system's result under its name. Printed, it is a report.

    A result has `scores`, their `mean` and its 95% `interval`; each row's `flags`, and
    `flag_counts`; and against the first system, `difference`, `difference_interval` and `p_value`.
    Its `worst_rows` are those that fell most below the first system's, or for that one, the lowest.
    """

    systems: dict[str, SystemResult]
    signature: str
    seed: int

    def __getitem__(self, name: str) -> SystemResult:
        return self.systems[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.systems)

    def __len__(self) -> int:
        return len(self.systems)

    @property
    def regressions(self) -> list[str]:
        """The systems that score below the first, with p < 0.05."""
        return [
            name
            for name, system in self.items()
            if system.difference_interval and system.difference_interval[1] < 0
        ]

    def to_dict(self) -> dict[str, Any]:
        """Everything, in JSON's types."""
        return asdict(self) | {"regressions": self.regressions}

    def rows(self) -> list[list[str]]:
        """A header, and a row of text for each system."""
        rows = [["system", "mean [95% interval]", "difference [95% interval]", "p"]]
        for name, system in self.items():
            difference = p_value = ""
            if system.difference is not None and system.difference_interval is not None:
                difference = estimate(system.difference, system.difference_interval, "+.4f")
                p_value = f"{system.p_value:.4f}"
            rows.append([name, estimate(system.mean, system.interval, ".4f"), difference, p_value])
        return rows

    def report(self, width: int | None = 1000) -> str:
        """The scores, flags and worst rows as text. With `width=None` it fits the terminal."""
        first, *others = self
        parts, rows = [text_table(self.rows(), width=width)], len(self[first].scores)
        if others and rows < MIN_ROWS:
            parts.append(f"It takes {MIN_ROWS} rows or more to show that systems differ.")
        if self[first].flag_counts:
            counts = [[name, *map(str, self[name].flag_counts.values())] for name in self]
            parts.append(text_table([["rows flagged", *FLAGS], *counts], width=width))
        for name in others or [first]:
            if lines := self._worst_lines(name, first):
                title = f"Where {name} fell most below {first}" if others else "The lowest scores"
                parts.append(f"{title}:\n{text_table(lines, header=False, width=width)}")
        parts.append(f"{rows:,} rows, seed {self.seed}. Signature: {self.signature}")
        return "\n\n".join(parts)

    def _worst_lines(self, name: str, first: str) -> list[list[str]]:
        lines = []
        for row in self[name].worst_rows:
            lines.append([row.where, "reference", "", _shortened(" | ".join(row.references))])
            if name != first:
                lines.append(["", first, f"{row.first_score:.3f}", _shortened(row.first_output)])
            flags = "".join(f"[{flag}] " for flag in row.flags)
            lines.append(["", name, f"{row.score:.3f}", flags + _shortened(row.output)])
        return lines

    @for_stdout
    def __repr__(self) -> str:
        return self.report()


def compare_systems(
    systems: "Mapping[str, Iterable[str]] | DataFrame",
    references: Iterable[str | Sequence[str]],
    *,
    seed: int = 0,
    worst: int = 5,
    **options: Unpack[MetricOptions],
) -> SystemComparison:
    """Score several systems' outputs for the same rows, and test each against the first.

    Args:
        systems: Each system's outputs under its name, or a table with a column for each.
        references: For each row a text, or a list of texts of which the best counts.
        seed: Seeds the intervals and the p-values. These are two-sided, and not corrected for the
            number of systems. A difference's interval leaves out 0 exactly when p < 0.05.
        worst: How many of each system's worst rows to list.
        options: The metric's, under our names or bertscore's.

    Example:
        >>> outputs = {"base": ["A dog.", "It rains."], "new": ["A cat sat.", "It is wet."]}
        >>> compare_systems(outputs, ["The cat sat.", "It is raining."], model="bert-base-uncased")
    """
    if not hasattr(systems, "items"):
        raise InputError(
            'Give the outputs under the systems\' names: {"base": [...], "new": [...]}.'
        )
    outputs = {str(name): as_list(texts, "outputs") for name, texts in systems.items()}
    listed = as_list(references, "references")
    return compare_outputs(outputs, listed, parse_options(options), seed, worst)


def compare_outputs(
    outputs: Mapping[str, Sequence[object]],
    references: Sequence[object],
    options: MetricOptions,
    seed: int,
    worst: int,
    row_name: RowNames = "row {}".format,
) -> SystemComparison:
    """`compare_systems` for lists and parsed options. `row_name` says where a row is."""
    if not outputs or not references:
        raise InputError("Comparing needs a system, and at least one row.")
    check_seed(seed)
    if worst < 0:
        raise InputError(f"worst must be 0 or more, not {worst}.")
    for name, texts in outputs.items():
        if len(texts) != len(references):
            raise InputError(
                f"{name} has {len(texts):,} outputs, and there are {len(references):,} references. "
                "Give one of each for every row, with a row's several references as one list."
            )
    names = list(outputs)

    def output_name(number: int) -> str:
        row, system = divmod(number, len(names))
        return f"{row_name(row)} of {names[system]}"

    # A row's outputs go together, so that its references are embedded once.
    columns: dict[str, object] = {
        "outputs": [text for row in zip(*outputs.values(), strict=True) for text in row],
        "references": [reference for reference in references for _ in names],
    }
    result = ScorerCache().get(options).score(columns, options, output_name)
    scores = np.reshape(result["scores"], (-1, len(names))).T
    differences = scores - scores[0]
    differences[np.abs(differences) < _ROUNDING_ERROR] = 0
    intervals = mean_intervals(scores, seed).tolist()
    p_values, difference_intervals = paired_test(differences, seed)
    if len(references) < MIN_ROWS:  # JSON has no infinity, so the whole scale stands for it.
        difference_intervals[:] = np.array([-1, 1]) * max(1, np.ptp(scores))

    flag_names = FLAGS if "flags" in result else ()  # Level "word" has none.
    all_flags = result.get("flags") or [[] for _ in result["scores"]]
    systems = {}
    for number, name in enumerate(names):
        flags = all_flags[number :: len(names)]
        ranking = differences[number] if number else scores[0]
        lowest = np.argsort(ranking, kind="stable")[:worst].tolist()
        worst_rows = [
            WorstRow(
                row=row,
                where=row_name(row),
                score=float(scores[number, row]),
                flags=flags[row],
                output=_texts(outputs[name][row])[0],
                references=[text for text in _texts(references[row]) if text.strip()],
                first_score=float(scores[0, row]),
                first_output=_texts(outputs[names[0]][row])[0],
            )
            for row in lowest
            if not number or differences[number, row] < 0
        ]
        systems[name] = SystemResult(
            mean=float(scores[number].mean()),
            interval=tuple(intervals[number]),
            difference=float(differences[number].mean()) if number else None,
            difference_interval=tuple(difference_intervals[number].tolist()) if number else None,
            p_value=float(p_values[number]) if number else None,
            scores=scores[number].tolist(),
            flags=flags,
            flag_counts={flag: sum(flag in row for row in flags) for flag in flag_names},
            worst_rows=worst_rows,
        )
    return SystemComparison(systems, result["signature"], seed)


def _texts(cell: object) -> list[str]:
    return [str(item) for item in cell_items(cell)]


def _shortened(text: str) -> str:
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…"


def paired_test(differences: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Two-sided p-values (series,) and 95% intervals (series, 2) for (series, rows) differences.

    The test is approximate randomisation: if two systems are alike, each row's difference could as
    well have the other sign. The interval holds every true difference that the same draws would
    not reject, so it leaves out 0 exactly when p < 0.05. With too few rows it is infinite.
    """
    random, rows = np.random.default_rng(seed), differences.shape[1]
    step, totals = max(1, _NUMBERS_AT_ONCE // rows), differences.sum(1)
    means = []
    for done in range(0, _DRAWS, step):
        kept = random.integers(2, size=(min(step, _DRAWS - done), rows), dtype=bool)
        sums, sizes = kept.astype(float) @ differences.T, kept.sum(1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):  # An empty half has no mean.
            means.append([sums / sizes, (totals - sums) / (rows - sizes)])
    # A draw flips the signs of one half of the rows. Measured from a true difference d, that gives
    # a sum at least as large as the one observed exactly when d lies between the halves' means.
    # Rounding keeps a mean of 0 from missing it by an error in the last digit.
    halves = np.concatenate(means, 1).round(12)
    one_is_empty = ~np.isfinite(halves).all(0)
    lows = np.where(one_is_empty, -np.inf, halves.min(0))
    highs = np.where(one_is_empty, np.inf, halves.max(0))
    p_values = (((lows <= 0) & (highs >= 0)).sum(0) + 1) / (_DRAWS + 1)
    needed = math.ceil(LEVEL * (_DRAWS + 1)) - 1  # So many such draws make p reach the level.
    return p_values, np.stack([np.sort(lows, 0)[needed - 1], np.sort(highs, 0)[-needed]], 1)
