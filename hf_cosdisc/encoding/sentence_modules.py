"""The modules of a sentence-transformers model, and loading them without running its code."""

from pathlib import PurePosixPath
from typing import Any

from torch import nn

from hf_cosdisc.encoding.loading import Source, quiet
from hf_cosdisc.encoding.sentence_settings import SETTINGS, optional_json
from hf_cosdisc.encoding.weights import share_weights, with_adapters_merged
from hf_cosdisc.errors import InputError, first_line

CARRIED_OVER = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")


def is_sentence_transformer(model: object) -> bool:
    return isinstance(model, nn.Sequential) and hasattr(model, "encode")


def is_routed(model: Any) -> bool:
    return any(hasattr(module, "sub_modules") for module in model)


def route_of(model: Any, task: str | None = None) -> list[Any]:
    """The modules that a text goes through, with each Router replaced by its route for `task`."""
    modules = []
    for module in model:
        if hasattr(module, "sub_modules"):
            usual = None if module.default_route else list(module.sub_modules)[-1]
            modules += module.sub_modules[module._resolve_route(task or usual, "text")]
        else:
            modules.append(module)
    if not hasattr(modules[0], "auto_model"):
        raise InputError(
            f"This model starts with {type(modules[0]).__name__}, not a Transformer. "
            "Static embeddings have no contextual vectors to correct; use a transformer model."
        )
    if model.backend != "torch":
        raise InputError('A SentenceTransformer must have backend="torch".')
    return modules


def shared_copies(modules: list[Any]) -> list[Any]:
    """Copies with tokenizers of their own, that share the weights and have adapters merged."""
    together = nn.ModuleList(modules)
    inner = (own.auto_model for own in together.modules() if hasattr(own, "auto_model"))
    return list(share_weights(together, {id(own): with_adapters_merged(own) for own in inner}))


def load_modules(source: Source, trust_remote_code: bool) -> tuple[list[Any], dict[str, Any]]:
    """A saved model's stock modules, and its settings. Our own module is left out."""
    from sentence_transformers.sentence_transformer import modules as stock

    hub = {"token": source.token, "revision": source.revision}
    try:
        loaded = []
        for entry in source.read_json("modules.json"):
            if not entry["type"].startswith("hf_cosdisc."):
                _check_module(source, entry["type"], entry["path"])
                kind = getattr(stock, entry["type"].rpartition(".")[2])
                options = {"subfolder": entry["path"], "trust_remote_code": trust_remote_code}
                with quiet():
                    loaded.append(kind.load(source.name, **options, **hub))
        settings = optional_json(source, SETTINGS).items()
    except InputError:
        raise
    except Exception as error:  # Each file's library has its own error for a damaged file.
        raise InputError(f"Cannot load the model {source.name}: {first_line(error)}") from error
    return loaded, {name: value for name, value in settings if name in CARRIED_OVER}


def _check_module(source: Source, kind: str, folder: str) -> None:
    """A saved module can name code, and loading options that unpickle or read other paths."""
    from sentence_transformers.base.modules import Transformer

    path = PurePosixPath(folder)
    if not kind.startswith("sentence_transformers.") or path.is_absolute() or ".." in path.parts:
        raise InputError(
            f"{source.name} has a module of its own, {kind}. Load it with SentenceTransformer, "
            "and pass that."
        )
    if kind.endswith((".Router", ".Asym")):
        routes = source.read_json(str(path / "router_config.json"))
        for name, inner in (routes or source.read_json(str(path / "config.json")))["types"].items():
            _check_module(source, inner, str(path / name))
    elif kind.endswith(".Transformer"):
        hub = {"token": source.token, "revision": source.revision}
        config = Transformer.load_config(source.name, subfolder=folder, **hub)
        allowed = {*Transformer.config_keys, "max_seq_length", "do_lower_case"}
        if others := {name for name, value in config.items() if value} - allowed:
            raise InputError(
                f"The model's sentence_bert_config.json sets {min(others)}. It is refused, as it "
                "could run code or read other folders."
            )
