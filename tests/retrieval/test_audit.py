import csv
import json
import random

import bm25s
import numpy as np
import pytest
import Stemmer
from scipy.stats import norm
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.metrics import ndcg_score
from transformers import BertModel

from hf_cosdisc import InputError, Reranker, attach, audit_retrieval
from hf_cosdisc.data import collections
from hf_cosdisc.formula.statistics import ranking_measures
from hf_cosdisc.retrieval import audit
from hf_cosdisc.retrieval.audit import bm25_scores
from hf_cosdisc.retrieval.thresholds import cut_offs
from tests.retrieval.test_retriever import COMPOSITE, OPTIONS, OTHERS, PROMPTS, model_of
from tests.support import tiny

CORPUS = {f"d{n}": text for n, text in enumerate(tiny.sentences(80))}
QUERIES = {f"q{n}": " ".join(CORPUS[f"d{n}"].split()[:4]) for n in range(40)}
RELEVANT = {f"q{n}": {f"d{n}", f"d{random.Random(n).randrange(80)}"} for n in range(40)}
MEASURES = "ndcg@10", "mrr@10", "recall@10"


@pytest.fixture(scope="module")
def report(base):
    return audit_retrieval(base, QUERIES, CORPUS, RELEVANT, candidates=20)


@pytest.fixture(scope="module")
def findings(report):
    return report.to_dict()


def similarities(encoder, queries=QUERIES, corpus=CORPUS):
    vectors = encoder.encode_query([*queries.values()]), encoder.encode_document([*corpus.values()])
    return encoder.similarity(*vectors)


def assert_as_evaluated(system, encoder, **options):
    expected = InformationRetrievalEvaluator(QUERIES, CORPUS, RELEVANT)(encoder, **options)
    for key in MEASURES:
        assert system[key] == pytest.approx(expected[f"{encoder.similarity_fn_name}_{key}"])


def test_the_measures_by_hand():
    measures = ranking_measures(np.array([[0, 1, 0]]), np.array([[1, 0, 2]]))
    second = 1 / np.log2(3)
    expected = [second / (2 + second), 0.5, 0.5]
    assert [measures[key][0] for key in MEASURES] == pytest.approx(expected)


@pytest.mark.parametrize("kind", [*OPTIONS, *COMPOSITE, *OTHERS])
def test_the_model_alone_is_what_its_evaluator_measures(kind, base, other_base, tmp_path):
    encoder = model_of(kind, base, other_base, tmp_path / "model")
    report = audit_retrieval(encoder, QUERIES, CORPUS, RELEVANT, candidates=10)
    systems = report.to_dict()["systems"]
    assert_as_evaluated(systems["model alone"], encoder)
    assert ("attached" in systems) != ("no rows for attach()" in str(report))
    if kind in ("static", "max", "attached"):
        assert "attached" not in systems
    elif "attached" in systems:
        assert_as_evaluated(systems["attached"], attach(encoder))


@pytest.mark.parametrize("backend", ["onnx", "openvino"])
def test_an_exported_model(backend, base):
    pytest.importorskip("optimum.onnxruntime" if backend == "onnx" else "optimum.intel")
    encoder = SentenceTransformer(base, backend=backend)
    systems = audit_retrieval(encoder, QUERIES, CORPUS, RELEVANT).to_dict()["systems"]
    assert_as_evaluated(systems["model alone"], encoder)
    assert list(systems) == ["model alone", "reranked", "BM25", "model + BM25"]


def test_attached_queries_search_the_old_vectors(encoder, findings):
    old_vectors = encoder.encode(list(CORPUS.values()), convert_to_tensor=True)
    system = findings["systems"]["attached queries"]
    assert_as_evaluated(system, attach(encoder), corpus_embeddings=old_vectors)


def test_reranked_is_the_reranker_over_the_models_best(encoder, findings):
    reranker, ids = Reranker(encoder), list(CORPUS)
    for query, row in zip(findings["per_query"], similarities(encoder), strict=True):
        best = [ids[n] for n in row.topk(20).indices]
        hits = reranker.rank(query["query"], [CORPUS[key] for key in best], 10)
        reranked = query["systems"]["reranked"]
        assert reranked["documents"] == [best[hit["corpus_id"]] for hit in hits]
        assert reranked["best_score"] == pytest.approx(hits[0]["score"], abs=1e-5)


