"""Reading users' text files, and writing files that are either whole or absent."""

import bz2
import glob
import gzip
import lzma
import math
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import IO

from filelock import FileLock

from hf_cosdisc.errors import InputError, first_line

MAX_LINE = 4_000_000
_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".zst")


def existing_file(path: str | Path) -> Path:
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder. Give a file.")
    if not Path(path).exists():
        raise FileNotFoundError(f"No such file: {path}")
    if not Path(path).is_file():
        raise InputError(f"{path} is a pipe or a device, which cannot be read twice. Give a file.")
    return Path(path)


def not_utf8(path: str | Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in a spreadsheet).")


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def ending(path: Path) -> str:
    """A file's ending in lower case, without that of its compression: ".csv" for "A.CSV.gz"."""
    return uncompressed(path).suffix.lower()


def uncompressed(path: Path) -> Path:
    """A file's path without the ending of its compression."""
    return path.with_suffix("") if is_compressed(path) else path


def check_is_text(path: Path) -> Path:
    if ending(path) in _WORKBOOKS:
        raise InputError(f"{path} is a workbook. Save the sheet as 'CSV UTF-8'.")
    if ending(path) in _ARCHIVES:
        raise InputError(f"{path} is an archive. Unpack it, and give what it holds.")
    return path


@contextmanager
def open_text(path: str | Path) -> Iterator[IO[str]]:
    """A UTF-8 file, compressed or not, with its line endings as they are."""
    path = check_is_text(existing_file(path))
    opener = _OPENERS.get(path.suffix.lower(), open)
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        try:
            yield file
        except UnicodeDecodeError:
            raise not_utf8(path) from None
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{path} is damaged or truncated: {first_line(error)}") from error


def lines(path: str | Path) -> Iterator[str]:
    """The lines of a text file, with their endings."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise InputError(
                    f"{path}, line {number}: over the limit of {MAX_LINE:,} characters a line."
                )
            if number == 1 and "\0" in line:
                raise not_utf8(path)
            yield line


def start_of(path: Path) -> str:
    """Enough of a text file to tell its format."""
    with open_text(path) as file:
        return file.read(20_000).lstrip()


def check_size(path: Path, limit: int) -> Path:
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path} has {size:,} bytes; the limit for such a file is {limit:,}.")
    return path


def check_length(path: Path, limit: float) -> Path:
    """Refuse a text file of over `limit` characters, unpacked, before anything parses it."""
    if limit < math.inf and (is_compressed(path) or existing_file(path).stat().st_size > limit):
        with open_text(path) as file:
            lengths = accumulate(map(len, iter(lambda: file.read(1 << 22), "")))
            if any(length > limit for length in lengths):
                raise InputError(f"{path} is past the limit for such a file, {limit:,} characters.")
    return path


def file_named(folder: Path, stems: Sequence[str], endings: Sequence[str]) -> Path | None:
    """The file named by one of `stems` and `endings`, compressed or not. Two are an error."""
    names = {stem + suffix for stem in stems for suffix in endings}
    files = sorted(file for file in folder.glob("*") if uncompressed(file).name.lower() in names)
    if len(files) > 1:
        raise InputError(
            f"{folder} has both {files[0].name} and {files[1].name}, and either could be meant. "
            "Move one away."
        )
    return files[0] if files else None


def check_writable(path: str | Path, *inputs: str | Path | None) -> None:
    """Raise before long work, not after it, if its result could not or must not go to `path`."""
    input_files = [name for name in inputs if name and Path(name).is_file()]
    if Path(path).exists() and any(map(Path(path).samefile, input_files)):
        raise InputError(f"The output, {path}, is the input file. Give another name.")
    if Path(path).is_char_device() or Path(path).is_fifo():
        return
    parent = next(folder for folder in Path(path).resolve().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a folder that you can write to.")


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a hidden file to write, which takes the place of `path` once the block succeeds."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if target.exists() and not target.is_file():
        yield Path(path)  # Such as /dev/null, which must not be replaced.
        return
    with writing(path), draft_in(target.parent, target.name) as draft:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        flush(draft)
        draft.replace(target)


@contextmanager
def draft_in(folder: Path, name: str) -> Iterator[Path]:
    """A hidden path for work in progress, which is removed afterwards.

    Drafts of the same name that killed runs left behind are removed first. A draft that another
    run is still writing is locked, and stays.
    """
    folder.mkdir(parents=True, exist_ok=True)
    prefix = f".{name[:100]}."
    for leftover in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 8}.partial*"):
        with suppress(OSError), _owning(leftover.with_suffix(".partial")):
            pass
    with _owning(folder / f"{prefix}{secrets.token_hex(4)}.partial") as draft:
        yield draft


@contextmanager
def _owning(draft: Path) -> Iterator[Path]:
    """Hold a draft's lock, and then remove both. Raises TimeoutError if another run holds it."""
    with locked(Path(f"{draft}-lock"), timeout=0):
        try:
            yield draft
        finally:
            remove(draft)


@contextmanager
def locked(path: Path, timeout: float = -1) -> Iterator[None]:
    """Hold a lock, and leave no file behind."""
    is_gone = False
    lock = FileLock(path)
    lock.acquire(timeout)
    try:
        yield
    finally:
        # Deleting it while it is held lets no one in between. Windows refuses that, but it also
        # refuses to delete it once the next holder has it, so there it is safe afterwards.
        with suppress(OSError):
            path.unlink()
            is_gone = True
        lock.release()
        if not is_gone:
            with suppress(OSError):
                path.unlink()


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Say what a failed write was for, and that nothing is lost."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        reason = os.strerror(error.errno)
        message = f"Could not write {path}: {reason}. What was there before is unchanged."
        raise OSError(error.errno, message) from error


def flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
