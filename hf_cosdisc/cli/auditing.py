"""`cosdisc audit`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hf_cosdisc.cli import options as o
from hf_cosdisc.cli.output import print_json, terminal_width
from hf_cosdisc.errors import InputError
from hf_cosdisc.io.files import check_writable

logger = logging.getLogger(__name__)


def audit(
    pairs: Annotated[
        str | None,
        Argument(
            help="Labelled pairs: a file, folder or Hub id. For search: a BEIR folder, or a table "
            "with the columns query and positive."
        ),
    ] = None,
    model: o.Model = None,
    columns: o.Columns = None,
    corpus: o.Corpus = None,
    column: o.Column = None,
    output: Annotated[
        list[Path] | None, Option("--output", "-o", help="A .html or .json file; may be repeated.")
    ] = None,
    split: Annotated[
        str | None,
        Option(help="Of a folder or Hub id; by default validation, or in BEIR dev or else test."),
    ] = None,
    level: o.Level = None,
    method: o.Method = None,
    language: o.Language = None,
    frequencies: o.Frequencies = None,
    seed: o.Seed = 0,
    prompt: o.Prompt = None,
    prompt_name: o.PromptName = None,
    query_prompt: Annotated[str | None, Option(help="For search, if not the model's.")] = None,
    document_prompt: Annotated[str | None, Option(help="For search, if not the model's.")] = None,
    candidates: Annotated[int, Option(help="For search: how many are reranked.")] = 50,
    allow_mismatch: o.Insist = False,
    revision: o.Revision = None,
    base_model: o.BaseModel = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    trust_remote_code: o.Trust = False,
    json: o.Json = False,
) -> None:
    """Measure a model's frequency bias and its fit, or what a search would gain."""
    from hf_cosdisc.auditing import audit as auditing
    from hf_cosdisc.auditing.report import Report, check_report_name
    from hf_cosdisc.data.collections import find_collection
    from hf_cosdisc.data.loading import find_pairs

    for path in output or ():
        check_report_name(path)
        check_writable(path, pairs, frequencies, *corpus or ())
    loading: dict[str, Any] = {
        "base_model": base_model,
        "allow_mismatch": allow_mismatch,
        "frequencies": frequencies,
        "language": language,
        "revision": revision,
        "device": device,
        "dtype": dtype,
        "trust_remote_code": trust_remote_code,
    }
    report: Report
    texts, named = o.corpus_and_roles(corpus, columns, column)
    if pairs and (collection := find_collection(pairs, split, named)):
        from hf_cosdisc.integrations.retrieval.audit import audit_collection
        from hf_cosdisc.integrations.retrieval.reranker import Reranker

        if model is None or corpus or level or method or prompt or prompt_name:
            raise InputError(
                "An audit of search needs --model, the one that your index is made with, and takes "
                "no --corpus, --level, --method or --prompt."
            )
        loading |= {"query_prompt": query_prompt, "document_prompt": document_prompt}
        report = audit_collection(Reranker(model, **loading), collection, candidates, seed)
    else:
        if query_prompt or document_prompt:
            raise InputError("For pairs or a corpus, give one --prompt.")
        found = [find_pairs(pairs, split or "validation", language, columns=named)] if pairs else []
        report = auditing.audit(
            o.model_for(model, level, method, language, *found),
            *found,
            corpus=texts,
            seed=seed,
            level=level,
            method=method,
            prompt=prompt,
            prompt_name=prompt_name,
            **loading,
        )
    for path in output or ():
        report.save(path)
        logger.info("Wrote %s.", path)
    if json:
        print_json(report.to_dict())
    else:
        print(report.as_text(terminal_width()))
