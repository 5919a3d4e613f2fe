"""A fit's parameters and measures as rows of text, for cards and terminals."""

from collections.abc import Iterable, Sequence

from hf_cosdisc.artifact.config import Record, Result
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.formula.discount import DiscountCurve, PaperDiscount
from hf_cosdisc.frequency.lexicon import COVERAGE_REMEDY, LOW_COVERAGE

Rows = list[list[str]]
_TITLES = {"auc": "AUC", "f1": "F1", "spearman": "Spearman", "pearson": "Pearson"}


def parameter_rows(fit: Fit) -> Rows:
    parameters, transform = fit.parameters, fit.transform
    rows = [
        ["base model", fit.hub_model or "a local model"],
        ["revision", fit.base_model.revision or ""],
        ["layers", ", ".join(map(str, parameters.layers))],
        ["adapter", _adapter(fit)],
        ["token type", str(parameters.token_type or "")],
        ["reading", "the text, the target alone, and the text again" * parameters.twice],
        ["prompt", parameters.prompt or ""],
        ["pooling", parameters.pooling if fit.level == "sentence" or parameters.reranking else ""],
        ["standardised", "no" if transform.mean is None else "yes"],
        ["rescaled directions", "" if transform.gain is None else str(len(transform.gain))],
        ["discount", _formula(parameters.discount)],
    ]
    if weighting := parameters.weighting:
        a = f"{weighting.smoothing:.3g}"
        others = f"punctuation {weighting.punctuation:.2f}; special tokens {weighting.special:.2f}"
        power = "" if weighting.power == 1 else f" to the power {weighting.power:.2f}"
        shared = ", shared among their pieces" * weighting.per_word
        words = f"−ln({a} + frequency)" if weighting.surprisal else f"{a} / ({a} + frequency)"
        rows.append(["weights", f"words {words}{power}{shared}; {others}"])
    if reranking := parameters.reranking:
        rows.append(["query prompt", reranking.query_prompt])
        rows.append(["score", f"the model's own cosine + {reranking.weight:g} × matching"])
    if verdict := parameters.verdict:
        rows.append(["threshold", f"{verdict.threshold:.4f}"])
    return [row for row in rows if row[1]]


def language_table(fit: Fit) -> Rows:
    """A header and a row for each language or pair of them with its own verdict, or nothing."""
    own = fit.parameters
    rows = [
        [
            key,
            f"{verdict.threshold:.4f}",
            f"{own.discounts[key].m:.4f}" if key in own.discounts else "",
        ]
        for key, verdict in sorted(own.verdicts.items())
    ]
    return rows and [["language", "threshold", "m"], *rows]


def step_table(record: Record) -> Rows:
    """A header and a row for each step, or nothing."""
    names = _names(step.measures for step in record.steps)
    rows = [
        [
            step.name + (f" ({step.detail})" if step.detail else ""),
            "yes" if step.kept else "left out",
            *(points(step.measures.get(name)) for name in names),
        ]
        for step in record.steps
    ]
    return rows and [["step", "kept", *map(title, names)], *rows]


def step_note(fit: Fit) -> str:
    """How to read the step table."""
    note = "Each row adds one step to those kept above it."
    if fit.method not in ("calibrated", "tuned", "semcor") or not any(
        step.measures for step in fit.record.steps
    ):
        return note
    counted = ", with each word counted once" if fit.level == "word" else ""
    discount = "; the discount, by the gaps" if fit.parameters.has_verdict else ""
    return (
        f"{note} The measures are from held-out training data{counted}. "
        f"A step is judged by the first measure{discount}."
    )


def result_table(results: Sequence[Result]) -> Rows:
    """A header and a row for each result, or nothing."""
    names = _names(result.measures for result in results)

    def cell(result: Result, name: str) -> str:
        interval = result.intervals.get(name)
        return points(result.measures.get(name)) + (f" {bracket(interval)}" if interval else "")

    rows = [[r.data, r.system, *(cell(r, name) for name in names)] for r in results]
    return rows and [["data", "system", *map(title, names)], *rows]


def record_notes(record: Record) -> list[str]:
    """The record's own notes, and a sentence for each thing that was left out of the data."""
    left_out = (f"Left out {o.count:,} of {o.data} ({o.reason})." for o in record.left_out)
    return [*record.notes, *left_out]


def title(measure: str) -> str:
    return _TITLES.get(measure, measure.replace("_", " "))


def points(share: float | None, sign: str = "") -> str:
    """A share or a correlation, times 100."""
    return "" if share is None else f"{round(100 * share, 1) + 0.0:{sign}.1f}"


def bracket(interval: Sequence[float], sign: str = "") -> str:
    return f"[{points(interval[0], sign)}, {points(interval[1], sign)}]"


def gain(difference: float, interval: Sequence[float]) -> str:
    return f"{points(difference, '+')} {bracket(interval, '+')}"


def estimate(value: float, interval: Sequence[float], form: str) -> str:
    """A value that is not in points, with its interval. `form` is a format such as ".3f"."""
    return f"{value:{form}} [{interval[0]:{form}}, {interval[1]:{form}}]"


def coverage_note(coverage: float, words: str) -> str:
    warning = f" That is low. {COVERAGE_REMEDY}" if coverage < LOW_COVERAGE else ""
    return f"The frequency table covers {coverage:.1%} of {words}.{warning}"


def _names(measures: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in measures for name in names))


def _adapter(fit: Fit) -> str:
    if fit.adapter is None:
        return ""
    weights = sum(tensor.numel() for tensor in fit.adapter.tensors.values())
    return f"LoRA on {len(fit.adapter.layers)} linear layers, {weights:,} weights"


def _formula(discount: DiscountCurve | None) -> str:
    if discount is None:
        return "none"
    if isinstance(discount, PaperDiscount):
        stop, other = (f"m = {x.m:.5f}, b = {x.b:.3f}" for x in (discount.stop, discount.other))
        lines = other if stop == other else f"stop words {stop}; others {other}"
        return f"α = 1 + m (b − log2 count); {lines}"
    return (
        f"log α = {discount.m:.4f} × ({discount.pivot:.1f} − log2 frequency), "
        f"level outside {discount.low:.1f} to {discount.high:.1f}"
    )
