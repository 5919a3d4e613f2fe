"""Serialising a fit: as a folder, `cosdisc/<level>-<method>/`, or packed inside a word index.

Each file that the config names has its checksum in that name, and the config is replaced last.
A save that stops midway therefore leaves the previous fit whole.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Annotated, Any

import safetensors.torch
from pydantic import Field, ValidationError
from safetensors import SafetensorError
from torch import Tensor

from hf_cosdisc.encoder.weights import Adapter
from hf_cosdisc.errors import InputError, excerpt, first_line
from hf_cosdisc.fits.fit import METHODS, BaseModelRecord, Fit, Method, Record
from hf_cosdisc.fits.interop import peft_files
from hf_cosdisc.formula.parameters import Frozen, Parameters
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.frequency.lexicon import Lexicon
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.inputs.levels import LEVELS, LevelName
from hf_cosdisc.io.files import check_size, flush, locked, remove, replacing, writing

FORMAT_VERSION = 3
FITS, CONFIG, CARD = "cosdisc", "config.json", "README.md"
MAX_CONFIG_BYTES, MAX_FILE_BYTES = 10_000_000, 1_000_000_000

_FIT_NAME = re.compile(f"({'|'.join(LEVELS)})-({'|'.join(METHODS)})")
# The files that saving a fit writes, and may therefore delete.
OWN_FILE = re.compile(
    r"(transform|adapter|frequencies-\w+|model)-[0-9a-f]{16}(\.\w+)?|\..*\.partial"
)
_TEXT_SUFFIXES = (".json", ".txt", ".md", ".jinja", ".py")
_MAX_CHECKSUMS = 2**14
_PACKED_FIELDS = {"base_model", "parameters", "stop_words", "reference"}
Language = Annotated[str, Field(pattern=r"^[a-z]{2,8}$")]


class NewerFormatError(InputError):
    """A later release wrote the file, so it is not to be taken for a damaged one."""


class SavedConfig(Frozen):
    """`config.json`. `weights` is a bundled model's folder, or "." for the model around the fit."""

    format_version: int
    level: LevelName
    method: Method
    base_model: BaseModelRecord
    weights: Annotated[str, Field(pattern=r"^(\.|model-[0-9a-f]{16})$")] | None = None
    parameters: Parameters
    transform: Annotated[str, Field(pattern=r"^transform-[0-9a-f]{16}\.safetensors$")] | None
    adapter: Annotated[str, Field(pattern=r"^adapter-[0-9a-f]{16}\.safetensors$")] | None = None
    language: Language
    frequencies: dict[
        Language, Annotated[str, Field(pattern=r"^frequencies-[a-z]+-[0-9a-f]{16}\.parquet$")]
    ]
    record: Record
    stop_words: dict[Language, list[str]]
    languages: tuple[Language, ...] | None = None
    reference: str = ""
    reads_default_prompt: bool | None = None


def fits_in(root: Path) -> dict[str, Path]:
    """The folders of the fits under `root`, by name. `root` may be one fit's own folder."""
    folders = [root] if root.parent.name == FITS else []
    folders += sorted((root / FITS).glob("*"))
    return {f.name: f for f in folders if _FIT_NAME.fullmatch(f.name) and (f / CONFIG).exists()}


def is_bundle(model: str | Path) -> bool:
    """Whether a model's folder is the weights that were saved inside a fit."""
    return bool(
        _FIT_NAME.fullmatch(Path(model).parent.name) and OWN_FILE.fullmatch(Path(model).name)
    )


