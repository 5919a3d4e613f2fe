"""The SentenceTransformer that a search runs on: loading it, and its own similarities."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from sentence_transformers import SentenceTransformer
from torch import Tensor, nn
from torch.nn.functional import normalize

from hf_cosdisc.encoder import int8, loading
from hf_cosdisc.encoder.backbone import Backbone, LoadedModel, source_of, text_encoder
from hf_cosdisc.encoder.kernels import quick_linear_layers
from hf_cosdisc.encoder.loading import LoadOptions, Source
from hf_cosdisc.encoder.network import WeightWatch, check_suits_int8
from hf_cosdisc.encoder.sentence_models import (
    SETTINGS,
    SentenceSettings,
    check_module,
    modules_for,
    optional_json,
)
from hf_cosdisc.encoder.weights import share_weights, with_adapters_merged
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.fits.automatic import unrelated_sentences
from hf_cosdisc.integrations.attach import load_sentence_transformer
from hf_cosdisc.io.forks import cached_property, fork_safe
from hf_cosdisc.retrieval.lexical import InputEmbeddings

_BYTES_AN_ENTRY = 1000  # For the Python objects around an entry's numbers.
_LOCK = fork_safe(threading.RLock())


class Retriever(LoadedModel):
    """A SentenceTransformer with any backend. One that is passed in is used as it is, not copied.

    `model` may also be a Hub id or a folder, which is loaded with `backend`.
    """

    def __init__(self, model: object, options: LoadOptions, backend: str = "torch") -> None:
        self._loaded_here = isinstance(model, str | Path)
        self._trusts_code = options.trust_remote_code
        self.source = Source("")
        if isinstance(model, str | Path):
            self.source = loading.locate(model, options.revision, options.token)
            self.encoder = _load(self.source, options, backend)
        elif isinstance(model, SentenceTransformer):
            self.encoder = _placed(model, options)
        else:
            raise _not_for_search("The encoder given", type(model).__name__)
        is_int8 = options.dtype in ("int8", torch.int8)
        if is_int8:
            self.encoder = _in_int8(self.encoder)
        first, *later = route = modules_for(self.encoder, "document")
        self.embeddings = InputEmbeddings.of(first)
        self.settings = SentenceSettings.of_model(self.encoder, route)
        self.max_length = first.max_seq_length if hasattr(first, "auto_model") else 0
        self.dtype = torch.int8 if is_int8 else self.embeddings.table.dtype
        after_first = nn.Sequential(*later)
        self.dense = after_first if list(after_first.parameters()) else None
        is_torch = self.encoder.backend == "torch"
        self._transformer = getattr(first, "auto_model", None) if is_torch else None
        if self._transformer is not None and not self._loaded_here:
            self.source = source_of(self._transformer, options)
        self.watch = WeightWatch(self.encoder if is_torch else self._weights_and_tokenizer()[0])

    @cached_property
    def backbone(self) -> Backbone:
        """The same weights, for hidden states. Static, ONNX and OpenVINO models are refused."""
        options = LoadOptions(self.source.revision, self.source.token, task="document")
        return Backbone(self.encoder, options)

    @property
    def is_pooled_cosine(self) -> bool:
        """Whether the model's similarity is the cosine that a pass of `backbone` gives."""
        encoder = self.encoder
        is_as_loaded = encoder.max_seq_length == self.backbone.max_length
        is_plain = not (self.settings.is_composite or hasattr(encoder, "discount"))
        return bool(encoder.similarity_fn_name == "cosine" and is_as_loaded and is_plain)

    def _weights_and_tokenizer(self) -> tuple[nn.Module, Any]:
        if self._transformer is None:  # Static, ONNX and OpenVINO models go by their table.
            return nn.Embedding.from_pretrained(self.embeddings.table), self.embeddings.tokenizer
        return text_encoder(with_adapters_merged(self._transformer)), self.embeddings.tokenizer

    def vectors(self, texts: Sequence[str], task: str, prompt: str, **options: Any) -> Tensor:
        """(texts, width) on the CPU, from `encode_query` or `encode_document`, as `task` says."""
        encode = self.encoder.encode_query if task == "query" else self.encoder.encode_document
        options = {"show_progress_bar": False, "truncate_dim": self.settings.truncate_dim} | options
        groups = [torch.arange(len(texts))]
        if self.dtype == torch.int8 and texts:
            # Padding changes the last bits of attention, which rounding to int8 would magnify.
            features = self.encoder.preprocess(list(texts), prompt, task=task)
            lengths = features["attention_mask"].sum(1)
            groups = [groups[0][lengths == length] for length in lengths.unique()]
        with quick_linear_layers(self.encoder.device, self.embeddings.table.shape[1]):
            parts = [encode([texts[n] for n in rows], prompt=prompt, **options) for rows in groups]
        return torch.cat(list(map(torch.as_tensor, parts)))[torch.cat(groups).argsort()].float()

    def similarity(self, queries: Tensor, documents: Tensor) -> np.ndarray:
        """(queries, documents), by the model's own similarity function."""
        return np.asarray(self.encoder.similarity(queries, documents).float().cpu())

    def compare(
        self,
        pairs: list[tuple[str, str]],
        prompts: tuple[str, str],
        cache: "DocumentCache",
        encoding: dict[str, Any],
    ) -> tuple[np.ndarray, dict[str, Tensor], dict[str, Tensor]]:
        """Each pair's similarity, and the vectors of the queries and of the documents, by text.

        `encoding` has options for `SentenceTransformer.encode`.
        """
        texts = list(dict.fromkeys(document for _, document in pairs))
        kind = "vector", self.encoder.max_seq_length
        documents = cache.get(kind, texts)
        if unseen := [text for text in texts if text not in documents]:
            vectors = self.vectors(unseen, "document", prompts[1], **encoding)
            encoded = {text: vector.clone() for text, vector in zip(unseen, vectors, strict=True)}
            cache.add(kind, encoded)
            documents |= encoded
        rows_by_query = group_by_query(pairs)
        vectors = self.vectors(list(rows_by_query), "query", prompts[0], **encoding)
        queries = dict(zip(rows_by_query, vectors, strict=True))
        similarities = np.zeros(len(pairs), np.float32)
        for query, rows in rows_by_query.items():
            candidates = torch.stack([documents[pairs[row][1]] for row in rows])
            similarities[rows] = self.similarity(queries[query][None], candidates)[0]
        return similarities, queries, documents

    def probe(
        self, texts: Sequence[str], prompts: tuple[str, str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The similarities and the cosines of each text as a query with each as a document."""
        queries = self.vectors(texts, "query", prompts[0])
        documents = self.vectors(texts, "document", prompts[1])
        cosines = normalize(queries) @ normalize(documents).T
        return self.similarity(queries, documents), cosines.numpy()

    def _is_loaded_by(self, name: str, options: LoadOptions) -> bool:
        """The pooling, lengths or similarity may differ from the files', so scores are compared."""
        stored = Retriever(name, options)
        stored.settings = self.settings
        sentences = [use.text for use in unrelated_sentences("en")]
        texts, prompts = [*sentences[:2], " ".join(sentences * 4)], ("query: ", "text: ")
        scores = self.probe(texts, prompts)[0], stored.probe(texts, prompts)[0]
        tolerance = 1e-4 if self.dtype == torch.float32 else 1e-2
        is_alike = self.max_length == stored.max_length and np.allclose(*scores, atol=tolerance)
        return is_alike and self.fingerprint.matches(stored.fingerprint)

    def save(self, folder: Path) -> None:
        """Adapters are merged, since alone they would be saved without their model's weights."""
        self.watch.check()
        models = (getattr(module, "auto_model", None) for module in self.encoder.modules())
        merged = {id(m): with_adapters_merged(m) for m in models if getattr(m, "peft_config", None)}
        encoder = share_weights(self.encoder, merged) if merged else self.encoder
        with loading.quiet():
            encoder.save(str(folder), create_model_card=False)


def group_by_query(pairs: list[tuple[str, str]]) -> dict[str, list[int]]:
    """The rows of each distinct query."""
    rows = defaultdict(list)
    for row, (query, _) in enumerate(pairs):
        rows[query].append(row)
    return rows


def check_is_for_search(source: Source) -> None:
    """Raise InputError for a model that sentence-transformers would load as a bare encoder."""
    if source.read_json("modules.json"):
        kind = optional_json(source, SETTINGS).get("model_type", "SentenceTransformer")
    else:
        heads = optional_json(source, "config.json").get("architectures") or []
        is_classifier = any(head.endswith("ForSequenceClassification") for head in heads)
        kind = "cross-encoder or classifier" if is_classifier else "SentenceTransformer"
    if kind != "SentenceTransformer":
        raise _not_for_search(source.name, kind)


def _not_for_search(name: str, kind: str) -> InputError:
    return InputError(
        f"{name} is a {kind}. The reranker takes the SentenceTransformer that your search runs on, "
        "or its name. A cross-encoder or a multi-vector model ranks by itself."
    )


def _load(source: Source, options: LoadOptions, backend: str) -> Any:
    """Load a model as sentence-transformers does, once its files are known to name no code."""
    chosen_device = loading.choose_device(options.device)
    device = str(chosen_device)
    dtype = loading.weights_dtype(loading.choose_dtype(options.dtype, chosen_device))
    settings: dict[str, Any] = {
        "revision": source.revision,
        "token": source.token,
        "trust_remote_code": options.trust_remote_code,
    }
    modules = source.read_json("modules.json") or []
    if any(module["type"].startswith("hf_cosdisc.") for module in modules):
        return load_sentence_transformer(source.name, device=device, **settings).to(dtype)
    for module in modules:
        check_module(source, module["type"], module["path"])
    model_options = {"dtype": dtype} if backend == "torch" else {}
    try:
        with loading.quiet():
            return SentenceTransformer(
                source.name, device=device, backend=backend, model_kwargs=model_options, **settings
            )
    except Exception as error:  # Each file's library has its own error for a damaged file.
        raise InputError(f"Cannot load the model {source.name}: {first_line(error)}") from error


def _placed(model: Any, options: LoadOptions) -> Any:
    """The model itself, or a copy of it if the options name another device or dtype."""
    device = loading.choose_device(options.device) if options.device else None
    dtype = None
    if options.dtype:
        dtype = loading.weights_dtype(loading.choose_dtype(options.dtype, device or model.device))
    if device in (None, model.device) and (dtype is None or dtype == model.dtype):
        return model
    if model.backend != "torch":
        raise InputError(f"A model with backend={model.backend!r} takes no device or dtype.")
    return share_weights(model).to(device=device, dtype=dtype)


def _in_int8(model: Any) -> Any:
    """A copy that shares the weights, and runs each of its transformers in int8."""
    if model.backend != "torch" or not any(hasattr(m, "auto_model") for m in model.modules()):
        raise InputError('dtype="int8" is for transformers that run on torch. Leave it out.')
    model = share_weights(model).eval()
    for module in list(model.modules()):
        if hasattr(module, "auto_model"):
            transformer = text_encoder(module.auto_model)
            check_suits_int8(transformer)
            int8.quantise(transformer, module.tokenizer.backend_tokenizer)
    return model


class DocumentCache:
    """What was computed for recent documents, up to a size. Threads may share it.

    `kind` tells apart what is kept for one text. The texts themselves are not kept.
    """

    def __init__(self, megabytes: float) -> None:
        if not megabytes >= 0:
            raise InputError(f"cache_megabytes must be 0 or more, not {megabytes}.")
        self._megabytes = megabytes
        self._entries: LRUCache[Hashable, Any] = LRUCache(1e6 * megabytes, _size)

    def get(self, kind: Hashable, texts: Sequence[str]) -> dict[str, Any]:
        """The entries of those texts that have one."""
        with _LOCK:
            entries = {text: self._entries.get(_key(kind, text)) for text in texts}
        return {text: entry for text, entry in entries.items() if entry is not None}

    def add(self, kind: Hashable, entries: dict[str, Any]) -> None:
        """Each entry has `nbytes`, as a tensor has."""
        with _LOCK:
            for text, entry in entries.items():
                if _size(entry) <= self._entries.maxsize:
                    self._entries[_key(kind, text)] = entry

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return DocumentCache, (self._megabytes,)  # A copy starts empty.


def _key(kind: Hashable, text: str) -> Hashable:
    return kind, hashlib.sha256(text.encode()).digest()


def _size(entry: Any) -> int:
    return int(entry.nbytes) + _BYTES_AN_ENTRY
