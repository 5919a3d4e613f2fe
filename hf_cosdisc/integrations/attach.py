"""Adding the discount to a SentenceTransformer, and loading one that has it."""

import json
import logging
from pathlib import Path

from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer

from hf_cosdisc.encoder.loading import LoadOptions, Source, Token, choose_device
from hf_cosdisc.encoder.sentence_models import (
    CARRIED_OVER,
    DROPPED,
    is_sentence_transformer,
    load_modules,
    route_of,
    shared_copies,
)
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.fits.fit import Method
from hf_cosdisc.fits.format import damaged
from hf_cosdisc.fits.resolve import FitSelector, Overrides, load
from hf_cosdisc.frequency.lexicon import Tables
from hf_cosdisc.frequency.words import language_code
from hf_cosdisc.inputs.levels import LEVELS, LevelName
from hf_cosdisc.integrations.sentence_model import Discount, DiscountedSentenceTransformer
from hf_cosdisc.io.hub import hub_errors, is_hub_id
from hf_cosdisc.model import CosDisc

logger = logging.getLogger(__name__)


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
    selector = FitSelector(level, method, default_level="sentence")
    if isinstance(fit, CosDisc) and not selector.accepts(fit.level, fit.method):
        raise InputError(f"The fit given is {fit.fit.name}, not the level or method asked for.")
    earlier = getattr(model, "discount", None)
    if earlier and fit is None:
        allow_mismatch = allow_mismatch or earlier.allow_mismatch
    language = language and language_code(language)
    overrides = Overrides(frequencies, language, allow_mismatch=allow_mismatch)
    backbone, loaded = load(fit or model, selector, LoadOptions(revision, token), overrides, model)
    loaded.check_shape(backbone)
    attached_fit = loaded.attachable_to(backbone)
    uses_lengths = model.similarity_fn_name != "cosine" and not earlier
    is_normalised = type(route_of(model)[-1]).__name__ == "Normalize"
    if uses_lengths and not is_normalised and attached_fit.level == "sentence":
        raise InputError(
            f"This model's similarity, {model.similarity_fn_name!r}, uses its vectors' lengths, "
            "which attaching would replace. For search, use Reranker(model). To attach all the "
            'same, first set model.similarity_fn_name = "cosine".'
        )

    # The Discount replaces everything after the Transformer, unless the sentence vector needs it.
    modules, width, pooling = route_of(model)[:1], backbone.network.width, backbone.settings.pooling
    if backbone.settings.is_composite:
        if LEVELS[attached_fit.level].has_targets:
            pooling = DROPPED
        else:
            modules = [module for module in model if module is not earlier]
            width = model.get_embedding_dimension()
    pools_prompt = backbone.settings.pools_prompt
    discount = Discount(attached_fit, width, pooling, pools_prompt, allow_mismatch)
    settings = {name: getattr(model, name) for name in CARRIED_OVER}
    if earlier:
        settings["similarity_fn_name"] = "cosine"  # Its "dot" was for the earlier fit.
    else:
        message = "Attached a %s fit. The vectors are new: encode any stored texts again."
        logger.warning(message, attached_fit.name)
    modules = [*shared_copies(modules), discount]
    return DiscountedSentenceTransformer(modules=modules, device=str(backbone.device), **settings)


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
        >>> attach(encoder).save("my-attached-model")
        >>> attached = load_sentence_transformer("my-attached-model")
    """
    root = Path(name)
    if is_hub_id(name):
        with hub_errors(f"model {name}"):
            root = Path(snapshot_download(str(name), revision=revision, token=token))
    elif not root.is_dir():
        raise FileNotFoundError(f"No such folder: {name}")
    entries = _module_entries(root / "modules.json")
    if len(entries) < 2 or entries[-1].get("type") != f"{Discount.__module__}.Discount":
        raise InputError(
            f"{name} is not a model saved after attach(). For a model or a fit on its own, use "
            "attach(SentenceTransformer(...), fit=...)."
        )
    discount = Discount.load(str(root), str(entries[-1].get("path")))
    modules, settings = load_modules(Source(str(root.resolve())), trust_remote_code)
    device = str(choose_device(device))
    return DiscountedSentenceTransformer(modules=[*modules, discount], device=device, **settings)


def _module_entries(path: Path) -> list[dict[str, object]]:
    """What modules.json lists. A folder without that file lists nothing."""
    try:
        entries = json.loads(path.read_bytes()) if path.exists() else []
    except ValueError as error:
        raise damaged(path, first_line(error)) from error
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise damaged(path, "it is not a JSON list of modules")
    return entries
