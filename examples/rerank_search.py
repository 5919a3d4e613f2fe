"""Rerank a sentence-transformers search with its own model, and keep the index."""

from sentence_transformers import SentenceTransformer, util

from hf_cosdisc import Reranker

DOCUMENTS = [
    "Reset your password from the sign-in page.",
    "Invoices are sent on the first day of each month.",
    "The printer shows an error message when it has a problem.",
    "Open the rear tray and pull the sheet out gently to clear a paper jam.",
    "Install the printer driver before you connect the cable.",
]
QUERY = "How do I fix a paper jam in the printer?"

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
index = encoder.encode_document(DOCUMENTS)
hits = util.semantic_search(encoder.encode_query([QUERY]), index, top_k=50)[0]

reranker = Reranker(encoder)
candidates = [DOCUMENTS[hit["corpus_id"]] for hit in hits]
scores = [hit["score"] for hit in hits]
ranked = reranker.rank(QUERY, candidates, top_k=3, return_documents=True, scores=scores)
for hit in ranked:
    print(f"{hit['score']:.2f}  {hit['text']}")
