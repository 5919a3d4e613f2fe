"""Write the API reference from the docstrings: python docs/build_api.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import hf_cosdisc

PAGE = Path(__file__).with_name("api.md")
GROUPS = {
    "Scoring": "CosDisc Comparison discounted_cos_sim",
    "Generated text": "compare_systems SystemComparison explain Explanation make_compute_metrics "
    "make_reward",
    "Search": "Reranker audit_retrieval attach load_sentence_transformer carry_threshold",
    "Word meaning": "cluster_uses find_senses Senses rank_change ChangeRanking WordIndex "
    "SearchForms",
    "Association tests": "association_test AssociationTest",
    "Fitting and auditing": "DiscountTrainer Tuning load_pairs FrequencyTable audit Report "
    "InputError",
}
INTRODUCTION = """# API reference

Import every name from `hf_cosdisc`. All have type annotations. For the metric, pass `METRIC_PATH`
to `evaluate.load`: the [metric card](../hf_cosdisc/integrations/cosdisc/README.md) has its options.
The [glossary](choosing.md#glossary) explains terms such as *fit*, *use* and *level*.

This page is generated from the docstrings by `python docs/build_api.py`."""


def page() -> str:
    parts = [INTRODUCTION]
    for title, names in GROUPS.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += described(name, getattr(hf_cosdisc, name))
    return "\n\n".join(parts) + "\n"


def described(name: str, public: object) -> Iterator[str]:
    yield f"### {name}"
    is_called = inspect.isfunction(public) or "Args:" in public.__doc__
    if is_called:
        yield f"`{name}{parameters(public)}`"
    yield from sections(inspect.getdoc(public))
    for member, function in members(public) if inspect.isclass(public) else ():
        yield f"#### {name}.{member}"
        if callable(function):
            yield f"`{member}{parameters(function)}`"
        yield from sections(inspect.getdoc(function))


def members(kind: type) -> Iterator[tuple[str, object]]:
    """The documented ones, in the order of the source. An overridden one is listed once."""
    classes = (base for base in kind.__mro__ if base.__module__.startswith("hf_cosdisc"))
    for name in dict.fromkeys(name for base in classes for name in vars(base)):
        member = getattr(kind, name, None)
        is_code = inspect.isroutine(member) or isinstance(member, property)
        if is_code and member.__doc__ and not name.startswith("_"):
            yield name, member


def parameters(function: object) -> str:
    """Without the types, which an editor shows better."""
    listed = inspect.signature(function).parameters.values()
    bare = [
        argument.replace(annotation=argument.empty)
        for argument in listed
        if argument.name != "self"
    ]
    return str(inspect.Signature(bare))


def sections(docstring: str) -> Iterator[str]:
    for paragraph in docstring.split("\n\n"):
        title, _, body = paragraph.partition(":\n")
        if title == "Example":
            yield "```pycon\n" + textwrap.dedent(body) + "\n```"
        elif title == "Args":
            items = (" ".join(item.split()) for item in re.split(r"\n    (?! )", body))
            yield "\n".join(
                "- " + re.sub(r"^([a-z0-9_, ]+):", r"`\1`:", text(item)) for item in items
            )
        else:
            yield text(" ".join(paragraph.split()))


def text(prose: str) -> str:
    """Markers such as <t> are no HTML."""
    return re.sub(r"(`[^`]*`)|<", lambda match: match[1] or "&lt;", prose)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
