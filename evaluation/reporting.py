"""Tables of results. With --publish, a script also writes its own into docs/results.md."""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hf_cosdisc.fits.card import gain
from hf_cosdisc.formula.statistics import bootstrap

ROOT = Path(__file__).parents[1]
PUBLISH = "--publish" in sys.argv


def chosen(parts: dict[str, Callable[[], None]]) -> None:
    """Run the parts that the command line names, or all of them."""
    names = [name for name in sys.argv[1:] if name != "--publish"] or list(parts)
    if set(names) - set(parts):
        sys.exit(f"Usage: [{' | '.join(parts)}]... [--publish]")
    for name in names:
        parts[name]()


def show(name: str, rows: Sequence[Sequence[object]], note: str = "", keyed_by: int = 0) -> None:
    """With `keyed_by`, the rows replace only those that have the same first so many cells."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    lines.insert(1, "|" + " --- |" * len(rows[0]))
    text = "\n".join([*lines, *(["", note] if note else [])])
    print(f"{name}\n\n{text}\n", flush=True)
    if PUBLISH:
        page = ROOT / "docs" / "results.md"
        place = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        content = page.read_text("utf-8")
        if not (match := place.search(content)):
            sys.exit(f"docs/results.md has no place for {name}.")
        if keyed_by:
            earlier = content[match.end(1) : match.start(2)].splitlines()
            text = "\n".join(
                {tuple(x.split("|")[: keyed_by + 1]): x for x in earlier + lines}.values()
            )
        page.write_text(f"{content[: match.end(1)]}{text}\n{content[match.start(2) :]}", "utf-8")


def difference(
    measure: Callable[[np.ndarray, np.ndarray], float],
    ours: np.ndarray,
    theirs: np.ndarray,
    groups: Sequence[str] | None = None,
) -> str:
    """`measure(ours, weights)` less that of theirs, with its paired 95% bootstrap interval."""

    def measured(weights: np.ndarray) -> dict[str, float]:
        return {"gain": measure(ours, weights) - measure(theirs, weights)}

    interval = bootstrap(measured, groups or list(map(str, range(len(ours)))))["gain"]
    return gain(measured(np.ones(len(ours)))["gain"], interval)


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(values, weights=weights))
