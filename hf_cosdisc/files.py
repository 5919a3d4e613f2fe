"""Reading users' text files, and writing files that are either whole or absent."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_cosdisc.errors import InputError

MAX_LINE = 4_000_000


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


def lines(path: str | Path) -> Iterator[str]:
    """The lines of a UTF-8 file, with their endings."""
    try:
        with existing_file(path).open(encoding="utf-8-sig", newline="") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise InputError(
                        f"{path}, line {number}: over the limit of {MAX_LINE:,} characters a line."
                    )
                if number == 1 and "\0" in line:
                    raise not_utf8(path)
                yield line
    except UnicodeDecodeError:
        raise not_utf8(path) from None


def check_size(path: Path, limit: int) -> Path:
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path} has {size:,} bytes; the limit for such a file is {limit:,}.")
    return path


def check_writable(path: str | Path, *inputs: str | Path | None) -> None:
    """Raise before long work, not after it, if its result could not or must not go to `path`."""
    if any(
        own and Path(own).is_file() and Path(path).exists() and Path(path).samefile(own)
        for own in inputs
    ):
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
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        with writing(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.touch()
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            flush(draft)
            draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()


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
