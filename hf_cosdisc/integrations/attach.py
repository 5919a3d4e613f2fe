"""Adding the discount to a SentenceTransformer, and loading one that has it."""

import json
import logging
from pathlib import Path
from typing import Any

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
from hf_cosdisc.inputs.levels import LevelName
from hf_cosdisc.integrations.sentence_model import Discount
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
    wanted, earlier = FitSelector(level, method, usual="sentence"), getattr(model, "discount", None)
    if isinstance(fit, CosDisc) and not wanted.accepts(fit.level, fit.method):
        raise InputError(f"The fit given is {fit.fit.name}, not the level or method asked for.")
    if earlier and fit is None:
        allow_mismatch = allow_mismatch or earlier.allow_mismatch
    usage = Overrides(
        frequencies, language and language_code(language), allow_mismatch=allow_mismatch
    )
    twin = CosDisc(*load(fit or model, wanted, LoadOptions(revision, token), usage, model))
    chosen, own = twin.fit.attachable_to(twin.backbone), twin.backbone.settings
    modules, width = route_of(model)[:1], twin.backbone.network.width
    pooling = DROPPED if own.is_composite and twin.preprocessor.has_targets else own.pooling
    if own.is_composite and not twin.preprocessor.has_targets:
        modules, width = [m for m in model if m is not earlier], model.get_embedding_dimension()
    discount = Discount(chosen, width, pooling, own.pools_prompt, allow_mismatch)
    settings = {name: getattr(model, name) for name in CARRIED_OVER}
    if earlier:
        settings["similarity_fn_name"] = "cosine"
    else:
        message = "Attached a %s fit. The vectors are new: encode any stored texts again."
        logger.warning(message, chosen.name)
    return _assembled(shared_copies(modules), discount, str(twin.backbone.device), settings)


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
    listing = root / "modules.json"
    listed = _read(listing, list) if listing.exists() else []
    kinds = [str(m.get("type")) for m in listed]
    if kinds[1:][-1:] != [f"{Discount.__module__}.Discount"]:
        raise InputError(
            f"{name} is not a model saved after attach(). For a model or a fit on its own, use "
            "attach(SentenceTransformer(...), fit=...)."
        )
    discount = Discount.load(str(root), str(listed[-1].get("path")))
    modules, settings = load_modules(Source(str(root.resolve())), trust_remote_code)
    return _assembled(modules, discount, str(choose_device(device)), settings)


def _assembled(
    modules: list[Any], discount: Discount, device: str | None, settings: dict[str, Any]
) -> SentenceTransformer:
    model = SentenceTransformer(modules=[*modules, discount], device=device, **settings)
    discount.on_model_ready(model)
    return model


def _read(path: Path, kind: type) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, FileNotFoundError) as error:
        raise damaged(path, first_line(error)) from error
    if not isinstance(content, kind):
        raise damaged(path, f"it is not a JSON {kind.__name__}")
    return content
