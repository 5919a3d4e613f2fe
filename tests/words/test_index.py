import json
from pathlib import Path

import numpy as np
import pytest

from hf_cosdisc import CosDisc, WordIndex
from tests.support import tiny
from tests.support.versions import saved_by_transformers_5

WORDS = [*tiny.WORDS, "King", "hot dog"]


@pytest.fixture(scope="module")
def index(model):
    return WordIndex.build(model, WORDS, space="fit")


def marked(model, *words):
    return model.encode([f"<t>{word}</t>" for word in words])


def ranking(scores, without):
    ranked = sorted(zip(WORDS, scores.tolist(), strict=True), key=lambda item: -item[1])
    return [(w, pytest.approx(s, abs=1e-4)) for w, s in ranked if w.lower() not in without]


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
    printed = json.loads(cosdisc("similar", path, "the <t>bank</t>", "-m", saved, "--json").stdout)
    assert [tuple(row.values()) for row in printed] == index.most_similar("the <t>bank</t>")
    best = index.analogy("man", "king", "woman")[0][0]
    assert cosdisc("analogy", path, "man", "king", "woman").stdout.startswith(best)


def test_no_limit_gives_every_word_and_ties_keep_their_order(base):
    spellings = ["dog", "DOG", "Dog", "dOg", "doG", "DOg", "dOG", "DoG"]
    index = WordIndex.build(CosDisc.plain(base), ["cat", *spellings, "king"])
    everything = index.most_similar("king", None)
    assert [word for word, _ in everything if word != "cat"] == spellings
    assert all(index.most_similar("king", k) == everything[:k] for k in range(1, 10))
