import csv
import inspect
import io
import json

import pytest
import typer

from hf_cosdisc import CosDisc, FrequencyTable
from hf_cosdisc.cli import scoring
from hf_cosdisc.cli.options import ModelOptions, model_options
from hf_cosdisc.fits.pipeline import Pipeline
from hf_cosdisc.io.files import replacing
from tests.support import tiny

SHEET = (
    "\ufeffID;Word;Sentence 1;Sentence 2;score;note\r\n"
    "007;bank;A bank.;The river bank.;3,5;=1+1\r\n"
    "008;dog;A dog.;Dogs sat.;-2;@home\r\n"
)


@pytest.fixture
def pairs(write):
    return write("pairs.jsonl", "\n".join(map(json.dumps, tiny.word_pairs(60))))


def test_help_and_import_load_nothing_heavy(python):
    code = "import sys, hf_cosdisc.cli.main as m; m.main(['--help']); print({'torch', 'numpy'} & set(sys.modules))"
    output = python("-c", code).stdout
    assert "analogy" in output and output.endswith("set()\n")


def test_help_cuts_no_summary_short(cosdisc, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    summaries = cosdisc("--help").stdout.partition("Commands:")[2]
    assert "analogy" in summaries and "..." not in summaries


def test_model_options_become_a_commands_options():
    app, received = typer.Typer(add_completion=False), []

    @app.command()
    @model_options(without="prompt")
    def command(options: ModelOptions, text: str) -> None:
        received.append((text, options.model, options.keywords()))

    app(["x", "-m", "bert", "--dtype", "float16", "--allow-mismatch"], standalone_mode=False)
    assert received == [("x", "bert", {"dtype": "float16", "allow_mismatch": True})]
    with pytest.raises(Exception, match="No such option"):
        app(["x", "--prompt", "query: "], standalone_mode=False)


def test_every_model_option_is_an_argument_of_from_pretrained():
    names = set(vars(ModelOptions())) - {"model"}
    assert names <= set(inspect.signature(CosDisc.from_pretrained).parameters)


def test_compare(cosdisc, saved, model):
    arguments = ["compare", "-m", saved, "--word", "bank", "A bank.", "The river bank."]
    expected = model.compare("A <t>bank</t>.", "The river <t>bank</t>.")
    done, printed = cosdisc(*arguments), json.loads(cosdisc(*arguments, "--json").stdout)
    assert (printed["score"], printed["cosine"]) == pytest.approx(
        (expected.score[0], expected.cosine[0])
    )
    for shown in (
        f"{expected.score[0]:.3f}",
        "undiscounted",
        " meaning",
        "per million",
        model.signature,
    ):
        assert shown in done.stdout
    assert done.stderr == ""


def test_compare_names_the_option_that_is_missing_or_wrong(cosdisc, saved):
    done = cosdisc("compare", "-m", saved, "A bank.", "The river bank.")
    assert done.returncode == 2 and "--word" in done.stderr and "--level sentence" in done.stderr
    done = cosdisc("compare", "-m", saved, "A <t>bank</t>.", "The river bank.")
    assert done.returncode == 2 and "In the second text" in done.stderr
    done = cosdisc("compare", "-m", saved, "-w", "bank", "A bank.", "The bank.", "--explain")
    assert done.returncode == 2 and "take no --word" in done.stderr


@pytest.mark.parametrize("count", [1, 4, 5])
def test_change_prints_only_statistics_that_have_enough_words(cosdisc, saved, write, count):
    words = ["bank", "dog", "river", "money", "pebble"][:count]
    periods = [
        write(f"{seed}.txt", "\n".join(f"{w} {text}" for w in words for text in texts))
        for seed, texts in enumerate([tiny.sentences(5, 0), tiny.sentences(5, 1)])
    ]
    done = cosdisc("change", *periods, "--words", write("words.txt", "\n".join(words)), "-m", saved)
    assert done.returncode == 0
    assert (f"corrected for testing {count} words" in done.stdout) == (count > 1)
    assert ("Spearman" in done.stdout) == (count == 5)


def test_score_keeps_the_users_columns_and_defuses_formulas(cosdisc, saved, model, write):
    path = write("sheet.csv", SHEET)
    expected = model.compare(
        [("A bank.", "bank"), ("A dog.", "dog")],
        [("The river bank.", "bank"), ("Dogs sat.", "dog")],
    )
    rows = list(csv.DictReader(io.StringIO(cosdisc("score", path, "-m", saved).stdout)))
    assert [(r["ID"], r["input_score"], r["note"]) for r in rows] == [
        ("007", "3,5", "'=1+1"),
        ("008", "-2", "'@home"),
    ]
    assert [float(row["score"]) for row in rows] == pytest.approx(expected.score)
    rows = json.loads(cosdisc("score", path, "-m", saved, "--json").stdout)
    assert (rows[0]["note"], [row["same"] for row in rows]) == ("=1+1", expected.same.tolist())
    assert (
        json.loads(
            cosdisc("score", write("none.csv", SHEET.splitlines()[0]), "-m", saved, "--json").stdout
        )
        == []
    )


def test_score_in_parts_and_an_interrupted_run(cosdisc, saved, model, pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "_CHARACTERS_AT_ONCE", 1000)
    output = tmp_path / "out" / "scores.jsonl"
    cosdisc("score", pairs, "-m", saved, "-o", output)
    whole, compare, calls = output.read_text(), Pipeline.compare, []
    expected = model.compare(*tiny.sides(tiny.word_pairs(60))).score
    assert [json.loads(line)["score"] for line in whole.splitlines()] == pytest.approx(
        expected, abs=1e-5
    )

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) % 4 == 0:
            raise KeyboardInterrupt
        return compare(*arguments)

    monkeypatch.setattr(Pipeline, "compare", interrupted)
    for more in (), ("-o", output):
        done = cosdisc("score", pairs, "-m", saved, *more)
        assert (done.returncode, done.stdout) == (130, "")
    assert [file.read_text() for file in output.parent.iterdir()] == [whole]


