"""`cosdisc evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hf_cosdisc.cli.options import Columns, Json, ModelOptions, Seed, column_roles, model_options
from hf_cosdisc.cli.output import print_json, print_table
from hf_cosdisc.errors import InputError


@model_options(without="prompt prompt_name base_model")
def evaluate(
    options: ModelOptions,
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
    columns: Columns = None,
    rescale: Annotated[
        bool, Option("--rescale-with-baseline", help="Make unrelated texts score about 0.")
    ] = False,
    idf: Annotated[bool, Option("--idf", help="Weigh words by their surprisal.")] = False,
    layer: Annotated[int | None, Option(help="Another layer than the fit's.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Score systems' outputs against references, and test each against the first."""
    from hf_cosdisc.data.outputs import from_line_files, from_table

    named = column_roles(columns)
    for role, names in ("system", system_column), ("reference", reference_column):
        if names:
            named.setdefault(role, []).extend(names)
    if references and not named:
        outputs = from_line_files(files, references)
    elif len(files) == 1 and not references:
        outputs = from_table(files[0], named)
    else:
        raise InputError("Give files of one text a line with --references FILE, or one table.")
    from hf_cosdisc.metric.options import parse_options
    from hf_cosdisc.metric.systems import compare_outputs

    given = options.keywords() | {"model": options.model}
    given["model_revision"] = given.pop("revision", None)
    given |= {"rescale_with_baseline": rescale, "idf": idf, "layer": layer}
    comparison = compare_outputs(
        outputs.systems, outputs.references, seed, parse_options(given), outputs.places.__getitem__
    )
    if json:
        print_json(comparison.to_dict() | {"left_out": outputs.left_out.to_dict()})
    else:
        print_table(comparison.rows())
        print("", *outputs.left_out.notes(), sep="\n")
        print(f"{len(outputs.references):,} rows, seed {seed}. Signature: {comparison.signature}")
