"""Adding the discount to a SentenceTransformer, and loading one that has it."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Transformer

from hf_cosdisc.artifact.finding import Wanted, find_fit, shipped_fit
from hf_cosdisc.artifact.fit import Fit, fit_command
from hf_cosdisc.artifact.folder import damaged
from hf_cosdisc.encoding.backbone import is_sentence_transformer, transformer_of
from hf_cosdisc.encoding.loading import quiet
from hf_cosdisc.encoding.network import share_weights
from hf_cosdisc.encoding.pooling_mode import pooling_of
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.frequency.words import language_code
from hf_cosdisc.hub import hub_errors, is_hub_id
from hf_cosdisc.integrations.sentence_model import SETTINGS, Discount, fingerprint_of
from hf_cosdisc.model import CosDisc

logger = logging.getLogger(__name__)

_CARRIED_OVER = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")


def attach(
    model: Any,
    fit: CosDisc | str | Path | None = None,
    *,
    level: str | None = None,
    method: str | None = None,
    frequencies: Any = None,
    language: str | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    allow_mismatch: bool = False,
) -> Any:
    """A new SentenceTransformer that shares `model`'s weights and applies a fit.

    Its vectors differ from `model`'s, so **vectors that you have stored must be encoded again**.
    `fit` is a CosDisc, a folder or a Hub id; by default, the fit shipped for the model at level
    "sentence". Attaching to an attached model replaces its fit, or keeps it if none is named.
    """
    if not is_sentence_transformer(model):
        raise InputError(f"attach takes a SentenceTransformer, not {type(model).__name__}.")
    transformer = transformer_of(model)
    if model.backend != "torch" or not hasattr(model.tokenizer, "backend_tokenizer"):
        raise InputError('attach needs a text model with a fast tokenizer and backend="torch".')
    earlier = model[-1] if isinstance(model[-1], Discount) else None
    if earlier and fit is None and _is_wanted(earlier.pipeline.fit, level, method):
        chosen, allow_mismatch = earlier.pipeline.fit, earlier.allow_mismatch
    else:
        chosen = _chosen(model, fit, level, method, revision, token)
    if chosen.level == "tokens":
        raise InputError('Level "tokens" has no single vector. Use the evaluate metric for it.')
    config = transformer.config
    if not allow_mismatch:
        chosen.check_model(transformer.name_or_path, fingerprint_of(model))
    types = getattr(config, "type_vocab_size", 1) or 1
    chosen.check_shape(config.num_hidden_layers, model[0].get_embedding_dimension(), types)
    if chosen.level == "sentence" and chosen.parameters.layers != (config.num_hidden_layers,):
        raise InputError("At level sentence, attach takes a fit of the last layer only.")
    pooling, include_prompt = pooling_of(model, checked=chosen.level == "sentence")
    if chosen.level == "sentence" and pooling != chosen.parameters.pooling:
        chosen = _for_pooling(chosen, pooling, transformer.name_or_path)
    lexicon = chosen.lexicon.with_frequencies(frequencies, language and language_code(language))
    width = model[0].get_embedding_dimension()
    discount = Discount(
        replace(chosen, lexicon=lexicon), width, pooling, include_prompt, allow_mismatch
    )
    settings = {name: getattr(model, name) for name in _CARRIED_OVER}
    if earlier:
        settings["similarity_fn_name"] = "cosine"
    else:
        message = "Attached a %s fit. The vectors are new: encode any stored texts again."
        logger.warning(message, chosen.name)
    modules = [share_weights(model[0]), discount]
    return SentenceTransformer(modules=modules, device=str(model.device), **settings)


def load_sentence_transformer(
    name: str | Path,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> Any:
    """Load an attached model from a folder or the Hub. No code comes from there.

    `trust_remote_code` is only for a base model that has code of its own.
    """
    root = Path(name)
    if is_hub_id(name):
        with hub_errors(f"model {name}"):
            root = Path(snapshot_download(str(name), revision=revision, token=token))
    elif not root.is_dir():
        raise FileNotFoundError(f"No such folder: {name}")
    listing = root / "modules.json"
    kinds = [str(m.get("type")) for m in _read(listing, list)] if listing.exists() else []
    if kinds[1:] != [f"{Discount.__module__}.Discount"]:
        raise InputError(
            f"{name} is not a model saved after attach(). For a model or a fit on its own, use "
            "attach(SentenceTransformer(...), fit=...)."
        )
    settings = {k: v for k, v in _read(root / SETTINGS, dict).items() if k in _CARRIED_OVER}
    try:
        with quiet():
            discount = Discount.load(str(root), "1_Discount")
            _check_options(root)
            transformer = Transformer.load(str(root), trust_remote_code=trust_remote_code)
    except InputError:
        raise
    except Exception as error:  # Each file's library has its own error for a damaged file.
        raise InputError(f"Cannot load the model {name}: {first_line(error)}") from error
    return SentenceTransformer(modules=[transformer, discount], device=device, **settings)


def _check_options(root: Path) -> None:
    """The module's config may hold loading options, some of which unpickle or read other paths."""
    if others := set(Transformer.load_config(str(root))) - set(Transformer.config_keys):
        raise InputError(
            f"The model's sentence_bert_config.json sets {min(others)}, which saving an attached "
            "model never does. It is refused, as it could run code or read other folders."
        )


def _is_wanted(fit: Fit, level: str | None, method: str | None) -> bool:
    return level in (None, fit.level) and method in (None, fit.method)


def _chosen(
    model: Any,
    fit: CosDisc | str | Path | None,
    level: str | None,
    method: str | None,
    revision: str | None,
    token: str | bool | None,
) -> Fit:
    if isinstance(fit, CosDisc):
        if not _is_wanted(fit.fit, level, method):
            raise InputError(f"The fit given is {fit.fit.name}, not the level or method asked for.")
        return fit.fit
    wanted = Wanted(level, method, usual="sentence")
    if fit is not None and (found := find_fit(fit, wanted, revision, token)):
        return found.fit
    if fit is not None:
        raise InputError(f"{fit} holds a model but no such fit.")
    name = transformer_of(model).name_or_path
    return shipped_fit(name, fingerprint_of(model), wanted)


def _for_pooling(fit: Fit, pooling: str, name: str) -> Fit:
    """What still applies under another pooling than the fit's: α, and nothing else."""
    logger.warning(
        "The fit is for %s pooling, and this model keeps its own %s pooling. The fit's weights "
        "and whitening do not carry over; %s. For more, fit this model: %s",
        fit.parameters.pooling,
        pooling,
        "its α does" if fit.parameters.discount else "the vectors are only normalised",
        fit_command(name, "sentence"),
    )
    fit = replace(fit, transform=Transform()).with_record(steps=(), results=())
    return fit.with_parameters(pooling=pooling, weighting=None)


def _read(path: Path, kind: type) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, FileNotFoundError) as error:
        raise damaged(path, first_line(error)) from error
    if not isinstance(content, kind):
        raise damaged(path, f"it is not a JSON {kind.__name__}")
    return content
