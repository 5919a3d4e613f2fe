import json
from pathlib import Path

import faiss
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_cosdisc import CosDisc, SearchForms, WordIndex
from hf_cosdisc.words import search
from tests.support import tiny
from tests.support.versions import saved_by_transformers_5

WORDS = [*tiny.WORDS, "King", "hot dog"]


@pytest.fixture(scope="module")
def index(model):
    return WordIndex.build(model, WORDS, space="fit")


def marked(model, *words):
    return model.encode([f"<t>{word}</t>" for word in words])


def ranking(scores, without):
    found = sorted(zip(WORDS, scores.tolist(), strict=True), key=lambda item: -item[1])
    return [(w, pytest.approx(s, abs=1e-4)) for w, s in found if w.lower() not in without]


def test_neighbours_are_those_of_the_models_own_scores(index, model):
    vectors = marked(model, *WORDS)
    assert index.most_similar("KING", 999) == ranking(vectors @ marked(model, "king")[0], {"king"})
    assert "dog" in dict(index.most_similar("dog", 999, exclude=False))
    for use in "the river <t>bank</t>", ("money in the bank", "bank"):
        assert dict(index.most_similar(use, 999)) == dict(
            ranking(vectors @ model.encode([use])[0], {"bank"})
        )


def test_both_analogy_rules_by_their_definitions(index, model):
    vectors, question = marked(model, *WORDS), ("man", "king", "woman")
    a, b, c = marked(model, *question)
    assert index.analogy(*question, 999) == ranking(vectors @ (b - a + c), set(question))
    assert len(index.analogy(*question, 999, exclude=False)) == len(WORDS)
    bound = np.linalg.norm(vectors, axis=1).max()
    a, b, c = ((vectors @ q / np.linalg.norm(q) / bound + 1) / 2 for q in (a, b, c))
    assert index.analogy(*question, 999, rule="3cosmul") == ranking(
        b * c / (a + 0.001), set(question)
    )


def test_a_corpus_gives_the_mean_of_a_words_uses(base):
    plain, corpus = (
        CosDisc.plain(base),
        ["The Bank sat.", "a hot dog stand", "river bank", "bank " * 999],
    )
    index = WordIndex.build(plain, ["bank", "hot dog", "zephyr"], corpus=iter(corpus[:3]))
    mean = (
        tiny.hidden_states(base, corpus[0])[0][-1, 2]
        + tiny.hidden_states(base, corpus[2])[0][-1, 2]
    ) / 2
    expected = [mean / mean.norm(), *plain.encode(["a <t>hot dog</t> stand"])]
    np.testing.assert_allclose(index.vectors, np.stack(expected), atol=1e-5)
    assert list(index.left_out.values()) == [["zephyr"]] and "zephyr" not in index
    adapted = WordIndex.build(plain, ["bank", "zephyr"], corpus=corpus[:3], space="adapted")
    assert list(adapted.left_out.values()) == [["zephyr"]] and "zephyr" in adapted
    with pytest.raises(ValueError, match="none of the words"):
        WordIndex.build(plain, ["zephyr"], corpus=corpus[:3])
    capped = WordIndex.build(plain, ["bank"], corpus=corpus[:3], max_contexts=1).vectors
    assert (
        plain.encode(["The <t>Bank</t> sat.", "river <t>bank</t>"]) @ capped[0]
    ).max() == pytest.approx(1, abs=1e-5)


def test_with_a_corpus_the_default_is_plain_cosine(model, base):
    ours, plain = (
        WordIndex.build(m, ["bank"], corpus=["river bank"]) for m in (model, CosDisc.plain(base))
    )
    np.testing.assert_allclose(ours.vectors, plain.vectors, atol=1e-6)


def test_a_score_does_not_depend_on_the_rest_of_the_index(model):
    whole, few = WordIndex.build(model), WordIndex.build(model, ["cat", "cat", "dog"])
    assert (whole.words[:2], few.words) == (["the", "a"], ["cat", "dog"])
    assert dict(few.most_similar("king"))["cat"] == pytest.approx(
        dict(whole.most_similar("king", 99))["cat"], abs=1e-5
    )


@pytest.mark.parametrize("name", ["folder", "words.safetensors"])
def test_save_and_load(model, models, saved, other_base, tmp_path, name):
    index, path = WordIndex.build(model, ["nan", "007", '"', "dog"]), tmp_path / name
    index.save(path)
    assert WordIndex.load(path).most_similar("dog") == index.most_similar("dog")
    assert WordIndex.load(path, CosDisc.from_pretrained(saved)).most_similar(
        "cat"
    ) == index.most_similar("cat")
    with pytest.raises(ValueError, match="needs the index's model"):
        WordIndex.load(path).most_similar("cat")
    for other in (
        models["word-paper"],
        CosDisc.from_pretrained(saved, base_model=other_base, allow_mismatch=True),
    ):
        with pytest.raises(ValueError, match="another model or fit"):
            WordIndex.load(path, other)
    (file,) = tmp_path.rglob("*.safetensors")
    content = file.read_bytes()
    for damaged in content[:-9], b"", content[:-99] + bytes(99):
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged or truncated"):
            WordIndex.load(path)


