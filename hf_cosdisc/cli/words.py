"""`cosdisc senses`, `change`, `bias`, `index`, `similar` and `analogy`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from hf_cosdisc.cli.options import (
    Column,
    Corpus,
    Json,
    ModelOptions,
    Seed,
    column_roles,
    model_options,
)
from hf_cosdisc.cli.output import print_json, print_table, terminal_width
from hf_cosdisc.errors import InputError, check_rows
from hf_cosdisc.io.files import check_writable

if TYPE_CHECKING:
    from hf_cosdisc.words.change import ChangeRanking
    from hf_cosdisc.words.index import WordIndex


UseColumns = Annotated[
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
BinWidth = Annotated[
    str | None,
    Option(help="Bin a table's column date or year: a number of years, or such as 6m or 7d."),
]
Outputs = Annotated[
    list[Path] | None,
    Option(
        "--output",
        "-o",
        "--figure",
        help="A figure as .pdf, .svg or .png, or a row for each use as .csv. May be repeated.",
    ),
]
WordsFile = Annotated[Path | None, Option(help="A file with a word on each line.")]
IndexPath = Annotated[Path, Argument(metavar="INDEX", help="What `cosdisc index` wrote.")]
IndexModel = Annotated[
    str | None, Option("--model", "-m", help="The index's fit, unless its model is on the Hub.")
]
TopK = Annotated[int, Option("--top-k", "-k", min=1, help="How many words to show.")]
KeepQuery = Annotated[bool, Option("--keep-query", help="Allow the query's own words as answers.")]

word_model_options = model_options(without="level prompt prompt_name")
query_model_options = model_options(
    only="method language frequencies revision base_model trust_remote_code"
)


@word_model_options
def senses(
    options: ModelOptions,
    word: Annotated[str, Argument(help="The word, which is found in any inflected form.")],
    corpora: Annotated[
        list[str],
        Argument(metavar="CORPUS...", help="A corpus, or one for each period; or a table."),
    ],
    output: Outputs = None,
    bin_width: BinWidth = None,
    uses: Annotated[int, Option(min=1, help="The most uses to sample from each period.")] = 200,
    threshold: Annotated[float | None, Option(help="By default, the fit's own.")] = None,
    forms: Forms = None,
    column: Column = None,
    columns: UseColumns = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Group a word's uses into senses. Show their shares and typical examples."""
    from hf_cosdisc.words.periods import Sampling
    from hf_cosdisc.words.senses import senses_by_period

    _check_files(corpora, output, bin_width, options.frequencies)
    listed_forms, roles = _parse_forms(forms), column_roles(columns, column)
    model = options.load(level="word")
    sampling = Sampling(model.preprocessor, [word], uses, seed, listed_forms, roles, bin_width)
    sample, periods = sampling.one_word(word, corpora)
    order = list(dict.fromkeys(periods or ()))
    result = senses_by_period(model, sample, periods, order, threshold=threshold)
    result = replace(result, left_out=sampling.left_out)
    for path in output or ():
        result.save(path)
    if json:
        print_json(result.to_dict() | {"uses": [use.marked for use in sample], "periods": periods})
    else:
        print_table(result.rows())
        print("", *result.left_out.notes(), f"Signature: {result.signature}", sep="\n")


