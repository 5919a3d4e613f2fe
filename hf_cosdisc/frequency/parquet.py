"""Frequency tables as Parquet."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.io.columns import Roles
from hf_cosdisc.io.files import check_size

MAX_WORDS = 20_000_000
MAX_BYTES = 1_000_000_000

T = TypeVar("T")


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"


def write_parquet(path: Path, counts: Mapping[str, float], origin: Mapping[str, Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {"word": list(counts), "count": pa.array(counts.values(), pa.float64())}
    table = pa.table(columns, metadata={"cosdisc": json.dumps(origin)})
    pq.write_table(table, path, compression="zstd", write_page_checksum=True)


def read_parquet(
    path: Path, origin: type[T], roles: Roles
) -> tuple[Iterable[tuple[str, float]], T | None]:
    """The (word, count) entries, and the record that a saved table has."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
    from pydantic import TypeAdapter

    too_large = InputError(f"{path} is over the limit of {MAX_WORDS:,} words or 1 GB unpacked.")
    check_size(path, MAX_BYTES)
    try:
        about = pq.read_metadata(path)
        size = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        if about.num_rows > MAX_WORDS or size > MAX_BYTES:
            raise too_large
        assigned = roles.assign(about.schema.names, path)
        names = assigned["word"] + assigned["count"]
        # A word that is stored once may fill many rows, so it is measured before it is repeated.
        with pq.ParquetFile(
            path, read_dictionary=names[:1], page_checksum_verification=True
        ) as file:
            table = file.read(names).rename_columns(["word", "count"])
        packed = [part for part in table["word"].chunks if isinstance(part, pa.DictionaryArray)]
        lengths = (pc.binary_length(part.dictionary).take(part.indices) for part in packed)
        if sum(chunk.sum().as_py() or 0 for chunk in lengths) > MAX_BYTES:
            raise too_large
        counts = table["count"].cast(pa.float64()).to_numpy()
        if table["word"].null_count or not ((counts >= 0) & (counts < math.inf)).all():
            raise ValueError("it has a missing word, or a count that is missing or negative")
        record = (about.metadata or {}).get(b"cosdisc")
        entries = zip(table["word"].cast(pa.string()).to_pylist(), counts.tolist(), strict=True)
        return entries, record and TypeAdapter(origin).validate_json(record)
    except InputError:
        raise
    except (ValueError, OSError, pa.ArrowException) as error:
        raise InputError(
            f"The frequency table {path} is damaged or truncated: {first_line(error)}"
        ) from error
