"""`cosdisc paper`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from hf_cosdisc.cli.options import Json, ModelOptions, model_options
from hf_cosdisc.cli.output import print_json, terminal_width
from hf_cosdisc.io.files import check_writable


@model_options(only="frequencies device")
def paper(
    options: ModelOptions,
    output: Annotated[
        Path, Option("--output", "-o", help="The folder for the report, figures and CSV files.")
    ],
    wic: Annotated[
        str | None, Option(help="A folder with WiC's train and dev files. By default, the Hub's.")
    ] = None,
    figure_format: Literal["pdf", "svg", "png"] = "pdf",
    cache: Annotated[bool, Option(help="Keep hidden states on disk for the next run.")] = True,
    json: Json = False,
) -> None:
    """Reproduce the paper's table and five figures, with BERT on WiC."""
    for name in "report.html", "table.csv", "pairs.csv", "words.csv":
        check_writable(output / name, options.frequencies)
    from hf_cosdisc.auditing.paper import MODEL, reproduce
    from hf_cosdisc.data.pairs import WIC, find_pairs, labelled_pairs

    train = find_pairs(wic or WIC, "train")
    dev = labelled_pairs(wic or WIC, targets=True, split="validation")
    report = reproduce(options.load(model=MODEL, method="paper"), train, dev, cache)
    report.save(output / "report.html")
    report.save_figures(output, figure_format)
    if json:
        print_json(report.to_dict())
    else:
        print(report.as_text(terminal_width()), f"Saved in {output}.", sep="\n\n")
