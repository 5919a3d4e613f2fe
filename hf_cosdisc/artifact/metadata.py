"""A card's metadata, within the rules that the Hub holds it to."""

import re

from huggingface_hub import EvalResult, ModelCardData

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.errors import InputError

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


def card_metadata(fit: Fit, title: str, licence: str | None) -> str:
    """YAML. Raises InputError for a licence that the Hub has no id for."""
    record = fit.record
    results = [
        EvalResult("sentence-similarity", _id(result.data), result.data, measure, round(value, 4))
        for result in record.results
        if result.system == "discounted"
        for measure, value in result.measures.items()
    ]
    licence = _licence_id(fit, licence)
    metadata = ModelCardData(
        base_model=fit.hub_model,
        # Left to itself, the Hub would list the fit as a fine-tune of its model.
        base_model_relation="adapter" if fit.hub_model else None,
        datasets=sorted({id_ for data in record.data if "/" in (id_ := _id(data.name))}) or None,
        eval_results=results or None,
        language=sorted(fit.known_languages),
        library_name="hf-cosdisc",
        license=licence,
        license_name="terms-of-the-training-data" if licence == "other" else None,
        model_name=title,
        tags=["cosdisc", "sentence-similarity" if fit.level != "word" else "word-similarity"],
    )
    return metadata.to_yaml()


def _id(name: str) -> str:
    """The Hub id that a data set's name starts with, or else the name in an id's characters."""
    if hub_id := _DATASET_ID.match(name):
        return hub_id[0]
    return re.sub(r"[^a-z0-9_.]+", "-", name.lower()).strip("-.") or "pairs"


def _licence_id(fit: Fit, given: str | None) -> str:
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
