"""Queries, documents and judgements: as mappings, a BEIR folder, or a table of positives."""

import logging
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hf_cosdisc.data.labels import parse_label
from hf_cosdisc.encoding.targets import check_text
from hf_cosdisc.errors import InputError, as_list, check_choice, check_rows, excerpt
from hf_cosdisc.io.delimited import column_key
from hf_cosdisc.io.files import existing_file, is_compressed
from hf_cosdisc.io.rows import Row, json_lines, table_rows

logger = logging.getLogger(__name__)

MAX_QUERIES, MAX_DOCUMENTS = 10_000, 1_000_000
# Each role's column names, best first.
ROLES = {"query": ("query", "question", "anchor"), "positive": ("positive", "answer")}
Roles = Mapping[str, tuple[str, ...]]
_LABEL = ("label", "relevant", "relevance", "score")
_JUDGED = ("queryid", "corpusid", "score")


@dataclass(frozen=True)
class Collection:
    """Every query has relevant documents. The corpus is in order of its ids, which breaks ties."""

    queries: dict[str, str]
    corpus: dict[str, str]
    relevant: dict[str, set[str]]

    @classmethod
    def of(cls, queries: Any, corpus: Any, relevant: Any) -> "Collection":
        """Check a user's three mappings. Ids are compared as text."""
        for name, own in {"queries": queries, "corpus": corpus, "relevant_docs": relevant}.items():
            if not isinstance(own, Mapping):
                raise InputError(f"{name} must be a mapping from ids, not {excerpt(own)}.")
        judged = {str(key): _relevant(own) for key, own in relevant.items()}
        asked = {str(key): text for key, text in queries.items() if judged.get(str(key))}
        _check_size(len(asked), MAX_QUERIES, "queries with judgements")
        _check_size(len(corpus), MAX_DOCUMENTS, "documents")
        documents = {str(key): corpus[key] for key in sorted(corpus, key=str)}
        judged = {key: judged[key] for key in asked}
        lacking = sorted({own for ids in judged.values() for own in ids} - documents.keys())
        if all(documents.keys().isdisjoint(ids) for ids in judged.values()):
            example = f" Of the documents, {excerpt(lacking[0])} is not there." if lacking else ""
            raise InputError(
                "No query has a relevant document in the corpus. The ids of the judgements must be "
                f"those of the queries and the corpus.{example}"
            )
        if lacking:
            message = (
                "%d relevant documents, such as %r, are not in the corpus, and count as missed."
            )
            logger.warning(message, len(lacking), lacking[0])
        return cls(_texts(asked, "query"), _texts(documents, "document"), judged)


def _relevant(documents: Any) -> set[str]:
    """Ids, or as in BEIR, a grade for each id."""
    if isinstance(documents, Mapping):
        return {str(key) for key, grade in documents.items() if grade > 0}
    ids: list[Hashable] = [documents] if isinstance(documents, int) else as_list(documents, "ids")
    return set(map(str, ids))


def _texts(given: dict[str, Any], kind: str) -> dict[str, str]:
    ids = list(given)
    texts = check_rows(_text, given.values(), lambda number: f"{kind} {excerpt(ids[number])}")
    return dict(zip(ids, texts, strict=True))


def _text(item: Any) -> str:
    """A text, or as in BEIR, a title and a text."""
    if isinstance(item, Mapping) and "text" in item:
        return f"{check_text(item.get('title') or '')} {check_text(item['text'] or '')}".strip()
    return check_text(item)


def _check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"An audit takes up to {limit:,} {what}. Give a sample.")


def find_collection(
    source: str | Path, split: str | None, columns: Mapping[str, str] | None = None
) -> Collection | None:
    """What a BEIR folder or a table of query and positive holds. None if it is neither.

    `columns` are the user's names for roles. Those of other roles than these two mean pairs.
    """
    path, columns = Path(source), columns or {}
    if columns and columns.keys().isdisjoint(ROLES):
        return None
    for role in columns:
        check_choice("role for a column of a search", role, ROLES)
    if path.is_dir():
        is_beir = (path / "qrels").is_dir() or any(path.glob("queries.jsonl*"))
        return _beir(path, split) if is_beir else None
    roles = {**ROLES, **{role: (column_key(name),) for role, name in columns.items()}}
    rows = table_rows(path, partial(_has_roles, roles)) if path.is_file() else None
    if columns and not rows:
        wanted = " and ".join(excerpt(columns.get(role, role)) for role in ROLES)
        raise InputError(f"{path} is no table with the columns {wanted}.")
    return _of_positives(rows, roles) if rows else None


