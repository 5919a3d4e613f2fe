"""A fit's model card, and the tables and number formats that it shares with other reports."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

import jinja2
from huggingface_hub import EvalResult, ModelCardData

from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.fit import METHODS, Fit, Record, Result
from hf_cosdisc.formula.calibration import Calibration
from hf_cosdisc.formula.discount import DiscountCurve, PaperDiscount
from hf_cosdisc.formula.matching import Penalties
from hf_cosdisc.frequency.lexicon import COVERAGE_REMEDY, LOW_COVERAGE

Rows = list[list[str]]
_TITLES = {"auc": "AUC", "f1": "F1", "spearman": "Spearman", "pearson": "Pearson"}
# The Hub's ids for the licences that could suit a fit. It takes any other as "other".
_LICENCE_IDS = re.compile(
    r"apache-2\.0|mit|isc|unlicense|wtfpl|zlib|ncsa|postgresql|ms-pl|bsl-1\.0|artistic-2\.0"
    r"|bsd(-2-clause|-3-clause(-clear)?)?|(afl|osl|agpl)-3\.0|gpl(-[23]\.0)?|lgpl(-2\.1|-3\.0|-lr)?"
    r"|(mpl|ecl)-2\.0|epl-[12]\.0|eupl-1\.[12]|etalab-2\.0|gfdl|odc-by|odbl|pddl|c-uda"
    r"|cc|cc0-1\.0|cc-by-(2\.0|2\.5|3\.0|4\.0|sa-[34]\.0|nd-4\.0|nc-[234]\.0|nc-nd-[34]\.0)"
    r"|cc-by-nc-sa-[234]\.0|cdla-(sharing-1|permissive-[12])\.0|openrail(\+\+)?"
    r"|(creativeml|bigscience|bigcode)-openrail-m|bigscience-bloom-rail-1\.0"
    r"|gemma|llama(2|3|3\.[123]|4)|unknown|other"
)
_DATASET_ID = re.compile(r"[\w-]+/[\w.-]+", re.ASCII)


def parameter_rows(fit: Fit) -> Rows:
    """A name and a value for each parameter that the fit uses."""
    parameters, transform = fit.parameters, fit.transform
    rows = [
        ["base model", fit.hub_model or "a local model"],
        ["revision", fit.base_model.revision or ""],
        ["layers", ", ".join(map(str, parameters.layers))],
        ["adapter", _adapter(fit)],
        ["token type", str(parameters.token_type or "")],
        ["reading", "the text, the target alone, and the text again" if parameters.echo else ""],
        ["prompt", parameters.prompt or ""],
        ["pooling", parameters.pooling if fit.level == "sentence" else ""],
        ["standardised", "no" if transform.mean is None else "yes"],
        ["rescaled directions", "" if transform.gain is None else str(len(transform.gain))],
        ["discount", _formula(parameters.discount)],
    ]
    if weighting := parameters.weighting:
        a = f"{weighting.smoothing:.3g}"
        others = f"punctuation {weighting.punctuation:.2f}; special tokens {weighting.special:.2f}"
        power = "" if weighting.power == 1 else f" to the power {weighting.power:.2f}"
        shared = ", shared among their tokens" if weighting.per_word else ""
        words = f"−ln({a} + frequency)" if weighting.surprisal else f"{a} / ({a} + frequency)"
        rows.append(["weights", f"words {words}{power}{shared}; {others}"])
    for name, terms in ("", parameters.penalties), (" for answers", parameters.answer_penalties):
        changed = vars(terms).items() - vars(Penalties()).items() if terms else ()
        rows.append([f"penalties{name}", ", ".join(f"{k} {v}" for k, v in sorted(changed))])
    if reranking := parameters.reranking:
        rows.append(["query prompt", reranking.query_prompt])
        weights = {
            "input embeddings": reranking.embeddings,
            "stems": reranking.stems,
            "phrases": reranking.phrases,
            "contextual matching": reranking.weight,
        }
        added = "".join(f" + {weight:g} × {name}" for name, weight in weights.items() if weight)
        rows.append(["score", f"the model's own similarity{added}"])
    if calibration := parameters.calibration:
        rows.append(["threshold", _threshold(calibration)])
    return [row for row in rows if row[1]]


def language_table(fit: Fit) -> Rows:
    """A header and a row for each language, or pair, with its own threshold; or nothing."""
    rows = []
    for key, calibration in sorted(fit.parameters.calibrations.items()):
        discount = fit.parameters.discounts.get(key)
        rows.append([key, _threshold(calibration), f"{discount.m:.4f}" if discount else ""])
    return rows and [["language", "threshold", "m"], *rows]


def step_table(record: Record) -> Rows:
    """A header and a row for each step, or nothing."""
    names = _measure_names(step.measures for step in record.steps)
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
    has_measures = any(step.measures for step in fit.record.steps)
    if METHODS[fit.method] not in ("calibrated", "tuned") or not has_measures:
        return note
    counted = ", with each word counted once" if fit.level == "word" else ""
    discount = (
        ", except the discount, which is judged by the gaps" if fit.parameters.is_calibrated else ""
    )
    return (
        f"{note} The measures are from held-out training data{counted}. "
        f"A step is judged by the first measure{discount}."
    )


def result_table(results: Sequence[Result]) -> Rows:
    """A header and a row for each result, or nothing."""
    names = _measure_names(result.measures for result in results)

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


def _measure_names(measures: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in measures for name in names))


def _adapter(fit: Fit) -> str:
    if fit.adapter is None:
        return ""
    weights = sum(tensor.numel() for tensor in fit.adapter.tensors.values())
    return f"LoRA on {len(fit.adapter.layers)} linear layers, {weights:,} weights"


def _threshold(calibration: Calibration) -> str:
    text = f"{calibration.threshold:.4f}"
    if calibration.length_slope or calibration.form_gap:
        text += f" {calibration.length_slope:+.4f} × length {calibration.form_gap:+.4f} × form"
    return text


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


def _metadata(fit: Fit, title: str, licence: str | None, attached: bool) -> str:
    """The card's YAML header. Raises InputError for a licence that the Hub has no id for."""
    record = fit.record
    task = "feature-extraction" if fit.level == "word" else "sentence-similarity"
    task = "text-ranking" if fit.parameters.reranking else task
    tags = ["cosdisc", "word-similarity" if fit.level == "word" else task]
    tags += ["peft", "lora"] if fit.adapter and not attached else []
    tags += ["sentence-transformers", "feature-extraction"] if attached else []
    results = [
        EvalResult(task, _dataset_id(result.data), result.data, measure, round(value, 4))
        for result in record.results
        if result.system == "discounted"
        for measure, value in result.measures.items()
    ]
    licence = _licence_id(fit, licence)
    dataset_ids = {_dataset_id(data.name) for data in record.data}
    metadata = ModelCardData(
        base_model=fit.hub_model,
        # Left to itself, the Hub would list the fit as a fine-tune of its model.
        base_model_relation="adapter" if fit.hub_model else None,
        datasets=sorted(name for name in dataset_ids if "/" in name) or None,
        eval_results=results or None,
        language=sorted(fit.known_languages),
        library_name="sentence-transformers" if attached else "hf-cosdisc",
        license=licence,
        license_name="terms-of-the-training-data" if licence == "other" else None,
        model_name=title,
        pipeline_tag=task,
        tags=tags,
    )
    return metadata.to_yaml()


