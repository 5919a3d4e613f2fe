"""The benchmarks, on a tiny model and made-up data. Only their running is checked."""

import importlib
import random
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from datasets import Dataset, DatasetInfo
from sentence_transformers import SentenceTransformer

from evaluation import public_data
from evaluation.fits import multilingual
from evaluation.fits.upper_layers import UpperLayers, WordBatch
from evaluation.metric import sets as metric_sets
from evaluation.retrieval import collections as retrieval_data
from evaluation.words import change, language_sets, sense_examples
from hf_cosdisc import CosDisc, DiscountTrainer, Tuning
from hf_cosdisc.data.pairs import labelled_pairs
from hf_cosdisc.encoder import loading
from hf_cosdisc.fits import resolve as resolving
from hf_cosdisc.training.lora import LoraModel
from tests.support import tiny

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(
    ".".join(path.relative_to(ROOT / "evaluation").with_suffix("").parts)
    for path in ROOT.glob("evaluation/**/[a-z]*.py")
)
RESULTS = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/**/*.md"))


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_imports_and_its_tables_are_published(script):
    source = Path(importlib.import_module(f"evaluation.{script}").__file__).read_text("utf-8")
    for name in re.findall(r'show\(\s*"([\w-]+)"', source):
        assert f"<!-- {name} -->\n|" in RESULTS


def test_the_public_data_has_its_published_sizes(data):
    assert [len(rated.rows) for rated in metric_sets.wmt17()] == [560] * 3
    assert len(metric_sets.ted().rows) == 529 * 13
    sizes = [
        (len(dataset.queries), len(dataset.corpus)) for dataset in retrieval_data.collections()
    ]
    assert sizes[:2] == [(225, 1400), (30, 1033)] and sizes[3] == (300, 5183)
    assert [queries for queries, _ in sizes].count(1190) == 3


def test_no_word_that_is_measured_or_tested_is_tuned_on(data):
    def words(pairs):
        return set(zip(pairs.language_keys, pairs.groups, strict=True))

    sources, held_out, spare = language_sets.split()
    tuned_on = set().union(*(words(source.pairs) for source in sources))
    measured = set().union(*map(words, [*held_out, *spare, language_sets.homonyms()]))
    assert len(tuned_on) > 5000 and not tuned_on & (measured | language_sets.TESTED_WORDS)
    assert not words(language_sets.unread()) & tuned_on.union(*map(words, held_out))
    assert language_sets.BY_SA not in {source.pairs.licence for source in sources}


def test_no_model_written_word_is_measured_or_tested(data):
    def without_vowel_marks(words):  # MCL-WiC's Arabic lemmas have them.
        return {(language, re.sub("[\u064b-\u0652]", "", word)) for language, word in words}

    _, held_out, spare = language_sets.split()
    measured = {("nb", folder.name) for folder in change.NORWEGIAN.uses.iterdir()}
    measured |= language_sets.TESTED_WORDS
    for pairs in *held_out, *spare, language_sets.unread(), language_sets.homonyms():
        languages = [use.language for use in pairs.first]
        measured |= set(zip(languages, pairs.groups, strict=True))
    assert {("de", "schloss"), ("de", "kiefer"), ("nb", "linse")} <= measured
    assert not without_vowel_marks(sense_examples.written()) & without_vowel_marks(measured)
    # AM2iCo has no lemmas, and ours are wrong for two of its targets. docs/method.md names them.
    uses = (use for pairs in held_out if pairs.name.startswith("AM2iCo") for use in pairs.first)
    targets = {(use.language, use.target.casefold()) for use in uses}
    assert targets & sense_examples.written().keys() == {("de", "kette"), ("de", "bad")}


def test_each_model_written_word_has_several_senses_of_three_marked_sentences():
    written = sense_examples.written()
    assert len(written) > 7000 and len({language for language, _ in written}) == 19
    for word, senses in written.items():
        assert len(senses) > 1, word
        assert all([len(use.spans) for use in uses] == [1, 1, 1] for uses in senses), word


def test_a_batch_of_words_pairs_the_uses_of_each_word_and_no_others():
    batch = WordBatch.of([[["a", "b"], ["c"]], [["d"], ["e", "f"]]])
    same, different = batch.scores(torch.tensor([[2.0], [3], [5], [7], [11], [13]]))
    assert batch.uses == list("abcdef")
    assert same.tolist() == [2 * 3, 11 * 13]
    assert different.tolist() == [2 * 5, 3 * 5, 7 * 11, 7 * 13]


def test_tuning_on_kept_lower_layers_gives_the_whole_models_vectors(pretrained):
    pretrained(public_data.XLMR)
    english = CosDisc.from_pretrained(multilingual.ENGLISH_STAGE, method="tuned")
    uses = language_sets.homonyms().uses[::20]
    model = UpperLayers(english.backbone, english.fit, Tuning(discount=False), uses, 0)
    model.continue_from(english.fit)
    torch.testing.assert_close(
        model.vectors(uses), LoraModel.vectors(model, uses), atol=1e-3, rtol=0
    )


def named(rows, name):
    return Dataset.from_list(rows, info=DatasetInfo(dataset_name=name))


def word_pairs(name, language="en"):
    rows = []
    for row in tiny.word_pairs(60):
        record = {"label": row["label"], "language": language}
        for n in "12":
            before, record["word"], after = re.split("</?t>", row[f"sentence{n}"])
            record[f"sentence{n}"] = before + record["word"] + after
            record[f"start{n}"], record[f"end{n}"] = len(before), len(before + record["word"])
        rows.append(record)
    return named(rows, name)


