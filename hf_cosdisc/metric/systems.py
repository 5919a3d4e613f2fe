"""Is one system's output better than another's?"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from hf_cosdisc.errors import InputError, as_list, check_seed
from hf_cosdisc.fits.card import estimate
from hf_cosdisc.formula.statistics import mean_intervals, paired_p_values
from hf_cosdisc.inputs.batch import RowNames
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.metric.options import MetricOptions, parse_options
from hf_cosdisc.metric.scorer import ScorerCache

if TYPE_CHECKING:
    from pandas import DataFrame

Interval = tuple[float, float]


@dataclass(frozen=True)
class SystemResult:
    """Intervals are 95%. The difference is from the first system, and None for that one."""

    mean: float
    interval: Interval
    difference: float | None
    difference_interval: Interval | None
    p_value: float | None
    scores: list[float]


@dataclass(frozen=True, eq=False, repr=False)
class SystemComparison(Mapping[str, SystemResult]):
    """Each system's result under its name. Printed, it is a table.

    A result has `scores`, their `mean` and its 95% `interval`; and against the first system,
    `difference`, `difference_interval` and `p_value`.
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

    def to_dict(self) -> dict[str, Any]:
        """Everything, in JSON's types."""
        return asdict(self)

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

    @for_stdout
    def __repr__(self) -> str:
        return f"{text_table(self.rows())}\n{self.signature}"


def compare_systems(
    systems: "Mapping[str, Iterable[str]] | DataFrame",
    references: Iterable[str | Sequence[str]],
    *,
    seed: int = 0,
    **options: Unpack[MetricOptions],
) -> SystemComparison:
    """Score several systems' outputs for the same rows, and test each against the first.

    Args:
        systems: Each system's outputs under its name, or a table with a column for each.
        references: For each row a text, or a list of texts of which the best counts.
        seed: Seeds the intervals, which are bootstrapped over rows, and the p-values, which are
            two-sided, by approximate randomisation, and not corrected for the number of systems.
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
    return compare_outputs(outputs, as_list(references, "references"), seed, parse_options(options))


def compare_outputs(
    outputs: Mapping[str, Sequence[object]],
    references: Sequence[object],
    seed: int,
    options: MetricOptions,
    row_name: RowNames = "row {}".format,
) -> SystemComparison:
    """`compare_systems` for lists and parsed options. `row_name` says where a row is."""
    if not outputs or not references:
        raise InputError("Comparing needs a system, and at least one row.")
    check_seed(seed)
    if options.get("labelled"):
        raise InputError("Comparing systems takes no labels.")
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
    return SystemComparison(
        dict(zip(names, _results(scores, seed), strict=True)), result["signature"], seed
    )


def _results(scores: np.ndarray, seed: int) -> list[SystemResult]:
    """The results for (systems, rows) scores."""
    differences = scores - scores[0]
    intervals = mean_intervals(np.concatenate([scores, differences]), seed).tolist()
    p_values = paired_p_values(differences, seed).tolist()
    return [
        SystemResult(
            float(system.mean()),
            tuple(intervals[n]),
            float(differences[n].mean()) if n else None,
            tuple(intervals[len(scores) + n]) if n else None,
            p_values[n] if n else None,
            system.tolist(),
        )
        for n, system in enumerate(scores)
    ]