def test_the_corpus_in_parts_gives_the_same(base, findings, monkeypatch, caplog):
    monkeypatch.setattr(audit, "_DOCUMENTS_AT_ONCE", 7)
    again = audit_retrieval(Reranker(base), QUERIES, CORPUS, RELEVANT, candidates=20).to_dict()
    assert (again["systems"], again["verdict"]) == (findings["systems"], findings["verdict"])
    assert "encode any stored texts" not in caplog.text


def test_one_forward_pass_serves_the_model_and_the_attached_one(encoder, monkeypatch):
    reranker, sizes, forward = Reranker(encoder), [], BertModel.forward
    attached, texts = audit._attached(reranker), list(CORPUS.values())

    def counting(self, **inputs):
        sizes.append(len(inputs["input_ids"]))
        return forward(self, **inputs)

    with monkeypatch.context() as patch:
        patch.setattr(BertModel, "forward", counting)
        audit._encode(reranker.retriever, attached, texts, "")
    assert sum(sizes) == len(texts)
    texts.append("king [SEP] queen")  # The two tokenise this one differently.
    vectors, new_vectors = audit._encode(reranker.retriever, attached, texts, "")
    np.testing.assert_allclose(vectors, encoder.encode(texts), atol=1e-5)
    np.testing.assert_allclose(new_vectors, attach(encoder).encode(texts), atol=1e-5)


def test_grades_count_as_in_trec_eval(encoder):
    choose = random.Random(0)
    grades = {
        query: {key: choose.choice([0, 0, 0, 1, 2, 3]) for key in CORPUS} for query in QUERIES
    }
    systems = audit_retrieval(encoder, QUERIES, CORPUS, grades).to_dict()["systems"]
    truth = [list(row.values()) for row in grades.values()]
    expected = ndcg_score(truth, similarities(encoder), k=10)
    assert systems["model alone"]["ndcg@10"] == pytest.approx(expected)


def test_a_query_does_not_retrieve_its_own_copy(encoder):
    queries = {"copy": CORPUS["d0"], "titled": CORPUS["d1"], "d2": CORPUS["d2"] + " dog"}
    corpus = CORPUS | {"copy": CORPUS["d0"], "titled": {"title": "King", "text": CORPUS["d1"]}}
    relevant = {"copy": {"d0"}, "titled": {"d1"}, "d2": {"d3"}}
    findings = audit_retrieval(encoder, queries, corpus, relevant).to_dict()
    assert [reason["items"] for reason in findings["left_out"].values()] == [["copy", "titled"]]
    for query in findings["per_query"]:
        for system in query["systems"].values():
            assert (query["id"] in system["documents"]) == (query["id"] == "d2")
    assert findings["per_query"][0]["systems"]["model alone"]["ndcg@10"] == 1


def test_bm25_is_that_of_bm25s():
    documents = [*CORPUS.values(), "Dogs running", ""]
    queries = [*QUERIES.values(), "the dog runs, dog"]
    options = {"stopwords": list(ENGLISH_STOP_WORDS), "stemmer": Stemmer.Stemmer("en")}
    options |= {"token_pattern": r"\w+", "return_ids": False, "show_progress": False}
    index = bm25s.BM25(k1=1.2, b=0.75)
    index.index(bm25s.tokenize(documents, **options), show_progress=False)
    expected = [index.get_scores(terms or ["?"]) for terms in bm25s.tokenize(queries, **options)]
    np.testing.assert_allclose(list(bm25_scores(queries, documents, "en")), expected, atol=1e-5)


def test_bm25_retrieves_nothing_without_a_keyword(encoder):
    findings = audit_retrieval(
        encoder, {0: "?", 1: "the"}, CORPUS, {0: {"d0"}, 1: {"d0"}}
    ).to_dict()
    assert findings["systems"]["BM25"]["recall@10"] == 0
    for query in findings["per_query"]:
        systems = query["systems"]
        assert systems["model + BM25"]["documents"] == systems["model alone"]["documents"]


def test_the_verdict_says_when_keywords_do_better(encoder):
    """The model reads every code as the same unknown token, so most are not among its best ten."""
    codes = {n: f"ж{n}" for n in range(60)}
    corpus = {f"d{n}": f"the dog {code}" for n, code in codes.items()}
    relevant = {n: {f"d{n}"} for n in codes}
    report = audit_retrieval(encoder, codes, corpus, relevant, candidates=10, allow_mismatch=True)
    assert report.verdict.endswith('A keyword index would do better: "BM25" reaches 100.0.')


