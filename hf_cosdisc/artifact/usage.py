"""What a user may change about a fit as it is loaded."""

from dataclasses import dataclass, replace

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.languages import check_model_knows
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.frequency.lexicon import Tables
from hf_cosdisc.frequency.words import Languages


@dataclass(frozen=True)
class Usage:
    """Each is as `CosDisc.from_pretrained` describes it.

    With `keeps_default_language`, `language` is only that of the pairs to calibrate on.
    """

    frequencies: Tables = None
    language: Languages = None
    prompt: str | None = None
    prompt_name: str | None = None
    allow_mismatch: bool = False
    keeps_default_language: bool = False

    def applied(self, backbone: Backbone, fit: Fit) -> Fit:
        default = fit.lexicon
        fit = fit.with_frequencies(self.frequencies, self.language)
        fit = fit.with_prompt(backbone, self.prompt, self.prompt_name)
        fit = replace(fit, insisted=fit.insisted or self.allow_mismatch)
        check_model_knows(backbone, fit, fit.lexicon.side_languages)
        if self.keeps_default_language and self.language:
            lexicon = replace(fit.lexicon, language=default.language, sides=default.sides)
            return replace(fit, lexicon=lexicon)
        return fit