def write_fit(
    fit: Fit,
    root: Path,
    card: str | None,
    write_weights: Callable[[Path], None] | None = None,
    with_tables: bool = True,
    overwrite: bool = False,
) -> Path:
    """Save `fit` under `root`, touching nothing else there. Returns the fit's own folder.

    `write_weights` writes a model to bundle into the folder that it is given. A fit without a
    `card` is for this package alone, so it gets no files for PEFT either.
    """
    if root.is_file():
        raise InputError(f"{root} is a file. A fit is saved into a folder.")
    folder = root / FITS / fit.name
    with writing(root):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(root / FITS / f".{fit.name}.lock"):
            if not overwrite:
                check_replaceable(folder, fit.base_model)
            try:
                weights = "." if fit.base_model.name == str(root.resolve()) else None
                if write_weights:
                    weights = _add(folder, "model", "", write_weights)
                if weights and not fit.hub_model:  # The fit needs no path to find its model.
                    fit = fit.named("", fit.base_model.revision)
                config = _config_of(
                    fit,
                    weights=weights,
                    transform=_add_tensors(folder, "transform", fit.transform.tensors),
                    adapter=fit.adapter and _add_tensors(folder, "adapter", fit.adapter.tensors),
                    frequencies=_add_tables(folder, fit.lexicon) if with_tables else {},
                )
                for_others = {} if card is None else {CARD: card.encode(), **peft_files(fit)}
                _commit(folder, config, for_others)
            finally:
                _remove_unused(folder)
    return folder


def config_to_replace(folder: Path) -> SavedConfig | None:
    """The config in `folder`, or None if it is missing or damaged, and so no loss."""
    try:
        return read_config(folder)
    except NewerFormatError:
        raise
    except InputError:
        return None


def check_replaceable(folder: Path, model: BaseModelRecord) -> None:
    """Raise InputError if `folder` holds the fit of a model other than `model`."""
    if (config := config_to_replace(folder)) is None:
        return
    # A model that was trained again in its own folder leaves the earlier fit of no use.
    in_place = config.weights == "." and model.name == str(folder.parents[1].resolve())
    if not (in_place or config.base_model.fingerprint.matches(model.fingerprint)):
        raise InputError(
            f"{folder} holds a fit for another model, {config.base_model.name or 'a bundled one'}. "
            "Choose another folder. A fit can also replace it, with overwrite=True or --overwrite."
        )


def read_fit(folder: Path, config: SavedConfig | None = None) -> tuple[Fit, Path | None]:
    """The fit in `folder`, and the folder of the weights that were saved with it, if any."""
    config = config or read_config(folder)
    tables = {
        code: FrequencyTable.from_file(_verified(folder, name), code)
        for code, name in config.frequencies.items()
    }
    fit = _fit_of(config, tables)
    if config.transform:
        path = _verified(folder, config.transform)
        fit = replace(fit, transform=_read_transform(path, len(config.parameters.layers)))
    if config.adapter:
        fit = replace(fit, adapter=_read_adapter(_verified(folder, config.adapter)))
    if config.weights == ".":
        return fit, folder.parent.parent
    return fit, _verified(folder, config.weights) if config.weights else None


