"""The fit that any model gets at its first load, from the reference text."""

import hashlib
import json
import logging
import random
from collections.abc import Collection
from dataclasses import replace
from importlib.resources import files
from itertools import permutations
from pathlib import Path

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.cache import default_cache
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.fit import Fit, TrainingSet
from hf_cosdisc.fits.format import CONFIG, FITS, checksum, read_fit, write_fit
from hf_cosdisc.fits.unlabelled import fit_unlabelled
from hf_cosdisc.frequency.lexicon import Lexicon, choose_stop_words
from hf_cosdisc.frequency.table import default_table
from hf_cosdisc.inputs.levels import LevelName
from hf_cosdisc.inputs.targets import Use

logger = logging.getLogger(__name__)

# A signature names this in place of the baseline. Any change here needs a new number.
BASELINE = 1


def unrelated_pairs(first: str, second: str) -> tuple[list[Use], list[Use]]:
    """The two sides of pairs in these languages. Each text is in many, and runs once."""
    one, other = _sentences(first), _sentences(second)
    pairs = list(permutations(range(len(one)), 2))
    return [one[n] for n, _ in pairs], [other[n] for _, n in pairs]


def _sentences(language: str) -> list[Use]:
    """The same topics in each language. English stands in for the others, since passages of
    drawn words are more like each other than real texts are."""
    written = json.loads(files(__package__).joinpath("unrelated.json").read_text("utf-8"))
    code = language if language in written else "en"
    return [Use(text, (), code).cleaned() for text in written[code]]


# A signature names the recipe in place of its result. Any change to either needs a new number.
RECIPE = 1
_HOW_IT_WAS_LOADED = (
    "_name_or_path",
    "architectures",
    "dtype",
    "transformers_version",
    "use_cache",
)
_DRAWN_PASSAGES, _DRAWN_FROM = 400, 30_000


def reference_passages(language: str) -> list[str]:
    """Sentences written for English. Elsewhere, words drawn from wordfreq by their frequency."""
    if language == "en":
        return files(__package__).joinpath("reference_en.txt").read_text("utf-8").splitlines()
    table, choose = default_table(language), random.Random(0)
    words = table.most_frequent(_DRAWN_FROM)
    weights, space = [table.counts[word] for word in words], "" if language in ("ja", "zh") else " "
    drawn = (choose.choices(words, weights, k=8 + n % 17) for n in range(_DRAWN_PASSAGES))
    return [f"{space.join(own).capitalize()}." for own in drawn]


def reference_fit(
    backbone: Backbone, level: LevelName, languages: Collection[str], layer: int | None = None
) -> Fit:
    """Fitted on the reference text for the first of `languages`, with English before the others.

    At level "tokens", `layer` takes the place of the recipe's.
    """
    with_text = sorted(code for code in languages if len(default_table(code)))
    language = "en" if "en" in with_text or not with_text else with_text[0]
    # NLTK's lists may or may not be installed, so only English has stop words here.
    stop_words = choose_stop_words(None if language == "en" else "none", [language])
    start = replace(
        Fit.plain(backbone, level).for_fitting(backbone).named(""),
        method="unlabelled",
        lexicon=Lexicon(language, {}, stop_words),
        languages=(language,),
        reference=f"reference-{RECIPE}-{language}",
    )
    folder = _folder(backbone, start, layer)
    fit = _cached(folder, start.name) or _made(backbone, start, folder, layer)
    if fit.level == "sentence" and fit.parameters.weighting is None:
        logger.warning(
            "This model pools a single piece, so a sentence-level fit can do nothing for it, and "
            "its vectors stay as they are. For search, Reranker(model) helps such a model too."
        )
    return fit.named_after(backbone)


def _cached(folder: Path, name: str) -> Fit | None:
    """None for a fit that is missing or damaged."""
    try:
        return read_fit(folder / FITS / name)[0] if _seal(folder, name).exists() else None
    except (InputError, OSError):
        return None


def _seal(folder: Path, name: str) -> Path:
    """An empty file named after the config's checksum. The config has those of the other files."""
    return folder / checksum(folder / FITS / name / CONFIG)


def _made(backbone: Backbone, start: Fit, folder: Path, layer: int | None) -> Fit:
    name, passages = backbone.source.name or "This model", reference_passages(start.languages[0])
    kind = f"{start.level}-level fit" + ("" if layer is None else f" for layer {layer}")
    logger.warning("%s: making its %s from reference text. This is done once.", name, kind)
    licence = "Apache-2.0" if start.languages == ("en",) else "that of wordfreq, CC BY-SA 4.0"
    data = TrainingSet(name="the reference text of hf-cosdisc", rows=len(passages), licence=licence)
    fit = fit_unlabelled(backbone, start, passages, 0, layer).with_record(data=(data,), seed=0)
    try:
        write_fit(fit, folder, card=None, with_tables=False, overwrite=True)
        _seal(folder, fit.name).touch()
    except OSError as error:
        logger.warning("It could not be kept for the next time: %s", error)
    return fit


def _folder(backbone: Backbone, start: Fit, layer: int | None) -> Path:
    """In the cache, named after all that the fit depends on."""
    own, config = backbone.settings, backbone.transformer.config.to_dict()
    shape = sorted(str(item) for item in config.items() if item[0] not in _HOW_IT_WAS_LOADED)
    reading = own.prompt, own.pools_prompt, own.max_length, backbone.tokenizer.split(["Aa"]).ids
    kind = own.is_composite, backbone.is_sentence_model
    recipe = start.digest, start.reference, layer
    key = repr((backbone.fingerprint, backbone.dtype, shape, reading, kind, recipe))
    return default_cache() / "fits" / hashlib.sha256(key.encode()).hexdigest()[:24]
