"""Finding a base model's files on the Hub or in a folder, and loading it with `transformers`."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args

import torch
import transformers
from huggingface_hub import constants, hf_hub_download, metadata_load, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError
from yaml import YAMLError

from hf_cosdisc.errors import InputError, check_choice, first_line
from hf_cosdisc.io.hub import hub_errors, is_hub_id, quiet_downloads, status_of
from hf_cosdisc.io.processes import default_device

ADAPTER = "adapter_config.json"

Device = str | torch.device | None
DtypeName = Literal["float32", "bfloat16", "float16", "int8", "auto"]
Dtype = DtypeName | torch.dtype | None
Token = str | bool | None


@dataclass(frozen=True)
class LoadOptions:
    """How to load and run a base model. Each is as `CosDisc.from_pretrained` describes it.

    `task` picks the route of a model with a Router. `loaded` keeps each model that is loaded, for
    a caller that needs several fits of one.
    """

    revision: str | None = None
    token: Token = None
    device: Device = None
    dtype: Dtype = None
    tokenizer: Any = None
    trust_remote_code: bool = False
    task: str | None = None
    loaded: dict[object, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Source:
    """Where a model came from: a Hub id and commit, or an absolute path."""

    name: str
    revision: str | None = None
    token: Token = None

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute()

    def file(self, filename: str) -> Path | None:
        """One of the model's files, or None if it has no such file.

        Raises FileNotFoundError if that cannot be told, since the Hub is out of reach.
        """
        if not (self.is_local or is_hub_id(self.name)):
            return None
        if self.is_local:
            path = Path(self.name, filename)
            return path if path.is_file() else None
        cached = try_to_load_from_cache(self.name, filename, revision=self.revision)
        if cached is not None:  # The cache also remembers which files a commit lacks.
            return Path(cached) if isinstance(cached, str) else None
        with hub_errors(f"model {self.name}"), quiet_downloads():
            try:
                return Path(
                    hf_hub_download(self.name, filename, revision=self.revision, token=self.token)
                )
            except EntryNotFoundError as error:
                if status_of(error) not in (403, 404):  # A mirror may answer 403 for no file.
                    raise
                return None

    def checkpoints(self) -> dict["Source", list[Path]]:
        """The safetensors files on this machine: of the folder, or of each cached commit."""
        folders = {self: Path(self.name)}
        if not self.is_local:
            folders = {replace(self, revision=path.name): path for path in snapshots(self.name)}
        files = {source: sorted(f.glob("model*.safetensors")) for source, f in folders.items()}
        return {source: paths for source, paths in files.items() if paths}

    def read_json(self, filename: str) -> Any:
        path = self.file(filename)
        return path and json.loads(path.read_bytes())

    def card_languages(self) -> list[str]:
        """The languages that the model's card lists; none if the card is missing or unreadable."""
        try:
            card = self.file("README.md")
            metadata = metadata_load(card) if card else None
        except (FileNotFoundError, ValueError, YAMLError):
            return []
        listed = (metadata or {}).get("language") or []
        return list(map(str, listed if isinstance(listed, list) else [listed]))


def snapshots(hub_id: str) -> list[Path]:
    """The folders of a Hub model's commits in the cache."""
    repository = Path(constants.HF_HUB_CACHE, f"models--{hub_id.replace('/', '--')}")
    return sorted(repository.glob("snapshots/*"))


def locate(name: str | Path, revision: str | None = None, token: Token = None) -> Source:
    """Pin a model's name to a folder or a commit."""
    if not is_hub_id(name):
        if not is_model_folder(Path(name)):
            raise FileNotFoundError(f"No model at {name}: there is no config.json.")
        return Source(str(Path(name).resolve()))

    def download(filename: str) -> Source:
        with hub_errors(f"model {name}"):
            path = hf_hub_download(str(name), filename, revision=revision, token=token)
        return Source(str(name), Path(path).parent.name, token)

    try:
        return download("config.json")
    except FileNotFoundError:  # A sentence model with a Router or an adapter has none at its top.
        return download("modules.json")


def is_model_folder(folder: Path) -> bool:
    """Whether the folder holds a model. Raises InputError for a PEFT adapter on its own."""
    is_model = (folder / "config.json").is_file() or (folder / "modules.json").is_file()
    if not is_model and (folder / ADAPTER).is_file():
        raise InputError(
            "That is a PEFT adapter without its model. Load the two with peft or transformers, and "
            "pass the result with tokenizer=."
        )
    return is_model


def choose_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    """The precision to run in on `device`."""
    name = str(dtype or "float32").removeprefix("torch.")
    check_choice("dtype", name, get_args(DtypeName))
    return _quickest_float(device) if name == "auto" else getattr(torch, name)


def _quickest_float(device: torch.device) -> torch.dtype:
    """Hardware that only emulates a short float runs it more slowly than float32."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        if generation >= 7:  # Volta brought fast float16, and Ampere bfloat16.
            return torch.bfloat16 if generation >= 8 else torch.float16
    is_avx512 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if is_avx512 and torch.cpu._is_avx512_bf16_supported() else torch.float32


def weights_dtype(dtype: torch.dtype) -> torch.dtype:
    """What a model that runs in `dtype` keeps its weights in. They identify it, and are saved."""
    return torch.float32 if dtype == torch.int8 else dtype


def choose_device(device: str | torch.device | None) -> torch.device:
    device = device or default_device()
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device!r}: {first_line(error)}") from error


def load(source: Source, dtype: torch.dtype, trust_remote_code: bool) -> tuple[Any, Any]:
    """The model and tokenizer. Raises InputError if any weight in use is missing."""
    from accelerate.utils import patch_environment

    options: dict[str, Any] = {
        "revision": source.revision,
        "token": source.token,
        "trust_remote_code": trust_remote_code,
    }
    name = _cached_folder(source) or source.name
    try:
        # With that setting, transformers leaves most processes' weights for FSDP to fill in.
        with quiet(), patch_environment(FSDP_CPU_RAM_EFFICIENT_LOADING="False"):
            config = transformers.AutoConfig.from_pretrained(name, **options)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
            loader: Any = transformers.AutoModel
            if config.model_type in ("t5", "mt5", "umt5"):
                loader = transformers.AutoModelForTextEncoding
            elif config.model_type == "t5gemma" and not config.is_encoder_decoder:
                loader = transformers.T5GemmaEncoderModel
            model, report = loader.from_pretrained(
                name, dtype=dtype, output_loading_info=True, **options
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = first_line(error)
        if "trust_remote_code" in str(error):
            reason = "it runs its own code. If you trust it, pass trust_remote_code=True."
        raise InputError(f"Cannot load the model {source.name}: {reason}") from error
    unused = ("pooler.", "decoder.") if model.config.is_encoder_decoder else ("pooler.",)
    if missing := [key for key in report["missing_keys"] if not key.startswith(unused)]:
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
    level, had_bars = controls.get_verbosity(), controls.is_progress_bar_enabled()
    controls.set_verbosity(max(level, logging.ERROR))
    if had_bars:
        _switch_bars(controls.disable_progress_bar)
    try:
        yield
    finally:
        controls.set_verbosity(level)
        if had_bars:
            _switch_bars(controls.enable_progress_bar)


def _switch_bars(switch: Callable[[], None]) -> None:
    """Switch transformers' bars. That switches the Hub client's too, so those are put back."""
    client: Any = import_module("huggingface_hub.utils")
    were_off = client.are_progress_bars_disabled()
    with warnings.catch_warnings(action="ignore"):  # An environment variable may overrule both.
        switch()
        (client.disable_progress_bars if were_off else client.enable_progress_bars)()
