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

from hf_cosdisc.artifact.config import Frozen, Method
from hf_cosdisc.artifact.folder import check_version, damaged
from hf_cosdisc.encoding.fingerprint import Fingerprint
from hf_cosdisc.errors import first_line
from hf_cosdisc.files import existing_file, replacing

FORMAT_VERSION = 1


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


@dataclass(frozen=True, eq=False)
class Contents:
    """`vectors` is (words, width). `tensors` are what is needed to embed more words alike."""

    about: About
    words: list[str]
    vectors: Tensor
    tensors: dict[str, Tensor]


def write_index(contents: Contents, path: str | Path) -> None:
    text = json.dumps({**contents.about.model_dump(), "words": contents.words}).encode()
    about = torch.frombuffer(bytearray(text), dtype=torch.uint8)
    tensors = {"about": about, "vectors": contents.vectors, **contents.tensors}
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
        return Contents(About.model_validate(fields), words, vectors, tensors)
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError, ValidationError) as error:
        raise damaged(file, first_line(error).strip("'")) from error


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
