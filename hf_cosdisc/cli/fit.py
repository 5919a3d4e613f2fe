"""`cosdisc fit`, `count`, `push` and `audit`."""

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from hf_cosdisc.cli.options import (
    Column,
    Columns,
    Corpus,
    IncludeWeights,
    Json,
    Language,
    ModelOptions,
    Seed,
    column_roles,
    model_options,
)
from hf_cosdisc.cli.output import print_json, print_table, terminal_width
from hf_cosdisc.errors import InputError, LeftOut
from hf_cosdisc.io.files import check_writable

if TYPE_CHECKING:
    from hf_cosdisc.model import CosDisc

logger = logging.getLogger(__name__)


@model_options(without="base_model")
def fit(
    options: ModelOptions,
    output: Annotated[Path, Option("--output", "-o", help="The folder to save the fit in.")],
    start: Annotated[
        str | None,
        Option("--from", help="A fit or model to keep, with only its threshold fitted anew."),
    ] = None,
    train: Annotated[
        list[str] | None,
        Option(
            help="Labelled pairs, or for --method tuned also sense-tagged text; may be repeated. "
            "By default, WiC from the Hub (CC BY-NC)."
        ),
    ] = None,
    evaluate: Annotated[
        list[str] | None, Option("--eval", help="Labelled pairs to report on; may be repeated.")
    ] = None,
    columns: Columns = None,
    corpus: Corpus = None,
    column: Column = None,
    stop_words: Annotated[str | None, Option(help="nltk, sklearn, none, or a file.")] = None,
    weight: Annotated[list[float] | None, Option(help="One weight for each --train.")] = None,
    objective: Annotated[
        Literal["accuracy", "f1", "recall-weighted"], Option(help="For --method paper.")
    ] = "accuracy",
    token_type: Annotated[int, Option(min=0, help="The paper's notebooks use 1.")] = 0,
    epochs: Annotated[float | None, Option(help="For --method tuned; 2 by default.")] = None,
    bfloat16: Annotated[
        bool, Option("--tune-in-bfloat16", help="Quicker, where the hardware has it.")
    ] = False,
    seed: Seed = 0,
    cache: Annotated[bool, Option(help="Keep hidden states on disk for the next fit.")] = True,
    include_weights: IncludeWeights = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace another model's fit in the folder.")
    ] = False,
    json: Json = False,
) -> None:
    """Fit a model on labelled pairs, or on plain texts with --corpus."""
    check_writable(output / "cosdisc")
    from hf_cosdisc.data.pairs import WIC, find_pairs
    from hf_cosdisc.data.senses import tagged_uses
    from hf_cosdisc.frequency.words import side_languages
    from hf_cosdisc.io.processes import rank_and_size
    from hf_cosdisc.training.lora import Tuning
    from hf_cosdisc.training.trainer import DiscountTrainer, calibrated_on

    language = options.language
    tuning = Tuning(bfloat16=True) if bfloat16 else None
    if epochs is not None:
        tuning = Tuning(epochs=epochs, bfloat16=bfloat16)
    needs_training = options.model or corpus or weight or tuning or stop_words or token_type
    if start and (needs_training or objective != "accuracy" or not train):
        raise InputError("--from takes the place of --model, and needs --train pairs only.")
    if not train and not corpus:
        if options.level not in (None, "word"):
            raise InputError(
                f"Level {options.level} has no default data. Give --train or --corpus."
            )
        train, evaluate = [WIC], evaluate or [WIC]
    texts, roles = _corpus_and_roles(corpus, columns, column)
    training: list[Any] = []
    for source in train or ():
        tagged = None if start else tagged_uses(source, side_languages(language)[0] or "en", roles)
        training.append(tagged or find_pairs(source, None, language, columns=roles))
    held_out = [find_pairs(name, "validation", language, columns=roles) for name in evaluate or ()]
    if start:
        fitted = calibrated_on(
            _load_to_calibrate(start, options), training, held_out, language, seed
        )
    else:
        trainer = DiscountTrainer(
            options.model,
            training or None,
            held_out or None,
            corpus=texts,
            stop_words=stop_words,
            set_weights=weight,
            objective=objective,
            token_type=token_type,
            tuning=tuning,
            seed=seed,
            cache=cache,
            **options.keywords(),
        )
        if not overwrite:
            trainer.check_output(output)
        fitted = trainer.train()
    if rank_and_size()[0]:
        return
    folder = fitted.save_pretrained(output, include_weights=include_weights, overwrite=overwrite)
    if json:
        saved = {"folder": str(folder), "signature": fitted.signature}
        print_json(saved | fitted.fit.parameters.model_dump() | fitted.fit.record.model_dump())
        return
    _print_summary(fitted)
    # `output` may hold other fits that would be chosen first, so this names the fit's own folder.
    arguments = ["--model", folder.as_posix(), *(["--language", language] if language else [])]
    print(f"Saved in {output}. Use it with {shlex.join(arguments)}")


