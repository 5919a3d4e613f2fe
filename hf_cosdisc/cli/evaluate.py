"""`cosdisc evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hf_cosdisc.cli import options as o
from hf_cosdisc.cli.output import print_json, print_table
from hf_cosdisc.errors import InputError


def evaluate(
    files: Annotated[
        list[Path],
        Argument(help="Each system's outputs, one text a line; or one table with them as columns."),
    ],
    references: Annotated[
        list[Path] | None,
        Option("--references", "-r", help="One reference a line. Repeat it for several files."),
    ] = None,
    system_column: Annotated[
        list[str] | None, Option(help="A table's column of outputs. May be repeated.")
    ] = None,
    reference_column: Annotated[
        list[str] | None, Option(help="A table's column of references. May be repeated.")
    ] = None,
    columns: o.Columns = None,
    rescale: Annotated[
        bool, Option("--rescale-with-baseline", help="Make unrelated texts score about 0.")
    ] = False,
    idf: Annotated[bool, Option("--idf", help="Weigh words by their surprisal.")] = False,
    layer: Annotated[int | None, Option(help="Another layer than the fit's.")] = None,
    model: o.Model = None,
    level: o.Level = None,
    method: o.Method = None,
    language: o.Language = None,
    frequencies: o.Frequencies = None,
    allow_mismatch: o.Insist = False,
    revision: o.Revision = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    trust_remote_code: o.Trust = False,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Score systems' outputs against references, and test each against the first."""
    from hf_cosdisc.data.outputs import from_line_files, from_table

    named = o.roles(columns)
    for role, names in ("system", system_column), ("reference", reference_column):
        if names:
            named.setdefault(role, []).extend(names)
    if references and not named:
        outputs = from_line_files(files, references)
    elif len(files) == 1 and not references:
        outputs = from_table(files[0], named)
    else:
        raise InputError("Give files of one text a line with --references FILE, or one table.")
    from hf_cosdisc.metric.options import in_our_names
    from hf_cosdisc.metric.systems import compared

    options = {
        "rescale_with_baseline": rescale,
        "idf": idf,
        "layer": layer,
        "model": model,
        "level": level,
        "method": method,
        "language": language,
        "frequencies": frequencies,
        "allow_mismatch": allow_mismatch,
        "model_revision": revision,
        "device": device,
        "dtype": dtype,
        "trust_remote_code": trust_remote_code,
    }
    found = compared(
        outputs.systems, outputs.references, seed, in_our_names(options), outputs.places.__getitem__
    )
    if json:
        print_json(found.to_dict() | {"left_out": outputs.left_out.to_dict()})
    else:
        print_table(found.rows())
        print("", *outputs.left_out.notes(), sep="\n")
        print(f"{len(outputs.references):,} rows, seed {seed}. Signature: {found.signature}")
