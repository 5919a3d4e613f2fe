"""The reranker's scores."""

import copy
import json
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from sentence_transformers import SentenceTransformer

from hf_cosdisc import InputError, Reranker, explain
from hf_cosdisc.retrieval import contextual, lexical
from tests.support import tiny

QUERY, DOCUMENTS = "the walnut quarry", tiny.sentences(8)
PAIRS = [(QUERY, text) for text in DOCUMENTS]


def word_scores(reranker, query, documents, **options):
    """What the words add to a similarity of 0."""
    pairs = [(query, text) for text in [*documents, ""]]
    return reranker.predict(pairs, scores=np.zeros(len(pairs)), **options)[:-1]


def mean_cosine(base, first, second):
    a, b = (tiny.hidden_states(base, text)[0][-1].mean(0) for text in (first, second))
    return float(torch.cosine_similarity(a, b, 0))


def test_a_score_by_hand(reranker, base, table):
    """From the files of the model, with the stems and the tokens written out."""
    query, document = "walnut carries the dogs", "Carry a dog, the dog. Pebble!"
    tokens = {"dogs": ["dog", "##s"]}
    same_stem = {"the": 1, "walnut": 0, "carries": 1, "dogs": 2}
    in_phrase = [1, 0, 0, 1]  # "the dogs"
    rows = load_file(f"{base}/model.safetensors")["embeddings.word_embeddings.weight"]
    vocabulary = json.loads(Path(base, "tokenizer.json").read_bytes())["model"]["vocab"]

    def vector(word):
        mean = np.mean([rows[vocabulary[token]] for token in tokens.get(word, [word])], 0)
        return (mean - rows.mean(0)) / np.linalg.norm(mean - rows.mean(0))

    weights, nearest, saturated = [], [], []
    for word, count in same_stem.items():
        weights.append(max(-math.log(20 * max(table.counts.get(word, 0) / table.total, 1e-6)), 0.1))
        cosines = [vector(word) @ vector(other) for other in ("carry", "a", "dog", "the", "pebble")]
        nearest.append(1 if count else max(cosines))
        saturated.append(count / (count + 1.2 * (0.25 + 0.75 * 6 / 100)))
    assert 0.01 < nearest[1] < 0.9 and weights[0] < weights[1] < weights[2]
    expected = (
        mean_cosine(base, query, document)
        + reranker.settings.embeddings * np.average(nearest, weights=weights)
        + reranker.settings.stems * np.average(saturated, weights=weights)
        + reranker.settings.phrases * np.average(in_phrase, weights=weights)
    )
    assert reranker.predict((query, document)) == pytest.approx(expected, abs=1e-5)


def test_contextual_matching_by_hand(encoder, base, table):
    reranker = Reranker(encoder, frequencies=table, contextual=True)
    query, document = (tiny.hidden_states(base, text)[0][3] for text in PAIRS[0])
    cosines = torch.cosine_similarity(query[1:-1, None], document, 2)
    weights = [1e-4 / (1e-4 + table.counts[word] / table.total) for word in QUERY.split()]
    matching = np.average(cosines.amax(1), weights=weights)
    explained = reranker.explain(*PAIRS[0])
    assert explained.contextual == pytest.approx(reranker.settings.weight * matching, abs=1e-5)
    assert explained.contextual > 0.01
    assert explained.similarity == pytest.approx(mean_cosine(base, *PAIRS[0]), abs=1e-5)
    assert explained.score == pytest.approx(reranker.predict(PAIRS)[0], abs=1e-5)


