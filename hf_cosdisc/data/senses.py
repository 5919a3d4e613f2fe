"""Sense-tagged text: SemCor as it is published, or a table with a row for each tagged word."""

import random
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from hf_cosdisc.data.columns import has_sentences
from hf_cosdisc.data.loading import dataset_rows
from hf_cosdisc.data.pairs import LabelledPairs
from hf_cosdisc.data.uses import lemma_of, parse_use_row
from hf_cosdisc.encoding.targets import Span, Use
from hf_cosdisc.errors import InputError, check_rows, first_line
from hf_cosdisc.io.delimited import column_key
from hf_cosdisc.io.files import MAX_LINE, lines, start_of
from hf_cosdisc.io.rows import Row, table_rows

MAX_TAGS = 2_000_000
_SEMCOR_LICENCE = "SemCor's own, which allows any use with its notice"
_TOKEN = re.compile(r"<(?:wf ([^>]*)|punc)>([^<]*)</(?:wf|punc)>|(</s>)")
_CLOSING = re.compile(r"[.,;:!?)%]|''|'\w{1,2}$|n't")
_PAIRS_A_WORD = 4


@dataclass(frozen=True)
class TaggedUses:
    """Uses with their words, in `groups`, and their senses, which are named within each word."""

    uses: list[Use]
    groups: list[str]
    senses: list[str]
    name: str
    licence: str = ""

    @classmethod
    def of(cls, tags: Sequence[tuple[Use, str, str]], name: str, licence: str = "") -> "TaggedUses":
        if not tags:
            raise InputError(f"{name} has no sense tags.")
        uses, words, senses = zip(*tags, strict=True)
        return cls(list(uses), list(words), list(senses), name, licence)

    def __len__(self) -> int:
        return len(self.uses)

    def subset(self, kept: Sequence[bool]) -> "TaggedUses":
        uses, groups, senses = self.uses, self.groups, self.senses
        return replace(
            self,
            uses=list(compress(uses, kept)),
            groups=list(compress(groups, kept)),
            senses=list(compress(senses, kept)),
        )

    def pairs(self, seed: int) -> LabelledPairs:
        """A few pairs of each word that has several senses: as many the same as different."""
        by_word: dict[str, dict[str, list[Use]]] = defaultdict(lambda: defaultdict(list))
        for use, word, sense in zip(self.uses, self.groups, self.senses, strict=True):
            by_word[word][sense].append(use)
        choose, first, second, words = random.Random(seed), [], [], []
        for word, senses in by_word.items():
            repeated = [own for own in senses.values() if len({use.text for use in own}) > 1]
            count = min(_PAIRS_A_WORD // 2, sum(map(len, repeated)) // 2) * (len(senses) > 1)
            for _ in range(count):
                own = choose.choice(repeated)
                use = choose.choice(own)
                alike = choose.choice([other for other in own if other.text != use.text])
                unlike = choose.choice(choose.choice([s for s in senses.values() if s is not own]))
                first += [use, use]
                second += [alike, unlike]
                words += [word, word]
        labels = np.tile([1.0, 0.0], len(words) // 2)
        places = [f"a pair of {word!r}" for word in words]
        return LabelledPairs(first, second, labels, False, words, self.name, self.licence, places)


def tagged_uses(source: Any, language: str) -> TaggedUses | None:
    """What `source` holds if it is sense-tagged text, and None if it is anything else."""
    if isinstance(source, TaggedUses):
        return source
    if not isinstance(source, str | Path):
        rows = source.to_dict("records") if hasattr(source, "iloc") else source
        is_listed = isinstance(rows, Sequence) or hasattr(rows, "features")
        first = next(iter(rows), None) if is_listed else None
        is_tagged = isinstance(first, Mapping) and _has_senses(tuple(first))
        return _of_rows(dataset_rows(rows), "tagged uses", language) if is_tagged else None
    path = Path(source)
    if (files := _semcor_files(path)) is not None:
        return _of_semcor(files)
    found = table_rows(path, _has_senses) if path.is_file() else None
    return _of_rows(found, path.name, language) if found else None


def _has_senses(columns: tuple[str, ...]) -> bool:
    return "sense" in map(column_key, columns) and not has_sentences(columns)


def _of_rows(rows: Iterable[Row], name: str, language: str) -> TaggedUses:
    def parsed(row: Row) -> tuple[Use, str, str]:
        cells = {column_key(key): cell for key, cell in row.record().items()}
        given = parse_use_row(row.record(), language)
        if cells.get("sense") is None or not str(cells["sense"]).strip():
            raise InputError("the sense is missing.")
        return given.use.cleaned(), lemma_of(given.word).casefold(), str(cells["sense"]).strip()

    listed = list(_limited(rows))
    found = check_rows(parsed, listed, lambda number: listed[number].where)
    return TaggedUses.of(found, re.sub(r"[^\w./:+ -]", "_", name))


def _limited(items: Iterable[Any]) -> Iterator[Any]:
    for number, item in enumerate(items):
        if number == MAX_TAGS:
            raise InputError(f"Sense-tagged text may have {MAX_TAGS:,} tags. Give a part of it.")
        yield item


def _semcor_files(path: Path) -> Iterator[str] | None:
    """The tag files' contents, of SemCor's archive, of a folder or of one such file."""
    if path.is_dir():
        files = sorted(own for own in path.rglob("br-*") if own.is_file())
        return ("".join(lines(own)) for own in files) if files else None
    if path.name.lower().endswith((".tar", ".tar.gz", ".tgz")) and path.is_file():
        return _in_archive(path)
    is_text = path.is_file() and path.suffix.lower() != ".parquet"
    return iter(["".join(lines(path))]) if is_text and "<contextfile" in start_of(path) else None


def _in_archive(path: Path) -> Iterator[str]:
    try:
        with tarfile.open(path) as archive:
            files = {
                member.name: file.read(MAX_LINE).decode()
                for member in archive
                if Path(member.name).name.startswith("br-")
                and (file := member.isfile() and archive.extractfile(member))
            }
    except (tarfile.TarError, EOFError, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged or truncated: {first_line(error)}") from error
    if not files:
        raise InputError(
            f"{path} is an archive, and not SemCor's. Unpack it, and give what it holds."
        )
    return (files[name] for name in sorted(files))


def _of_semcor(files: Iterable[str]) -> TaggedUses:
    """Names, and words with no sense or with several, count as context only."""
    found = list(_limited(tag for content in files for tag in _tags(content)))
    return TaggedUses.of(found, "SemCor", _SEMCOR_LICENCE)


def _tags(content: str) -> Iterator[tuple[Use, str, str]]:
    tags: list[tuple[Span, str, str]] = []
    text, is_open = "", True
    for attributes, written, ends_sentence in _TOKEN.findall(content):
        if ends_sentence:
            yield from ((Use(text, (span,)).cleaned(), word, sense) for span, word, sense in tags)
            text, tags, is_open = "", [], True
            continue
        text += "" if is_open or _CLOSING.match(written) else " "
        is_open = written in ("(", "``", "$")
        written = written.replace("_", " ").replace("``", '"').replace("''", '"')
        own = dict(re.findall(r'(\w+)="?([^ "]+)', attributes))
        if (
            written.strip()
            and "lemma" in own
            and "pn" not in own
            and ";" not in own.get("lexsn", ";")
        ):
            span = len(text), len(text) + len(written)
            tags.append((span, own["lemma"].replace("_", " ").casefold(), own["lexsn"]))
        text += written
