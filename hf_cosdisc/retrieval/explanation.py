"""Why a document scores as it does for a query."""

from dataclasses import asdict, dataclass
from typing import Any

from hf_cosdisc.formula.parameters import Reranking
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.retrieval.embeddings import InputEmbeddings
from hf_cosdisc.retrieval.lexical import match_words, split_words

_LEAST_SIMILARITY_SHOWN = 0.4


@dataclass(frozen=True)
class QueryWord:
    """A word of the query, the document's word that is most like it, and what that adds.

    `match` is "" if no word is much like it. `count` is how often the document has the word's stem.
    """

    word: str
    match: str
    count: int
    weight: float
    score: float


@dataclass(frozen=True, repr=False)
class RankingExplanation:
    """`score` is the sum of `similarity`, the words' scores and `contextual`. Print it."""

    score: float
    similarity: float
    words: list[QueryWord]
    contextual: float

    def to_dict(self) -> dict[str, Any]:
        """The same fields, in JSON's types."""
        return asdict(self)

    @for_stdout
    def __repr__(self) -> str:
        rows = [["query word", "best match", "times", "weight", "adds"]]
        for word in self.words:
            figures = str(word.count), f"{word.weight:.2f}", f"{word.score:.3f}"
            rows.append([word.word, word.match, *figures])
        terms = f"similarity {self.similarity:.3f} + words {sum(w.score for w in self.words):.3f}"
        contextual = f" + contextual {self.contextual:.3f}" if self.contextual else ""
        return f"{text_table(rows)}\n{terms}{contextual} = {self.score:.3f}"


def explain_words(
    query: str,
    document: str,
    embeddings: InputEmbeddings,
    table: FrequencyTable,
    settings: Reranking,
) -> list[QueryWord]:
    """Each distinct word of the query, in order."""
    matches = match_words(query, [document], embeddings, table)
    scores = matches.scores(settings.word_weights)[:, 0]
    # Matching the document's words as if each were a document shows which of them was nearest.
    candidates = ["", *dict.fromkeys(split_words(document))]
    similarities = match_words(query, candidates, embeddings, table).terms[0]
    similarities[:, 0] = _LEAST_SIMILARITY_SHOWN
    nearest = [candidates[number] for number in similarities.argmax(1)]
    counts = matches.counts[:, 0].astype(int)
    columns = matches.words, nearest, counts.tolist(), matches.weights.tolist(), scores.tolist()
    return [QueryWord(*row) for row in zip(*columns, strict=True)]