@pytest.mark.parametrize(
    "text, words",
    [
        ("Don't re-run read_csv(E1042)!", ["don", "t", "re", "run", "read", "csv", "e1042"]),
        ("Ｇröße cafe\u0301 soft\xadware", ["größe", "café", "software"]),
        ("\x1b[31mred\x1b[0m", ["red"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("GPU显卡好。", ["gpu", "显", "卡", "好", "显卡", "卡好"]),
    ],
)
def test_words(text, words):
    assert lexical.split_words(text) == words


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_text_is_split_as_any_other_is(text):
    assert [*lexical.split_words(text), "é"] == lexical.split_words(f"{text} é")


@pytest.mark.parametrize(
    "language, query, document",
    [("de", "Häusern", "Haus"), ("sv", "bilarna", "bil"), ("no", "bilene", "bil")],
)
def test_stems_are_the_languages(reranker, language, query, document):
    assert reranker.explain(query, document, language=language).words[0].count == 1
    assert reranker.explain(query, document).words[0].count == 0


@pytest.mark.parametrize("language", ["zh", "yo"])
def test_a_language_without_a_stemmer_or_a_table(reranker, language):
    same, other = word_scores(reranker, "银行 ilé", ["银行 ilé", "河流 omi"], language=language)
    assert same > 2 * other >= 0


@pytest.fixture(scope="module", params=[False, True])
def uncached(encoder, request):
    return Reranker(encoder, contextual=request.param, cache_megabytes=0)


@given(st.lists(st.sampled_from([*DOCUMENTS, "", "?", "ж ж", "dog " * 200]), max_size=6))
def test_no_pair_depends_on_another(uncached, others):
    pairs = [*((QUERY, text) for text in others), ("a dog", DOCUMENTS[0]), PAIRS[0]]
    assert uncached.predict(pairs)[-1] == pytest.approx(uncached.predict(PAIRS[0]), abs=1e-5)


def test_rank_is_predict_in_order(reranker):
    scores = reranker.predict(PAIRS)
    hits = reranker.rank(QUERY, DOCUMENTS, top_k=3, return_documents=True)
    assert [hit["corpus_id"] for hit in hits] == np.argsort(-scores)[:3].tolist()
    assert hits[0] == {
        "corpus_id": scores.argmax(),
        "score": pytest.approx(scores.max()),
        "text": DOCUMENTS[scores.argmax()],
    }
    assert reranker.rank(QUERY, [], scores=[]) == [] and reranker.predict([]).shape == (0,)
    assert np.isfinite(reranker.predict([("", "a dog"), ("a dog", " "), ("?", "!")])).all()


def test_documents_in_several_parts_score_the_same(reranker, monkeypatch):
    whole = reranker.predict(PAIRS)
    monkeypatch.setattr("hf_cosdisc.retrieval.reranker.CHARACTERS_AT_ONCE", 100)
    np.testing.assert_allclose(reranker.predict(PAIRS), whole, atol=1e-6)


def test_a_long_document_is_read_whole(reranker, encoder):
    start = "dog " * 124  # Two whole windows.
    documents = [start + "walnut", start + "dog"]
    with_it, without = word_scores(reranker, "walnut", documents)
    assert with_it > without + 0.5 * reranker.settings.embeddings
    explain_pair = Reranker(encoder, contextual=True).explain
    assert np.subtract(*(explain_pair("walnut", text).contextual for text in documents)) > 1e-3


def test_a_long_document_keeps_its_rare_words_and_loses_its_common_ones(reranker, table):
    def share_kept(word):
        explained = [reranker.explain(word, f"{word} " * length) for length in (400, 1400)]
        return explained[1].words[0].score / explained[0].words[0].score

    for word in "rates", "harbour", "dog":
        by_chance = 30 * 1000 * max(table.counts[word] / table.total, 1e-6)
        assert share_kept(word) == pytest.approx(math.exp(-by_chance), rel=0.01)
    assert share_kept("rates") > 0.95 and share_kept("dog") < 0.01


def test_a_phrase_is_in_one_document_and_in_order(reranker):
    documents = [
        "cat river bank",
        "cat bank river",
        "bank cat river",
        "bank river cat",
        "cat bank river",
    ]
    in_order, *others = word_scores(reranker, "river banks", documents)
    np.testing.assert_allclose(others, in_order - reranker.settings.phrases, atol=1e-6)


def test_building_encodes_a_few_sentences(encoder, encoded):
    Reranker(encoder)
    assert len(encoded) == 32


def test_each_document_is_encoded_once_and_the_cache_is_bounded(encoder, encoded):
    roomy, tight = Reranker(encoder), Reranker(encoder, cache_megabytes=0.005)
    for reranker, is_kept in (roomy, True), (tight, False), (copy.deepcopy(roomy), True):
        encoded.clear()
        reranker.predict([*PAIRS, *(("a dog", text) for text in DOCUMENTS)])
        assert sorted(encoded) == sorted([QUERY, "a dog", *DOCUMENTS])
        encoded.clear()
        reranker.rank(QUERY, DOCUMENTS)
        assert (DOCUMENTS[0] not in encoded) == is_kept


def test_contextual_matching_reads_each_document_once(encoder, monkeypatch):
    reranker, texts, read = Reranker(encoder, contextual=True), [], contextual.encode
    monkeypatch.setattr(
        contextual,
        "encode",
        lambda pipe, part, *rest: texts.extend(part) or read(pipe, part, *rest),
    )
    reranker.predict(PAIRS)
    reranker.rank("a dog", DOCUMENTS)
    assert sorted(texts) == sorted([QUERY, "a dog", *DOCUMENTS])


def test_the_remembered_words_are_bounded(encoder, monkeypatch):
    reranker = Reranker(encoder)
    before = word_scores(reranker, QUERY, DOCUMENTS)
    monkeypatch.setattr(lexical, "_REMEMBERED_WORDS", 5)
    word_scores(reranker, QUERY, ["ab cd ef gh ij kl mn op " + "z" * 10_000])
    remembered = reranker.retriever.embeddings._token_ids
    assert len(remembered) <= 5 and max(map(len, remembered)) < 100
    np.testing.assert_array_equal(word_scores(reranker, QUERY, DOCUMENTS), before)


def test_threads_and_pickled_copies_give_the_same(reranker):
    expected = reranker.predict(PAIRS)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(reranker.predict, [PAIRS] * 12))
    for scores in *results, pickle.loads(pickle.dumps(reranker)).predict(PAIRS):
        np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_a_model_that_was_trained_since_is_noticed(base):
    encoder = SentenceTransformer(base)
    reranker = Reranker(encoder)
    with torch.no_grad():
        encoder[0].auto_model.embeddings.word_embeddings.weight[20] += 1
    with pytest.raises(InputError, match="trained since"):
        reranker.predict(PAIRS)


@pytest.mark.parametrize(
    "pairs, message",
    [
        ([("a", "b"), ("a",)], "row 1"),
        ([("a", None)], "row 0"),
        ([("a" * 60_000, "b" * 60_000)], "limit"),
    ],
)
def test_bad_pairs(reranker, pairs, message):
    with pytest.raises(InputError, match=message):
        reranker.predict(pairs)


def test_an_explanation_names_the_matches_and_adds_up(reranker):
    pair = "dogs carry ж", "He carries a dog and a dog."
    explained = reranker.explain(*pair)
    matches = [(word.word, word.match, word.count) for word in explained.words]
    assert matches == [("dogs", "dog", 2), ("carry", "carries", 1), ("ж", "", 0)]
    total = explained.similarity + sum(word.score for word in explained.words)
    assert total == pytest.approx(reranker.predict(pair), abs=1e-5)
    assert explained.score == pytest.approx(total, abs=1e-5)
    assert json.loads(json.dumps(explained.to_dict()))["words"][0]["match"] == "dog"
    assert "carries" in str(explained) and str(explained).endswith(f"= {total:.3f}")
    with pytest.raises(InputError, match=r"reranker\.explain"):
        explain(reranker, *pair)


@pytest.mark.parametrize("is_contextual", [False, True])
def test_unrelated_texts_in_a_script_that_the_model_lacks_do_not_match(minilm, is_contextual):
    reranker = Reranker(minilm, contextual=is_contextual, allow_mismatch=True)
    for query, other in ("ሰላም ዓለም።", "ውሻ በላ።"), ("🦫🦫", "🧀"):
        vectors = minilm.encode([query, other])
        assert minilm.similarity(vectors, vectors)[0, 1] > 0.999
        assert reranker.predict((query, other)) < 0.1
        assert reranker.predict([(query, other)] * 2, scores=[1.0, 1.0]).max() < 0.1
    assert reranker.predict(("ሰላም ዓለም።", "ዓለም ሰላም")) > 0.3


def test_a_real_model_finds_the_rare_word(minilm):
    texts = ["The river is high in spring.", "Beavers build dams from branches.", "We had lunch."]
    assert Reranker(minilm).rank("Which animal builds dams?", texts)[0]["corpus_id"] == 1


@pytest.mark.parametrize("is_contextual", [False, True])
def test_a_code_matches_only_itself(minilm, is_contextual):
    texts = [
        "Error E4210 means the disk is full.",
        "Error E1042 means that the paper tray is open. Close it and print the page again.",
    ]
    vectors = minilm.encode(["error E1042", *texts])
    assert minilm.similarity(vectors[:1], vectors[1:]).argmax() == 0
    ranked = Reranker(minilm, contextual=is_contextual).rank("error E1042", texts)
    assert ranked[0]["corpus_id"] == 1


def test_a_code_outweighs_the_other_words(minilm):
    texts = [
        "Error E4210: an error that appears when the disk is full.",
        "If the printer shows E1042, the paper tray is open. Close it and try again.",
    ]
    assert Reranker(minilm).rank("error E1042", texts)[0]["corpus_id"] == 1


ANSWERS = {
    "What does it cost?": "The price is ten dollars a month.",
    "Can I get my money back?": "Refunds take five days.",
    "Who made this?": "The author is a small team in Oslo.",
    "Is there a warranty?": "Repairs are guaranteed for two years.",
    "May I use the software for work?": "Commercial projects are allowed.",
    "How do I make a copy of a file?": "Press Ctrl+D to duplicate it.",
    "When does the agreement end?": "Your contract expires in June.",
    "Where do I send a notice?": "Mail letters to our head office.",
    "Can I change the terms?": "Conditions are negotiable on request.",
    "Can I give it to a third party?": "Sharing with friends is fine.",
    "Which form do I submit?": "Send in the W-9.",
    "What is the source of the Nile?": "Lake Victoria.",
    "Who is liable for damages?": "The driver pays for the crash.",
    "Is it free of charge?": "Yes, you pay nothing.",
    "Which version do I have?": "The release number is shown under About.",
}


@pytest.mark.parametrize("is_contextual", [False, True])
def test_length_alone_wins_nothing(minilm, is_contextual, request):
    licence = (request.config.rootpath / "LICENSE").read_text("utf-8")
    reranker, vector = Reranker(minilm, contextual=is_contextual), minilm.encode([licence])
    compared = 0
    for query, answer in ANSWERS.items():
        vectors = minilm.encode([query, answer])
        by_model = minilm.similarity(vectors[:1], np.concatenate([vectors[1:], vector]))[0]
        if by_model[0] > by_model[1]:
            compared += 1
            assert reranker.rank(query, [licence, answer])[0]["corpus_id"] == 1, query
    assert compared >= 12


@pytest.mark.parametrize("similarity", ["cosine", "dot"])
def test_contextual_matching_takes_the_cosine_from_its_own_pass(base, similarity, monkeypatch):
    encoder = SentenceTransformer(base, device="cpu", similarity_fn_name=similarity)
    reranker, documents = Reranker(encoder, contextual=True), ["the cat", "a king " * 60, ""]
    scores = encoder.similarity(encoder.encode(["a dog"]), encoder.encode(documents))[0]
    pairs = [("a dog", document) for document in documents]
    expected = reranker.predict(pairs, scores=scores)
    if similarity == "cosine":
        monkeypatch.delattr(type(reranker.retriever), "compare")
    np.testing.assert_allclose(reranker.predict(pairs), expected, rtol=1e-5, atol=1e-5)
