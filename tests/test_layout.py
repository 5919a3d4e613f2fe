"""Imports point down the list of rooms, and never up."""

import re
from pathlib import Path

import hf_cosdisc

ROOMS = [
    "__main__ __init__",
    "cli",
    "integrations search scoring",
    "training",
    "auditing",
    "model",
    "pipeline",
    "artifact data",
    "encoding",
    "frequency",
    "formula measures",
    "rows",
    "delimited",
    "files hub parts processes progress",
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
