"""Queries, documents and judgements: as mappings, a BEIR folder, or a table of positives."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from hf_cosdisc.data.pair_columns import is_label, pair_roles, parse_label
from hf_cosdisc.errors import InputError, LeftOut, as_list, check_rows, excerpt
from hf_cosdisc.inputs.targets import check_text
from hf_cosdisc.io.columns import Columns, Role, Roles, column_key, how_to_name
from hf_cosdisc.io.files import ending, file_named, uncompressed
from hf_cosdisc.io.tables import (
    TABLE_ENDINGS,
    Row,
    checked_table,
    is_blank,
    list_in,
    open_table,
    parse_rows,
    stream_rows,
)

logger = logging.getLogger(__name__)

MAX_QUERIES, MAX_DOCUMENTS = 10_000, 1_000_000
_MAX_ABSENT_SHARE = 0.05
_TABLE_ROLES = {
    "query": Role("query", "question|anchor", required=True),
    "positive": Role("positives?|pos", "answers?", required=True),
    "negative": Role(r"(hard)?neg(ative)?s?(text|passage|doc|document)?s?\d*", several=True),
    "label": Role("labels?", "(is)?relevant|relevance|scores?"),
}
_QRELS_ROLES = {
    "query-id": Role("queryid", required=True),
    "corpus-id": Role("corpusid", required=True),
    "score": Role("score", required=True),
}
_TEXT_ROLES = {
    "id": Role("id", required=True),
    "text": Role("text", required=True),
    "title": Role("title"),
}


@dataclass(frozen=True)
class Collection:
    """Texts by id, and for each query the grade of each relevant document.

    The corpus is in order of its ids, which breaks ties. `is_broken` says that so many judged
    queries or relevant documents are absent that the figures should decide nothing.
    `copied_queries` are also in the corpus, under their own ids, and must not retrieve themselves.
    `unanswerable` has the texts of the queries that were judged to have no relevant document.
    """

    queries: dict[str, str]
    corpus: dict[str, str]
    relevant: dict[str, dict[str, float]]
    left_out: LeftOut
    is_broken: bool
    copied_queries: set[str]
    unanswerable: dict[str, str]

    @classmethod
    def of(cls, queries: Any, corpus: Any, relevant: Any) -> "Collection":
        """Check a user's three mappings. Ids are compared as text."""
        for name, given in ("queries", queries), ("corpus", corpus), ("relevant_docs", relevant):
            if not isinstance(given, Mapping):
                raise InputError(f"{name} must be a mapping from ids, not {excerpt(given)}.")
        _check_size(len(corpus), MAX_DOCUMENTS, "documents")
        queries = {str(key): text for key, text in queries.items()}
        corpus = {str(key): corpus[key] for key in sorted(corpus, key=str)}
        judged = {str(key): grades for key in relevant if (grades := _grades(relevant[key]))}
        unanswerable = [key for key in map(str, relevant) if key in queries and key not in judged]
        relevant = {key: judged[key] for key in queries if key in judged}
        _check_size(len(relevant), MAX_QUERIES, "queries with judgements")
        wanted = {document for grades in relevant.values() for document in grades}
        absent_queries, absent_documents = judged.keys() - queries.keys(), wanted - corpus.keys()
        if absent_documents == wanted:
            example = f" Of the documents, {excerpt(min(wanted))} is not there." if wanted else ""
            raise InputError(
                "No query has a relevant document in the corpus. The ids of the judgements must be "
                f"those of the queries and the corpus.{example}"
            )
        reasons = {
            "queries with no relevant document": queries.keys() - judged.keys(),
            "judged queries that have no text": absent_queries,
            "relevant documents that are not in the corpus, and count as missed": absent_documents,
        }
        asked = [*relevant, *unanswerable[:MAX_QUERIES]]
        queries = _checked_texts({key: queries[key] for key in asked}, "query")
        corpus = _checked_texts(corpus, "document")
        copied = {key for key in queries if _is_copy(queries[key], corpus.get(key, ""))}
        copied -= {key for key in copied if key in relevant.get(key, ())}
        reasons["documents that are the query itself, for that query alone"] = copied
        absent_share = max(len(absent_queries) / len(judged), len(absent_documents) / len(wanted))
        return cls(
            {key: queries[key] for key in relevant},
            corpus,
            relevant,
            LeftOut({reason: sorted(ids) for reason, ids in reasons.items() if ids}),
            absent_share > _MAX_ABSENT_SHARE,
            copied,
            {key: queries[key] for key in unanswerable[:MAX_QUERIES]},
        )


