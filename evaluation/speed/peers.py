"""Other engines for word-in-context vectors. Each gives the last layer, for (text, span) uses.

pip install ctranslate2 nncf onnx onnxruntime onnxscript openvino
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

from evaluation import public_data as data

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

Uses = Sequence[tuple[str, tuple[int, int]]]
Peer = Callable[[Uses, int], torch.Tensor]  # The number is the batch size.
INPUTS = ["input_ids", "attention_mask"]
_FOLDER = tempfile.TemporaryDirectory()


def span_means(offsets: Sequence, uses: Uses, states: Sequence) -> torch.Tensor:
    means = []
    for (_, (start, end)), spans, text_states in zip(uses, offsets, states, strict=True):
        tokens = [n for n, (left, right) in enumerate(spans) if left < end and start < right]
        means.append(torch.as_tensor(text_states[tokens]).float().mean(0))
    return torch.stack(means)


def sentence_transformers(name: str, dtype: str) -> Peer:
    model = SentenceTransformer(name, device="cpu").to(getattr(torch, dtype))

    def embed(uses: Uses, batch_size: int) -> torch.Tensor:
        texts = [text for text, _ in uses]
        states = model.encode(texts, batch_size=batch_size, output_value="token_embeddings")
        offsets = model.tokenizer(texts, return_offsets_mapping=True)["offset_mapping"]
        return span_means(offsets, uses, states)

    return embed


def _in_batches(name: str, forward: Callable[[dict[str, np.ndarray]], np.ndarray]) -> Peer:
    """Sorted by their number of tokens, so that batches have as little padding as they can."""
    tokenizer = AutoTokenizer.from_pretrained(name)

    def embed(uses: Uses, batch_size: int) -> torch.Tensor:
        tokens = tokenizer([text for text, _ in uses], return_offsets_mapping=True)
        order, states = torch.tensor(list(map(len, tokens["input_ids"]))).argsort(), {}
        for rows in map(torch.Tensor.tolist, order.split(batch_size)):
            ids = {"input_ids": [tokens["input_ids"][row] for row in rows]}
            states |= zip(rows, forward(dict(tokenizer.pad(ids, return_tensors="np"))), strict=True)
        return span_means(tokens["offset_mapping"], uses, [states[n] for n in range(len(uses))])

    return embed


@cache
def _exported(name: str) -> Path:
    """The model as ONNX, with attention written out, which is the form that optimisers know."""
    model = AutoModel.from_pretrained(name, attn_implementation="eager", add_pooling_layer=False)
    example = AutoTokenizer.from_pretrained(name)(["a b c", "a"], padding=True, return_tensors="pt")
    path = Path(_FOLDER.name, f"{data.short(name)}.onnx")
    axes = {key: {0: "batch", 1: "length"} for key in INPUTS}
    inputs = {key: example[key] for key in INPUTS}
    torch.onnx.export(
        model, (), path, kwargs=inputs, input_names=INPUTS, dynamic_shapes=axes, verbose=False
    )
    return path


def onnx_runtime(name: str, dtype: str) -> Peer:
    """int8 is dynamic and by channel, as sentence-transformers' export makes it."""
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    path = _exported(name)
    if dtype == "int8":
        model, path = onnx.load(path), path.with_suffix(".int8.onnx")
        del model.graph.value_info[:]  # The exporter's shapes trip the quantiser's own inference.
        quantize_dynamic(model, path, op_types_to_quantize=["MatMul"], per_channel=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Spares the next peer.
    session = onnxruntime.InferenceSession(path, options)
    return _in_batches(name, lambda batch: session.run(None, batch)[0])


def openvino(name: str, dtype: str) -> Peer:
    """int8 is static, calibrated on 300 training sentences as sentence-transformers' export is."""
    import openvino

    model = openvino.Core().read_model(_exported(name))
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads()}
    if dtype == "int8":
        import nncf

        tokenizer, texts = AutoTokenizer.from_pretrained(name), data.wic("train")[:300]["sentence1"]
        batches = [tokenizer(text, return_tensors="np") for text in texts]
        sample = nncf.Dataset([{key: batch[key] for key in INPUTS} for batch in batches])
        model = nncf.quantize(model, sample, model_type=nncf.ModelType.TRANSFORMER)
    else:
        settings["INFERENCE_PRECISION_HINT"] = {"float32": "f32", "bfloat16": "bf16"}[dtype]
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    return _in_batches(name, lambda batch: compiled(batch)[0])


def ctranslate2(name: str, dtype: str) -> Peer:
    import ctranslate2

    folder = str(Path(_FOLDER.name, f"{data.short(name)}-{dtype}"))
    ctranslate2.converters.TransformersConverter(name).convert(folder, quantization=dtype)
    model = ctranslate2.Encoder(folder, compute_type=dtype, intra_threads=torch.get_num_threads())

    def forward(batch: dict[str, np.ndarray]) -> np.ndarray:
        rows = zip(batch["input_ids"], batch["attention_mask"], strict=True)
        output = model.forward_batch([ids[mask > 0].tolist() for ids, mask in rows])
        return np.array(output.last_hidden_state)

    return _in_batches(name, forward)


# Each engine, with the precisions that it has on a CPU.
ENGINES = {
    "sentence-transformers": (sentence_transformers, ("float32", "bfloat16")),
    "ONNX Runtime": (onnx_runtime, ("float32", "int8")),
    "OpenVINO": (openvino, ("float32", "bfloat16", "int8")),
    "CTranslate2": (ctranslate2, ("float32", "int8")),
}
