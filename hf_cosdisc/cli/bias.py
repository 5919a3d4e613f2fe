"""`cosdisc bias`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hf_cosdisc.cli.options import Column, Corpus, Json, ModelOptions, Seed, model_options
from hf_cosdisc.cli.output import print_json, terminal_width
from hf_cosdisc.errors import InputError, check_rows
from hf_cosdisc.io.files import check_writable


@model_options()
def bias(
    options: ModelOptions,
    lists: Annotated[
        tuple[Path, Path, Path, Path],
        Argument(metavar="X Y A B", help="Two files of targets, two of attributes: a word a line."),
    ],
    template: Annotated[
        list[str] | None, Option(help='A context, such as "This is {}." May be repeated.')
    ] = None,
    corpus: Corpus = None,
    column: Column = None,
    uses: Annotated[int, Option(min=1, help="The most uses of a word to draw from it.")] = 50,
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", "--figure", help="A .csv, .json, .html, .pdf, .svg or .png file."),
    ] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Test whether X is closer than Y to A, as against B (WEAT), allowing for word frequency."""
    from hf_cosdisc.data.corpora import open_corpus
    from hf_cosdisc.frequency.files import read_word_list
    from hf_cosdisc.words.association import around_slot, association_test
    from hf_cosdisc.words.association_report import output_format

    if template and corpus:
        raise InputError("Give --template or --corpus, not both.")
    check_rows(around_slot, template or (), "template {}".format)
    for path in output or ():
        output_format(path)
        check_writable(path, *lists, options.frequencies, *corpus or ())
    x, y, a, b = map(read_word_list, lists)
    contexts = open_corpus(corpus, {"text": column} if column else None) if corpus else template
    stems = [path.stem for path in lists]
    names = stems if len(set(stems)) == 4 else list("XYAB")
    test = association_test(
        options.load(), x, y, a, b, contexts=contexts, uses=uses, names=names, seed=seed
    )
    for path in output or ():
        test.save(path)
    if json:
        print_json(test.to_dict())
    else:
        print(test.as_text(terminal_width()))
