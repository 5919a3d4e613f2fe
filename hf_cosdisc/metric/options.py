"""The metric's options, under our names and under bertscore's."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Literal, TypedDict, cast

from hf_cosdisc.encoder.loading import Device, Dtype, Token
from hf_cosdisc.errors import InputError, check_choice, check_positive
from hf_cosdisc.fits.fit import Method
from hf_cosdisc.frequency.lexicon import Tables
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.inputs.levels import LevelName
from hf_cosdisc.model import ModelLike


class CallOptions(TypedDict, total=False):
    """bertscore's arguments of `compute`, and `task`. The metric's card describes them."""

    lang: str | None
    model_type: "ModelLike | None"
    num_layers: int | None
    batch_size: int | None
    device: Device
    idf: bool
    rescale_with_baseline: bool
    verbose: bool
    nthreads: int
    use_fast_tokenizer: bool
    all_layers: bool
    baseline_path: None
    task: Literal["similarity", "answers"] | None


class MetricOptions(CallOptions, total=False):
    """The options of `evaluate.load`, except `labelled`. The metric's card describes them."""

    model: "ModelLike | None"
    level: LevelName | None
    method: Method | None
    layer: int | None
    frequencies: Tables
    language: Languages
    prompt: str | None
    prompt_name: str | None
    allow_mismatch: bool
    model_revision: str | None
    token: Token
    dtype: Dtype
    trust_remote_code: bool


_BERTSCORE_ALIASES = {"lang": "language", "model_type": "model", "num_layers": "layer"}
# `compute` takes bertscore's arguments under our names too. The others are fixed at `load`.
LOAD_ONLY = {"labelled", *MetricOptions.__optional_keys__} - {
    *CallOptions.__optional_keys__,
    *_BERTSCORE_ALIASES.values(),
}
_REFUSED = {
    "all_layers": "A score has one layer. Call once for each, with num_layers=.",
    "baseline_path": "bertscore's baselines are for its own scores. With "
    "rescale_with_baseline=True alone, the baseline is measured for this model and language.",
}
_SCIBERT = "allenai/scibert_scivocab_uncased"


def parse_options(given: Mapping[str, Any], defaults: MetricOptions | None = None) -> MetricOptions:
    """Checked options under our names. One that is missing or None comes from `defaults`."""
    if unknown := set(given) - MetricOptions.__optional_keys__:
        names = ["predictions", "references", *MetricOptions.__optional_keys__]
        similar = get_close_matches(min(unknown), set(names) - unknown, n=1, cutoff=0.5)
        hint = f" Did you mean {similar[0]!r}?" if similar else ""
        raise InputError(f"There is no option {min(unknown)!r} here.{hint}")
    options = {name: value for name, value in given.items() if value is not None}
    for name, remedy in _REFUSED.items():
        if options.get(name):
            raise InputError(f"The metric does not take {name}. {remedy}")
    if isinstance(options.get("idf"), Mapping):
        raise InputError(
            "idf takes True or False. For weights of your own, give word counts to "
            "evaluate.load as frequencies=."
        )
    for alias, name in _BERTSCORE_ALIASES.items():
        if alias in options:
            value = options.pop(alias)
            if options.get(name, value) != value:
                raise InputError(f"{alias} and {name} are one option, and have two values.")
            options[name] = value
    options = {**(defaults or {}), **options}
    if given.get("num_layers") is not None and "model" not in options:
        raise InputError(
            "num_layers is a layer of one model, and our default is not bertscore's. Give its "
            'model_type too: "roberta-large" for English, or "bert-base-multilingual-cased".'
        )
    if str(options.get("language")).lower() == "en-sci":
        if "model" not in options:
            raise InputError(f'For lang="en-sci", give lang="en", model_type="{_SCIBERT}".')
        options["language"] = "en"
    check_choice("task", options.get("task", "similarity"), ("similarity", "answers"))
    check_positive("batch_size", options.get("batch_size"))
    return cast(MetricOptions, options)
