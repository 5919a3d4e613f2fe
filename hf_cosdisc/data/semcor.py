"""SemCor's tag files: in its archive, in a folder, or one alone."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

from hf_cosdisc.encoding.targets import Span, Use
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.io.files import MAX_LINE, lines, start_of

LICENCE = "SemCor's own, which allows any use with its notice"
_TOKEN = re.compile(r"<(?:wf ([^>]*)|punc)>([^<]*)</(?:wf|punc)>|(</s>)")
_CLOSING = re.compile(r"[.,;:!?)%]|''|'\w{1,2}$|n't")


def tag_files(path: Path) -> Iterator[str] | None:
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


def tags_in(content: str) -> Iterator[tuple[Use, str, str]]:
    """Each use, word and sense. Names, and words with no sense or several, are context only."""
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
