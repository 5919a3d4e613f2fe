"""Word vectors from a model's input embedding table, which take no forward pass."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from hf_cosdisc.errors import InputError

_ROWS_AT_ONCE, _WORDS_AT_ONCE = 1024, 256
_REMEMBERED_WORDS, _LONGEST_WORD = 20_000, 40
_CHARACTERS_TO_JUDGE = 200
# How SentencePiece and byte-level tokenizers write the space before a word.
_SPACES = ("▁", "Ġ")


class InputEmbeddings:
    """A word's vector is the mean of its tokens' rows, less the mean row of the table."""

    def __init__(self, table: Tensor, tokenizer: Any) -> None:
        """`tokenizer` is a `tokenizers.Tokenizer`. Neither it nor the table is copied."""
        self.table, self.tokenizer = table, tokenizer
        sums = [rows.detach().float().sum(0).cpu() for rows in table.split(_ROWS_AT_ONCE)]
        self._centre = torch.stack(sums).sum(0).numpy() / len(table)
        # The parts are used directly, since the whole pads and truncates as it was last told to.
        self._normalizer, self._pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer
        self._vocabulary = tokenizer.model
        added = tokenizer.get_added_tokens_decoder()
        self._unknown = {number for number, token in added.items() if token.special}
        self._unknown.add(tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", "") or ""))
        self._space = next((t.value[0] for t in self._tokens("a") if t.value[0] in _SPACES), "")
        self._token_ids: dict[str, tuple[int, ...]] = {}

    @classmethod
    def of(cls, module: Any) -> "InputEmbeddings":
        """Those of the first module of a SentenceTransformer."""
        if isinstance(getattr(module, "embedding", None), torch.nn.EmbeddingBag):
            return cls(module.embedding.weight, module.tokenizer)
        if not hasattr(module, "auto_model") or not hasattr(module.tokenizer, "backend_tokenizer"):
            raise InputError(
                f"This model starts with {type(module).__name__}. The reranker needs a Transformer "
                "with a fast tokenizer, or a StaticEmbedding."
            )
        read = {"torch": _torch_table, "onnx": _onnx_table, "openvino": _openvino_table}
        return cls(read[module.backend](module.auto_model), module.tokenizer.backend_tokenizer)

    def cosines(self, first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        """(first, second) words' cosines. A word that can only match as it is written has 0."""
        vectors, starts = self._vectors(first), range(0, len(second) or 1, _WORDS_AT_ONCE)
        blocks = [vectors @ self._vectors(second[n : n + _WORDS_AT_ONCE]).T for n in starts]
        return np.concatenate(blocks, 1)

    def _vectors(self, words: Sequence[str]) -> np.ndarray:
        """(words, width) unit vectors. torch is avoided, as its threads hang in a forked worker."""
        remembered = self._token_ids.get
        token_ids = [remembered(word) or self._look_up(word) for word in words]
        rows = self._rows(np.fromiter(chain.from_iterable(token_ids), np.int64))
        rows -= self._centre
        bounds = np.cumsum([0, *map(len, token_ids)])
        tokens_of_words = np.ones(len(rows), np.float32), np.arange(len(rows)), bounds
        sums: np.ndarray = csr_array(tokens_of_words, (len(words), len(rows))) @ rows
        sums /= np.sqrt(np.einsum("ij,ij->i", sums, sums)).clip(1e-12)[:, None]
        return sums

    def _rows(self, ids: np.ndarray) -> np.ndarray:
        table = self.table.detach()
        if table.device.type == "cpu" and table.dtype != torch.bfloat16:
            return np.asarray(table.numpy()[ids], np.float32)
        return table.index_select(0, torch.from_numpy(ids).to(table.device)).cpu().float().numpy()

    def is_unreadable(self, text: str) -> bool:
        """Whether half of the text's first tokens, punctuation aside, are unknown to the model."""
        tokens = self._tokens(text[:_CHARACTERS_TO_JUDGE])
        unknown = sum(token.id in self._unknown for token in tokens)
        known = sum(token.id not in self._unknown and _has_letter(token.value) for token in tokens)
        return unknown >= max(known, 1)

    def _look_up(self, word: str) -> tuple[int, ...]:
        """Numbers and codes get no tokens, since "E1042" and "E4210" would look alike."""
        if len(word) > _LONGEST_WORD or has_digit(word):
            return ()
        if (whole := self._vocabulary.token_to_id(self._space + word)) is not None:
            ids: tuple[int, ...] = (whole,)
        else:
            ids = tuple(token.id for token in self._tokens(word) if token.value not in _SPACES)
        if not self._unknown.isdisjoint(ids):
            return ()
        if len(self._token_ids) >= _REMEMBERED_WORDS:
            self._token_ids.clear()
        self._token_ids[word] = ids
        return ids

    def _tokens(self, text: str) -> list[Any]:
        """The tokens that `text` has after a space."""
        text = self._normalizer.normalize_str(f" {text}") if self._normalizer else f" {text}"
        parts = self._pre_tokenizer.pre_tokenize_str(text) if self._pre_tokenizer else [(text, 0)]
        return [token for part, _ in parts for token in self._vocabulary.tokenize(part)]


def has_digit(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word))


def _has_letter(token: str) -> bool:
    return any(map(str.isalnum, token))


def _torch_table(model: Any) -> Tensor:
    layer = model.get_input_embeddings()
    if not layer.weight.is_meta:
        return cast(Tensor, layer.weight)
    with torch.no_grad():  # An offloaded layer has its weights only while it runs.
        return cast(Tensor, layer(torch.arange(len(layer.weight))).cpu())


def _onnx_table(model: Any) -> Tensor:
    """A quantised table is read as it is: centring and normalising undo its offset and scale."""
    import onnx

    for weights in onnx.load(model.path).graph.initializer:
        if len(weights.dims) == 2 and weights.dims[0] == model.config.vocab_size:
            return torch.from_numpy(onnx.numpy_helper.to_array(weights).astype(np.float16))
    raise InputError(f"{model.path} has no embedding table of {model.config.vocab_size:,} rows.")


def _openvino_table(model: Any) -> Tensor:
    """The graph computes what its look-up reads from, which undoes any compression."""
    import openvino

    for node in model.model.get_ordered_ops():
        if node.get_type_name() == "Gather":
            table = node.input_value(0)
            shape = table.get_partial_shape()
            if shape.is_static and list(shape.to_shape())[:1] == [model.config.vocab_size]:
                exact = {"INFERENCE_PRECISION_HINT": "f32"}
                compiled = openvino.compile_model(openvino.Model([table], []), "CPU", exact)
                return torch.from_numpy(compiled()[0].astype(np.float16))
    raise InputError(f"The model has no embedding table of {model.config.vocab_size:,} rows.")
