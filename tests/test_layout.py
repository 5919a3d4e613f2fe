"""Imports point down the list of subpackages, and never up."""

import inspect
import re
from pathlib import Path
from typing import Any

import hf_cosdisc

LAYERS = [
    "__main__ __init__",
    "cli",
    "integrations",
    "metric retrieval words",
    "training",
    "auditing",
    "model",
    "fits",
    "data encoder",
    "inputs",
    "frequency",
    "formula",
    "io",
    "errors",
]
HEIGHT = {name: -n for n, names in enumerate(LAYERS) for name in names.split()}


def test_imports_point_down():
    root = Path(hf_cosdisc.__file__).parent
    for file in root.rglob("*.py"):
        layer = file.relative_to(root).parts[0].removesuffix(".py")
        for imported in re.findall(r"from hf_cosdisc\.(\w+)", file.read_text("utf-8")):
            assert imported == layer or HEIGHT[imported] < HEIGHT[layer], (
                f"{file} imports {imported}"
            )


def test_every_public_name_resolves():
    assert all(getattr(hf_cosdisc, name) for name in hf_cosdisc.__all__)


def public_callables():
    for name in set(hf_cosdisc.__all__) - {"METRIC_PATH", "InputError"}:
        own = getattr(hf_cosdisc, name)
        members = (
            inspect.getmembers(own, inspect.isroutine) if inspect.isclass(own) else [("", own)]
        )
        members = [(n, m) for n, m in members if getattr(m, "__module__", "") != "collections.abc"]
        yield from (m for n, m in members if not n.startswith("_") or n == "__init__")


def test_the_public_api_has_real_types():
    for own in public_callables():
        signature = inspect.signature(own)
        hints = [p.annotation for p in signature.parameters.values()]
        assert not any(re.fullmatch(r"(typing\.)?Any", str(hint)) for hint in hints), own
        assert signature.return_annotation not in (Any, signature.empty), own
        assert "**" not in str(signature) or "MetricOptions" in str(signature), own