def _load_to_calibrate(name: str, options: ModelOptions) -> "CosDisc":
    """As `options.load`, but --language is the pairs', and the fit keeps its default language."""
    from hf_cosdisc.encoder.loading import LoadOptions
    from hf_cosdisc.fits.resolve import FitSelector, Overrides, load
    from hf_cosdisc.io.processes import join
    from hf_cosdisc.model import CosDisc

    keywords = options.keywords("revision", "dtype", "trust_remote_code")
    loading = LoadOptions(device=join(options.device), **keywords)
    given = options.keywords("frequencies", "language", "prompt", "prompt_name", "allow_mismatch")
    overrides = Overrides(**given, keeps_default_language=True)
    return CosDisc(*load(name, FitSelector(options.level, options.method), loading, overrides))


def _print_summary(model: "CosDisc") -> None:
    from hf_cosdisc.fits import card

    record = model.fit.record
    print_table(card.step_table(record), f"Steps. {card.step_note(model.fit)}")
    print_table(card.parameter_rows(model.fit), "Parameters", header=False)
    print_table(card.language_table(model.fit), "Languages")
    print_table(card.result_table(record.results), "Results, with 95% intervals")
    for note in card.record_notes(record):
        print(note)


def count(
    sources: Annotated[
        list[str], Argument(help="Text files, folders, tables, or a Hub data set (ID:CONFIG).")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The .parquet file to write.")],
    language: Language = None,
    column: Column = None,
    columns: Columns = None,
    split: Annotated[str, Option(help="The split of a Hub data set.")] = "train",
    min_count: Annotated[int, Option(min=1, help="Drop rarer words, for privacy.")] = 5,
    num_proc: Annotated[int | None, Option(min=1, help="By default, as the size suits.")] = None,
    json: Json = False,
) -> None:
    """Count words into a frequency table. Or read one, with --columns word=…,count=…"""
    from hf_cosdisc.data.corpora import open_corpus
    from hf_cosdisc.frequency.corpus import CorpusFiles
    from hf_cosdisc.frequency.table import FrequencyTable

    if output.suffix.lower() != ".parquet":
        raise InputError(f"A table is saved as Parquet. Name it {output.with_suffix('.parquet')}.")
    check_writable(output, *sources)
    roles = column_roles(columns, column)
    if roles.keys() & {"word", "count"}:
        if len(sources) > 1:
            raise InputError("Give one file of counts.")
        corpus, table = None, FrequencyTable.from_file(sources[0], language, columns=roles)
    else:
        corpus = open_corpus(sources, roles, split)
        table = FrequencyTable.from_corpus(corpus, language or "en", min_count, num_proc=num_proc)
    table.save(output)
    left_out = corpus.left_out if isinstance(corpus, CorpusFiles) else LeftOut()
    if json:
        sizes = {"words": len(table), "total": int(table.total)}
        print_json({"output": str(output), **sizes, "left_out": left_out.to_dict()})
    else:
        counted = f"Counted {table.total:,.0f} words, and kept {len(table):,} different ones"
        print(f"{counted} in {output}.", *left_out.notes(), sep="\n")


@model_options(only="level method trust_remote_code")
def push(
    options: ModelOptions,
    model: Annotated[str, Argument(help="The fit's folder.", metavar="FIT")],
    repository: Annotated[str, Argument(help="The Hub repository, such as me/my-fit.")],
    private: Annotated[
        bool | None,
        Option("--private/--public", help="By default, private if it has a counted table."),
    ] = None,
    token: Annotated[str | None, Option(help="By default, the one from `hf auth login`.")] = None,
    branch: Annotated[str | None, Option("--revision", help="The branch to push to.")] = None,
    create_pr: Annotated[bool, Option("--create-pr", help="Open a pull request.")] = False,
    include_weights: IncludeWeights = False,
    base_model: Annotated[
        str | None, Option("--base-model", help="The Hub id of a fit's local model.")
    ] = None,
    licence: Annotated[str | None, Option("--license", help="For the card, such as mit.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace another model's fit in the repository.")
    ] = False,
    json: Json = False,
) -> None:
    """Publish a fit, its frequency table and its card on the Hub."""
    try:
        loaded = options.load(model=model, token=token)
    except FileNotFoundError:  # The local model may have moved since the fit was made.
        if base_model is None:
            raise
        loaded = options.load(model=model, token=token, base_model=base_model)
    commit = loaded.push_to_hub(
        repository,
        private=private,
        token=token,
        revision=branch,
        create_pr=create_pr,
        include_weights=include_weights,
        base_model=base_model,
        license=licence,
        overwrite=overwrite,
    )
    url = commit.pr_url or commit.commit_url
    if json:
        print_json({"url": url})
    else:
        print(url)


@model_options()
def audit(
    options: ModelOptions,
    pairs: Annotated[
        str | None,
        Argument(
            help="Labelled pairs: a file, folder or Hub id. For search: a BEIR folder, or a table "
            "with the columns query and positive."
        ),
    ] = None,
    columns: Columns = None,
    corpus: Corpus = None,
    column: Column = None,
    output: Annotated[
        list[Path] | None, Option("--output", "-o", help="A .html or .json file; may be repeated.")
    ] = None,
    figures: Annotated[
        Path | None, Option(help="A folder for the figures, and for their points as CSV.")
    ] = None,
    figure_format: Literal["pdf", "svg", "png"] = "pdf",
    split: Annotated[
        str | None,
        Option(help="Of a folder or Hub id; by default validation, or in BEIR dev or else test."),
    ] = None,
    seed: Seed = 0,
    query_prompt: Annotated[str | None, Option(help="For search, if not the model's.")] = None,
    document_prompt: Annotated[str | None, Option(help="For search, if not the model's.")] = None,
    candidates: Annotated[int, Option(help="For search: how many are reranked.")] = 50,
    json: Json = False,
) -> None:
    """Measure frequency bias, or what a search would gain."""
    from hf_cosdisc.auditing.audit import audit as audit_model
    from hf_cosdisc.auditing.report import Report, check_report_name
    from hf_cosdisc.data.collections import find_collection
    from hf_cosdisc.data.pairs import find_pairs

    for path in output or ():
        check_report_name(path)
        check_writable(path, pairs, options.frequencies, *corpus or ())
    for name in ("pairs.csv", "words.csv", "gains.csv") if figures else ():
        check_writable(Path(figures or "", name), pairs, options.frequencies, *corpus or ())
    report: Report
    texts, roles = _corpus_and_roles(corpus, columns, column)
    if pairs and (collection := find_collection(pairs, split, roles)):
        from hf_cosdisc.retrieval.audit import audit_collection
        from hf_cosdisc.retrieval.reranker import Reranker

        only_for_pairs = corpus or options.keywords("level", "method", "prompt", "prompt_name")
        if options.model is None or only_for_pairs:
            raise InputError(
                "An audit of search needs --model, the one that your index is made with, and takes "
                "no --corpus, --level, --method or --prompt."
            )
        prompts: dict[str, Any] = {"query_prompt": query_prompt, "document_prompt": document_prompt}
        reranker = Reranker(options.model, **options.keywords() | prompts)
        report = audit_collection(reranker, collection, candidates, seed)
    else:
        if query_prompt or document_prompt:
            raise InputError("For pairs or a corpus, give one --prompt.")
        split = split or "validation"
        files = [find_pairs(pairs, split, options.language, columns=roles)] if pairs else []
        options = options.for_files(*files)
        keywords = options.keywords()
        report = audit_model(options.model, *files, corpus=texts, seed=seed, **keywords)
    for path in output or ():
        report.save(path)
        logger.info("Wrote %s.", path)
    if figures:
        report.save_figures(figures, figure_format)
    if json:
        print_json(report.to_dict())
    else:
        print(report.as_text(terminal_width()))


def _corpus_and_roles(
    corpus: list[str] | None, columns: list[str] | None, text_column: str | None
) -> tuple[Any, dict[str, list[str]]]:
    """The opened corpus, which takes the role "text", and the other roles, for labelled data."""
    from hf_cosdisc.data.corpora import open_corpus

    roles = column_roles(columns, text_column)
    if not corpus:
        return None, roles
    text = roles.pop("text", None)
    return open_corpus(corpus, {"text": text} if text else None), roles