def pack_fit(fit: Fit) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A word-level fit as JSON fields and tensors, without tables, its record or a local path."""
    config = _config_of(fit if fit.hub_model else fit.named(""), transform=None, frequencies={})
    tensors = {f"fit.{name}": tensor.cpu() for name, tensor in fit.transform.tensors.items()}
    if fit.adapter:
        tensors |= {f"adapter.{name}": tensor for name, tensor in fit.adapter.tensors.items()}
    return config.model_dump(include=_PACKED_FIELDS), tensors


def unpack_fit(
    fields: Mapping[str, Any], tensors: dict[str, Tensor], method: Method, language: str
) -> Fit:
    """The fit that `pack_fit` packed. Its tensors are removed from `tensors`."""

    def take(prefix: str) -> dict[str, Tensor]:
        names = [name for name in tensors if name.startswith(prefix)]
        return {name.removeprefix(prefix): tensors.pop(name) for name in names}

    left_out: dict[str, Any] = {"transform": None, "frequencies": {}, "record": Record()}
    config = SavedConfig(
        format_version=FORMAT_VERSION,
        level="word",
        method=method,
        language=language,
        **left_out,
        **fields,
    )
    fit = replace(_fit_of(config, {}), transform=Transform(**take("fit.")))
    adapter = take("adapter.")
    return replace(fit, adapter=Adapter(adapter)) if adapter else fit


def _config_of(fit: Fit, **file_names: Any) -> SavedConfig:
    return SavedConfig(
        format_version=FORMAT_VERSION,
        level=fit.level,
        method=fit.method,
        base_model=fit.base_model,
        parameters=fit.parameters,
        language=fit.lexicon.language,
        record=fit.record,
        stop_words={code: sorted(words) for code, words in sorted(fit.lexicon.stop_words.items())},
        languages=fit.languages,
        reference=fit.reference,
        reads_default_prompt=fit.reads_default_prompt,
        **file_names,
    )


def _fit_of(config: SavedConfig, tables: dict[str, FrequencyTable]) -> Fit:
    """The fit without its tensors. Earlier formats are migrated here."""
    stop_words = {code: frozenset(words) for code, words in config.stop_words.items()}
    return Fit(
        config.level,
        config.method,
        config.base_model,
        config.parameters,
        lexicon=Lexicon(config.language, tables, stop_words),
        record=config.record,
        # Format 1 has a table for each language that it was fitted on.
        languages=config.languages or tuple(tables) or (config.language,),
        reference=config.reference,
        # Users' fits of format 1 were made without the model's default prompt. Shipped ones, which
        # have no tables, are for models that have no prompt.
        reads_default_prompt=bool(config.reads_default_prompt or not tables),
    )


def read_config(folder: Path) -> SavedConfig:
    path = check_size(_inside(folder, CONFIG), MAX_CONFIG_BYTES)
    try:
        fields: Any = json.loads(path.read_bytes())
        version = fields["format_version"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, first_line(error)) from error
    check_version(path, version, FORMAT_VERSION)
    try:
        config = SavedConfig.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    if folder.name != f"{config.level}-{config.method}":
        raise damaged(path, f"it is a {config.level}-{config.method} fit in another's folder")
    return config


def check_version(path: Path, version: object, known: int) -> None:
    """Raise InputError for a newer format. Older ones only lack fields that have defaults."""
    if version not in range(1, known + 1):
        raise NewerFormatError(
            f"{path} has format_version {excerpt(version)}, and this release reads up to {known}. "
            "Upgrade hf-cosdisc."
        )


def damaged(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is damaged or truncated ({reason}). Copy or save it again.")


def _commit(folder: Path, config: SavedConfig, other_files: Mapping[str, bytes]) -> None:
    text = config.model_dump_json(indent=1) + "\n"
    if len(text.encode()) > MAX_CONFIG_BYTES:
        raise InputError(f"The config is over its limit of {MAX_CONFIG_BYTES:,} bytes.")
    # All are written before any is moved, so that a full disk changes none. The config moves first.
    with ExitStack() as drafts:
        for name, content in other_files.items():
            drafts.enter_context(replacing(folder / name)).write_bytes(content)
        drafts.enter_context(replacing(folder / CONFIG)).write_text(text, "utf-8")


def _add(folder: Path, stem: str, suffix: str, write: Callable[[Path], None]) -> str:
    """Have `write` make a file or folder, and name it after its checksum."""
    draft = folder / f".{stem}.partial"
    remove(draft)
    write(draft)
    for file in _files(draft):
        flush(file)
    target = folder / f"{stem}-{checksum(draft)}{suffix}"
    if not (target.exists() and checksum(target) in target.name):
        remove(target)
        draft.replace(target)
    return target.name


def _add_tensors(folder: Path, stem: str, tensors: Mapping[str, Tensor]) -> str | None:
    def write(path: Path) -> None:
        path.write_bytes(safetensors.torch.save(dict(tensors)))

    return _add(folder, stem, ".safetensors", write) if tensors else None


def _add_tables(folder: Path, lexicon: Lexicon) -> dict[str, str]:
    return {
        code: _add(folder, f"frequencies-{code}", ".parquet", lexicon.table(code).save)
        for code in sorted({lexicon.language, *lexicon.tables})
    }


def _remove_unused(folder: Path) -> None:
    config = (folder / CONFIG).read_text("utf-8", "replace") if (folder / CONFIG).exists() else ""
    for path in folder.iterdir():
        if OWN_FILE.fullmatch(path.name) and path.name not in config:
            remove(path)


def _files(path: Path) -> list[Path]:
    entries = path.rglob("[!.]*") if path.is_dir() else [path]
    # Sorted by their parts, since Windows ignores case when it orders paths.
    return sorted((file for file in entries if not file.is_dir()), key=lambda file: file.parts)


def checksum(path: Path) -> str:
    """A hash of a file or folder. Text counts as having LF endings, since git may convert them."""
    return next(_possible_checksums(path))


def _possible_checksums(path: Path) -> Iterator[str]:
    """`checksum` first. Formats 1 and 2 hashed each file with the line endings that it had."""
    for digests in islice(product(*map(_digests, _files(path))), _MAX_CHECKSUMS):
        yield hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _digests(file: Path) -> list[bytes]:
    if file.suffix not in _TEXT_SUFFIXES:
        with file.open("rb") as stream:
            return [hashlib.file_digest(stream, "sha256").digest()]
    text = check_size(file, MAX_FILE_BYTES).read_bytes().replace(b"\r\n", b"\n")
    endings = dict.fromkeys([text, text.replace(b"\n", b"\r\n")])
    return [hashlib.sha256(version).digest() for version in endings]


def _inside(folder: Path, name: str) -> Path:
    """A file or folder of the fit. Links must not lead out of it, except in the Hub's cache."""
    path, root = folder / name, folder.parent.parent.resolve()
    if not path.exists():
        raise damaged(folder, f"{name} is missing")
    cache = next((p.parents[1] for p in root.parents if p.name == "snapshots"), None)
    allowed = cache if cache and any(p.name.startswith("models--") for p in root.parents) else root
    for file in _files(path):
        if not file.resolve().is_relative_to(allowed) or not file.is_file():
            raise InputError(f"{file} leads outside the fit's folder. Put the file itself there.")
    return path