def _is_copy(query: str, document: str) -> bool:
    """Whether the document is the query's text, perhaps after a title."""
    words = query.split()
    return bool(words) and document.split()[-len(words) :] == words


def _grades(documents: Any) -> dict[str, float]:
    """The grade of each relevant document, from one id, several, or BEIR's grade for each id."""
    if not isinstance(documents, Mapping):
        ids = [documents] if isinstance(documents, Real) else as_list(documents, "ids")
        documents = dict.fromkeys(ids, 1)
    grades = {str(key): _grade(grade) for key, grade in documents.items()}
    return {key: grade for key, grade in grades.items() if grade > 0}


def _grade(cell: object) -> float:
    if math.isnan(grade := parse_label(cell)):
        raise InputError(f"expected a grade of relevance, got {excerpt(cell)}.")
    return grade


def _checked_texts(given: dict[str, Any], kind: str) -> dict[str, str]:
    ids = list(given)
    texts = check_rows(_text, given.values(), lambda number: f"{kind} {excerpt(ids[number])}")
    return dict(zip(ids, texts, strict=True))


def _text(item: Any) -> str:
    """A text, a number, or as in BEIR, a title and a text."""
    if isinstance(item, Mapping) and "text" in item:
        parts = item.get("title"), item["text"]
        return " ".join(_text(part) for part in parts if not is_blank(part)).strip()
    return check_text(str(item) if isinstance(item, Real) and not is_blank(item) else item)


def _check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"An audit takes up to {limit:,} {what}. Give a sample.")


def find_collection(
    source: str | Path, split: str | None, columns: Columns | None = None
) -> Collection | None:
    """What a BEIR folder or a table of queries and positives holds. None if it is neither."""
    path, columns = Path(source), columns or {}
    if path.is_dir():
        is_beir = (path / "qrels").is_dir() or any(path.glob("queries.jsonl*"))
        return _read_beir(path, split, columns) if is_beir else None
    is_named = not columns.keys().isdisjoint(("query", "positive", "negative"))
    if not is_named and (columns.keys() - {"label"} or not path.is_file()):
        return None
    roles = Roles(_TABLE_ROLES, columns)
    table = open_table(path, roles)
    missing = roles.missing(table.columns)
    is_other = missing == roles.required or (missing and not pair_roles().missing(table.columns))
    if is_other and not is_named:
        return None
    roles.assign(table.columns, path)
    return _read_positives(path, list(table.rows()), roles)


def _read_beir(folder: Path, split: str | None, columns: Columns) -> Collection:
    tables = [path for path in sorted(folder.glob("qrels/[!.]*")) if ending(path) in TABLE_ENDINGS]
    splits = list(dict.fromkeys(uncompressed(path).stem.lower() for path in tables))
    wanted = [split.lower()] if split else ["dev", "test", *(splits if len(splits) == 1 else ())]
    files = (file_named(folder / "qrels", [name], TABLE_ENDINGS) for name in wanted)
    if not (path := next(filter(None, files), None)):
        raise InputError(
            f"{folder} has no qrels/{wanted[0]}.tsv. It has: {', '.join(splits) or 'none'}. "
            "Name one with --split."
        )
    logger.info("The judgements are %s.", path)
    qrels_columns = {role: name for role, name in columns.items() if role in _QRELS_ROLES}
    corpus_columns = {role: name for role, name in columns.items() if role not in _QRELS_ROLES}
    roles = Roles(_QRELS_ROLES, qrels_columns)
    grades: dict[str, dict[str, float]] = defaultdict(dict)

    def add_judgement(record: Mapping[str, Any]) -> None:
        cells = roles.cells(record)
        query, document = str(cells["query-id"]).strip(), str(cells["corpus-id"]).strip()
        grade = _grade(cells["score"])
        if grades[query].setdefault(document, grade) != grade:
            raise InputError(f"{excerpt(document)} has another grade for this query above.")

    parse_rows(add_judgement, list(checked_table(path, roles).rows()))
    _check_size(len(grades), MAX_QUERIES, "queries with judgements")
    queries = {key: text for key, text in _texts_by_id(folder, "queries", {}) if key in grades}
    return Collection.of(queries, dict(_texts_by_id(folder, "corpus", corpus_columns)), grades)


