"""The files that a fit has for others to read: PEFT's two, and the Hub's `config.json`.

No score depends on them.
"""

import json
import re
from pathlib import Path

import safetensors.torch

from hf_cosdisc.encoder.loading import ADAPTER, is_model_folder
from hf_cosdisc.encoder.weights import DOWN
from hf_cosdisc.fits.fit import Fit

PEFT_CONFIG, PEFT_WEIGHTS = ADAPTER, "adapter_model.safetensors"
# The Hub counts a download when the config.json at the top of a repository is requested. A
# repository that has fits and no model gets this one.
MARKER = b'{"library_name": "hf-cosdisc", "fits": "cosdisc"}'


def has_marker(root: Path) -> bool:
    path = root / "config.json"
    return path.is_file() and path.read_bytes() == MARKER


def holds_model(root: Path) -> bool:
    """Whether a folder or a snapshot has a model at its top, and not just fits."""
    return not has_marker(root) and is_model_folder(root)


def peft_files(fit: Fit) -> dict[str, bytes]:
    """A tuned fit's adapter as `PeftModel.from_pretrained` reads it. Other fits have none."""
    if fit.adapter is None:
        return {}
    layers, tensors = fit.adapter.layers, fit.adapter.tensors
    rank = len(tensors[layers[0] + DOWN])
    config = {
        "peft_type": "LORA",
        "task_type": "FEATURE_EXTRACTION",
        "base_model_name_or_path": fit.hub_model,
        "revision": fit.base_model.revision,
        "r": rank,
        "lora_alpha": rank,  # The matrices are already scaled.
        # A list would also match inside a model with a task head, where PEFT then loads nothing
        # and only warns. A pattern must match the whole name, so that mistake is an error.
        "target_modules": "|".join(map(re.escape, layers)),
    }
    prefixed = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    return {
        PEFT_CONFIG: json.dumps(config, indent=1).encode(),
        PEFT_WEIGHTS: safetensors.torch.save(prefixed, {"format": "pt"}),
    }
