"""Imports point down the list of rooms, and never up."""

import inspect
import re
from pathlib import Path
from typing import Any

import hf_cosdisc

ROOMS = [
    "__main__ __init__",
    "cli",
    "integrations words",
    "training",
    "auditing",
    "model",
    "unlabelled",
    "artifact",
    "levels data",
    "encoding",
    "frequency",
    "formula",
    "io runtime",
    "errors",
]
HEIGHT = {room: -n for n, rooms in enumerate(ROOMS) for room in rooms.split()}


def test_imports_point_down():
    root = Path(hf_cosdisc.__file__).parent
    for file in root.rglob("*.py"):
        room = file.relative_to(root).parts[0].removesuffix(".py")
        for imported in re.findall(r"from hf_cosdisc\.(\w+)", file.read_text("utf-8")):
            assert imported == room or HEIGHT[imported] < HEIGHT[room], f"{file} imports {imported}"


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
