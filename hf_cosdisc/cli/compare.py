"""`cosdisc compare` and `cosdisc score`."""

import logging
import os
from collections import deque
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hf_cosdisc.cli.options import Columns, Json, ModelOptions, column_roles, model_options
from hf_cosdisc.cli.output import print_json, print_table, whole_output
from hf_cosdisc.errors import InputError, check_choice
from hf_cosdisc.io.files import check_writable

logger = logging.getLogger(__name__)

_TITLES = {"score": "score", "cosine": "undiscounted", "precision": "precision", "recall": "recall"}


@model_options()
def compare(
    options: ModelOptions,
    first: Annotated[str, Argument(help="A text. Mark its word as <t>word</t>, or give --word.")],
    second: Annotated[str, Argument(help="The text to compare it with.")],
    word: Annotated[str | None, Option("--word", "-w", help="The word, in both texts.")] = None,
    show_matches: Annotated[
        bool, Option("--explain", help="Show which words matched, at level tokens.")
    ] = False,
    figure: Annotated[
        Path | None, Option(help="Save those matches: .html, .png, .svg or .pdf.")
    ] = None,
    json: Json = False,
) -> None:
    """Compare a word in two contexts, or two texts."""
    from hf_cosdisc.fits.pipeline import result_columns
    from hf_cosdisc.inputs.targets import has_markers
    from hf_cosdisc.metric.explanation import explain

    needs_matches = show_matches or figure is not None
    if needs_matches and word is not None:
        raise InputError("--explain and --figure match whole texts, so they take no --word.")
    model = options.load(level=options.level or ("tokens" if needs_matches else None))
    if word is not None and not model.preprocessor.has_targets:
        raise InputError(f"--word needs a fit at level word; this one is at level {model.level}.")
    if word is None and model.preprocessor.has_targets and not has_markers(first + second):
        raise InputError(
            "Give the word to compare with --word, or mark it in each text as <t>word</t>. "
            "To compare whole texts, add --level sentence or --level tokens."
        )
    uses, problems = [], []
    sides = zip(("first", "second"), (first, second), model.fit.lexicon.side_languages, strict=True)
    for side, text, language in sides:
        try:
            uses.append(
                model.preprocessor.parse_item(text if word is None else (text, word), language)
            )
        except InputError as error:
            problems.append(f"In the {side} text: {error}")
    if problems:
        raise InputError("\n".join(problems))
    comparison = model.compare(uses[:1], uses[1:])
    result = {name: values[0] for name, values in result_columns(comparison).items()}
    if needs_matches:
        explanation = explain(model, first, second)
        if figure:
            explanation.save(figure)
    if json:
        matches = explanation.to_dict() if show_matches else {}
        print_json(matches | result | {"signature": model.signature})
        return
    if show_matches:
        print(explanation, end="\n\n")
    rows = [[title, f"{result[name]:.3f}"] for name, title in _TITLES.items() if name in result]
    if comparison.calibrations and comparison.calibrations.withheld:
        rows.append(["verdict", f"none. {comparison.calibrations.withheld[0]}"])
    elif comparison.calibrations:
        threshold = comparison.calibrations.threshold[0]
        odds = f"threshold {threshold:.3f}, probability of same {result['probability']:.2f}"
        rows.append(["verdict", f"{'same' if result['same'] else 'different'} meaning ({odds})"])
    for side, use, seen in zip("12", uses, (comparison.seen_a, comparison.seen_b), strict=True):
        rate = f"{1e6 * result[f'frequency{side}']:.4g} per million"
        note = "" if seen[0] else " (not all in the table)"
        rows.append([f"frequency {side}", f"{use.target or 'mean'}: {rate}{note}"])
    print_table([*rows, ["signature", model.signature]], header=False)


@model_options()
def score(
    options: ModelOptions,
    file: Annotated[Path, Argument(help="Pairs: CSV, TSV, JSON Lines or a published format.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv, .tsv, .json or .jsonl file.")
    ] = None,
    excel: Annotated[
        str | None, Option(help="Write CSV for an Excel whose decimal mark is: point or comma.")
    ] = None,
    columns: Columns = None,
    json: Json = False,
) -> None:
    """Score a file of pairs, keeping its own columns. Prints CSV by default."""
    # oneDNN keeps a kernel for every shape of batch, which over a long file adds 200 MB.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    from hf_cosdisc.data.pair_files import open_pairs
    from hf_cosdisc.io.tables import DECIMAL_MARKS, OUTPUT_FORMATS, write_rows

    pairs = open_pairs(file, column_roles(columns))
    ending = output.suffix.lower().removeprefix(".") if output else ""
    format_ = "json" if json else ending or "csv"
    check_choice("output format", format_, OUTPUT_FORMATS)
    check_choice("decimal mark", excel or "point", DECIMAL_MARKS)
    if output:
        check_writable(output, file, options.frequencies)
    # These load torch, so they come after the checks that can fail at once.
    from hf_cosdisc.cli.scoring import ScoredFile
    from hf_cosdisc.io.processes import join, rank_and_size
    from hf_cosdisc.model import CosDisc

    model = options.for_files(pairs).load(device=join(options.device))
    rank, size = rank_and_size()
    if size > 1:
        model = CosDisc(model.backbone.distributed(), model.fit)
    scored = ScoredFile(model, pairs, options.language)
    if rank:  # This process does its share of the forward passes, and the first one writes.
        deque(scored, maxlen=0)
        return
    with whole_output(output) as target:
        write_rows(target, scored.columns, scored, format_, excel)
    logger.info("%sSignature: %s", f"Wrote {output}. " if output else "", model.signature)
