"""`cosdisc compare` and `cosdisc score`."""

import logging
import os
from collections import deque
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hf_cosdisc.cli.options import Columns, Json, ModelOptions, column_roles, model_options
from hf_cosdisc.cli.output import print_json, print_table, whole_output
from hf_cosdisc.errors import InputError, RowErrors, check_choice, check_rows
from hf_cosdisc.io.files import check_writable

logger = logging.getLogger(__name__)


@model_options()
def compare(
    options: ModelOptions,
    first: Annotated[str, Argument(help="A text. Mark its word as <t>word</t>, or give --word.")],
    second: Annotated[str, Argument(help="The text to compare it with.")],
    word: Annotated[str | None, Option("--word", "-w", help="The word, in both texts.")] = None,
    matches: Annotated[
        bool, Option("--explain", help="Show which words matched, at level tokens.")
    ] = False,
    figure: Annotated[Path | None, Option(help="Draw those matches: .png, .svg or .pdf.")] = None,
    json: Json = False,
) -> None:
    """Compare a word in two contexts, or two texts."""
    from hf_cosdisc.fits.pipeline import result_columns
    from hf_cosdisc.metric.explanation import explain

    loaded = options.load(level=options.level or ("tokens" if matches or figure else None))
    if word is not None and not loaded.preprocessor.has_targets:
        raise InputError(f"--word needs a fit at level word; this one is at level {loaded.level}.")
    items = [text if word is None else (text, word) for text in (first, second)]
    sides = zip(items, loaded.fit.lexicon.side_languages, strict=True)
    names = ["In the first text", "In the second text"]
    try:
        uses = check_rows(lambda s: loaded.preprocessor.parse_item(*s), sides, names.__getitem__)
    except RowErrors as error:
        raise InputError("\n".join(map(": ".join, error.problems))) from None
    found = loaded.compare(uses[:1], uses[1:])
    result = {name: values[0] for name, values in result_columns(found).items()}
    explanation = explain(loaded, first, second) if matches or figure else None
    if explanation and figure:
        explanation.save(figure)
    if json:
        words = explanation.to_dict() if explanation and matches else {}
        print_json(result | words | {"signature": loaded.signature})
        return
    if matches:
        print(explanation, end="\n\n")
    titles = {
        "score": "score",
        "cosine": "undiscounted",
        "precision": "precision",
        "recall": "recall",
    }
    rows = [[title, f"{result[name]:.3f}"] for name, title in titles.items() if name in result]
    if found.calibrations and found.calibrations.withheld:
        rows.append(["verdict", f"none. {found.calibrations.withheld[0]}"])
    elif "same" in result:
        odds = f"threshold {loaded.threshold:.3f}, probability of same {result['probability']:.2f}"
        rows.append(["verdict", f"{'same' if result['same'] else 'different'} meaning ({odds})"])
    for n, use, seen in zip("12", uses, (found.seen_a[0], found.seen_b[0]), strict=True):
        rate = f"{1e6 * result[f'frequency{n}']:.4g} per million"
        note = "" if seen else " (not all in the table)"
        rows.append([f"frequency {n}", f"{use.target or 'mean'}: {rate}{note}"])
    print_table([*rows, ["signature", loaded.signature]], header=False)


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
    from hf_cosdisc.io.writing import DECIMAL_MARKS, FORMATS, write_rows

    pairs = open_pairs(file, column_roles(columns))
    format_ = "json" if json else (output and output.suffix.lower()[1:]) or "csv"
    check_choice("output format", format_, FORMATS)
    check_choice("decimal mark", excel or "point", DECIMAL_MARKS)
    if output:
        check_writable(output, file, options.frequencies)
    from hf_cosdisc.cli.scoring import ScoredFile
    from hf_cosdisc.io.processes import join, rank_and_size
    from hf_cosdisc.model import CosDisc

    loaded = options.load(model=options.model_for(pairs), device=join(options.device))
    rank, size = rank_and_size()
    if size > 1:
        loaded = CosDisc(loaded.backbone.distributed(), loaded.fit)
    scored = ScoredFile(loaded, pairs, options.language)
    if rank:
        deque(scored, maxlen=0)
        return
    with whole_output(output) as target:
        write_rows(target, scored.columns, scored, format_, excel)
    logger.info("%sSignature: %s", f"Wrote {output}. " if output else "", loaded.signature)
