"""A base model and its tokenizer, from the Hub or a folder."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError

from hf_cosdisc.errors import InputError, check_choice, first_line
from hf_cosdisc.hub import hub_errors, is_hub_id

logger = logging.getLogger(__name__)

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Source:
    """Where a model came from: a Hub id and commit, or an absolute path."""

    name: str
    revision: str | None = None
    token: str | bool | None = None

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute()

    def read_json(self, filename: str) -> Any:
        """One of the model's JSON files, or None if it has no such file."""
        path = Path(self.name, filename)
        if not self.is_local:
            try:
                path = Path(
                    hf_hub_download(self.name, filename, revision=self.revision, token=self.token)
                )
            except EntryNotFoundError as error:
                if not self._is_known_absent(filename, error):
                    message = "The Hub is out of reach, so %s is taken to have no pooling (%s)."
                    logger.warning(message, self.name, filename)
                return None
        return json.loads(path.read_bytes()) if path.is_file() else None

    def _is_known_absent(self, filename: str, error: Exception) -> bool:
        """Whether the Hub, or a mirror, has answered for the file, now or earlier."""
        answered = hasattr(error, "response") or hasattr(error.__cause__, "response")
        noted = try_to_load_from_cache(self.name, filename, revision=self.revision)
        return answered or noted is not None


def locate(
    name: str | Path, revision: str | None = None, token: str | bool | None = None
) -> Source:
    """Pin a model's name to a folder or a commit."""
    if not is_hub_id(name):
        if not Path(name, "config.json").is_file():
            raise FileNotFoundError(f"No model at {name}: there is no config.json.")
        return Source(str(Path(name).resolve()))
    with hub_errors(f"model {name}"):
        config = hf_hub_download(str(name), "config.json", revision=revision, token=token)
    return Source(str(name), Path(config).parent.name, token)


def choose_dtype(dtype: str | torch.dtype | None) -> torch.dtype:
    name = str(dtype or "float32").removeprefix("torch.")
    check_choice("dtype", name, DTYPES)
    return DTYPES[name]


def choose_device(device: str | torch.device | None) -> torch.device:
    try:
        best = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        return torch.empty(0, device=device or best).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device!r}: {first_line(error)}") from error


def load(source: Source, dtype: torch.dtype, trust_remote_code: bool) -> tuple[Any, Any]:
    """The model and tokenizer. Raises InputError if any weight in use is missing."""
    options: dict[str, Any] = {
        "revision": source.revision,
        "token": source.token,
        "trust_remote_code": trust_remote_code,
    }
    name = _cached_folder(source) or source.name
    try:
        with quiet():
            config = transformers.AutoConfig.from_pretrained(name, **options)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
            loader: Any = transformers.AutoModel
            if config.model_type in ("t5", "mt5", "umt5"):
                loader = transformers.AutoModelForTextEncoding
            model, report = loader.from_pretrained(
                name, dtype=dtype, output_loading_info=True, **options
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = first_line(error)
        if "trust_remote_code" in str(error):
            reason = "it runs its own code. If you trust it, pass trust_remote_code=True."
        raise InputError(f"Cannot load the model {source.name}: {reason}") from error
    if missing := [k for k in report["missing_keys"] if not re.match(r"pooler\.|decoder\.", k)]:
        raise InputError(f"The model {source.name} lacks weights, such as {min(missing)}.")
    return model, tokenizer


def _cached_folder(source: Source) -> str | None:
    """Where a pinned model is, if it is all on disk, so that the Hub need not be asked."""
    if source.is_local:
        return None
    names = ("model.safetensors", "tokenizer.json", "tokenizer_config.json")
    paths = [try_to_load_from_cache(source.name, name, revision=source.revision) for name in names]
    return str(Path(str(paths[0])).parent) if all(isinstance(p, str) for p in paths) else None


@contextmanager
def quiet() -> Iterator[None]:
    """Hide the report on unused task heads, and the bars for reading and writing weights."""
    controls: Any = transformers.utils.logging
    level = controls.get_verbosity()
    controls.set_verbosity(max(level, logging.ERROR))
    hook = controls.set_tqdm_hook(
        lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    finally:
        controls.set_verbosity(level)
        controls.set_tqdm_hook(hook)
