"""A word index as one safetensors file."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from hf_cosdisc.encoder.weights import Fingerprint
from hf_cosdisc.errors import first_line
from hf_cosdisc.fits.catalog import once_shipped
from hf_cosdisc.fits.fit import Fit, Method
from hf_cosdisc.fits.format import check_version, damaged, pack_fit, unpack_fit
from hf_cosdisc.formula.parameters import Frozen
from hf_cosdisc.io.files import existing_file, replacing

FORMAT_VERSION = 3


class About(Frozen):
    """What an index remembers of its model, and how its vectors were made."""

    format_version: int = FORMAT_VERSION
    signature: str
    hub_model: str | None
    fingerprint: Fingerprint
    method: Method
    fit: str
    language: str
    from_corpus: bool
    space: str
    prompt: str = ""


@dataclass(frozen=True, eq=False)
class Contents:
    """`vectors` is (words, width). `tensors` are what is needed to embed more words alike.

    `fit` is the one that made them. One with a counted table is not saved, as that lists a corpus's
    words, so it may be missing.
    """

    about: About
    words: list[str]
    vectors: Tensor
    tensors: dict[str, Tensor]
    fit: Fit | None


def write_index(contents: Contents, path: str | Path) -> None:
    fields = contents.about.model_dump() | {
        "format_version": FORMAT_VERSION,
        "words": contents.words,
    }
    tensors, fit = {"vectors": contents.vectors, **contents.tensors}, contents.fit
    if fit and not fit.lexicon.counted:
        fields["carried"], fit_tensors = pack_fit(fit)
        tensors |= fit_tensors
    tensors["about"] = torch.frombuffer(bytearray(json.dumps(fields).encode()), dtype=torch.uint8)
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    with replacing(_file(path)) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, {"sha256": _checksum(tensors)}))


def read_index(path: str | Path) -> Contents:
    file = existing_file(_file(path))
    try:
        with safe_open(file, "pt") as source:
            tensors = {name: source.get_tensor(name).clone() for name in source.keys()}  # noqa: SIM118
            if (source.metadata() or {}).get("sha256") != _checksum(tensors):
                raise KeyError("its checksum differs")
        fields = json.loads(tensors.pop("about").numpy().tobytes())
        check_version(file, fields["format_version"], FORMAT_VERSION)
        words, vectors = fields.pop("words"), tensors.pop("vectors")
        if vectors.ndim != 2 or len(words) != len(vectors):
            raise KeyError("it has not one vector for each word")
        carried, about = fields.pop("carried", None), About.model_validate(fields)
        fit = _fit(about, carried, tensors)
        return Contents(about, words, vectors, tensors, fit)
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError, ValidationError) as error:
        raise damaged(file, first_line(error).strip("'")) from error


def _fit(about: About, carried: dict[str, object] | None, tensors: dict[str, Tensor]) -> Fit | None:
    if carried is None:  # Format 1 has only the digest, by which a shipped fit is found.
        fit = once_shipped(about.hub_model, about.fit) if about.hub_model else None
        return fit and fit.with_frequencies(None, about.language)
    return unpack_fit(carried, tensors, about.method, about.language)


def _file(path: str | Path) -> Path:
    """A name with an ending is the file itself; any other is a folder that holds it."""
    path = Path(path)
    is_file = path.is_file() or (path.suffix and not path.is_dir())
    return path if is_file else path / "index.safetensors"


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
