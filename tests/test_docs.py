"""The `python` blocks of the README and the docs, run as they stand."""

import doctest
import re
from pathlib import Path

import pytest
from huggingface_hub import constants
from sentence_transformers import SentenceTransformer

import hf_cosdisc
from hf_cosdisc import METRIC_PATH, CosDisc
from tests.support.hub_server import TOKEN

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), Path(METRIC_PATH, "README.md")]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [*filter(blocks, PAGES)], ids=lambda page: f"{page.parent.name}/{page.name}"
)
def test_snippets_run(page, bert, request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page):
        if "push_to_hub" in block:
            folder = "models--google-bert--bert-base-uncased"
            cached, hub = Path(constants.HF_HUB_CACHE, folder), request.getfixturevalue("hub")
            Path(constants.HF_HUB_CACHE).mkdir()
            Path(constants.HF_HUB_CACHE, folder).symlink_to(cached)
            monkeypatch.setenv("HF_TOKEN", TOKEN)
            monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        exec(block, names)
        if "push_to_hub" in block:
            assert "models/me/my-fit" in hub.repositories
            assert names["model"].signature == bert.signature


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link


def test_the_readmes_example_has_todays_scores(bert):
    rows = re.findall(
        r"\| (.*\*\*.*) / (.*) \| \w+ \| (\S+) \| (\S+) \|", PAGES[0].read_text("utf-8")
    )
    assert len(rows) == 2
    for *texts, plain, ours in rows:
        uses = [re.sub(r"\*\*(\w+)\*\*", r"<t>\1</t>", text) for text in texts]
        scores = [model.compare(*uses).score[0] for model in (CosDisc.plain(bert), bert)]
        assert scores == pytest.approx([float(plain), float(ours)], abs=0.0051)


def test_the_docstrings_examples_run(bert, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    public = {name: getattr(hf_cosdisc, name) for name in hf_cosdisc.__all__}
    vectors = bert.encode(["a <t>bank</t>", "a <t>dog</t>"])
    examples = [
        example.source
        for name, own in public.items()
        if callable(own)
        for found in doctest.DocTestFinder().find(own, name)
        for example in found.examples
        if doctest.SKIP not in example.options
    ]
    names = public | {"model": bert, "vectors": vectors, "SentenceTransformer": SentenceTransformer}
    for source in examples:
        exec(source, names)
    assert len(examples) > 15
