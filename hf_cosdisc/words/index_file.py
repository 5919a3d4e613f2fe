"""A word index as one safetensors file.

The file holds the vectors, the fit's tensors, and all else as JSON in a tensor of bytes, "about".
"""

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
from hf_cosdisc.model import CosDisc

FORMAT_VERSION = 3


class IndexConfig(Frozen):
    """The model that an index was built with, and how. `fit` is the fit's digest."""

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

    @classmethod
    def of(cls, model: CosDisc, space: str, from_corpus: bool) -> "IndexConfig":
        return cls(
            signature=model.signature,
            hub_model=model.fit.hub_model,
            fingerprint=model.backbone.fingerprint,
            method=model.fit.method,
            fit=model.fit.digest,
            language=model.frequencies.language,
            from_corpus=from_corpus,
            space=space,
            prompt=model.preprocessor.prompt,
        )


@dataclass(frozen=True, eq=False)
class IndexContents:
    """All that is saved. `vectors` is (words, width), and `corrections` are those of its `Space`.

    A fit with a counted table is not saved, since the table lists a corpus's words. After loading,
    `fit` is then None.
    """

    config: IndexConfig
    words: list[str]
    vectors: Tensor
    corrections: dict[str, Tensor]
    fit: Fit | None

    def fit_for(self, model: CosDisc) -> Fit | None:
        """The index's fit, if the model has it, or has a shipped fit that took its place."""
        config, name = self.config, self.config.hub_model or ""
        if model.fit.digest == config.fit:
            return model.fit
        # Outside English, the tuned fit has become the default.
        methods = (config.method, "tuned") if config.language != "en" else (config.method,)
        lexicon = None if self.fit else model.fit.lexicon
        is_same_kind = model.method in methods and model.preprocessor.has_targets
        if is_same_kind and once_shipped(name, model.fit.digest, lexicon):
            return self.fit or once_shipped(name, config.fit, lexicon)
        return None


def write_index(contents: IndexContents, path: str | Path) -> None:
    fields = contents.config.model_dump()
    fields |= {"format_version": FORMAT_VERSION, "words": contents.words}
    tensors = {"vectors": contents.vectors, **contents.corrections}
    fit = contents.fit
    if fit and not fit.lexicon.counted:
        fields["carried"], fit_tensors = pack_fit(fit)
        tensors |= fit_tensors
    tensors["about"] = torch.frombuffer(bytearray(json.dumps(fields).encode()), dtype=torch.uint8)
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    with replacing(_file(path)) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, {"sha256": _checksum(tensors)}))


def read_index(path: str | Path) -> IndexContents:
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
            raise KeyError("it does not have one vector for each word")
        packed_fit = fields.pop("carried", None)
        config = IndexConfig.model_validate(fields)
        if packed_fit is None:
            fit = _shipped_fit(config)
        else:
            fit = unpack_fit(packed_fit, tensors, config.method, config.language)
        return IndexContents(config, words, vectors, tensors, fit)
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError, ValidationError) as error:
        raise damaged(file, first_line(error).strip("'")) from error


def _shipped_fit(config: IndexConfig) -> Fit | None:
    """Format 1 saved only the fit's digest, which is enough to find a shipped fit."""
    fit = once_shipped(config.hub_model, config.fit) if config.hub_model else None
    return fit and fit.with_frequencies(None, config.language)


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
