"""An audit's findings as sentences and tables, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from hf_cosdisc.artifact.summary import Rows, bracket, coverage_note, estimate, gain, points, title
from hf_cosdisc.frequency.lexicon import LOW_COVERAGE

Found = Mapping[str, Any]
_ENOUGH_PAIRS = 100
_AGREEMENT = (
    "accuracy",
    "precision",
    "recall",
    "f1",
    "auc",
    "frequency_gap",
    "spearman",
    "pearson",
)


def verdict(found: Found) -> str:
    """One sentence."""
    if _coverage(found) < LOW_COVERAGE:
        doubt = f"the frequency table covers only {_coverage(found):.0%}"
    elif found.get("pairs", _ENOUGH_PAIRS) < _ENOUGH_PAIRS:
        doubt = f"there are only {found['pairs']} pairs"
    else:
        return f"{_finding(found)}."
    return f"{_finding(found)}, but {doubt}, so this says little."


def _coverage(found: Found) -> float:
    return float(found.get("coverage", (found["corpus"] or {}).get("coverage")))


def _finding(found: Found) -> str:
    if "systems" not in found:
        own = found["corpus"]["self_similarity"]
        if own["slope_interval"][1] >= 0:
            return f"A word's uses are no less alike when it is frequent (r = {own['r']:.2f})"
        return (
            f"A word's uses are less alike the more frequent it is (r = {own['r']:.2f}), though "
            "without labels that bias cannot be told apart from real polysemy"
        )
    plain, fit = found["systems"]["plain"], found["systems"].get("discounted")
    biased = plain["intervals"]["slope_same"][1] < 0
    problem = "underestimates" if biased else "does not clearly underestimate"
    sentence = (
        f"Plain cosine {problem} the similarity of frequent words on these pairs "
        f"(r = {plain['r_same']:.2f} where the meaning is the same)"
    )
    if fit is None:
        return f"{sentence}, and no fit was applied"
    name = "spearman" if found["graded"] else "accuracy"
    low, high = fit["against_plain"][name]["interval"]
    change = "raises" if low > 0 else "lowers" if high < 0 else "does not clearly change"

    def moved(measure: str) -> str:
        return f"{title(measure)} ({points(plain[measure])} to {points(fit[measure])})"

    harms = [moved(key) for key in _AGREEMENT if key != name and _is_clearly_worse(fit, key)]
    sentence += f"; the fit takes r to {fit['r_same']:.2f} and {change} {moved(name)}"
    return sentence + (f"; it clearly worsens {', '.join(harms)}" if harms else "")


def _is_clearly_worse(fit: Found, measure: str) -> bool:
    if measure not in fit["against_plain"]:
        return False
    low, high = fit["against_plain"][measure]["interval"]
    return bool(low > 0 if measure == "frequency_gap" else high < 0)


def tables(found: Found) -> Iterator[tuple[str, Rows]]:
    """Each table's title and rows. Brackets are 95% intervals."""
    if systems := found.get("systems"):
        yield "Agreement with people, × 100", _agreement(systems)
        rows = [["pairs", "system", "slope per doubling", "r"]]
        for label in ("same", "different"):
            for name, own in systems.items():
                slope = _slope(own[f"slope_{label}"], own["intervals"][f"slope_{label}"])
                rows.append([label, name, slope, f"{own[f'r_{label}']:.2f}"])
        yield "Score against frequency", rows
    if corpus := found["corpus"]:
        rows = [["against frequency", "words", "slope per doubling", "r"]]
        for name, own in corpus.items():
            if isinstance(own, dict) and own["words"] > 2:
                slope = _slope(own["slope"], own["slope_interval"])
                kind = title(name).replace("norm of", "norm of the mean of")
                rows.append([kind, str(own["words"]), slope, f"{own['r']:.2f}"])
        yield f"The raw last layer, over {corpus['texts']:,} texts", rows


def notes(found: Found) -> Iterator[str]:
    yield coverage_note(_coverage(found), "the words")
    if not found["corpus"]:
        yield "Too few words are repeated in these texts to measure their norms. Give a corpus."
    if "systems" not in found:
        return
    yield "Plain is cosine on the model's last layer. Undiscounted is the fit without α."
    yield f"Brackets are 95% intervals from a paired bootstrap of {found['pairs']:,} pairs."
    if found["graded"]:
        yield 'Ratings in the upper half of their range count as "same" for the slopes.'
        return
    if found["systems"]["plain"]["threshold"] is None:
        yield "Each system's threshold is cross-validated on these pairs."
    else:
        yield (
            "Each system has its own threshold from the fit's training pairs. Retuned accuracy "
            "uses thresholds cross-validated on these pairs."
        )
    yield (
        'The frequency gap is the mean, over five frequency bins, of |predicted share of "same" '
        "− human share|. Chance alone keeps it above zero, the more so on few pairs."
    )
    if changed := found["changed"]:
        right = sum(row["corrected"] for row in changed)
        wrong = len(changed) - right
        yield f"The fit changes {len(changed)} verdicts: {right} for the better, {wrong} for worse."


def _agreement(systems: Found) -> Rows:
    fit = systems.get("discounted")
    rows = [["", *systems, *(["discounted − plain"] if fit else [])]]
    for key in (key for key in _AGREEMENT if key in systems["plain"]):
        row = [f"{points(s[key])} {bracket(s['intervals'][key])}" for s in systems.values()]
        if fit:
            own = fit["against_plain"][key]
            row.append(gain(own["difference"], own["interval"]))
        rows.append([title(key), *row])
    if None not in (systems["plain"]["retuned_accuracy"], systems["plain"]["threshold"]):
        rows.append(
            ["retuned accuracy", *(points(s["retuned_accuracy"]) for s in systems.values()), ""]
        )
    return rows


def _slope(value: float, interval: list[float]) -> str:
    return estimate(value, interval, "+.4f")