@word_model_options
def change(
    options: ModelOptions,
    sources: Annotated[
        list[str],
        Argument(
            metavar="PERIOD... | TABLE",
            help="A corpus for each period, earliest first; or tables with periods or dates.",
        ),
    ],
    word: Annotated[
        list[str] | None, Option("--word", "-w", help="A word to rank. May be repeated.")
    ] = None,
    words: WordsFile = None,
    output: Outputs = None,
    bin_width: BinWidth = None,
    measure: Annotated[
        Literal["divergence", "pairwise", "prototype", "contrast", "senses"] | None,
        Option(help="By default divergence, or prototype for a fit with no threshold."),
    ] = None,
    uses: Annotated[int, Option(help="The most uses to sample from each period.")] = 50,
    forms: Forms = None,
    column: Column = None,
    columns: UseColumns = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Rank words by change of meaning between periods. Find when each shifted."""
    from hf_cosdisc.frequency.files import read_word_list
    from hf_cosdisc.words.change import rank_change

    wanted = [*(word or ()), *(read_word_list(words) if words else ())] or None
    _check_files(sources, output, bin_width, words, options.frequencies)
    listed_forms, roles = _parse_forms(forms), column_roles(columns, column)
    ranking = rank_change(
        options.load(level="word"),
        words=wanted,
        periods=sources,
        bin_width=bin_width,
        measure=measure,
        uses=uses,
        seed=seed,
        forms=listed_forms,
        columns=roles,
    )
    if json:
        print_json(ranking.to_dict())
    else:
        _print_ranking(ranking)
    for path in output or ():
        ranking.save(path)


def _print_ranking(ranking: "ChangeRanking") -> None:
    print_table(ranking.rows())
    if len(ranking.periods) > 2:
        print()
        print_table(ranking.trajectory_rows())
    print(f"\nMeasure: {ranking.measure}. Periods: {', '.join(ranking.periods)}.")
    if (ranked := len(ranking.changes)) > 1:
        print(f"p is corrected for testing {ranked} words.")
    # With four words or fewer, even a perfect correlation is likely by chance.
    if ranked > 4 and not math.isnan(correlation := ranking.frequency_correlation):
        print(f"Stability of meaning against word frequency: Spearman {correlation:.2f}.")
    print(*ranking.left_out.notes(), f"Signature: {ranking.signature}", sep="\n")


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
    """Test for bias (WEAT), allowing for frequency. Is X closer than Y to A, as against B?"""
    from hf_cosdisc.data.corpora import open_corpus
    from hf_cosdisc.frequency.files import read_word_list
    from hf_cosdisc.words.association import around_slot, association_test, output_format

    if template and corpus:
        raise InputError("Give --template or --corpus, not both.")
    check_rows(around_slot, template or (), "template {}".format)
    for path in output or ():
        output_format(path)
        check_writable(path, *lists, options.frequencies, *corpus or ())
    x, y, a, b = map(read_word_list, lists)
    contexts = open_corpus(corpus, column_roles(None, column)) if corpus else template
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


@word_model_options
def index(
    options: ModelOptions,
    output: Annotated[Path, Option("--output", "-o", help="The folder or file to write.")],
    words: WordsFile = None,
    size: Annotated[int, Option(min=1, help="Without --words: this many frequent words.")] = 20_000,
    corpus: Corpus = None,
    column: Column = None,
    columns: Annotated[list[str] | None, Option(help="The same, as text=COLUMN.")] = None,
    max_contexts: Annotated[int, Option(min=1, help="The most uses to average a word.")] = 16,
    space: Annotated[
        Literal["adapted", "fit", "plain"] | None, Option(help="By default, the best.")
    ] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Build an index with one vector for each word."""
    from hf_cosdisc.data.corpora import open_corpus
    from hf_cosdisc.frequency.files import read_word_list
    from hf_cosdisc.words.index import WordIndex

    check_writable(output, words, options.frequencies, *corpus or ())
    wanted = read_word_list(words) if words else None
    texts = open_corpus(corpus, column_roles(columns, column)) if corpus else None
    model = options.load()
    built = WordIndex.build(
        model, wanted, corpus=texts, size=size, max_contexts=max_contexts, space=space, seed=seed
    )
    built.save(output)
    if json:
        summary = {"output": str(output), "words": len(built), "left_out": built.left_out.to_dict()}
        print_json(summary | {"signature": built.signature})
    else:
        print(f"Indexed {len(built):,} words in {output}.", *built.left_out.notes(), sep="\n")


@query_model_options
def similar(
    options: ModelOptions,
    path: IndexPath,
    query: Annotated[str, Argument(help='A word, or a use such as "the river <t>bank</t>".')],
    top_k: TopK = 10,
    keep_query: KeepQuery = False,
    model: IndexModel = None,
    json: Json = False,
) -> None:
    """Show the words nearest to a word, or to a use of it."""
    opened = _open_index(path, model, options)
    _print_neighbours(opened.most_similar(query, top_k, exclude=not keep_query), json)


@query_model_options
def analogy(
    options: ModelOptions,
    path: IndexPath,
    a: str,
    b: str,
    c: str,
    rule: Annotated[Literal["3cosadd", "3cosmul"], Option(case_sensitive=False)] = "3cosadd",
    top_k: TopK = 10,
    keep_query: KeepQuery = False,
    model: IndexModel = None,
    json: Json = False,
) -> None:
    """A is to B as C is to what?"""
    opened = _open_index(path, model, options)
    _print_neighbours(opened.analogy(a, b, c, top_k, rule=rule, exclude=not keep_query), json)


def _check_files(
    sources: list[str], outputs: list[Path] | None, bin_width: str | None, *inputs: Any
) -> None:
    """Report a mistake before a model loads."""
    from hf_cosdisc.data.corpora import open_period
    from hf_cosdisc.words.dates import Bins
    from hf_cosdisc.words.senses import output_format

    Bins(bin_width)
    for path in outputs or ():
        output_format(path)
        check_writable(path, *sources, *inputs)
    for source in sources:
        if not Path(source).exists():
            open_period(source, None)


def _parse_forms(options: list[str] | None) -> dict[str, list[str]]:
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


def _open_index(path: Path, model: str | None, options: ModelOptions) -> "WordIndex":
    """The index with the fit that `model` names, or else with the one that it was built with."""
    from hf_cosdisc.words.index import WordIndex

    if model is not None:
        return WordIndex.load(path, options.load(model=model))
    if options.keywords():
        raise InputError("The options for loading a model need --model. The index has its own.")
    return WordIndex.load(path)


def _print_neighbours(neighbours: list[tuple[str, float]], json: bool) -> None:
    if json:
        print_json([{"word": word, "score": score} for word, score in neighbours])
    else:
        print_table([[word, f"{score:.3f}"] for word, score in neighbours], header=False)