def collection(name):
    corpus = dict(enumerate(tiny.sentences(60)))
    queries = {n: corpus[n][:20] for n in range(8)}
    return retrieval_data.Collection(name, "en", queries, corpus, {n: {n} for n in queries})


def write_uses(folder):
    """As DWUG has them."""
    choose, words = random.Random(0), tiny.TARGETS[:6]
    files = {
        "stats/opt/all.csv": [
            "lemma\tchange_graded\tchange_binary",
            *(f"{w}\t{choose.random()}\t1" for w in words),
        ]
    }
    for word in words:
        texts = enumerate(tiny.sentences(12, word))
        rows = (f"{word}\t{n % 2}\t{n}\t<t>{word}</t> {text}" for n, text in texts)
        files[f"data/{word}/uses.csv"] = ["lemma\tgrouping\tidentifier\tcontext", *rows]
        files[f"clusters/opt/{word}.csv"] = [
            "identifier\tcluster",
            *(f"{n}\t{n % (2 + 2 * words.index(word))}" for n in range(12)),
        ]
    for name, lines in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join(lines), "utf-8")


@pytest.fixture(scope="module")
def small(models, base, tmp_path_factory):
    """Every model's name stands for the tiny one, and every data set is made up."""
    folder = tmp_path_factory.mktemp("evaluation")
    verdict = models["word"].fit.parameters.calibration
    fit = replace(
        models["word"].fit.with_parameters(calibrations={"nb": verdict, "fr": verdict}),
        method="tuned",
    )
    for fitted in *models.values(), CosDisc(models["word"].backbone, fit):
        fitted.save_pretrained(folder / "fits")
    for name in "dwug_en", "nordiachange":
        write_uses(folder / name)
    (folder / "text").mkdir()
    (folder / "text" / "en_wiki.txt").write_text("\n".join(tiny.sentences(400)), "utf-8")
    words, rated = word_pairs("WiC"), tiny.text_pairs(40)
    rows = [
        (str(n // 4), str(n % 4), row["sentence1"], [row["sentence2"]], row["label"])
        for n, row in enumerate(tiny.text_pairs(400))
    ]
    columns = ["segment", "system", "hypothesis", "references", "score"]
    translations = metric_sets.Rated("TED", "en", pd.DataFrame(rows, columns=columns))
    others = [
        labelled_pairs(word_pairs(name, name[-2:]), targets=True)
        for name in ("MCL-WiC dev fr", "CoMeDi dev nb")
    ]
    find, locate = resolving.find_by_name, loading.locate
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COSDISC_DATA", str(folder))
        patch.setattr(
            resolving,
            "find_by_name",
            lambda _, wanted, options: (
                None if wanted.method == "reranking" else find(folder / "fits", wanted, options)
            ),
        )
        patch.setattr("hf_cosdisc.fits.languages.other_language", lambda *_: None)
        patch.setattr(loading, "locate", lambda *_: locate(base))
        for option in "runs", "steps":
            patch.setitem(DiscountTrainer.__init__.__kwdefaults__, option, 1)
        wic = {"train": words, "dev": words.select(range(len(words) - 2))}
        patch.setattr(public_data, "wic", wic.get)
        for name in "mcl_dev", "scws", "raw_c":
            patch.setattr(public_data, name, lambda *_: words)
        patch.setattr(public_data, "word_training_sets", lambda: [words, words])
        patch.setattr("evaluation.words.language_sets.split", lambda: ([], others))
        patch.setattr(public_data, "stsb", lambda *_: named(rated, "STS-B"))
        patch.setattr(metric_sets, "ted", lambda: translations)
        for name in "wmt17", "other_languages":
            patch.setattr(metric_sets, name, lambda: [translations.sampled(10)])
        patch.setattr("evaluation.metric.benchmark.OTHER_ENGLISH_MODELS", ())
        patch.setattr(
            "evaluation.metric.peers.bert_scores", lambda rated: {"f1": rated.rows.score.to_numpy()}
        )
        patch.setattr("evaluation.retrieval.runs.MODELS", (public_data.MINILM,))
        patch.setattr("evaluation.retrieval.runs._encoder", lambda *_: SentenceTransformer(base))
        patch.setattr("evaluation.retrieval.runs.collections", lambda: list(map(collection, "AB")))
        yield


@pytest.mark.parametrize(
    "script, part, arguments",
    [
        ("words.change", "level", ()),
        ("words.change", "ranking", (change.ENGLISH,)),
        ("words.change", "unchanged", ()),
        ("words.change", "senses", ()),
        ("words.languages", "steps", ()),
        ("words.languages", "tuned", ()),
        ("words.lemmas", "main", ()),
        ("words.paper", "fitted", ()),
        ("words.paper", "published", ()),
        ("retrieval.benchmark", "choice", ()),
        ("retrieval.benchmark", "quality", ()),
        ("sentences", "sts", ()),
        ("metric.benchmark", "english", ()),
        ("metric.benchmark", "languages", ()),
        ("metric.benchmark", "level", ()),
        ("words.tuning", "shipped", ()),
        ("fits.unlabelled", "tokens", ()),
        ("words.benchmark", "table", ((public_data.DISTILBERT,),)),
    ],
)
def test_a_part_prints_a_table_like_the_published_one(small, capsys, script, part, arguments):
    getattr(importlib.import_module(f"evaluation.{script}"), part)(*arguments)
    name, _, header, _, first_row, *_ = capsys.readouterr().out.splitlines()
    assert f"<!-- {name} -->" in RESULTS and header.count("|") == first_row.count("|") > 2
