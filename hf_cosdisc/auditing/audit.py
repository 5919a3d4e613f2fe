"""Does a model have the problem, and does its fit remove it?"""

from dataclasses import replace
from typing import TYPE_CHECKING

from hf_cosdisc.artifact.config import Method
from hf_cosdisc.artifact.languages import check_languages
from hf_cosdisc.artifact.resolving import Wanted
from hf_cosdisc.artifact.usage import Usage
from hf_cosdisc.auditing.bias_report import BiasReport
from hf_cosdisc.auditing.performance import PLAIN, measure, score_pairs, system
from hf_cosdisc.auditing.profile import Profile
from hf_cosdisc.auditing.report import Report
from hf_cosdisc.data.pairs import Pairs, check_direction, labelled_pairs
from hf_cosdisc.data.sampling import sample_passages
from hf_cosdisc.encoding.cache import Cache
from hf_cosdisc.encoding.loading import Device, Dtype, Loading, Token
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError, LeftOut
from hf_cosdisc.formula.statistics import classification
from hf_cosdisc.frequency.corpus import Corpus, CorpusFiles
from hf_cosdisc.frequency.lexicon import Tables
from hf_cosdisc.frequency.stop_words import choose_stop_words
from hf_cosdisc.frequency.words import Languages, side_languages
from hf_cosdisc.levels import LevelName
from hf_cosdisc.model import CosDisc, ModelLike, load

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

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
    tokenizer: "Tokenizer | None" = None,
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
    options = Loading(revision, token, device, dtype, tokenizer, trust_remote_code)
    is_chosen = options != Loading() or (level, method, frequencies, base_model) != (None,) * 4
    if isinstance(model, CosDisc) and is_chosen:
        raise InputError("A loaded CosDisc takes no loading options.")
    usage = Usage(frequencies, language, prompt, prompt_name, allow_mismatch)
    loaded = load(model, Wanted(level, method), options, usage, base_model)
    loaded = CosDisc(loaded.backbone.distributed(cache), loaded.fit)
    return _report(loaded, pairs, corpus, language, seed)


def _report(
    model: CosDisc, pairs: "Pairs | None", corpus: "Corpus | None", language: Languages, seed: int
) -> Report:
    language = language or model.fit.lexicon.sides
    code = side_languages(language)[0] or model.fit.lexicon.language
    left_out = LeftOut()
    if files := CorpusFiles.of(corpus):
        corpus = files
        left_out.merge(files.left_out)
    if pairs is None:
        profile = _profile(model, sample_passages(corpus, _CORPUS_PASSAGES, seed), code, seed)
        if profile is None:
            raise InputError(
                f"The corpus is too small: an audit needs {Profile.MIN_WORDS} words that each "
                "occur in two texts, which takes about a hundred sentences."
            )
        return BiasReport(model.signature, seed, None, {}, {}, profile, left_out)
    checked = labelled_pairs(pairs, model.batcher.has_targets, language, code, "validation")
    left_out.merge(checked.left_out)
    model.fit.lexicon.check_used({use.language for use in checked.uses})
    check_languages(model.backbone, model.fit, checked.first, checked.second)
    if len(checked) < MIN_PAIRS:
        raise InputError(f"An audit needs at least {MIN_PAIRS} pairs; there are {len(checked)}.")
    size = _CORPUS_PASSAGES
    if corpus is None:
        code, size = checked.first[0].language, _PAIR_PASSAGES
        corpus = [use.text for use in checked.uses if use.language == code]
    texts = sample_passages(corpus, size, seed)
    scored = score_pairs(model, checked, seed)
    check_direction(scored.systems[PLAIN].scores, checked.shares, checked.name)
    retuned = {
        name: classification(system(own.scores, None, checked, seed).same, checked.shares)[
            "accuracy"
        ]
        for name, own in scored.systems.items()
        if not checked.graded
    }
    profile = _profile(model, texts, code, seed)
    performances = measure(scored, seed)
    return BiasReport(model.signature, seed, scored, performances, retuned, profile, left_out)


def _profile(model: CosDisc, texts: list[str], language: str, seed: int) -> Profile | None:
    """The corpus's words on the model's raw last layer, whatever the fit's level."""
    check_languages(model.backbone, model.fit, [Use(text, (), language) for text in texts])
    lexicon = model.fit.lexicon
    stop_words = {**choose_stop_words(None, [language], required=False), **lexicon.stop_words}
    listed = replace(model.fit, lexicon=replace(lexicon, language=language, stop_words=stop_words))
    return Profile.of(model.backbone, listed.uncorrected(model.backbone, "word"), texts, seed)