@saved_by_transformers_5
def test_format_version_1_still_loads():
    root = Path(__file__).parents[1] / "fits" / "format_1"
    index = WordIndex.load(root / "index.safetensors", CosDisc.from_pretrained(root))
    expected = json.loads((root / "neighbours.json").read_text())
    assert dict(index.most_similar("the river <t>bank</t>")) == pytest.approx(expected, abs=1e-4)


def test_bad_input(index, models):
    for words, message in ([], "empty"), (["a", " ", None], "(?s)row 1.*row 2"):
        with pytest.raises(ValueError, match=message):
            WordIndex.build(models["word"], words)
    with pytest.raises(ValueError, match='level "word"'):
        WordIndex.build(models["sentence"], ["a"])
    with pytest.raises(ValueError, match="at least 1"):
        index.most_similar("dog", 0)


def test_the_commands(cosdisc, saved, model, write, tmp_path):
    path, index = tmp_path / "index", WordIndex.build(model, WORDS)
    cosdisc("index", "-m", saved, "--words", write("words.txt", "\r\n".join(WORDS)), "-o", path)
    found = json.loads(cosdisc("similar", path, "the <t>bank</t>", "-m", saved, "--json").stdout)
    assert [tuple(row.values()) for row in found] == index.most_similar("the <t>bank</t>")
    best = index.analogy("man", "king", "woman")[0][0]
    assert cosdisc("analogy", path, "man", "king", "woman").stdout.startswith(best)


def test_blocks_give_the_exact_top_k(monkeypatch):
    monkeypatch.setattr(search, "_QUERIES_AT_ONCE", 70)
    monkeypatch.setattr(search, "_SCORES_AT_ONCE", 7000)
    queries, documents = torch.randn(1103, 16, generator=torch.Generator().manual_seed(0)).split(
        [100, 1003]
    )
    torch.testing.assert_close(
        search.exact_search(queries, documents, 5), tuple((queries @ documents.T).topk(5))
    )


@given(st.integers(0, 2**32), st.integers(2, 40), st.floats(0.01, 100))
def test_every_metric_ranks_the_forms_as_the_score_does(seed, width, scale):
    random = np.random.default_rng(seed)
    vectors = random.normal(size=(55, width)) * random.uniform(0.5, 2, (55, 1)) * scale
    queries, documents = vectors[:5], vectors[5:]
    forms, expected = SearchForms.for_vectors(documents), -np.sort(-queries @ documents.T)
    q, d = forms.queries(queries), forms.documents(documents)
    cosines = q @ d.T / np.outer(np.linalg.norm(q, axis=1), np.linalg.norm(d, axis=1))
    found = {
        "cosine": (-np.sort(-cosines), np.argsort(-cosines)),
        "euclidean": (np.sort(far := np.linalg.norm(q[:, None] - d, axis=-1)), np.argsort(far)),
    }
    for metric, store in ("dot", faiss.IndexFlatIP), ("squared_euclidean", faiss.IndexFlatL2):
        store = store(width + 1)
        store.add(d)
        found[metric] = store.search(q, 50)
    tolerance = 1e-5 * np.abs(expected).max()
    for metric, (values, order) in found.items():
        np.testing.assert_allclose(
            np.take_along_axis(queries @ documents.T, order, 1), expected, atol=tolerance
        )
        np.testing.assert_allclose(forms.scores(values, queries, metric), expected, atol=tolerance)


def test_forms_for_a_model_take_any_of_its_vectors(model):
    vectors = marked(model, "the", "zzz")
    assert np.linalg.norm(SearchForms.for_model(model).documents(vectors), axis=1) == pytest.approx(
        [1, 1]
    )
    with pytest.raises(ValueError, match="over these forms' max_norm"):
        SearchForms.for_vectors(vectors[1:]).documents(vectors)


def test_no_limit_gives_every_word_and_ties_keep_their_order(base):
    spellings = ["dog", "DOG", "Dog", "dOg", "doG", "DOg", "dOG", "DoG"]
    index = WordIndex.build(CosDisc.plain(base), ["cat", *spellings, "king"])
    everything = index.most_similar("king", None)
    assert [word for word, _ in everything if word != "cat"] == spellings
    assert all(index.most_similar("king", k) == everything[:k] for k in range(1, 10))


def test_scores_that_differ_by_rounding_alone_tie():
    scores = torch.tensor([[0.5, 0.8839853, 0.9, 0.8839854, 0.88399]])
    for k in range(1, 6):
        numbers = search.exact_search(torch.ones(1, 1), scores.T, k)[1]
        assert numbers[0].tolist() == [2, 4, 1, 3, 0][:k]