def _texts_by_id(folder: Path, name: str, columns: Columns) -> Iterator[tuple[str, str]]:
    path = file_named(folder, [name], [".jsonl"]) or folder / f"{name}.jsonl"
    roles = Roles(_TEXT_ROLES, {"id": "_id", **columns})
    seen = set()

    def parse(record: Mapping[str, Any]) -> tuple[str, str]:
        cells = roles.cells(record)
        if (key := str(cells["id"])) in seen:
            raise InputError(f"the id {excerpt(key)} is there twice.")
        seen.add(key)
        _check_size(len(seen), MAX_DOCUMENTS, f"rows in {path.name}")
        return key, _text(cells)

    return stream_rows(parse, checked_table(path, roles).rows())


def _read_positives(path: Path, rows: list[Row], roles: Roles) -> Collection:
    """The corpus is all the positives, and any negatives."""
    records = parse_rows(dict, rows)
    names = list(dict.fromkeys(name for record in records for name in record))
    if records and "label" not in roles.named and not _has_relevance(path, records, names, roles):
        roles = Roles(_TABLE_ROLES, roles.named | {"label": []})
    ids: dict[str, str] = {}
    relevant: dict[str, dict[str, float]] = defaultdict(dict)
    for query, graded in parse_rows(partial(_graded_documents, roles), rows):
        for text, grade in graded:
            document = ids.setdefault(text, str(len(ids)))
            relevant[query][document] = max(grade, relevant[query].get(document, 0))
    collection = Collection.of(
        dict(enumerate(relevant)),
        {key: text for text, key in ids.items()},
        dict(enumerate(relevant.values())),
    )
    for name in roles.unused(names):
        collection.left_out.add("columns with no role", name)
    return collection


def _has_relevance(
    path: Path, records: Sequence[Mapping[str, Any]], names: Sequence[str], roles: Roles
) -> bool:
    """Whether the column that is named like a label grades relevance, and is no topic or score.

    Raises InputError where some column may mark negatives, and would otherwise go unread.
    """
    assigned = roles.assign(names, path)
    are_positives = "negative" in assigned or column_key(assigned["positive"][0]).startswith("pos")
    for name in assigned.get("label", []) + roles.unused(names):
        values = [value for record in records for value in _items(record.get(name))]
        labels = {parse_label(value) for value in values if is_label(value)}
        is_readable = sum(map(is_label, values)) > len(values) / 2
        if name not in assigned.get("label", []):
            is_doubtful = is_readable and labels == {0, 1} and len(values) > 2
        elif not is_readable:
            by_query = {(str(r.get(assigned["query"][0])), str(r.get(name))) for r in records}
            is_doubtful = len(by_query) > len({query for query, _ in by_query})
        elif all(math.isnan(label) or label.is_integer() for label in labels):
            return True
        else:
            is_doubtful = not are_positives
        if is_doubtful and "negative" not in assigned:
            raise InputError(
                f"{path}: the column {name!r} may mark some texts as not relevant. It can be read "
                f"as a label if it is above 0 for the relevant ones. {how_to_name({'label': name})}"
                " If all are relevant, give --columns label= with no name."
            )
    return False


def _graded_documents(
    roles: Roles, record: Mapping[str, Any]
) -> tuple[str, list[tuple[str, float]]]:
    """A row's query, and its documents with their grades."""
    cells = roles.cells(record)
    queries, documents = _texts(cells["query"]), _texts(cells["positive"])
    if len(queries) != 1 or not documents:
        raise InputError("expected one query, and at least one document for it.")
    grades = [_grade(label) for label in _items(cells.get("label", 1)) or [None]]
    if len(grades) not in (1, len(documents)):
        raise InputError(f"there are {len(grades)} labels for {len(documents)} documents.")
    graded = zip(documents, grades * len(documents), strict=False)
    negatives = [(text, 0.0) for cell in cells.get("negative", ()) for text in _texts(cell)]
    return queries[0], [*graded, *negatives]


def _items(cell: object) -> list[Any]:
    items: Iterable[Any] = [cell] if (listed := list_in(cell)) is None else listed
    return [item for item in items if not is_blank(item)]


def _texts(cell: object) -> list[str]:
    return [_text(item).strip() for item in _items(cell)]