def _beir(folder: Path, split: str | None) -> Collection:
    files = {own.name.partition(".")[0]: own for own in sorted((folder / "qrels").glob("[!.]*"))}
    wanted = [split] if split else ["dev", "test", *files]
    if (name := next((own for own in wanted if own in files), None)) is None:
        raise InputError(
            f"{folder} has no qrels/{wanted[0]}.tsv. It has: {', '.join(files) or 'none'}."
        )
    logger.info("The judgements are %s.", files[name])
    rows = table_rows(files[name], lambda header: set(_JUDGED) <= set(map(column_key, header)))
    if rows is None:
        raise InputError(f"{files[name]} needs the header query-id, corpus-id, score.")
    listed, relevant = list(rows), defaultdict(set)
    for query, document, grade in check_rows(_judgement, listed, lambda n: listed[n].where):
        if grade > 0:
            relevant[query].add(document)
    _check_size(len(relevant), MAX_QUERIES, "queries with judgements")
    queries = {key: text for key, text in _by_id(folder, "queries") if key in relevant}
    return Collection.of(queries, dict(_by_id(folder, "corpus")), relevant)


def _judgement(row: Row) -> tuple[str, str, float]:
    cells = {key: str(cell).strip() for key, cell in row.by_key().items()}
    try:
        judgement = cells["queryid"], cells["corpusid"], float(cells["score"].replace(",", "."))
    except (KeyError, ValueError):
        judgement = None
    if judgement is None or math.isnan(judgement[2]):
        raise InputError("expected a query-id, a corpus-id and a number as the score.")
    return judgement


def _by_id(folder: Path, name: str) -> Iterator[tuple[str, str]]:
    packed = filter(is_compressed, folder.glob(f"{name}.jsonl.*"))
    path, seen = existing_file(next(packed, folder / f"{name}.jsonl")), set()
    for row in json_lines(path):
        try:
            cells = row.record()
            if "_id" not in cells or "text" not in cells:
                raise InputError("expected the fields _id and text.")
            if (key := str(cells["_id"])) in seen:
                raise InputError(f"the id {excerpt(key)} is there twice.")
            text = _text(cells)
        except InputError as error:
            raise InputError(f"{row.where}: {error}") from None
        seen.add(key)
        _check_size(len(seen), MAX_DOCUMENTS, f"rows in {path.name}")
        yield key, text


def _has_roles(roles: Roles, columns: Iterable[str]) -> bool:
    keys = set(map(column_key, columns))
    return all(keys.intersection(names) for names in roles.values())


def _of_positives(rows: Iterable[Row], roles: Roles) -> Collection:
    """The corpus is all the positives, and any negatives."""
    ids: dict[str, str] = {}
    relevant: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        try:
            query, positives, negatives = _triplet(row.by_key(), roles)
        except InputError as error:
            raise InputError(f"{row.where}: {error}") from None
        for text in positives + negatives:
            ids.setdefault(text, str(len(ids)))
        relevant[query] |= {ids[text] for text in positives}
        _check_size(len(relevant), MAX_QUERIES, "queries")
        _check_size(len(ids), MAX_DOCUMENTS, "documents")
    queries = {str(number): text for number, text in enumerate(relevant)}
    corpus = {key: text for text, key in ids.items()}
    return Collection.of(queries, corpus, {key: relevant[text] for key, text in queries.items()})


def _triplet(cells: dict[str, Any], roles: Roles) -> tuple[str, list[str], list[str]]:
    def texts(names: Iterable[str]) -> list[str]:
        found = (cells[name] for name in names if cells.get(name) is not None)
        flat = (text for cell in found for text in (cell if isinstance(cell, list) else [cell]))
        return [own for text in flat if (own := check_text(text).strip())]

    queries, positives = (texts([n for n in own if n in cells][:1]) for own in roles.values())
    if len(queries) != 1 or not positives:
        raise InputError("the query or its positive is empty.")
    negatives = texts(name for name in cells if name.startswith("negative"))
    label = parse_label(next((cells[name] for name in _LABEL if name in cells), 1))
    if math.isnan(label):
        raise InputError("the label is missing.")
    if label <= 0:
        return queries[0], [], positives + negatives
    return queries[0], positives, negatives