def test_each_depth_is_an_audit_of_that_many_candidates(encoder):
    deep = audit_retrieval(encoder, QUERIES, CORPUS, RELEVANT, candidates=80).to_dict()
    shallow = audit_retrieval(encoder, QUERIES, CORPUS, RELEVANT, candidates=20).to_dict()
    gains = {row["depth"]: row["difference"] for row in deep["by_depth"]}
    assert list(gains) == [10, 20, 30, 50, 80] and deep["candidate_recall"] == 1
    assert gains[20] == shallow["systems"]["reranked"]["against_model"]["ndcg@10"]["difference"]
    enough = [depth for depth, gain in gains.items() if gain >= 0.95 * gains[80]]
    assert deep["smallest_depth"] == enough[0] < 80


def test_a_cut_offs_error_rates_hold_for_new_queries():
    generator, reported, actual = np.random.default_rng(0), [], []
    for seed in range(150):
        for choice in cut_offs(generator.normal(2, 1, 30), generator.normal(0, 1, 30), seed):
            reported.append(
                [choice[key]["rate"] for key in ("wrongly_refused", "wrongly_answered")]
            )
            actual.append([norm.cdf(choice["cut_off"], 2), norm.sf(choice["cut_off"])])
    reported, actual = (np.reshape(rates, (-1, 2, 2)).mean(0) for rates in (reported, actual))
    np.testing.assert_allclose(reported, actual, atol=0.03)
    assert reported[0, 0] > 0.04  # Of the queries that chose the cut-off, 1 in 30 is refused.
    assert actual[0, 0] == pytest.approx(0.05, abs=0.01)
    assert actual[1] == pytest.approx(norm.sf(1), abs=0.015)


def test_a_cut_off_refuses_nothing_where_it_need_not():
    for choice in cut_offs(np.linspace(0.5, 1, 100), np.linspace(0, 0.3, 40), seed=0):
        assert choice["cut_off"] == pytest.approx(0.4)
        assert choice["wrongly_refused"]["rate"] == choice["wrongly_answered"]["rate"] == 0


def test_unanswerable_is_a_query_without_its_relevant_documents(encoder, findings):
    scores = similarities(encoder).numpy()
    is_relevant = np.array([[key in RELEVANT[query] for key in CORPUS] for query in QUERIES])
    expected = cut_offs(scores.max(1), np.where(is_relevant, -1, scores).max(1), seed=0)
    for choice, reference in zip(findings["no_answer"][:2], expected, strict=True):
        assert choice["cut_off"] == pytest.approx(reference["cut_off"], abs=1e-5)
        assert choice["wrongly_answered"] == reference["wrongly_answered"]
    assert [choice["system"] for choice in findings["no_answer"][2:]] == ["reranked"] * 2


def test_real_queries_with_no_answer_set_the_cut_off(encoder, findings):
    others = {f"x{n}": " ".join(text.split()[:2]) for n, text in enumerate(tiny.sentences(30, 1))}
    relevant = RELEVANT | {key: {"d0": 0} for key in others}
    queries = {"not judged": "dog"} | others | QUERIES
    report = audit_retrieval(encoder, queries, CORPUS, relevant, candidates=20)
    assert report.to_dict()["systems"] == findings["systems"]
    assert "your 30 queries with no answer" in str(report)
    best = [similarities(encoder, asked).numpy().max(1) for asked in (QUERIES, others)]
    choice = report.to_dict()["no_answer"][1]
    refused, answered = (best[0] < choice["cut_off"]).mean(), (best[1] >= choice["cut_off"]).mean()
    assert refused == pytest.approx(answered, abs=1 / 30) and not choice["is_simulated"]


def test_it_names_its_prompts(base, report):
    assert "(cosine), with no prompts" in str(report)
    encoder = SentenceTransformer(base, prompts=dict(PROMPTS))
    prompted = audit_retrieval(encoder, QUERIES, CORPUS, RELEVANT, query_prompt="king: ")
    assert prompted.to_dict()["prompts"] == {"query": "king: ", "document": PROMPTS["document"]}
    assert "'king: ' and the document prompt 'paper letter: '" in str(prompted)


def test_every_query_is_in_the_json_and_the_csv(report, findings, tmp_path):
    assert [query["id"] for query in findings["per_query"]] == list(QUERIES)
    for name, system in findings["systems"].items():
        for key in MEASURES:
            values = [query["systems"][name][key] for query in findings["per_query"]]
            assert np.mean(values) == pytest.approx(system[key])
    report.save_figures(tmp_path, "svg")
    rows = list(csv.DictReader((tmp_path / "gains.csv").read_text("utf-8-sig").splitlines()))
    mean = np.mean([float(row["reranked"]) for row in rows])
    assert mean == pytest.approx(findings["systems"]["reranked"]["ndcg@10"], abs=1e-4)


