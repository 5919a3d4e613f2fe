"""Does a model have the problem, and does its fit remove it?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_cosdisc.auditing.measures import (
    PLAIN,
    Performance,
    Profile,
    Scored,
    measure,
    score_pairs,
    system,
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
from hf_cosdisc.formula.statistics import classification
from hf_cosdisc.frequency.corpus import Corpus, CorpusFiles
from hf_cosdisc.frequency.lexicon import LOW_COVERAGE, Tables, choose_stop_words
from hf_cosdisc.frequency.words import Languages, side_languages
from hf_cosdisc.inputs.levels import LevelName
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.model import CosDisc, ModelLike

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from hf_cosdisc.auditing.figures import CaptionedFigure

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


@dataclass(frozen=True, eq=False, repr=False)
class BiasReport(Report):
    """`retuned` is each system's accuracy with thresholds cross-validated on the audit's pairs."""

    scored: Scored | None
    performances: Mapping[str, Performance]
    retuned: Mapping[str, float]
    profile: Profile | None
    left_out: LeftOut

    def findings(self) -> dict[str, Any]:
        found = {} if self.scored is None else self._of_pairs(self.scored)
        found["corpus"] = self.profile and self.profile.to_dict(self.seed)
        found["left_out"] = self.left_out.to_dict()
        return {"verdict": verdict(found), **found}

    def tables(self) -> Iterator[tuple[str, Rows]]:
        return tables(self.to_dict())

    def notes(self) -> Iterator[str]:
        yield from self.left_out.notes()
        yield from notes(self.to_dict())

    def figures(self) -> Iterator["CaptionedFigure"]:
        from hf_cosdisc.auditing.figures import figures

        return figures(self.scored, self.profile)

    def _of_pairs(self, scored: Scored) -> dict[str, Any]:
        pairs, systems = scored.pairs, {}
        for name, own in self.performances.items():
            systems[name] = {
                **own.measures,
                "threshold": scored.systems[name].threshold,
                "retuned_accuracy": self.retuned.get(name),
                "intervals": own.intervals,
                "against_plain": {
                    key: {"difference": value, "interval": own.difference_intervals[key]}
                    for key, value in own.differences.items()
                },
            }
        in_order = list(scored.systems.values())
        plain, final = in_order[0], in_order[-1]
        changed = [
            {
                "row": int(row),
                "sentence1": pairs.first[row].marked,
                "sentence2": pairs.second[row].marked,
                "label": bool(pairs.scaled_labels[row]),
                "plain": float(plain.scores[row]),
                "score": float(final.scores[row]),
                "same": bool(final.same[row]),
                "corrected": bool(final.same[row] == pairs.scaled_labels[row]),
            }
            for row in np.flatnonzero(plain.same != final.same)
            if not pairs.graded
        ]
        return {
            "data": pairs.name,
            "pairs": len(pairs),
            "graded": pairs.graded,
            "coverage": scored.coverage,
            "systems": systems,
            "changed": changed,
        }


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
    is_chosen = options != LoadOptions() or (level, method, frequencies, base_model) != (None,) * 4
    if isinstance(model, CosDisc) and is_chosen:
        raise InputError("A loaded CosDisc takes no loading options.")
    usage = Overrides(frequencies, language, prompt, prompt_name, allow_mismatch)
    loaded = CosDisc(*load(model, FitSelector(level, method), options, usage, base_model))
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
    checked = labelled_pairs(pairs, model.preprocessor.has_targets, language, code, "validation")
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
    check_direction(scored.systems[PLAIN].scores, checked.scaled_labels, checked.name)
    retuned = {
        name: classification(system(own.scores, None, checked, seed).same, checked.scaled_labels)[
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
