"""Finding the frequency table in a fit's folder, or in a repository on the Hub."""

from pathlib import Path

from hf_cosdisc.errors import InputError
from hf_cosdisc.io.hub import hub_errors, quiet_downloads

TABLE_FILE = "frequencies.parquet"
_PATTERNS = (TABLE_FILE, "frequencies-*.parquet", "cosdisc/*/frequencies-*.parquet")


def published_table(source: str | Path, language: str) -> Path:
    """The table for `language`, or else the only one there is."""
    root = Path(source) if Path(source).is_dir() else _downloaded(str(source))
    # A fit's tables are named after their checksums, so equal names are equal tables.
    files = {file.name: file for pattern in _PATTERNS for file in sorted(root.glob(pattern))}
    own = [name for name in files if name.startswith(f"frequencies-{language}-")] or list(files)
    if not own:
        raise InputError(f"{source} has no frequency table: no fit, and no {TABLE_FILE}.")
    if len(own) > 1:
        raise InputError(
            f"{source} has several frequency tables, {', '.join(own)}. Give the language, or one "
            "of the files."
        )
    return files[own[0]]


def _downloaded(repo_id: str) -> Path:
    from huggingface_hub import snapshot_download

    def download(kind: str) -> Path:
        with hub_errors(f"frequency table {repo_id}"), quiet_downloads():
            return Path(snapshot_download(repo_id, repo_type=kind, allow_patterns=list(_PATTERNS)))

    try:
        return download("model")
    except FileNotFoundError:
        return download("dataset")
