import json
import random

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

from hf_cosdisc import InputError, Reranker, attach, audit_retrieval
from hf_cosdisc.data import collections
from hf_cosdisc.formula.statistics import ranking_measures
from hf_cosdisc.retrieval import audit
from tests.support import tiny

CORPUS = {f"d{n}": text for n, text in enumerate(tiny.sentences(80))}
QUERIES = {f"q{n}": " ".join(CORPUS[f"d{n}"].split()[:4]) for n in range(40)}
RELEVANT = {f"q{n}": {f"d{n}", f"d{random.Random(n).randrange(80)}"} for n in range(40)}


@pytest.fixture(scope="module")
def found(base):
    return audit_retrieval(base, QUERIES, CORPUS, RELEVANT, candidates=20).to_dict()


def test_the_measures_by_hand():
    found = ranking_measures(np.array([[False, True, False]]), np.array([2]))
    gain = 1 / np.log2(3)
    assert [own[0] for own in found.values()] == pytest.approx([gain / (1 + gain), 0.5, 0.5])


def test_the_measures_are_sentence_transformers_own(base, found):
    original = SentenceTransformer(base)
    attached, evaluator = attach(original), InformationRetrievalEvaluator(QUERIES, CORPUS, RELEVANT)
    old_vectors = original.encode(list(CORPUS.values()), convert_to_tensor=True)
    expected = {
        "model alone": evaluator(original),
        "attached": evaluator(attached),
        "attached queries": evaluator(attached, corpus_embeddings=old_vectors),
    }
    for name, own in expected.items():
        for key in "ndcg@10", "mrr@10", "recall@10":
            assert found["systems"][name][key] == pytest.approx(own[f"cosine_{key}"])


def test_reranked_is_the_reranker_over_the_models_best(base, found):
    encoder, reranker, ids = SentenceTransformer(base), Reranker(base), list(CORPUS)
    scores = encoder.similarity(*(encoder.encode(list(own.values())) for own in (QUERIES, CORPUS)))
    recalls = []
    for (key, query), row in zip(QUERIES.items(), scores, strict=True):
        best = [ids[n] for n in row.topk(20).indices]
        hits = reranker.rank(query, [CORPUS[own] for own in best], 10)
        recalls.append(
            np.mean([own in [best[hit["corpus_id"]] for hit in hits] for own in RELEVANT[key]])
        )
    assert found["systems"]["reranked"]["recall@10"] == pytest.approx(np.mean(recalls))


def test_one_pass_in_parts_gives_the_same(base, found, monkeypatch):
    reranker, read, original = Reranker(base), [], audit.read
    monkeypatch.setattr(
        audit, "read", lambda pipe, texts, *rest: read.extend(texts) or original(pipe, texts, *rest)
    )
    monkeypatch.setattr(audit, "CHARACTERS_AT_ONCE", 700)
    again = audit_retrieval(reranker, QUERIES, CORPUS, RELEVANT, candidates=20).to_dict()
    assert (again["systems"], again["verdict"]) == (found["systems"], found["verdict"])
    assert sorted(read) == sorted([*QUERIES.values(), *CORPUS.values()])


def test_the_page_keeps_a_query_as_text(base, tmp_path):
    queries = {key: f"<script> {text}" for key, text in list(QUERIES.items())[:20]}
    report = audit_retrieval(base, queries, CORPUS, {key: RELEVANT[key] for key in queries})
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert str(report).startswith("Judge at least 30 queries")


def test_the_command_reads_a_beir_folder_and_a_table(cosdisc, base, found, write, tmp_path):
    (tmp_path / "qrels").mkdir()
    for name, texts in ("corpus", CORPUS), ("queries", QUERIES):
        rows = ({"_id": key, "title": "", "text": text} for key, text in texts.items())
        write(f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
    judged = "".join(f"{key}\t{own}\t1\n" for key in RELEVANT for own in RELEVANT[key])
    write("qrels/test.tsv", f"query-id\tcorpus-id\tscore\n{judged}q0\td79\t0\n")
    done = cosdisc("audit", tmp_path, "-m", base, "--candidates", 20, "--json")
    assert json.loads(done.stdout)["systems"] == found["systems"]
    rows = "".join(f"{QUERIES[f'q{n}']},{CORPUS[f'd{n}']}\n" for n in range(40))
    done = cosdisc("audit", write("mine.csv", f"Query,Positive\n{rows}"), "-m", base)
    assert "40 queries, over 40 documents" in done.stdout
    write("qrels/dev.tsv", "query-id\tcorpus-id\tscore\nq0\td0\tnan\n")
    assert "line 2: expected" in cosdisc("audit", tmp_path, "-m", base).stderr
    (tmp_path / "qrels" / "dev.tsv").unlink()
    assert "needs --model" in cosdisc("audit", tmp_path).stderr


def test_an_answer_labelled_wrong_is_not_relevant(write):
    found = collections.find_collection(
        write("a.csv", "question,answer,label\nwho,right,1\nwho,wrong,0\n"), None
    )
    assert [found.corpus[key] for key in found.relevant["0"]] == ["right"] and len(
        found.corpus
    ) == 2


def test_the_command_takes_other_names_for_the_columns(cosdisc, base, write):
    rows = (f'"{text}","{CORPUS[key.replace("q", "d")]}"' for key, text in QUERIES.items())
    table = write("own.csv", "\n".join(["asked,doc", *rows]))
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
