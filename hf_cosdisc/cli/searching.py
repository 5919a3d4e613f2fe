"""`cosdisc index`, `similar` and `analogy`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from hf_cosdisc.cli import options as o
from hf_cosdisc.cli.output import print_json, print_table
from hf_cosdisc.errors import InputError
from hf_cosdisc.io.files import check_writable

if TYPE_CHECKING:
    from hf_cosdisc import WordIndex

Index = Annotated[Path, Argument(metavar="INDEX", help="What `cosdisc index` wrote.")]
IndexModel = Annotated[
    str | None, Option("--model", "-m", help="The index's fit, unless its model is on the Hub.")
]
TopK = Annotated[int, Option("--top-k", "-k", min=1, help="How many words to show.")]
Keep = Annotated[bool, Option("--keep-query", help="Allow the query's own words as answers.")]


def index(
    output: Annotated[Path, Option("--output", "-o", help="The folder or file to write.")],
    model: o.Model = None,
    words: Annotated[Path | None, Option(help="A file with a word on each line.")] = None,
    size: Annotated[int, Option(min=1, help="Without --words: this many frequent words.")] = 20_000,
    corpus: o.Corpus = None,
    column: o.Column = None,
    columns: Annotated[list[str] | None, Option(help="The same, as text=COLUMN.")] = None,
    max_contexts: Annotated[int, Option(min=1, help="The most uses to average a word.")] = 16,
    space: Annotated[
        Literal["adapted", "fit", "plain"] | None, Option(help="By default, the best.")
    ] = None,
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
    """Build an index with one vector for each word."""
    from hf_cosdisc.data.corpora import open_corpus
    from hf_cosdisc.frequency.word_list import read_word_list
    from hf_cosdisc.model import CosDisc
    from hf_cosdisc.words.index import WordIndex

    check_writable(output, words, frequencies, *corpus or ())
    listed = words and read_word_list(words)
    texts = corpus and open_corpus(corpus, o.roles(columns, column))
    loaded = CosDisc.from_pretrained(
        model,
        method=method,
        frequencies=frequencies,
        language=language,
        base_model=base_model,
        revision=revision,
        device=device,
        allow_mismatch=allow_mismatch,
        dtype=dtype,
        trust_remote_code=trust_remote_code,
    )
    built = WordIndex.build(
        loaded,
        listed,
        corpus=texts,
        size=size,
        max_contexts=max_contexts,
        space=space,
        seed=seed,
    )
    built.save(output)
    if json:
        print_json(
            {
                "output": str(output),
                "words": len(built),
                "left_out": built.left_out.to_dict(),
                "signature": built.signature,
            }
        )
    else:
        print(f"Indexed {len(built):,} words in {output}.", *built.left_out.notes(), sep="\n")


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
    opened = _open(
        path,
        model,
        method=method,
        frequencies=frequencies,
        language=language,
        base_model=base_model,
        revision=revision,
        trust_remote_code=trust_remote_code,
    )
    _show(opened.most_similar(query, top_k, exclude=not keep_query), json)


def analogy(
    path: Index,
    a: str,
    b: str,
    c: str,
    rule: Annotated[Literal["3cosadd", "3cosmul"], Option(case_sensitive=False)] = "3cosadd",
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
    opened = _open(
        path,
        model,
        method=method,
        frequencies=frequencies,
        language=language,
        base_model=base_model,
        revision=revision,
        trust_remote_code=trust_remote_code,
    )
    _show(opened.analogy(a, b, c, top_k, rule=rule, exclude=not keep_query), json)


def _open(path: Path, model: str | None, **loading: Any) -> "WordIndex":
    """The index, on the named model or else its own. `loading` is for `from_pretrained`."""
    from hf_cosdisc import CosDisc, WordIndex

    if model is None and any(loading.values()):
        raise InputError("The options for loading a model need --model. The index has its own.")
    loaded = None if model is None else CosDisc.from_pretrained(model, **loading)
    return WordIndex.load(path, loaded)


def _show(neighbours: list[tuple[str, float]], json: bool) -> None:
    if json:
        print_json([{"word": word, "score": score} for word, score in neighbours])
    else:
        print_table([[word, f"{score:.3f}"] for word, score in neighbours], header=False)
