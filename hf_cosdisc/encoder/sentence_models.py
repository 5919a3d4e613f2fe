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
# The settings of a SentenceTransformer that an attached or loaded copy keeps.
CARRIED_OVER = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")
# Saved as the pooling of a model that was attached without its Dense or Router modules.
DROPPED = "dropped"
_OLD_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "weightedmean_tokens": "weightedmean"}
_SIMPLE = {"Transformer", "Pooling", "Discount", "Normalize"}
_AFTER_POOLING = {"Dense", "Discount", "Dropout", "LayerNorm", "Normalize", "Router"}


@dataclass(frozen=True)
class SentenceSettings:
    """What sentence-transformers adds to a `transformers` model. A raw encoder has the defaults."""

    modules: tuple[str, ...] | None = ()  # Their class names, or None if the Hub is out of reach.
    pooling: str = "mean"
    prompt: str = ""  # The default prompt.
    pools_prompt: bool = True
    max_length: int | None = None
    lower_case: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    truncate_dim: int | None = None

    @property
    def is_composite(self) -> bool:
        """Whether its sentence vector is more than one Transformer's pooled tokens."""
        return not _SIMPLE.issuperset(self.modules or ())

    @property
    def search_prompts(self) -> tuple[str, str]:
        """The prompts that `encode_query` and `encode_document` would use."""
        name = next((n for n in ("document", "passage", "corpus") if n in self.prompts), "")
        query = self.prompts.get("query", self.prompt)
        return query or "", self.prompts.get(name, self.prompt) or ""

    def prompt_for(self, prompt: str | None, name: str | None) -> str | None:
        """`prompt` if it is given, or else the prompt called `name`, or else None."""
        if prompt is None and name is not None:
            check_choice("prompt_name", name, self.prompts)
            return self.prompts[name] or ""
        return prompt

    @classmethod
    def of_model(cls, model: Any, route: Sequence[Any]) -> "SentenceSettings":
        """Read from a SentenceTransformer, whose tokenizer already has its length and case."""
        pooling = next((module for module in route if hasattr(module, "pooling_mode")), None)
        others = [type(module).__name__ for module in route[1:]]
        routers = ["Router" for module in model if hasattr(module, "sub_modules")]
        return cls(
            ("Transformer", *others, *routers),
            _pooling_name(pooling.pooling_mode) if pooling else "mean",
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
        transformer = optional_json(source, "sentence_bert_config.json")
        settings = optional_json(source, SETTINGS)
        prompts = settings.get("prompts") or {}
        # Older releases saved a flag for each mode, such as "pooling_mode_cls_token": true.
        flags = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if on is True]
        flagged = [_OLD_NAMES.get(flag, flag) for flag in flags if flag != "include_prompt"]
        return cls(
            modules=tuple(folders),
            pooling=_pooling_name(pooling.get("pooling_mode") or flagged or "mean"),
            prompt=prompts.get(settings.get("default_prompt_name")) or "",
            pools_prompt=pooling.get("include_prompt", True),
            max_length=transformer.get("max_seq_length"),
            lower_case=transformer.get("do_lower_case", False),
            prompts={"query": "", "document": "", **prompts},
            truncate_dim=settings.get("truncate_dim"),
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
        """The model's pooling. Raises InputError if a sentence-level fit cannot reproduce it."""
        modules = self.modules or ()
        not_pooling = set(modules[1:2]) - {"Pooling", "Discount"}
        if others := set(modules[2:]) - _AFTER_POOLING or not_pooling:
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
    """{} for a file that is not cached: it would have been, with modules.json, if it existed."""
    try:
        return source.read_json(filename) or {}
    except FileNotFoundError:
        return {}


def _pooling_name(mode: str | Sequence[str]) -> str:
    """Several modes, whose vectors the model concatenates, are joined by "+"."""
    return mode if isinstance(mode, str) else "+".join(mode)


def is_sentence_transformer(model: object) -> bool:
    return isinstance(model, nn.Sequential) and hasattr(model, "encode")


def is_routed(model: Any) -> bool:
    return any(hasattr(module, "sub_modules") for module in model)


def modules_for(model: Any, task: str | None = None) -> list[Any]:
    """The modules that a text goes through, with each Router replaced by its route for `task`."""
    modules = []
    for module in model:
        if hasattr(module, "sub_modules"):
            fallback = None if module.default_route else list(module.sub_modules)[-1]
            modules += module.sub_modules[module._resolve_route(task or fallback, "text")]
        else:
            modules.append(module)
    return modules


def route_of(model: Any, task: str | None = None) -> list[Any]:
    """As `modules_for`, for a model whose hidden states are needed."""
    modules = modules_for(model, task)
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
    models = (module.auto_model for module in together.modules() if hasattr(module, "auto_model"))
    merged = {id(model): with_adapters_merged(model) for model in models}
    return list(share_weights(together, merged))


def load_modules(source: Source, trust_remote_code: bool) -> tuple[list[Any], dict[str, Any]]:
    """A saved model's stock modules, and its settings. Our own module is left out."""
    from sentence_transformers.sentence_transformer import modules as stock

    hub = {"token": source.token, "revision": source.revision}
    try:
        loaded = []
        for entry in source.read_json("modules.json"):
            if not entry["type"].startswith("hf_cosdisc."):
                check_module(source, entry["type"], entry["path"])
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


def check_module(source: Source, kind: str, folder: str) -> None:
    """Refuse a saved module that names code, or options that unpickle or read other paths."""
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
            check_module(source, inner, str(path / name))
    elif kind.endswith(".Transformer"):
        hub = {"token": source.token, "revision": source.revision}
        config = Transformer.load_config(source.name, subfolder=folder, **hub)
        allowed = {*Transformer.config_keys, "max_seq_length", "do_lower_case"}
        if others := {name for name, value in config.items() if value} - allowed:
            raise InputError(
                f"The model's sentence_bert_config.json sets {min(others)}. It is refused, as it "
                "could run code or read other folders."
            )
