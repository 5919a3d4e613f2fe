"""`cosdisc compare` and `cosdisc score`."""

import logging
import os
from collections import deque
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hf_cosdisc.cli import options as o
from hf_cosdisc.cli.output import print_json, print_table, whole_output
from hf_cosdisc.errors import InputError, RowErrors, check_choice, check_rows
from hf_cosdisc.files import check_writable
from hf_cosdisc.frequency.words import side_languages

logger = logging.getLogger(__name__)


def compare(
    first: Annotated[str, Argument(help="A text. Mark its word as <t>word</t>, or give --word.")],
    second: Annotated[str, Argument(help="The text to compare it with.")],
    word: Annotated[str | None, Option("--word", "-w", help="The word, in both texts.")] = None,
    model: o.Fitted = o.BERT,
    level: o.Level = None,
    method: o.Method = None,
    language: o.Language = None,
    frequencies: o.Frequencies = None,
    revision: o.Revision = None,
    base_model: o.BaseModel = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    trust_remote_code: o.Trust = False,
    json: o.Json = False,
) -> None:
    """Compare a word in two contexts, or two texts."""
    loaded = o.load(locals())
    from hf_cosdisc.pipeline.comparison import result_columns

    if word is not None and not loaded.pipeline.has_targets:
        raise InputError(f"--word needs a fit at level word; this one is at level {loaded.level}.")
    try:
        items = [text if word is None else (text, word) for text in (first, second)]
        parsed = loaded.pipeline.parse_item
        sides = zip(items, side_languages(language), strict=True)
        uses = check_rows(lambda s: parsed(s[0], s[1] or loaded.frequencies.language), sides)
    except RowErrors as error:
        names = {"row 0": "the first text", "row 1": "the second text"}
        raise InputError(
            "\n".join(f"In {names[at]}: {what}" for at, what in error.problems)
        ) from None
    found = loaded.compare(uses[:1], uses[1:])
    result = {name: values[0] for name, values in result_columns(found).items()}
    if json:
        print_json(result | {"signature": loaded.signature})
        return
    names = {
        "score": "score",
        "cosine": "undiscounted",
        "precision": "precision",
        "recall": "recall",
    }
    rows = [[title, f"{result[name]:.3f}"] for name, title in names.items() if name in result]
    if "same" in result:
        odds = f"threshold {loaded.threshold:.3f}, probability of same {result['probability']:.2f}"
        rows.append(["verdict", f"{'same' if result['same'] else 'different'} meaning ({odds})"])
    for n, use, seen in zip("12", uses, (found.seen_a[0], found.seen_b[0]), strict=True):
        rate = f"{1e6 * result[f'frequency{n}']:.4g} per million"
        note = "" if seen else " (not all in the table)"
        rows.append([f"frequency {n}", f"{use.target or 'mean'}: {rate}{note}"])
    print_table([*rows, ["signature", loaded.signature]], header=False)


def score(
    file: Annotated[Path, Argument(help="Pairs: CSV, TSV, JSON Lines or a published format.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv, .tsv, .json or .jsonl file.")
    ] = None,
    excel: Annotated[
        str | None, Option(help="Write CSV for an Excel whose decimal mark is: point or comma.")
    ] = None,
    columns: o.Columns = None,
    model: o.Fitted = o.BERT,
    level: o.Level = None,
    method: o.Method = None,
    language: o.Language = None,
    frequencies: o.Frequencies = None,
    revision: o.Revision = None,
    base_model: o.BaseModel = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    trust_remote_code: o.Trust = False,
    json: o.Json = False,
) -> None:
    """Score a file of pairs, keeping its own columns. Prints CSV by default."""
    given = dict(locals())
    # oneDNN keeps a kernel for every shape of batch, which over a long file adds 200 MB.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    from hf_cosdisc.data.pair_file import open_pairs
    from hf_cosdisc.data.writing import DECIMAL_MARKS, FORMATS, write_rows

    pairs = open_pairs(file, o.named(columns))
    format_ = "json" if json else (output and output.suffix.lower()[1:]) or "csv"
    check_choice("output format", format_, FORMATS)
    check_choice("decimal mark", excel or "point", DECIMAL_MARKS)
    if output:
        check_writable(output, file, frequencies)
    from hf_cosdisc.processes import join, rank_and_size
    from hf_cosdisc.scoring import ScoredFile

    loaded = o.load(given | {"device": join(device)})
    rank, size = rank_and_size()
    scored = ScoredFile(loaded.shared() if size > 1 else loaded, pairs, language)
    if rank:
        deque(scored, maxlen=0)
        return
    with whole_output(output) as target:
        write_rows(target, scored.columns, scored, format_, excel)
    logger.info("%sSignature: %s", f"Wrote {output}. " if output else "", loaded.signature)