def _verified(folder: Path, name: str) -> Path:
    path = _inside(folder, name)
    if path.is_file():
        check_size(path, MAX_FILE_BYTES)
    if not any(possible in name for possible in _possible_checksums(path)):
        raise damaged(path, "its checksum differs")
    return path


def _read_transform(path: Path, layers: int) -> Transform:
    try:
        tensors = safetensors.torch.load(path.read_bytes())
        # Cloning aligns the memory as it was when fitted, so that products round the same.
        transform = Transform(**{name: tensor.clone() for name, tensor in tensors.items()})
    except (SafetensorError, TypeError) as error:
        raise damaged(path, first_line(error)) from error
    shapes = {name: tuple(tensor.shape) for name, tensor in transform.tensors.items()}
    mean, basis = shapes.get("mean", (layers, 0)), shapes.get("basis", (0, 0))
    if (
        shapes.get("mean") != shapes.get("scale")
        or (mean[:-1], len(basis), basis[1:]) != ((layers,), 2, shapes.get("gain", (0,)))
        or not all(tensor.isfinite().all() for tensor in transform.tensors.values())
        or (transform.scale is not None and (transform.scale <= 0).any())
    ):
        raise damaged(path, "its tensors do not suit the config")
    return transform


def _read_adapter(path: Path) -> Adapter:
    try:
        adapter = Adapter(safetensors.torch.load(path.read_bytes()))
    except SafetensorError as error:
        raise damaged(path, first_line(error)) from error
    if not adapter.is_whole:
        raise damaged(path, "its tensors are not those of an adapter")
    return adapter
