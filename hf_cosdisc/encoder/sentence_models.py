"""A sentence-transformers model's settings and modules, loaded without running its code."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, get_args

from torch import nn

from hf_cosdisc.encoder.loading import Source, quiet
from hf_cosdisc.encoder.weights import share_weights, with_adapters_merged
from hf_cosdisc.errors import InputError, check_choice, first_line
from hf_cosdisc.formula.parameters import PoolingMode

SETTINGS = "config_sentence_transformers.json"
# In place of the pooling of a model that was attached without its Dense or Router modules.
DROPPED = "dropped"
_OLD_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "weightedmean_tokens": "weightedmean"}
_SIMPLE = {"Transformer", "Pooling", "Discount", "Normalize"}
_AFTER_POOLING = {"Dense", "Discount", "Dropout", "LayerNorm", "Normalize", "Router"}


@dataclass(frozen=True)
class SentenceSettings:
    """`modules` are the kinds of a sentence model's modules: none for a raw encoder, and None if
    its files are out of reach. `prompt` is the default one, which `pools_prompt` counts as text."""

    modules: tuple[str, ...] | None = ()
    pooling: str = "mean"
    prompt: str = ""
    pools_prompt: bool = True
    max_length: int | None = None
    lower_case: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    truncate_dim: int | None = None

    @property
    def is_composite(self) -> bool:
        """Whether its sentence vector is more than one Transformer's pooled pieces."""
        return not _SIMPLE.issuperset(self.modules or ())

    @property
    def search_prompts(self) -> tuple[str, str]:
        """Those of `encode_query` and `encode_document`, to which an empty one counts as set."""
        names = (own for own in ("document", "passage", "corpus") if own in self.prompts)
        query, document = (self.prompts.get(own, self.prompt) for own in ("query", next(names, "")))
        return query or "", document or ""

    def prompt_for(self, prompt: str | None, name: str | None) -> str | None:
        """As in sentence-transformers, a prompt comes before a prompt's name."""
        if prompt is None and name is not None:
            check_choice("prompt_name", name, self.prompts)
            return self.prompts[name] or ""
        return prompt

    @classmethod
    def of_model(cls, model: Any, route: Sequence[Any]) -> "SentenceSettings":
        """Of a SentenceTransformer, whose tokenizer already has its length and letter case."""
        pooling = next((module for module in route if hasattr(module, "pooling_mode")), None)
        others = [type(module).__name__ for module in route[1:]]
        routers = ["Router" for module in model if hasattr(module, "sub_modules")]
        return cls(
            ("Transformer", *others, *routers),
            _named(pooling.pooling_mode) if pooling else "mean",
            model.prompts.get(model.default_prompt_name) or "",
            pooling.include_prompt if pooling else True,
            prompts=dict(model.prompts),
            truncate_dim=model.truncate_dim,
        )

    @classmethod
    def of_files(cls, source: Source) -> "SentenceSettings":
        try:
            listed = source.read_json("modules.json") or []
            folders = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
            if not folders:
                return cls()
            folder = Path(folders.get("Pooling") or folders.get("Discount") or "1_Pooling").name
            pooling = source.read_json(f"{folder}/config.json") or {}
        except FileNotFoundError:
            return cls(None)
        own, settings = (
            optional_json(source, name) for name in ("sentence_bert_config.json", SETTINGS)
        )
        flags = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if on is True]
        old = [_OLD_NAMES.get(flag, flag) for flag in flags if flag != "include_prompt"]
        return cls(
            tuple(folders),
            _named(pooling.get("pooling_mode") or old or "mean"),
            (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or "",
            pooling.get("include_prompt", True),
            own.get("max_seq_length"),
            own.get("do_lower_case", False),
            {"query": "", "document": "", **(settings.get("prompts") or {})},
            settings.get("truncate_dim"),
        )

    def save(self, folder: Path, width: int, later: Sequence[Any]) -> None:
        """Write what `of_files` reads beside the weights, with the modules after pooling."""
        if not self.modules:
            return
        kind = "sentence_transformers.models.{}".format
        pooling = {"pooling_mode": self.pooling, "include_prompt": self.pools_prompt}
        kinds = ["Transformer", "Pooling", *(type(module).__name__ for module in later)]
        paths = [f"{n}_{name}" if n else "" for n, name in enumerate(kinds)]
        for module, path in zip(later, paths[2:], strict=True):
            (folder / path).mkdir()
            module.save(str(folder / path))
        files = {
            "modules.json": [
                {"idx": n, "name": str(n), "path": paths[n], "type": kind(name)}
                for n, name in enumerate(kinds)
            ],
            "1_Pooling/config.json": {"word_embedding_dimension": width, **pooling},
            "sentence_bert_config.json": {
                "max_seq_length": self.max_length,
                "do_lower_case": self.lower_case,
            },
            SETTINGS: {
                "prompts": {**self.prompts, "default": self.prompt},
                "default_prompt_name": "default",
            },
        }
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content), "utf-8")

    def pooling_mode(self) -> PoolingMode:
        """Raises InputError for a model whose modules cannot be followed."""
        if others := set((self.modules or ())[2:]) - _AFTER_POOLING or (
            set((self.modules or ())[1:2]) - {"Pooling", "Discount"}
        ):
            raise InputError(
                f"This model has a {min(others)} module where sentence-level fits take none: they "
                'need a Transformer and then a Pooling. level="word" takes any model.'
            )
        if self.pooling == DROPPED:
            raise InputError(
                "Attached at level word, it lost its later modules. Attach the original."
            )
        modes: tuple[PoolingMode, ...] = get_args(PoolingMode)
        if self.pooling.startswith("mean_sqrt_len") and not self.is_composite:
            return "mean"  # The direction is the same.
        if self.pooling not in modes:
            raise InputError(
                f"Pooling {self.pooling!r} is not supported. Choose from: {', '.join(modes)}."
            )
        return modes[modes.index(self.pooling)]


def optional_json(source: Source, filename: str) -> Any:
    """Whatever cached the list of modules would have cached this file too, if there were one."""
    try:
        return source.read_json(filename) or {}
    except FileNotFoundError:
        return {}


def _named(mode: Any) -> str:
    name = mode if isinstance(mode, str) else "+".join(mode)
    return name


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