def test_a_query_that_moved_shows_why(report, findings):
    systems = {query["id"]: query["systems"] for query in findings["per_query"]}
    assert findings["moved"]
    for query in findings["moved"]:
        cause = query["documents"][0]
        assert cause["id"] in RELEVANT[query["id"]] and cause["text"] == CORPUS[cause["id"]]
        assert (cause["after"] < cause["before"]) == (query["after"] > query["before"])
        assert cause["text"][:100] in str(report)
        for when, system in ("before", "model alone"), ("after", "reranked"):
            first = [document["id"] for document in query["documents"] if document[when] == 1]
            assert first == systems[query["id"]][system]["documents"][:1]


def test_the_page_keeps_queries_and_documents_as_text(base, tmp_path):
    queries = {key: f"<script> {text}" for key, text in list(QUERIES.items())[:20]}
    corpus = {key: f"<iframe> {text}" for key, text in CORPUS.items()}
    report = audit_retrieval(base, queries, corpus, {key: RELEVANT[key] for key in queries})
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert "<iframe>" not in page and "&lt;iframe&gt;" in page
    assert str(report).startswith("Judge at least 30 queries")
    assert (report.to_dict()["no_answer"], report.to_dict()["smallest_depth"]) == ([], None)


def test_the_command_reads_a_beir_folder_and_a_table(cosdisc, base, findings, write, tmp_path):
    (tmp_path / "qrels").mkdir()
    for name, texts in ("corpus", CORPUS), ("queries", QUERIES):
        rows = ({"_id": key, "title": "", "text": text} for key, text in texts.items())
        write(f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
    judged = "".join(f"{key}\t{document}\t1\n" for key in RELEVANT for document in RELEVANT[key])
    write("qrels/test.tsv", f"query-id\tcorpus-id\tscore\n{judged}q0\td79\t0\n")
    done = cosdisc("audit", tmp_path, "-m", base, "--candidates", 20, "--json")
    assert json.loads(done.stdout)["systems"] == findings["systems"]
    rows = "".join(f"{QUERIES[f'q{n}']},{CORPUS[f'd{n}']}\n" for n in range(40))
    done = cosdisc("audit", write("mine.csv", f"Query,Positive\n{rows}"), "-m", base)
    assert "40 queries, over 40 documents" in done.stdout
    write("qrels/dev.tsv", "query-id\tcorpus-id\tscore\nq0\td0\tnan\n")
    assert "line 2: expected" in cosdisc("audit", tmp_path, "-m", base).stderr
    (tmp_path / "qrels" / "dev.tsv").unlink()
    assert "needs --model" in cosdisc("audit", tmp_path).stderr


def test_an_answer_labelled_wrong_is_not_relevant(write):
    collection = collections.find_collection(
        write("a.csv", "question,answer,label\nwho,right,1\nwho,wrong,0\n"), None
    )
    assert [collection.corpus[key] for key in collection.relevant["0"]] == ["right"] and len(
        collection.corpus
    ) == 2


def test_the_command_takes_other_names_for_the_columns(cosdisc, base, write):
    rows = (f'"{text}","{CORPUS[key.replace("q", "d")]}"' for key, text in QUERIES.items())
    table = write("asked.csv", "\n".join(["asked,doc", *rows]))
    assert "query and positive" in cosdisc("audit", table, "-m", base).stderr
    command = "audit", table, "-m", base, "--json", "--columns"
    assert json.loads(cosdisc(*command, "query=asked,positive=doc").stdout)["documents"] == 40
    assert "no column 'text' for positive" in cosdisc(*command, "query=asked,positive=text").stderr


def test_bad_collections(base, monkeypatch):
    with pytest.raises(InputError, match="No query has a relevant document"):
        audit_retrieval(base, QUERIES, CORPUS, {"q0": {"0"}})
    with pytest.raises(InputError, match="document 'd0'"):
        audit_retrieval(base, QUERIES, CORPUS | {"d0": None}, RELEVANT)
    monkeypatch.setattr(collections, "MAX_DOCUMENTS", 79)
    with pytest.raises(InputError, match="up to 79 documents"):
        audit_retrieval(base, QUERIES, CORPUS, RELEVANT)
