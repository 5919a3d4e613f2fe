"""`cosdisc senses` and `cosdisc change`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from hf_cosdisc.cli import options as o
from hf_cosdisc.cli.output import print_json, print_table
from hf_cosdisc.errors import InputError
from hf_cosdisc.io.files import check_writable

Columns = Annotated[
    list[str] | None,
    Option(help="Which columns to read, as in word=target,text=example,period=year."),
]
Forms = Annotated[
    list[str] | None,
    Option(
        help="A word's forms to count in a corpus, as in leave=leaves,left. May be repeated. "
        "By default, those that are not also other words."
    ),
]


def senses(
    word: Annotated[str, Argument(help="The word, which is found in any inflected form.")],
    corpora: Annotated[
        list[str],
        Argument(metavar="CORPUS...", help="A corpus, or one for each period; or a file of uses."),
    ],
    figure: Annotated[Path | None, Option(help="Draw the senses: .png, .svg or .pdf.")] = None,
    uses: Annotated[int, Option(min=1, help="The most uses to sample from each period.")] = 200,
    threshold: Annotated[float | None, Option(help="By default, the fit's own.")] = None,
    forms: Forms = None,
    column: o.Column = None,
    columns: Columns = None,
    model: o.Model = None,
    method: o.Method = None,
    language: o.Language = None,
    frequencies: o.Frequencies = None,
    seed: o.Seed = 0,
    allow_mismatch: o.Insist = False,
    revision: o.Revision = None,
    base_model: o.BaseModel = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    trust_remote_code: o.Trust = False,
    json: o.Json = False,
) -> None:
    """Group a word's uses into senses, with their shares and typical examples."""
    from hf_cosdisc.auditing.drawing import figure_format
    from hf_cosdisc.data.corpora import open_period
    from hf_cosdisc.model import CosDisc
    from hf_cosdisc.words.periods import Sampling
    from hf_cosdisc.words.senses import senses_by_period

    if figure:
        figure_format(figure)
        check_writable(figure, *corpora)
    listed_forms = _forms(forms)
    sources = {name: open_period(name, o.roles(columns, column)) for name in corpora}
    loaded = CosDisc.from_pretrained(
        model,
        level="word",
        method=method,
        language=language,
        frequencies=frequencies,
        allow_mismatch=allow_mismatch,
        revision=revision,
        base_model=base_model,
        device=device,
        dtype=dtype,
        trust_remote_code=trust_remote_code,
    )
    sampling = Sampling(loaded.batcher, [word], uses, seed, listed_forms)
    found, periods = sampling.of_word(word, sources)
    order = list(dict.fromkeys(periods or ()))
    result = senses_by_period(loaded, found, periods, order, threshold=threshold)
    result = replace(result, left_out=sampling.left_out)
    if figure:
        result.save(figure)
    if json:
        print_json(result.to_dict() | {"uses": [use.marked for use in found], "periods": periods})
    else:
        print_table(result.rows())
        print("", *result.left_out.notes(), f"Signature: {result.signature}", sep="\n")


def change(
    sources: Annotated[
        list[str],
        Argument(
            metavar="BEFORE AFTER | USES...",
            help="Two corpora; or files of uses with their periods, or a folder of them.",
        ),
    ],
    word: Annotated[
        list[str] | None, Option("--word", "-w", help="A word to rank. May be repeated.")
    ] = None,
    words: Annotated[Path | None, Option(help="A file with a word on each line.")] = None,
    measure: Annotated[
        Literal["pairwise", "prototype", "contrast", "senses"],
        Option(help="How change is measured."),
    ] = "pairwise",
    uses: Annotated[int, Option(help="The most uses to sample from each period.")] = 50,
    forms: Forms = None,
    column: o.Column = None,
    columns: Columns = None,
    model: o.Model = None,
    method: o.Method = None,
    language: o.Language = None,
    frequencies: o.Frequencies = None,
    seed: o.Seed = 0,
    allow_mismatch: o.Insist = False,
    revision: o.Revision = None,
    base_model: o.BaseModel = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    trust_remote_code: o.Trust = False,
    json: o.Json = False,
) -> None:
    """Rank words by how much their meaning differs between two periods."""
    from hf_cosdisc.data.corpora import open_periods
    from hf_cosdisc.frequency.word_list import read_word_list
    from hf_cosdisc.model import CosDisc
    from hf_cosdisc.words.change import rank_change

    wanted = [*(word or ()), *(read_word_list(words) if words else ())] or None
    listed_forms = _forms(forms)
    before, after = open_periods(sources, o.roles(columns, column))
    loaded = CosDisc.from_pretrained(
        model,
        level="word",
        method=method,
        language=language,
        frequencies=frequencies,
        allow_mismatch=allow_mismatch,
        revision=revision,
        base_model=base_model,
        device=device,
        dtype=dtype,
        trust_remote_code=trust_remote_code,
    )
    found = rank_change(
        loaded, before, after, wanted, measure=measure, uses=uses, seed=seed, forms=listed_forms
    )
    if json:
        print_json(found.to_dict())
        return
    print_table(found.rows())
    print(f"\nMeasure: {measure}. p is corrected for the number of words, {len(found.changes)}.")
    if not math.isnan(correlation := found.frequency_correlation):
        print(f"The periods' similarity has Spearman {correlation:.2f} with frequency.")
    print(*found.left_out.notes(), f"Signature: {found.signature}", sep="\n")


def _forms(options: list[str] | None) -> dict[str, list[str]]:
    """The forms that --forms lists for each word."""
    forms: dict[str, list[str]] = {}
    for option in options or ():
        word, equals, listed = option.partition("=")
        if not equals:
            raise InputError(
                f"--forms takes WORD=FORM,FORM, as in leave=leaves,left, not {option!r}."
            )
        forms.setdefault(word.strip(), []).extend(map(str.strip, listed.split(",")))
    return forms
