"""The automatic fit: an unlabelled fit on the package's reference text, made at first load.

The package's unrelated sentences, which give a score's baseline, are read here too.
"""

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

# A signature has these numbers in place of the results, so any change to the recipe, the reference
# text or the unrelated sentences needs a new number.
RECIPE_VERSIONS, BASELINE = {"word": 1, "sentence": 1, "tokens": 2}, 1
_RANDOM_PASSAGES, _RANDOM_VOCABULARY = 400, 30_000
# The keys of a model's config that only say how it was loaded.
_LOADING_KEYS = ("_name_or_path", "architectures", "dtype", "transformers_version", "use_cache")


def automatic_fit(
    backbone: Backbone, level: LevelName, languages: Collection[str], layer: int | None = None
) -> Fit:
    """The model's automatic fit, from the cache if it is there.

    It is fitted on English if that is among `languages`, and else on the alphabetically first that
    wordfreq knows. At level "tokens", `layer` replaces the usual one.
    """
    known = sorted(code for code in languages if len(default_table(code)))
    language = "en" if "en" in known or not known else known[0]
    # NLTK's lists may or may not be installed, so only English has stop words here.
    stop_words = choose_stop_words(None if language == "en" else "none", [language])
    start = replace(
        Fit.plain(backbone, level).for_fitting(backbone).named(""),
        method="unlabelled",
        lexicon=Lexicon(language, {}, stop_words),
        languages=(language,),
        reference=f"reference-{RECIPE_VERSIONS[level]}-{language}",
    )
    root = default_cache() / "fits" / _cache_key(backbone, start, layer)
    fit = _read_cached(root, start.name)
    if fit is None:
        fit = _fit_on_reference_text(backbone, start, layer)
        try:
            write_fit(fit, root, card=None, with_tables=False, overwrite=True)
            _checksum_marker(root, fit.name).touch()
        except OSError as error:
            logger.warning("It could not be kept for the next time: %s", error)
    if fit.level == "sentence" and fit.parameters.weighting is None:
        logger.warning(
            "This model pools a single token, so a sentence-level fit can do nothing for it, and "
            "its vectors stay as they are. For search, Reranker(model) helps such a model too."
        )
    return fit.named_after(backbone)


def _fit_on_reference_text(backbone: Backbone, start: Fit, layer: int | None) -> Fit:
    name, passages = backbone.source.name or "This model", reference_passages(start.languages[0])
    kind = f"{start.level}-level fit" + ("" if layer is None else f" for layer {layer}")
    logger.warning("%s: making its %s from reference text. This is done once.", name, kind)
    licence = "Apache-2.0" if start.languages == ("en",) else "that of wordfreq, CC BY-SA 4.0"
    data = TrainingSet(name="the reference text of hf-cosdisc", rows=len(passages), licence=licence)
    return fit_unlabelled(backbone, start, passages, 0, layer).with_record(data=(data,), seed=0)


def _cache_key(backbone: Backbone, start: Fit, layer: int | None) -> str:
    """A hash of all that the fit depends on."""
    settings, config = backbone.settings, backbone.transformer.config.to_dict()
    architecture = sorted(str(item) for item in config.items() if item[0] not in _LOADING_KEYS)
    casing = backbone.tokenizer.split(["Aa"]).ids
    inputs = settings.prompt, settings.pools_prompt, settings.max_length, casing
    kind = settings.is_composite, backbone.is_sentence_model
    recipe = start.digest, start.reference, layer
    key = repr((backbone.fingerprint, backbone.dtype, architecture, inputs, kind, recipe))
    return hashlib.sha256(key.encode()).hexdigest()[:24]


def _read_cached(root: Path, name: str) -> Fit | None:
    """None for a fit that is missing or damaged."""
    try:
        return read_fit(root / FITS / name)[0] if _checksum_marker(root, name).exists() else None
    except (InputError, OSError):
        return None


def _checksum_marker(root: Path, name: str) -> Path:
    """An empty file named after the config's checksum. The config has those of the other files."""
    return root / checksum(root / FITS / name / CONFIG)


def reference_passages(language: str) -> list[str]:
    """Sentences written for English. Elsewhere, words drawn from wordfreq by their frequency."""
    if language == "en":
        return files(__package__).joinpath("reference_en.txt").read_text("utf-8").splitlines()
    table, rng = default_table(language), random.Random(0)
    vocabulary = table.most_frequent(_RANDOM_VOCABULARY)
    counts = [table.counts[word] for word in vocabulary]
    space = "" if language in ("ja", "zh") else " "
    passages = (rng.choices(vocabulary, counts, k=8 + n % 17) for n in range(_RANDOM_PASSAGES))
    return [f"{space.join(words).capitalize()}." for words in passages]


def unrelated_pairs(first: str, second: str) -> tuple[list[Use], list[Use]]:
    """The two sides of all pairs of sentences on different topics, in these two languages."""
    sentences_a, sentences_b = unrelated_sentences(first), unrelated_sentences(second)
    topics = list(permutations(range(len(sentences_a)), 2))
    return [sentences_a[a] for a, _ in topics], [sentences_b[b] for _, b in topics]


def unrelated_sentences(language: str) -> list[Use]:
    """One sentence on each topic. A language that has none gets the English ones.

    Passages of random words would not do: they are more like each other than real texts are.
    """
    by_language = json.loads(files(__package__).joinpath("unrelated.json").read_text("utf-8"))
    code = language if language in by_language else "en"
    return [Use(text, (), code).cleaned() for text in by_language[code]]
