"""BM25 over a whole corpus, as Lucene scores it: the audit's keyword baseline."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from hf_cosdisc.frequency.lexicon import choose_stop_words
from hf_cosdisc.retrieval.lexical import split_words, stems

K1, B = 1.2, 0.75


def bm25_scores(
    queries: Sequence[str], documents: Sequence[str], language: str
) -> Iterator[np.ndarray]:
    """For each query, every document's score. Only the queries' terms are indexed."""
    stop_words = choose_stop_words(None if language == "en" else "none", [language])[language]
    lengths: list[int] = []

    def terms(text: str) -> list[str]:
        return stems([word for word in split_words(text) if word not in stop_words], language)

    def document_terms(text: str) -> list[str]:
        lengths.append(len(stemmed := terms(text)))
        return stemmed

    # A vocabulary may not be empty, and no text has the term "".
    vocabulary = {"", *(term for query in queries for term in terms(query))}
    counter = CountVectorizer(analyzer=document_terms, vocabulary=vocabulary, dtype=np.float32)
    index = counter.transform(documents).tocsc()
    document_counts = np.diff(index.indptr)
    idf = np.log(1 + (len(documents) - document_counts + 0.5) / (document_counts + 0.5))
    relative_lengths = np.array(lengths) / (np.mean(lengths) or 1)
    index.data /= index.data + K1 * (1 - B + B * relative_lengths[index.indices])
    for query in queries:
        columns = [counter.vocabulary_[term] for term in terms(query)]
        yield index[:, columns] @ idf[columns]
