"""Other ways to get word-in-context vectors. Each takes (text, span) uses."""

import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec

import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

Uses = Sequence[tuple[str, tuple[int, int]]]
Peer = Callable[[Uses], torch.Tensor]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def span_means(tokenizer, uses: Uses, states: Sequence[torch.Tensor]) -> torch.Tensor:
    offsets = tokenizer([text for text, _ in uses], return_offsets_mapping=True)["offset_mapping"]
    return torch.stack(
        [
            layers[
                [n for n, (left, right) in enumerate(spans) if left < end and start < right]
            ].mean(0)
            for (_, (start, end)), spans, layers in zip(uses, offsets, states, strict=True)
        ]
    )


def sentence_transformers(name: str) -> Peer:
    model = SentenceTransformer(name)
    return lambda uses: span_means(
        model.tokenizer,
        uses,
        model.encode([text for text, _ in uses], output_value="token_embeddings"),
    )


def one_at_a_time(name: str, layers: Sequence[int]) -> Peer:
    """As the paper's notebooks do. Gives (uses, layers, width)."""
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModel.from_pretrained(name).to(DEVICE),
    )

    @torch.no_grad()
    def states(text: str) -> torch.Tensor:
        output = model(**tokenizer(text, return_tensors="pt").to(DEVICE), output_hidden_states=True)
        return torch.stack([output.hidden_states[layer][0] for layer in layers], 1)

    return lambda uses: span_means(tokenizer, uses, [states(text) for text, _ in uses])


def by_length(uses: Uses, embed: Callable[[Uses], torch.Tensor]) -> torch.Tensor:
    """Batches of 32, sorted by length as sentence-transformers does."""
    order = torch.tensor([len(text) for text, _ in uses]).argsort()
    return torch.cat([embed([uses[n] for n in batch]) for batch in order.split(32)])[
        order.argsort()
    ]


def onnx_runtime(name: str) -> Peer:
    import onnxruntime

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    names = ["input_ids", "attention_mask"]
    example = tokenizer(["a b c", "a"], padding=True, return_tensors="pt")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Spares the next peer.
    with tempfile.TemporaryDirectory() as folder:
        path, axes = f"{folder}/model.onnx", {key: {0: "batch", 1: "length"} for key in names}
        inputs = {key: example[key] for key in names}
        torch.onnx.export(model, (), path, kwargs=inputs, input_names=names, dynamic_shapes=axes)
        session = onnxruntime.InferenceSession(path, options)

    def embed(uses: Uses) -> torch.Tensor:
        batch = tokenizer([text for text, _ in uses], padding=True, return_tensors="np")
        states = session.run(None, {key: batch[key] for key in names})[0]
        return span_means(tokenizer, uses, torch.from_numpy(states))

    return lambda uses: by_length(uses, embed)


def minicons(name: str) -> Peer:
    from minicons import cwe

    model = cwe.CWE(name, device=DEVICE)

    def embed(uses: Uses) -> torch.Tensor:
        return model.extract_representation([(text, torch.tensor(span)) for text, span in uses])

    return lambda uses: by_length(uses, embed)


def optional(name: str) -> dict[str, Peer]:
    """The peers that are installed: pip install onnxruntime onnxscript minicons."""
    makers = {"onnxruntime": ("ONNX Runtime", onnx_runtime), "minicons": ("minicons", minicons)}
    return {title: make(name) for package, (title, make) in makers.items() if find_spec(package)}
