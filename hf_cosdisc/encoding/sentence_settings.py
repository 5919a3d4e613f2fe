"""How sentence-transformers reads a text with a model, so that every route reads it alike."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from hf_cosdisc.encoding.loading import Source
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.parameters import PoolingMode

SETTINGS = "config_sentence_transformers.json"
_OLD_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "weightedmean_tokens": "weightedmean"}
_READ_HERE = {"Transformer", "Pooling", "Discount", "Normalize"}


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

    @classmethod
    def of_model(cls, model: Any) -> "SentenceSettings":
        """Of a SentenceTransformer, whose tokenizer already has its length and letter case."""
        pooling = next((module for module in model if hasattr(module, "pooling_mode")), None)
        others = (type(module).__name__ for module in list(model)[1:] if module is not pooling)
        return cls(
            ("Transformer", *others),
            _named(pooling.pooling_mode) if pooling else "mean",
            model.prompts.get(model.default_prompt_name) or "",
            pooling.include_prompt if pooling else True,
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
            own = source.read_json("sentence_bert_config.json") or {}
            settings = source.read_json(SETTINGS) or {}
        except FileNotFoundError:
            return cls(None)
        flags = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if on is True]
        old = [_OLD_NAMES.get(flag, flag) for flag in flags if flag != "include_prompt"]
        return cls(
            tuple(folders),
            _named(pooling.get("pooling_mode") or old or "mean"),
            (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or "",
            pooling.get("include_prompt", True),
            own.get("max_seq_length"),
            own.get("do_lower_case", False),
        )

    def save(self, folder: Path, width: int) -> None:
        """Write what `of_files` reads, beside a copy of the weights."""
        if not self.modules:
            return
        kind = "sentence_transformers.models.{}".format
        pooling = {"pooling_mode": self.pooling, "include_prompt": self.pools_prompt}
        files = {
            "modules.json": [
                {"idx": 0, "name": "0", "path": "", "type": kind("Transformer")},
                {"idx": 1, "name": "1", "path": "1_Pooling", "type": kind("Pooling")},
            ],
            "1_Pooling/config.json": {"word_embedding_dimension": width, **pooling},
            "sentence_bert_config.json": {
                "max_seq_length": self.max_length,
                "do_lower_case": self.lower_case,
            },
            SETTINGS: {"prompts": {"default": self.prompt}, "default_prompt_name": "default"},
        }
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content), "utf-8")

    def pooling_mode(self) -> PoolingMode:
        """Raises InputError for a model whose sentence vector is more than its pooled pieces."""
        if others := set(self.modules or ()) - _READ_HERE:
            raise InputError(
                f"This model has a {min(others)} module, which sentence-level fits do not support. "
                'They take a Transformer, a Pooling and a Normalize; level="word" takes any.'
            )
        modes: tuple[PoolingMode, ...] = get_args(PoolingMode)
        if self.pooling not in modes:
            raise InputError(
                f"Pooling {self.pooling!r} is not supported. Choose from: {', '.join(modes)}."
            )
        return modes[modes.index(self.pooling)]


def _named(mode: Any) -> str:
    name = mode if isinstance(mode, str) else "+".join(mode)
    return "mean" if name.startswith("mean_sqrt_len") else name  # The direction is the same.