def test_all_bad_rows_are_found_before_the_model_runs(cosdisc, saved, write, monkeypatch):
    lines = ["sentence1,sentence2", *["<t>a</t>,<t>a</t>"] * 40_000]
    lines[5], lines[20_000], lines[-1] = "a,<t>a</t>", "<t>猫</t>,<t>a</t>", "a,b,c"
    monkeypatch.setattr("hf_cosdisc.encoder.states._states", None)
    done = cosdisc("score", write("pairs.csv", "\n".join(lines)), "-m", saved)
    assert (done.returncode, done.stdout) == (2, "")
    assert all(f"line {number}:" in done.stderr for number in (6, 20_001, 40_001))


def test_count_fit_and_audit(cosdisc, base, pairs, write, tmp_path):
    table, fit, page = tmp_path / "table.parquet", tmp_path / "fit", tmp_path / "report.html"
    texts = tiny.sentences(200)
    sheet = write("corpus.csv", "Title\nid;Text\n" + "".join(f"1;{text}\n" for text in texts))
    assert cosdisc("count", sheet, "-o", table).returncode == 0
    assert FrequencyTable.from_file(table).counts == FrequencyTable.from_corpus(texts).counts
    done = cosdisc(
        "fit", "-m", base, "--train", pairs, "--eval", pairs, "--frequencies", table, "-o", fit
    )
    assert "plain cosine" in done.stdout and "discounted" in done.stdout
    assert CosDisc.from_pretrained(fit).frequencies.counts == FrequencyTable.from_file(table).counts
    assert cosdisc("audit", pairs, "-m", fit, "-o", page).stdout.startswith("Plain cosine")
    assert page.exists()
    assert (
        json.loads(cosdisc("audit", "--corpus", sheet, "-m", base, "--json").stdout)["corpus"][
            "texts"
        ]
        == 200
    )


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("compare only-one", "Missing argument"),
        ("compare a b --wrod a", "No such option"),
        ("compare a b -m {saved}", "Give the word to compare with --word"),
        ("compare a a -w a -m {saved} --level sentence", "--word needs"),
        ("compare a a -w a -m {saved} --level wrod", "'word', 'sentence', 'tokens'"),
        ("compare a a -w a -m {saved} --device gpu", "Cannot use the device"),
        ("compare a a -w a -m {saved} --dtype int4", "bfloat16"),
        ("compare a a -w a -m {saved} --language english", "such as en"),
        ("compare a a -w a -m {base} --method paper", "cosdisc fit --model"),
        ("score missing.csv", "No such file"),
        ("score {pairs} -o {pairs}", "is the input file"),
        ("index -m {saved} --words {pairs} -o {pairs}", "is the input file"),
        ("score {pairs} -o out.xlsx", "csv, tsv, json"),
        ("fit -m {base} --train {pairs} -o {pairs}", "Cannot write"),
        ("fit -m {base} --corpus {pairs} --column sentence1 -o fit", "too small"),
        ("audit -m {base}", "needs labelled pairs"),
        ("count missing.txt -o t.parquet", "No such file"),
        ("count {pairs} -o t.parquet", "no column for text"),
        ("push {saved} me/fit", "local model"),
        ("similar missing king", "No such file"),
    ],
)
def test_a_mistake_is_two_lines_at_most(
    cosdisc, saved, base, pairs, arguments, message, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    done = cosdisc(*arguments.format(saved=saved, base=base, pairs=pairs).split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and len(done.stderr.splitlines()) <= 2


def test_scores_for_excel_can_be_scored_again(cosdisc, saved, write, tmp_path):
    sheet, output = write("sheet.csv", SHEET.replace("score", "Score")), tmp_path / "out.csv"
    cosdisc("score", sheet, "-m", saved, "-o", output, "--excel", "comma")
    assert output.read_bytes().startswith(b"\xef\xbb\xbfID;Word;")
    row = json.loads(cosdisc("score", output, "-m", saved, "--json").stdout)[0]
    assert row["input_Score"] == "3,5"
    assert row["input_input_score"] == str(row["score"]).replace(".", ",")


@pytest.mark.parametrize("text, span", [("- a dog sat on it", "4,7"), ("'=a dog sat", "4,7")])
def test_our_own_output_scores_the_same_again(cosdisc, saved, write, tmp_path, text, span):
    path = write("a.csv", f"sentence1,sentence2,start1,end1\n{text},a <t>dog</t>,{span}\n")
    cosdisc("score", path, "-m", saved, "-o", tmp_path / "b.csv")
    (row,) = json.loads(cosdisc("score", tmp_path / "b.csv", "-m", saved, "--json").stdout)
    assert (row["sentence1"], row["score"]) == (text, float(row["input_score"]))


def test_the_next_run_removes_a_killed_ones_draft_and_no_other(cosdisc, saved, pairs, python):
    output = pairs.parent / "out" / "scores.csv"
    code = "import os, sys; from hf_cosdisc.io.files import replacing\n"
    python("-c", code + "with replacing(sys.argv[1]): os._exit(0)", output)
    assert len(list(output.parent.glob("*.partial"))) == 1
    with replacing(output) as running:
        cosdisc("score", pairs, "-m", saved, "-o", output)
        assert list(output.parent.glob("*.partial")) == [running]
    assert list(output.parent.iterdir()) == [output]