def _dataset_id(name: str) -> str:
    """The Hub id that a data set's name starts with, or else the name in an id's characters."""
    if hub_id := _DATASET_ID.match(name):
        return hub_id[0]
    return re.sub(r"[^a-z0-9_.]+", "-", name.lower()).strip("-.") or "pairs"


def _licence_id(fit: Fit, given: str | None) -> str:
    """The Hub's id for the licence given, or else for the terms of the training data."""
    if given is None:
        terms = " ".join(data.licence for data in fit.record.data).upper()
        if not re.search(r"\bNC\b", terms):
            return "other"
        return "cc-by-nc-sa-4.0" if "NC-SA" in terms else "cc-by-nc-4.0"
    spelled = "-".join(given.lower().split())
    if not _LICENCE_IDS.fullmatch(spelled):
        raise InputError(
            f"The Hub has no licence {given!r}, so nothing was published. Give an id such as "
            'apache-2.0, mit or cc-by-4.0, or "other".'
        )
    return spelled


def render_card(
    fit: Fit,
    name: str | None = None,
    licence: str | None = None,
    attached: bool = False,
    pushed: bool = False,
) -> str:
    """Markdown with the Hub's metadata. `name` is what `from_pretrained` takes.

    `attached` is for the card of a whole sentence-transformers model. A `pushed` fit's card also
    shows how other libraries read its files.
    """
    lexicon, record = fit.lexicon, fit.record
    tables = [lexicon.table(code) for code in sorted({lexicon.language, *lexicon.tables})]
    title = f"{fit.name} fit for {fit.hub_model or 'a local model'}"
    return _template().render(
        fit=fit,
        title=title,
        attached=attached,
        pushed=pushed,
        name=name or "path/to/this/fit",
        metadata=_metadata(fit, title, licence, attached),
        parameters=[["parameter", "value"], *parameter_rows(fit)],
        languages=language_table(fit),
        steps=step_table(record),
        step_note=step_note(fit),
        results=result_table(record.results),
        tables=tables,
        notes=record_notes(record),
    )


def _escaped(value: object) -> str:
    """Text that Markdown shows as it is."""
    text = re.sub(r"\s+", " ", str(value)).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*_|\[\]])", r"\\\1", text)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["text"] = _escaped
    return environment.from_string(files(__package__).joinpath("card.md.jinja").read_text("utf-8"))
