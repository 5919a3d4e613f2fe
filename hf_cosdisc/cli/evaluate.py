"""`cosdisc evaluate`: read systems' outputs, compare them, and print the report."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from hf_cosdisc.cli.options import Json, ModelOptions, Seed, column_roles, model_options
from hf_cosdisc.cli.output import print_json, terminal_width
from hf_cosdisc.errors import InputError


@model_options(without="prompt prompt_name base_model")
def evaluate(
    options: ModelOptions,
    files: Annotated[
        list[Path],
        Argument(
            help="Each system's outputs, one text a line, or one table with them as columns. "
            "The first system is the one to beat."
        ),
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
    columns: Annotated[
        list[str] | None, Option(help="Both at once, as in system=old,system=new,reference=gold.")
    ] = None,
    task: Annotated[
        Literal["similarity", "answers"],
        Option(help="With answers, score whether an output contains a short gold answer."),
    ] = "similarity",
    rescale: Annotated[
        bool, Option("--rescale-with-baseline", help="Make unrelated texts score about 0.")
    ] = False,
    idf: Annotated[bool, Option("--idf", help="Weigh words by their surprisal.")] = False,
    layer: Annotated[int | None, Option(help="Another layer than the fit's.")] = None,
    worst: Annotated[int, Option(min=0, help="How many of a system's worst rows to list.")] = 5,
    fail_on_regression: Annotated[
        bool,
        Option(
            "--fail-on-regression",
            help="Exit with status 1 if a system scores below the first, with p < 0.05.",
        ),
    ] = False,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Score outputs against references. Test each system against the first."""
    from hf_cosdisc.data.outputs import from_line_files, from_table
    from hf_cosdisc.metric.systems import MIN_ROWS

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
    if fail_on_regression and (len(outputs.systems) < 2 or len(outputs.references) < MIN_ROWS):
        raise InputError(
            "--fail-on-regression could never fail here. It needs the old system and then the "
            f"new one, with {MIN_ROWS} rows or more."
        )
    from hf_cosdisc.io.processes import join, rank_and_size
    from hf_cosdisc.metric.scorer import ScorerCache, parse_options
    from hf_cosdisc.metric.systems import compare_outputs
    from hf_cosdisc.model import CosDisc

    given = options.keywords() | {"model": options.model, "device": join(options.device)}
    given["model_revision"] = given.pop("revision", None)
    given |= {"task": task, "rescale_with_baseline": rescale, "idf": idf, "layer": layer}
    rank, processes = rank_and_size()
    if processes > 1:
        model = ScorerCache().get(parse_options(given)).model
        shared = CosDisc(model.backbone.distributed(), model.fit)
        given = {"model": shared, "task": task, "rescale_with_baseline": rescale}
    row_name = outputs.places.__getitem__
    comparison = compare_outputs(
        outputs.systems, outputs.references, parse_options(given), seed, worst, row_name
    )
    if rank:  # The first process reports.
        return
    if json:
        print_json(comparison.to_dict() | {"left_out": outputs.left_out.to_dict()})
    else:
        print(comparison.report(terminal_width()), *outputs.left_out.notes(), sep="\n")
    if fail_on_regression and comparison.regressions:
        for name in comparison.regressions:
            system = comparison[name]
            print(
                f"Regression: {name} scores below {next(iter(comparison))} "
                f"({system.difference:+.4f}, p = {system.p_value:.4f}).",
                file=sys.stderr,
            )
        raise Exit(1)
