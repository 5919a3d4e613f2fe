"""Which pairs a fit can give a verdict on, and why not on the others."""

from collections.abc import Sequence
from functools import cache

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.languages import doubt_about
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.finding import is_form
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.formula.verdict import Verdicts

_UNSEEN_CONTEXT = (
    "The texts are the same up to the target, and this fit of a decoder ignores what follows it. "
    "Fit the model again with cosdisc fit, or use the shipped fit: new fits read the whole text."
)


def verdicts_for(
    backbone: Backbone, fit: Fit, first: Sequence[Use], second: Sequence[Use]
) -> Verdicts | None:
    """Each pair's threshold and probability, or why it has none. None for a fit without any."""
    if not fit.parameters.has_verdict:
        return None
    pairs = list(zip(first, second, strict=True))
    by_languages = {
        own: fit.verdict_for(*own) for own in {(a.language, b.language) for a, b in pairs}
    }
    verdicts = [by_languages[a.language, b.language] for a, b in pairs]
    ignores_rest = fit.level == "word" and not fit.parameters.twice and backbone.network.is_causal
    withheld = {}
    for row, (a, b) in enumerate(pairs):
        if not fit.insisted and (doubt := _doubt_about_pair(a, b)):
            withheld[row] = doubt
        elif verdicts[row] is None:
            withheld[row] = how_to_calibrate(a.language, b.language)
        elif ignores_rest and _differ_after_target_only(a, b):
            withheld[row] = _UNSEEN_CONTEXT
    return Verdicts.of(verdicts, withheld)


@cache
def how_to_calibrate(first: str, second: str) -> str:
    language = ",".join(dict.fromkeys((first, second)))
    return (
        f"The fit has no threshold for {language!r}, and one from another language does not carry "
        f"over. Use the score, or calibrate on 30 or more labelled pairs: model.calibrate(pairs, "
        f"language={language!r}), or cosdisc fit --from FIT --train PAIRS --language {language}."
    )


def _doubt_about_pair(a: Use, b: Use) -> str:
    """Why the pair is not in its languages, or "". Other rows have no say."""
    first, second = doubt_about(a), doubt_about(b)
    if bool(first) == bool(second):
        return first
    # One odd text may be a quotation. With another word as its target, it is a translation.
    one, other = a.target.casefold(), b.target.casefold()
    is_same_word = (
        one == other or is_form(one, other, a.language) or is_form(other, one, b.language)
    )
    return "" if is_same_word else first or second


def _differ_after_target_only(a: Use, b: Use) -> bool:
    return a.text != b.text and a.spans == b.spans and b.text.startswith(a.text[: a.spans[-1][1]])
