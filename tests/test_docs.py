"""The examples of the README, the docs, the docstrings and examples/, run as they stand."""

import doctest
import random
import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import pandas
import pytest
import yaml
from huggingface_hub import constants
from sentence_transformers import SentenceTransformer

import hf_cosdisc
from hf_cosdisc import METRIC_PATH, CosDisc
from tests.support import tiny
from tests.support.hub_server import TOKEN
from tests.support.wic import add_wic

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    Path(METRIC_PATH, "README.md"),
]


def blocks(page):
    return re.findall(r"```(?:python|py)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def files(monkeypatch, tmp_path, write, small_default):
    """Those that the examples name, in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    monkeypatch.setenv("LLAMA_INDEX_CACHE_DIR", constants.HF_HUB_CACHE)
    for seed, name in enumerate(["train.csv", "dev.csv"]):
        pandas.DataFrame(tiny.word_pairs(80, seed)).to_csv(name, index=False)
    rated = pandas.DataFrame(tiny.text_pairs(10)).rename(columns={"label": "relatedness_score"})
    rated.to_csv("sick.tsv", sep="\t", index=False)
    choose, words = random.Random(0), ["talo", "vesi", "metsä", "järvi", "koira", "vuosi", "kello"]
    contexts = [" ".join(choose.choices(words, k=4)) + " <t>kuusi</t>" for _ in range(41)]
    rows = [f"{contexts[n]},{contexts[n + n % 2]} on,{1 - n % 2}" for n in range(40)]
    write("finnish.csv", "\n".join(["sentence1,sentence2,label", *rows]))
    write("counts.txt", "der 900\nbank 40\nufer 7\n")
    for seed, name in enumerate(["1990s.txt", "2020s.txt"]):
        write(name, "\n".join(f"A mouse {text}" for text in tiny.sentences(6, seed)))


@pytest.fixture
def use_local_hub(request, monkeypatch):
    """From the call on, the Hub is a local one, and BERT is in its cache."""

    def switch():
        folder = "models--google-bert--bert-base-uncased"
        cached, hub = Path(constants.HF_HUB_CACHE, folder), request.getfixturevalue("hub")
        Path(constants.HF_HUB_CACHE).mkdir()
        Path(constants.HF_HUB_CACHE, folder).symlink_to(cached)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        return hub

    return switch


@pytest.mark.parametrize(
    "page", [*filter(blocks, PAGES)], ids=lambda page: f"{page.parent.name}/{page.name}"
)
def test_snippets_run(page, bert, files, use_local_hub):
    names = {}
    # Once the Hub is the local one, no other model can be downloaded.
    for block in sorted(blocks(page), key=lambda block: "aps/super_glue" in block):
        if not all(map(find_spec, re.findall(r"from (langchain_\w+|llama_index)", block))):
            continue
        before_push, push, rest = block.partition("model.push_to_hub")
        if push:
            add_wic(hub := use_local_hub())
        exec(before_push, names)
        if push:
            signature = names["model"].signature
            exec(push + rest, names)
            assert "models/me/my-fit" in hub.repositories
            assert names["model"].signature == signature


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles
            ], link


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_files_that_a_page_names_exist(page):
    paths = re.findall(r"(?<![\w/.:-])([a-z_]+/[\w/]*\.py)\b", (ROOT / page).read_text("utf-8"))
    absent = [p for p in paths if not ((ROOT / p).exists() or (ROOT / "hf_cosdisc" / p).exists())]
    assert paths and not absent


def test_the_readmes_example_has_todays_scores(bert):
    rows = re.findall(
        r"\| (.*\*\*.*) / (.*) \| \w+ \| (\S+) \| (\S+) \|", (ROOT / "README.md").read_text("utf-8")
    )
    assert len(rows) == 2
    for *texts, plain, ours in rows:
        uses = [re.sub(r"\*\*(\w+)\*\*", r"<t>\1</t>", text) for text in texts]
        scores = [model.compare(*uses).score[0] for model in (CosDisc.plain(bert), bert)]
        assert scores == pytest.approx([float(plain), float(ours)], abs=0.0051)


def test_the_docstrings_examples_run(bert, files, use_local_hub):
    public = {name: getattr(hf_cosdisc, name) for name in hf_cosdisc.__all__}
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    listed = "\n".join(re.findall(r"```pycon\n(.*?)```", reference, re.DOTALL))
    examples = dict.fromkeys(
        example.source for example in doctest.DocTestParser().get_examples(listed)
    )
    texts = tiny.sentences(12) * 2
    names = public | {"Path": Path, "SentenceTransformer": SentenceTransformer, "texts": texts}
    names |= {"queries": {0: texts[0]}, "corpus": dict(enumerate(texts)), "relevant": {0: {0}}}
    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    names |= {"tokenizer": bert.backbone.tokenizer.pretrained, "encoder": encoder}
    for source in sorted(examples, key=lambda source: "push_to_hub" in source):
        if "push_to_hub" in source:
            use_local_hub()
        exec(source, names)
    assert len(examples) > 30


def test_the_api_reference_is_current_and_whole():
    script = runpy.run_path(str(ROOT / "docs" / "build_api.py"))
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == script["page"]()
    assert {"METRIC_PATH", *" ".join(script["GROUPS"].values()).split()} == set(hf_cosdisc.__all__)


def test_the_version_is_one():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))
    latest = re.search(r"## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"))[1]
    assert citation["version"] == latest == hf_cosdisc.__version__


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_the_example_of_evaluating(pretrained):
    pretrained("distilbert/distilbert-base-uncased")
    new = example("evaluate_text")["comparison"]["new"]
    assert new.difference > 0 and new.p_value < 0.05


def test_the_example_of_reranking(pretrained):
    pretrained("sentence-transformers/all-MiniLM-L6-v2")
    assert "rear tray" in example("rerank_search")["ranked"][0]["text"]


def test_the_example_of_word_meaning(pretrained):
    pretrained("FacebookAI/roberta-base")
    results = example("word_meaning")
    assert set(results["senses"].labels[:5]).isdisjoint(results["senses"].labels[5:])
    assert results["ranking"].changes[0].word == "mouse"
