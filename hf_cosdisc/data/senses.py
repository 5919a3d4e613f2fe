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

from hf_cosdisc.data.pair_columns import pair_roles
from hf_cosdisc.data.pairs import LabelledPairs
from hf_cosdisc.data.uses import USE_ROLES, parse_use_cells
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.inputs.lemmas import without_tag
from hf_cosdisc.inputs.targets import Span, Use
from hf_cosdisc.io.columns import Columns, Role, Roles
from hf_cosdisc.io.files import MAX_LINE, lines, start_of
from hf_cosdisc.io.tables import Table, is_binary_table, is_blank, open_table, parse_rows

LICENCE = "SemCor's own, which allows any use with its notice"
_TOKEN = re.compile(r"<(?:wf ([^>]*)|punc)>([^<]*)</(?:wf|punc)>|(</s>)")
_CLOSING = re.compile(r"[.,;:!?)%]|''|'\w{1,2}$|n't")
_ROLES = USE_ROLES | {"word": Role("lemma", "word"), "sense": Role("sense", required=True)}
MAX_TAGS = 2_000_000
# A word gives this many pairs, or more where that is needed to reach this many in all.
_PAIRS_PER_WORD, _ENOUGH_PAIRS = 4, 5000


def tag_files(path: Path) -> Iterator[str] | None:
    """The text of each SemCor tag file in an archive, a folder or a file. None if it has none."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("br-*") if file.is_file())
        return ("".join(lines(file)) for file in files) if files else None
    if path.name.lower().endswith((".tar", ".tar.gz", ".tgz")) and path.is_file():
        return _in_archive(path)
    is_text = path.is_file() and not is_binary_table(path)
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


def tags_in(content: str) -> Iterator[tuple[Use, str, str]]:
    """Each use, word and sense. Names, and words with no sense or several, are context only."""
    tags: list[tuple[Span, str, str]] = []
    text, needs_no_space = "", True
    for attributes, written, ends_sentence in _TOKEN.findall(content):
        if ends_sentence:
            yield from ((Use(text, (span,)).cleaned(), word, sense) for span, word, sense in tags)
            text, tags, needs_no_space = "", [], True
            continue
        text += "" if needs_no_space or _CLOSING.match(written) else " "
        needs_no_space = written in ("(", "``", "$")
        written = written.replace("_", " ").replace("``", '"').replace("''", '"')
        tag = dict(re.findall(r'(\w+)="?([^ "]+)', attributes))
        has_one_sense = "lemma" in tag and "lexsn" in tag and ";" not in tag["lexsn"]
        if written.strip() and has_one_sense and "pn" not in tag:  # "pn" marks a proper name.
            span = len(text), len(text) + len(written)
            tags.append((span, tag["lemma"].replace("_", " ").casefold(), tag["lexsn"]))
        text += written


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
        """A few pairs of each word that has several senses. Half have one sense, and half two."""
        by_word: dict[str, dict[str, list[Use]]] = defaultdict(lambda: defaultdict(list))
        for use, word, sense in zip(self.uses, self.groups, self.senses, strict=True):
            by_word[word][sense].append(use)
        rng = random.Random(seed)
        first, second, words = [], [], []
        max_pairs = max(_PAIRS_PER_WORD, _ENOUGH_PAIRS // len(by_word))
        for word, senses in by_word.items():
            if len(senses) == 1:
                continue
            repeated = [uses for uses in senses.values() if len({use.text for use in uses}) > 1]
            for _ in range(min(max_pairs, sum(map(len, repeated))) // 2):
                same_sense = rng.choice(repeated)
                use = rng.choice(same_sense)
                alike = rng.choice([other for other in same_sense if other.text != use.text])
                other_senses = [uses for uses in senses.values() if uses is not same_sense]
                unlike = rng.choice(rng.choice(other_senses))
                first += [use, use]
                second += [alike, unlike]
                words += [word, word]
        labels = np.tile([1.0, 0.0], len(words) // 2)
        places = [f"a pair of {word!r}" for word in words]
        return LabelledPairs(first, second, labels, False, words, self.name, self.licence, places)


def tagged_uses(source: Any, language: str, columns: Columns | None = None) -> TaggedUses | None:
    """What `source` holds if it is sense-tagged text, and None if it is anything else."""
    if isinstance(source, TaggedUses):
        return source
    if columns and columns.keys().isdisjoint({"sense", "text"}):
        return None
    roles, name = Roles(_ROLES, columns), "tagged uses"
    if isinstance(source, str | Path):
        path = Path(source)
        if (files := tag_files(path)) is not None:
            tags = _limited(tag for content in files for tag in tags_in(content))
            return TaggedUses.of(list(tags), "SemCor", LICENCE)
        if not path.is_file():
            return None
        table, name = open_table(path, roles), re.sub(r"[^\w./:+ -]", "_", path.name)
    elif isinstance(source, Sequence) or hasattr(source, "features") or hasattr(source, "iloc"):
        table = Table.in_memory(source)
    else:
        return None
    if not columns and (roles.missing(table.columns) or not pair_roles().missing(table.columns)):
        return None
    roles.assign(table.columns, name)

    def parse(record: Mapping[str, Any]) -> tuple[Use, str, str]:
        cells = roles.cells(record)
        given = parse_use_cells(cells, language)
        if is_blank(cells["sense"]):
            raise InputError("the sense is missing.")
        return given.use.cleaned(), without_tag(given.word).casefold(), str(cells["sense"]).strip()

    return TaggedUses.of(parse_rows(parse, list(_limited(table.rows()))), name)


def _limited(items: Iterable[Any]) -> Iterator[Any]:
    for number, item in enumerate(items):
        if number == MAX_TAGS:
            raise InputError(f"Sense-tagged text may have {MAX_TAGS:,} tags. Give a part of it.")
        yield item
