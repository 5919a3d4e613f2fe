"""What the real Hub refuses, as its client's source and its error messages tell it."""

import re

import yaml

REPOSITORY_NAME = r"(?!.*(--|\.\.|\.git$))\w([\w.-]{0,94}\w)?"
HUB_ID = r"(?:[\w-]+/)?[\w.-]+"
LICENCES = {"apache-2.0", "mit", "cc-by-4.0", "cc-by-nc-4.0", "cc-by-nc-sa-4.0", "other"}
RELATIONS = {"adapter", "finetune", "merge", "quantized"}
# The Hub's tasks for text that gives vectors or scores.
PIPELINE_TAGS = {"feature-extraction", "sentence-similarity", "text-ranking", "text-classification"}
LARGEST_REGULAR_FILE = 10_000_000
# A GET or HEAD of one of these, at a repository's top, counts as a download. A library that the Hub
# knows may have files of its own in their place.
COUNTED_FILES = {"config.json", "config.yaml", "hyperparams.yaml", "params.json", "meta.yaml"}
COUNTED_BY_LIBRARY = {"peft": {"adapter_config.json"}}


def card_metadata(card):
    block = re.match(r"---\r?\n(.*?)\r?\n---", card, re.DOTALL)
    return yaml.safe_load(block[1]) if block else {}


def counts_as_download(path, files):
    library = card_metadata(files.get("README.md", b"").decode()).get("library_name")
    return path in COUNTED_BY_LIBRARY.get(library, COUNTED_FILES)


def card_errors(card):
    """What is wrong with a README's metadata."""
    metadata = card_metadata(card)
    patterns = {
        "license": "|".join(map(re.escape, LICENCES)),
        "license_name": r"[a-z0-9.-]+",
        "base_model": HUB_ID,
        "base_model_relation": "|".join(RELATIONS),
        "datasets": HUB_ID,
        "language": "[a-z]{2,3}|code|multilingual",
        "library_name": ".+",
        "pipeline_tag": "|".join(PIPELINE_TAGS),
        "tags": ".+",
    }
    errors = [
        f'"{key}" with value {value!r} is not valid'
        for key, pattern in patterns.items()
        for value in listed(metadata.get(key, []))
        if not matches(pattern, value)
    ]
    if (metadata.get("license") == "other") != ("license_name" in metadata):
        errors.append('"license_name" goes with the license "other"')
    if "base_model_relation" in metadata and "base_model" not in metadata:
        errors.append('"base_model_relation" needs a "base_model"')
    for model in metadata.get("model-index", []):
        errors += [] if model.get("name") else ['"model-index.name" is required']
        errors += [error for result in model["results"] for error in result_errors(result)]
    return errors


def result_errors(result):
    fields = [
        ("task.type", result["task"].get("type"), r"[\w-]+"),
        ("dataset.type", result["dataset"].get("type"), HUB_ID),
        ("dataset.name", result["dataset"].get("name"), ".+"),
        *(("metrics.type", metric.get("type"), r"\S+") for metric in result["metrics"]),
    ]
    errors = [
        f'"{key}" is not valid: {v!r}' for key, v, pattern in fields if not matches(pattern, v)
    ]
    return errors + ['"metrics.value" is required' for m in result["metrics"] if "value" not in m]


def path_is_allowed(path):
    return not path.startswith("/") and {"", ".", "..", ".git"}.isdisjoint(path.split("/"))


def needs_lfs(size, sample):
    """Large files and binary ones never go in the commit itself."""
    return size > LARGEST_REGULAR_FILE or b"\0" in sample


def listed(value):
    return value if isinstance(value, list) else [value]


def matches(pattern, value):
    return isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII) is not None
