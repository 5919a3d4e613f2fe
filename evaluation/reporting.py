"""Tables of results. With --publish, a script also writes its tables into the docs."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hf_cosdisc.fits.card import gain
from hf_cosdisc.formula.statistics import bootstrap

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PUBLISH = "--publish" in sys.argv
END = "<!-- end -->"


def chosen(parts: dict[str, Callable[[], None]]) -> None:
    """Run the parts that the command line names, or all of them."""
    names = [name for name in sys.argv[1:] if name != "--publish"] or list(parts)
    if set(names) - set(parts):
        sys.exit(f"Usage: [{' | '.join(parts)}]... [--publish]")
    for name in names:
        parts[name]()


def show(name: str, rows: Sequence[Sequence[object]], note: str = "", keyed_by: int = 0) -> None:
    """Print a table, and with --publish write it after the marker `<!-- name -->` in the docs.

    With `keyed_by=n`, a row replaces the published one whose first n cells are the same, and the
    other published rows stay.
    """
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    lines.insert(1, "|" + " --- |" * len(rows[0]))
    text = "\n".join([*lines, *(["", note] if note else [])])
    print(f"{name}\n\n{text}\n", flush=True)
    if not PUBLISH:
        return
    marker = f"<!-- {name} -->\n"
    page = page_with(marker)
    before, _, rest = page.read_text("utf-8").partition(marker)
    published, after = rest.split(END, 1)
    if keyed_by:
        merged = published.splitlines() + lines
        text = "\n".join({tuple(line.split("|")[: keyed_by + 1]): line for line in merged}.values())
    page.write_text(f"{before}{marker}{text}\n{END}{after}", "utf-8")


def page_with(marker: str) -> Path:
    pages = [page for page in DOCS.rglob("*.md") if marker in page.read_text("utf-8")]
    if len(pages) != 1:
        sys.exit(f"{marker.strip()} must be on one page under docs/, and is on {len(pages)}.")
    return pages[0]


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
