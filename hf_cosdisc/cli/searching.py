"""`cosdisc index`, `similar` and `analogy`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hf_cosdisc.cli import options as o
from hf_cosdisc.cli.output import print_json, print_table
from hf_cosdisc.files import check_writable

Index = Annotated[Path, Argument(metavar="INDEX", help="What `cosdisc index` wrote.")]
IndexModel = Annotated[
    str | None, Option("--model", "-m", help="The index's fit, unless that is a shipped one.")
]
TopK = Annotated[int, Option("--top-k", "-k", min=1, help="How many words to show.")]
Keep = Annotated[bool, Option("--keep-query", help="Allow the query's own words as answers.")]


def index(
    output: Annotated[Path, Option("--output", "-o", help="The folder or file to write.")],
    model: o.Fitted = o.BERT,
    words: Annotated[Path | None, Option(help="A file with a word on each line.")] = None,
    size: Annotated[int, Option(min=1, help="Without --words: this many frequent words.")] = 20_000,
    corpus: o.Corpus = None,
    column: o.Column = None,
    max_contexts: Annotated[int, Option(min=1, help="The most uses to average a word.")] = 16,
    space: Annotated[
        str | None, Option(help="adapted, fit or plain. By default, the best.")
    ] = None,
    method: o.Method = None,
    language: o.Language = None,
    frequencies: o.Frequencies = None,
    seed: o.Seed = 0,
    revision: o.Revision = None,
    base_model: o.BaseModel = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    trust_remote_code: o.Trust = False,
    json: o.Json = False,
) -> None:
    """Build an index with one vector for each word."""
    given = dict(locals())
    from hf_cosdisc.data.corpora import open_corpus
    from hf_cosdisc.frequency.word_list import read_word_list
    from hf_cosdisc.search.index import WordIndex

    check_writable(output, words, frequencies, *corpus or ())
    listed, texts = words and read_word_list(words), corpus and open_corpus(corpus, column)
    built = WordIndex.build(
        o.load(given),
        listed,
        corpus=texts,
        size=size,
        max_contexts=max_contexts,
        space=space,
        seed=seed,
    )
    built.save(output)
    if json:
        print_json({"output": str(output), "words": len(built), "signature": built.signature})
    else:
        print(f"Indexed {len(built):,} words in {output}.")


def similar(
    path: Index,
    query: Annotated[str, Argument(help='A word, or a use such as "the river <t>bank</t>".')],
    top_k: TopK = 10,
    keep_query: Keep = False,
    model: IndexModel = None,
    method: o.Method = None,
    language: o.Language = None,
    frequencies: o.Frequencies = None,
    revision: o.Revision = None,
    base_model: o.BaseModel = None,
    trust_remote_code: o.Trust = False,
    json: o.Json = False,
) -> None:
    """Show the words nearest to a word, or to a use of it."""
    _show(_open(locals()).most_similar(query, top_k, exclude=not keep_query), json)


def analogy(
    path: Index,
    a: str,
    b: str,
    c: str,
    rule: Annotated[str, Option(help="3cosadd or 3cosmul.")] = "3cosadd",
    top_k: TopK = 10,
    keep_query: Keep = False,
    model: IndexModel = None,
    method: o.Method = None,
    language: o.Language = None,
    frequencies: o.Frequencies = None,
    revision: o.Revision = None,
    base_model: o.BaseModel = None,
    trust_remote_code: o.Trust = False,
    json: o.Json = False,
) -> None:
    """A is to B as C is to what?"""
    _show(_open(locals()).analogy(a, b, c, top_k, rule=rule, exclude=not keep_query), json)


def _open(given: dict[str, Any]) -> Any:
    from hf_cosdisc.search.index import WordIndex

    return WordIndex.load(given["path"], o.load(given) if given["model"] else None)


def _show(neighbours: list[tuple[str, float]], json: bool) -> None:
    if json:
        print_json([{"word": word, "score": score} for word, score in neighbours])
    else:
        print_table([[word, f"{score:.3f}"] for word, score in neighbours], header=False)
