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
    "integrations.attach integrations.sentence_model",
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


def layer_of(module):
    return module if module in HEIGHT else module.partition(".")[0]


def test_imports_point_down():
    root = Path(hf_cosdisc.__file__).parent
    for file in root.rglob("*.py"):
        source = file.read_text("utf-8")
        layer = layer_of(".".join(file.relative_to(root).with_suffix("").parts))
        if HEIGHT[layer] < HEIGHT["integrations"]:  # The top level would be a way round the layers.
            assert not re.search(r"import hf_cosdisc|from hf_cosdisc import (?!__)", source), file
        for imported in map(layer_of, re.findall(r"from hf_cosdisc\.([\w.]+)", source)):
            is_inside = imported.partition(".")[0] == layer.partition(".")[0]
            assert is_inside or HEIGHT[imported] < HEIGHT[layer], f"{file} imports {imported}"


def test_type_checkers_see_the_names_that_resolve():
    source = Path(hf_cosdisc.__file__).read_text("utf-8")
    imports = re.findall(r"from (\S+) import [(\s]*(\w+) as \2", source)
    typed = {name: module for module, name in imports}
    public = set(hf_cosdisc.__all__) - {"METRIC_PATH"}
    assert typed == {name: getattr(hf_cosdisc, name).__module__ for name in public}


def public_callables():
    for name in set(hf_cosdisc.__all__) - {"METRIC_PATH", "InputError"}:
        public = getattr(hf_cosdisc, name)
        if not inspect.isclass(public):
            yield public
            continue
        for method_name, method in inspect.getmembers(public, inspect.isroutine):
            is_public = not method_name.startswith("_") or method_name == "__init__"
            if is_public and getattr(method, "__module__", "") != "collections.abc":
                yield method


def test_the_public_api_has_real_types():
    for function in public_callables():
        signature = inspect.signature(function)
        hints = [parameter.annotation for parameter in signature.parameters.values()]
        assert not any(re.fullmatch(r"(typing\.)?Any", str(hint)) for hint in hints), function
        assert signature.return_annotation not in (Any, signature.empty), function
        assert "**" not in str(signature) or "MetricOptions" in str(signature), function
