"""One line that pins down what produced a score."""

import hashlib

from hf_cosdisc import __version__
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.fingerprint import weights_digest


def signature(backbone: Backbone, fit: Fit, prompt: str) -> str:
    lexicon, own, actual = fit.lexicon, fit.base_model.fingerprint, backbone.fingerprint
    languages = dict.fromkeys(lexicon.side_languages)
    tables = dict.fromkeys(lexicon.table(code).origin.name for code in languages)
    dense = backbone.dense if fit.level == "sentence" or fit.parameters.reranking else None
    # A copy in a lower precision goes by the name of the weights that the fit was made for.
    weights = (own if own.all_weights else actual).label
    fields = {
        "cosdisc": __version__,
        "model": fit.hub_model or "local",
        "weights": weights if own.matches(actual) else f"other-{actual.label}",
        "level": fit.level,
        "method": fit.method,
        "fit": fit.digest,
        "language": ",".join(languages),
        "frequencies": ",".join(tables),
        "length": backbone.max_length,
        "prompt": prompt and _digest(f"{backbone.settings.pools_prompt}{prompt}"),
        "dense": dense and weights_digest(dense).hex()[:8],
        "dtype": str(backbone.dtype).removeprefix("torch."),
    }
    return "|".join(f"{key}:{value}" for key, value in fields.items() if value)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
