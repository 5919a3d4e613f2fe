"""`audit`: does a model misjudge words by their frequency, and does its fit correct that?"""

from dataclasses import replace
from typing import TYPE_CHECKING

from hf_cosdisc.auditing.bias_report import BiasReport
from hf_cosdisc.auditing.measures import MIN_REPEATED_WORDS, PLAIN, CorpusProfile, score_pairs
from hf_cosdisc.auditing.report import Report
from hf_cosdisc.data.corpora import sample_passages
from hf_cosdisc.data.pairs import Pairs, check_direction, labelled_pairs
from hf_cosdisc.encoder.cache import Cache
from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions, Token
from hf_cosdisc.errors import InputError, LeftOut
from hf_cosdisc.fits.fit import Method
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.resolve import FitSelector, Overrides, load
from hf_cosdisc.frequency.corpus import Corpus, CorpusFiles
from hf_cosdisc.frequency.lexicon import Tables, choose_stop_words
from hf_cosdisc.frequency.words import Languages, side_languages
from hf_cosdisc.inputs.levels import LevelName
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.model import CosDisc, ModelLike

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

MIN_PAIRS = 10
_CORPUS_PASSAGES, _PAIR_PASSAGES = 2000, 600


def audit(
    model: "ModelLike | None",
    pairs: "Pairs | None" = None,
    *,
    corpus: "Corpus | None" = None,
    language: Languages = None,
    seed: int = 0,
    cache: Cache = False,
    level: LevelName | None = None,
    method: Method | None = None,
    frequencies: Tables = None,
    prompt: str | None = None,
    prompt_name: str | None = None,
    base_model: "ModelLike | None" = None,
    allow_mismatch: bool = False,
    revision: str | None = None,
    token: Token = None,
    device: Device = None,
    dtype: Dtype = None,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
    trust_remote_code: bool = False,
) -> Report:
    """Measure a model's frequency bias, and what its fit does about it.

    Args:
        model: A CosDisc, or any model with or without a fit.
        pairs: Labelled pairs. Of a folder or Hub id, they are the validation split.
        corpus: Plain texts. Without them, the pairs' own sentences serve.
        seed: Seeds the samples and the bootstrap.
        cache: A folder for hidden states, or True for the default one.
        The others: As for `CosDisc.from_pretrained`.

    Example:
        >>> audit(model, "dev.csv").save("report.html")
    """
    if pairs is None and corpus is None:
        raise InputError("An audit needs labelled pairs, or a corpus of plain texts.")
    options = LoadOptions(revision, token, device, dtype, tokenizer, trust_remote_code)
    chooses_fit = (level, method, frequencies, base_model) != (None,) * 4
    if isinstance(model, CosDisc) and (chooses_fit or options != LoadOptions()):
        raise InputError("A loaded CosDisc takes no loading options.")
    overrides = Overrides(frequencies, language, prompt, prompt_name, allow_mismatch)
    backbone, fit = load(model, FitSelector(level, method), options, overrides, base_model)
    loaded = CosDisc(backbone.distributed(cache), fit)
    language = language or fit.lexicon.sides
    code = side_languages(language)[0] or fit.lexicon.language
    left_out = LeftOut()
    if files := CorpusFiles.of(corpus):
        corpus = files
        left_out.merge(files.left_out)

    if pairs is None:
        profile = _profile(loaded, sample_passages(corpus, _CORPUS_PASSAGES, seed), code, seed)
        if profile is None:
            raise InputError(
                f"The corpus is too small: an audit needs {MIN_REPEATED_WORDS} words that each "
                "occur in two texts, which takes about a hundred sentences."
            )
        return BiasReport(loaded.signature, seed, None, profile, left_out)

    checked = labelled_pairs(pairs, loaded.preprocessor.has_targets, language, code, "validation")
    left_out.merge(checked.left_out)
    fit.lexicon.check_used({use.language for use in checked.uses})
    check_languages(loaded.backbone, fit, checked.first, checked.second)
    if len(checked) < MIN_PAIRS:
        raise InputError(f"An audit needs at least {MIN_PAIRS} pairs; there are {len(checked)}.")
    if corpus is None:
        code = checked.first[0].language
        sentences = [use.text for use in checked.uses if use.language == code]
        texts = sample_passages(sentences, _PAIR_PASSAGES, seed)
    else:
        texts = sample_passages(corpus, _CORPUS_PASSAGES, seed)
    scored = score_pairs(loaded, checked, seed)
    check_direction(scored.systems[PLAIN].scores, checked.scaled_labels, checked.name)
    return BiasReport(loaded.signature, seed, scored, _profile(loaded, texts, code, seed), left_out)


def _profile(model: CosDisc, texts: list[str], language: str, seed: int) -> CorpusProfile | None:
    """The corpus's words on the model's raw last layer, whatever the fit's level."""
    backbone, lexicon = model.backbone, model.fit.lexicon
    check_languages(backbone, model.fit, [Use(text, (), language) for text in texts])
    stop_words = {**choose_stop_words(None, [language], required=False), **lexicon.stop_words}
    fit = replace(model.fit, lexicon=replace(lexicon, language=language, stop_words=stop_words))
    return CorpusProfile.of(backbone, fit.uncorrected(backbone, "word"), texts, seed)
