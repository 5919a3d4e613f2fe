"""How a sentence model turns its pieces into one vector."""

from pathlib import Path
from typing import Any, Literal, get_args

from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.errors import InputError

PoolingMode = Literal["mean", "weightedmean", "cls", "lasttoken"]

_OLD_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "weightedmean_tokens": "weightedmean"}
_SUPPORTED_MODULES = {"Transformer", "Normalize"}


def pooling_mode(backbone: Backbone) -> PoolingMode:
    """The model's own pooling, or the mean for a model that has none."""
    if backbone.sentence_model is not None:
        own: PoolingMode = pooling_of(backbone.sentence_model)[0]
        return own
    kinds = _saved_modules(backbone)
    folder = kinds.pop("Pooling", None) or kinds.pop("Discount", None)
    if folder is None or Path(folder).name != folder:
        return "mean"
    config = backbone.source.read_json(f"{folder}/config.json") or {}
    flags = [k.removeprefix("pooling_mode_") for k, on in config.items() if on is True]
    old = [_OLD_NAMES.get(flag, flag) for flag in flags if flag != "include_prompt"]
    return _checked(config.get("pooling_mode") or old or "mean", set(kinds))


def is_sentence_model(backbone: Backbone) -> bool:
    """Whether the model was saved by sentence-transformers, and so most likely tuned for it."""
    return bool(_saved_modules(backbone))


def pooling_of(sentence_model: Any, checked: bool = True) -> tuple[Any, bool]:
    """A SentenceTransformer's pooling, and whether a prompt is pooled too."""
    pooling = next((m for m in sentence_model if hasattr(m, "pooling_mode")), None)
    mode, include_prompt = (
        (pooling.pooling_mode, pooling.include_prompt) if pooling else ("mean", True)
    )
    others = {type(module).__name__ for module in list(sentence_model)[1:] if module is not pooling}
    return _checked(mode, others) if checked else mode, include_prompt


def _saved_modules(backbone: Backbone) -> dict[str, str]:
    """The folder of each kind of module that the model's own files list."""
    listed = backbone.source.read_json("modules.json") if backbone.is_stored else None
    return {module["type"].rpartition(".")[2]: module["path"] for module in listed or []}


def _checked(mode: Any, modules: set[str]) -> PoolingMode:
    if others := modules - _SUPPORTED_MODULES:
        raise InputError(
            f"This model has a {min(others)} module, which sentence-level fits do not support. "
            'They take a Transformer, a Pooling and a Normalize; level="word" takes any.'
        )
    mode = mode if isinstance(mode, str) else "+".join(mode)
    mode = "mean" if mode.startswith("mean_sqrt_len") else mode  # The direction is the same.
    if mode not in get_args(PoolingMode):
        raise InputError(
            f"Pooling {mode!r} is not supported. Choose from: {', '.join(get_args(PoolingMode))}."
        )
    chosen: PoolingMode = mode
    return chosen
