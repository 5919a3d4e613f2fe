"""`audit`: does a model misjudge words by their frequency, and does its fit correct that?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_cosdisc.auditing.measures import (
    DISCOUNTED,
    MIN_REPEATED_WORDS,
    PLAIN,
    CorpusProfile,
    ScoredPairs,
    cross_validated,
    performances,
    score_pairs,
)
from hf_cosdisc.auditing.report import Report
from hf_cosdisc.data.corpora import sample_passages
from hf_cosdisc.data.pairs import Pairs, check_direction, labelled_pairs
from hf_cosdisc.encoder.cache import Cache
from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions, Token
from hf_cosdisc.errors import InputError, LeftOut
from hf_cosdisc.fits.card import Rows, bracket, coverage_note, estimate, gain, points, title
from hf_cosdisc.fits.fit import Method
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.resolve import FitSelector, Overrides, load
from hf_cosdisc.frequency.corpus import Corpus, CorpusFiles
from hf_cosdisc.frequency.lexicon import LOW_COVERAGE, Tables, choose_stop_words
from hf_cosdisc.frequency.words import Languages, side_languages
from hf_cosdisc.inputs.levels import LevelName
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.model import CosDisc, ModelLike

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from hf_cosdisc.auditing.figures import CaptionedFigure


MIN_PAIRS = 10
_CORPUS_PASSAGES, _PAIR_PASSAGES = 2000, 600
# The report's JSON, or a part of it.
Findings = Mapping[str, Any]
_ENOUGH_PAIRS = 100
_OF_LABELS = ("accuracy", "precision", "recall", "f1", "auc", "frequency_gap")
_AGREEMENT = (*_OF_LABELS, "spearman", "pearson")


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
        pairs: Labelled pairs. From a folder or Hub id, the validation split is used.
        corpus: Plain texts. By default, the pairs' sentences.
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


@dataclass(frozen=True, eq=False, repr=False)
class BiasReport(Report):
    """`scored` is None for a corpus alone, and `profile` is None if few words are repeated."""

    scored: ScoredPairs | None
    profile: CorpusProfile | None
    left_out: LeftOut

    def findings(self) -> dict[str, Any]:
        findings = _pair_findings(self.scored, self.seed) if self.scored else {}
        findings["corpus"] = self.profile and self.profile.to_dict(self.seed)
        findings["left_out"] = self.left_out.to_dict()
        return {"verdict": summary(findings), **findings}

    def tables(self) -> Iterator[tuple[str, Rows]]:
        findings = self.to_dict()
        if systems := findings.get("systems"):
            yield "Agreement with people, × 100", _agreement_table(systems)
            yield "Score against frequency", _slope_table(systems)
        if corpus := findings["corpus"]:
            yield f"The raw last layer, over {corpus['texts']:,} texts", _corpus_table(corpus)

    def notes(self) -> Iterator[str]:
        findings = self.to_dict()
        yield from self.left_out.notes()
        yield coverage_note(_coverage(findings), "the words")
        if not findings["corpus"]:
            yield "Too few words are repeated in these texts to measure their norms. Give a corpus."
        if "systems" not in findings:
            return
        yield "Plain is cosine on the model's last layer. Undiscounted is the fit without α."
        yield f"Brackets are 95% intervals from a paired bootstrap of {findings['pairs']:,} pairs."
        if findings["graded"]:
            yield 'Ratings in the upper half of their range count as "same" for the slopes.'
            return
        if findings["systems"][PLAIN]["threshold"] is None:
            yield "Each system's threshold is cross-validated on these pairs."
        else:
            yield (
                "Each system has its own threshold from the fit's training pairs. Retuned accuracy "
                "uses thresholds cross-validated on these pairs."
            )
        yield (
            "The frequency gap is the mean, over five frequency bins, of |predicted share of "
            '"same" − human share|. Chance alone keeps it above zero, the more so on few pairs.'
        )
        if changed := findings["changed"]:
            better = sum(row["corrected"] for row in changed)
            yield (
                f"The fit changes {len(changed)} predictions: {better} for the better, "
                f"{len(changed) - better} for worse."
            )

    def figures(self) -> Iterator["CaptionedFigure"]:
        from hf_cosdisc.auditing.figures import audit_figures

        return audit_figures(self.scored, self.profile)

    def records(self) -> dict[str, list[dict[str, Any]]]:
        tables: dict[str, dict[str, Any]] = {}
        if scored := self.scored:
            tables["pairs"] = {
                "place": scored.pairs.places,
                "sentence1": [use.marked for use in scored.pairs.first],
                "sentence2": [use.marked for use in scored.pairs.second],
                "label": scored.pairs.labels,
                "log2_frequency": scored.log_frequency,
            }
            for name, system in scored.systems.items():
                tables["pairs"] |= {name: system.scores, f"{name}_same": system.same}
        if profile := self.profile:
            measures = "mean_of_norms", "norm_of_mean", "self_similarity"
            tables["words"] = {
                "word": profile.words,
                "log2_frequency": profile.frequencies.log,
                "stop_word": profile.frequencies.is_stop,
            } | {name: getattr(profile, name) for name in measures}
        return {
            name: [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
            for name, table in tables.items()
        }


def _pair_findings(scored: ScoredPairs, seed: int) -> dict[str, Any]:
    pairs, systems = scored.pairs, {}
    for name, performance in performances(scored, seed).items():
        system, retuned_accuracy = scored.systems[name], None
        if not pairs.graded:
            same = cross_validated(system.scores, pairs, seed)
            retuned_accuracy = float((same == pairs.scaled_labels).mean())
        systems[name] = {
            **performance.measures,
            "threshold": system.threshold,
            "retuned_accuracy": retuned_accuracy,
            "intervals": performance.intervals,
            "against_plain": {
                key: {"difference": value, "interval": performance.difference_intervals[key]}
                for key, value in performance.differences.items()
            },
        }
    return {
        "data": pairs.name,
        "pairs": len(pairs),
        "graded": pairs.graded,
        "coverage": scored.coverage,
        "systems": systems,
        "changed": [] if pairs.graded else _changed_pairs(scored),
    }


def _changed_pairs(scored: ScoredPairs) -> list[dict[str, Any]]:
    """The pairs for which the fit and plain cosine predict differently."""
    pairs, labels = scored.pairs, scored.pairs.scaled_labels
    plain = scored.systems[PLAIN]
    fit = scored.systems.get(DISCOUNTED, plain)
    return [
        {
            "row": int(row),
            "sentence1": pairs.first[row].marked,
            "sentence2": pairs.second[row].marked,
            "label": bool(labels[row]),
            "plain": float(plain.scores[row]),
            "score": float(fit.scores[row]),
            "same": bool(fit.same[row]),
            "corrected": bool(fit.same[row] == labels[row]),
        }
        for row in np.flatnonzero(plain.same != fit.same)
    ]


def summary(findings: Findings) -> str:
    """The result in one sentence, which also says if the evidence is thin."""
    has_pairs = "systems" in findings
    sentence = _pairs_summary(findings) if has_pairs else _corpus_summary(findings["corpus"])
    if _coverage(findings) < LOW_COVERAGE:
        doubt = f"the frequency table covers only {_coverage(findings):.0%}"
    elif has_pairs and findings["pairs"] < _ENOUGH_PAIRS:
        doubt = f"there are only {findings['pairs']} pairs"
    else:
        return f"{sentence}."
    return f"{sentence}, but {doubt}, so this says little."


def _coverage(findings: Findings) -> float:
    return float(findings["coverage"] if "systems" in findings else findings["corpus"]["coverage"])


def _corpus_summary(corpus: Findings) -> str:
    trend = corpus["self_similarity"]
    if trend["slope_interval"][1] >= 0:
        return f"A word's uses are no less alike when it is frequent (r = {trend['r']:.2f})"
    return (
        f"A word's uses are less alike the more frequent it is (r = {trend['r']:.2f}), though "
        "without labels that bias cannot be told apart from real polysemy"
    )


def _pairs_summary(findings: Findings) -> str:
    plain, fit = findings["systems"][PLAIN], findings["systems"].get(DISCOUNTED)
    is_biased = plain["intervals"]["slope_same"][1] < 0
    sentence = (
        f"Plain cosine {'underestimates' if is_biased else 'does not clearly underestimate'} the "
        f"similarity of frequent words on these pairs (r = {plain['r_same']:.2f} where the "
        "meaning is the same)"
    )
    if fit is None:
        return f"{sentence}, and no fit was applied"

    def from_to(measure: str) -> str:
        return f"{title(measure)} ({points(plain[measure])} to {points(fit[measure])})"

    def is_clearly_worse(measure: str) -> bool:
        low, high = fit["against_plain"][measure]["interval"]
        return bool(low > 0 if measure == "frequency_gap" else high < 0)

    # Accuracy for yes/no labels, and Spearman's correlation for ratings.
    main, *others = [measure for measure in _AGREEMENT if measure in fit]
    low, high = fit["against_plain"][main]["interval"]
    change = "raises" if low > 0 else "lowers" if high < 0 else "does not clearly change"
    sentence += f"; the fit takes r to {fit['r_same']:.2f} and {change} {from_to(main)}"
    if harms := [from_to(measure) for measure in others if is_clearly_worse(measure)]:
        sentence += f"; it clearly worsens {', '.join(harms)}"
    return sentence


def _agreement_table(systems: Findings) -> Rows:
    plain, fit = systems[PLAIN], systems.get(DISCOUNTED)
    rows = [["", *systems, *(["discounted − plain"] if fit else [])]]
    for key in [measure for measure in _AGREEMENT if measure in plain]:
        row = [f"{points(s[key])} {bracket(s['intervals'][key])}" for s in systems.values()]
        if fit:
            change = fit["against_plain"][key]
            row.append(gain(change["difference"], change["interval"]))
        rows.append([title(key), *row])
    if plain["retuned_accuracy"] is not None and plain["threshold"] is not None:
        row = [points(system["retuned_accuracy"]) for system in systems.values()]
        rows.append(["retuned accuracy", *row, ""])
    return rows


def _slope_table(systems: Findings) -> Rows:
    rows = [["pairs", "system", "slope per doubling", "r"]]
    for label in ("same", "different"):
        for name, system in systems.items():
            key = f"slope_{label}"
            slope = estimate(system[key], system["intervals"][key], "+.4f")
            rows.append([label, name, slope, f"{system[f'r_{label}']:.2f}"])
    return rows


def _corpus_table(corpus: Findings) -> Rows:
    rows = [["against frequency", "words", "slope per doubling", "r"]]
    for name, trend in corpus.items():
        if isinstance(trend, dict) and trend["words"] > 2:
            quantity = title(name).replace("norm of", "norm of the mean of")
            slope = estimate(trend["slope"], trend["slope_interval"], "+.4f")
            rows.append([quantity, str(trend["words"]), slope, f"{trend['r']:.2f}"])
    return rows
