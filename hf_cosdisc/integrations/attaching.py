"""Adding the discount to a SentenceTransformer, and loading one that has it."""

import copy
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Transformer

from hf_cosdisc.artifact.config import Method
from hf_cosdisc.artifact.fit import Fit, fit_command
from hf_cosdisc.artifact.folder import damaged
from hf_cosdisc.artifact.resolving import Wanted
from hf_cosdisc.encoding.backbone import is_sentence_transformer, transformer_of
from hf_cosdisc.encoding.loading import Loading, Token, quiet
from hf_cosdisc.encoding.sentence_settings import SETTINGS
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.frequency.lexicon import Tables
from hf_cosdisc.frequency.words import language_code
from hf_cosdisc.integrations.sentence_model import Discount
from hf_cosdisc.io.hub import hub_errors, is_hub_id
from hf_cosdisc.levels import LevelName
from hf_cosdisc.model import CosDisc, load

logger = logging.getLogger(__name__)

_CARRIED_OVER = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")


def attach(
    model: SentenceTransformer,
    fit: CosDisc | str | Path | None = None,
    *,
    level: LevelName | None = None,
    method: Method | None = None,
    frequencies: Tables = None,
    language: str | None = None,
    revision: str | None = None,
    token: Token = None,
    allow_mismatch: bool = False,
) -> SentenceTransformer:
    """A new SentenceTransformer that shares `model`'s weights and applies a fit.

    Its vectors differ from `model`'s, so **vectors that you have stored must be encoded again**.

    Args:
        model: Any SentenceTransformer. An attached one gets the fit named, or else keeps its own.
        fit: A CosDisc, a folder or a Hub id. By default, the model's own at level "sentence".
        The others: As for `CosDisc.from_pretrained`.

    Example:
        >>> encoder = attach(SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2"))
    """
    if not is_sentence_transformer(model):
        raise InputError(f"attach takes a SentenceTransformer, not {type(model).__name__}.")
    wanted, earlier = Wanted(level, method, usual="sentence"), getattr(model, "discount", None)
    if isinstance(fit, CosDisc) and not wanted.accepts(fit.level, fit.method):
        raise InputError(f"The fit given is {fit.fit.name}, not the level or method asked for.")
    if earlier and fit is None:
        allow_mismatch = allow_mismatch or earlier.allow_mismatch
    code, options = language and language_code(language), Loading(revision, token)
    twin = load(fit or model, wanted, options, frequencies, code, model, allow_mismatch)
    chosen, backbone = _suited(twin), twin.backbone
    own = backbone.settings
    discount = Discount(
        chosen, backbone.network.width, own.pooling, own.pools_prompt, allow_mismatch
    )
    settings = {name: getattr(model, name) for name in _CARRIED_OVER}
    if earlier:
        settings["similarity_fn_name"] = "cosine"
    else:
        message = "Attached a %s fit. The vectors are new: encode any stored texts again."
        logger.warning(message, chosen.name)
    # The new module has a tokenizer of its own, around the weights that the Backbone shares.
    transformer = copy.deepcopy(model[0], {id(transformer_of(model)): backbone.model})
    return _assembled(transformer, discount, str(backbone.device), settings)


def load_sentence_transformer(
    name: str | Path,
    *,
    revision: str | None = None,
    token: Token = None,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> SentenceTransformer:
    """Load an attached model from a folder or the Hub. No code comes from there.

    `trust_remote_code` is only for a base model that has code of its own.

    Example:
        >>> encoder = load_sentence_transformer("me/my-attached-model")  # doctest: +SKIP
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
    return _assembled(transformer, discount, device, settings)


def _assembled(
    transformer: Transformer, discount: Discount, device: str | None, settings: dict[str, Any]
) -> SentenceTransformer:
    model = SentenceTransformer(modules=[transformer, discount], device=device, **settings)
    discount.on_model_ready(model)
    return model


def _check_options(root: Path) -> None:
    """The module's config may hold loading options, some of which unpickle or read other paths."""
    if others := set(Transformer.load_config(str(root))) - set(Transformer.config_keys):
        raise InputError(
            f"The model's sentence_bert_config.json sets {min(others)}, which saving an attached "
            "model never does. It is refused, as it could run code or read other folders."
        )


def _suited(twin: CosDisc) -> Fit:
    """The fit as it can be attached to the model."""
    fit, backbone = twin.fit, twin.backbone
    if not twin.batcher.is_pooled:
        raise InputError('Level "tokens" has no single vector. Use the evaluate metric for it.')
    if twin.batcher.has_targets:
        return fit
    if fit.parameters.layers != (backbone.network.depth,):
        raise InputError("At level sentence, attach takes a fit of the last layer only.")
    pooling = backbone.pooling()
    return (
        fit
        if pooling == fit.parameters.pooling
        else _for_pooling(fit, pooling, backbone.source.name)
    )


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
