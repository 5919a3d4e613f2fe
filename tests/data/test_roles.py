"""A column or file gets its role from the user or from a name that can mean nothing else."""

import csv
import gzip
import json
import random

import numpy as np
import pandas
import pytest

from hf_cosdisc import FrequencyTable, InputError, audit_retrieval, load_pairs
from hf_cosdisc.data import outputs
from hf_cosdisc.data.collections import Collection, find_collection
from hf_cosdisc.data.outputs import from_line_files, from_table
from hf_cosdisc.data.pairs import labelled_pairs
from hf_cosdisc.data.senses import tagged_uses
from hf_cosdisc.data.uses import UsesFiles
from hf_cosdisc.io.columns import Role, Roles
from hf_cosdisc.io.tables import list_in, open_table
from tests.support import tiny

DWUG = "lemma\tcontext\tindexes_target_token\n"


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def relevant_texts(collection):
    return {
        collection.queries[query]: sorted(collection.corpus[key] for key in grades)
        for query, grades in collection.relevant.items()
    }


@pytest.mark.parametrize("seed", range(40))
def test_what_a_csv_writer_writes_is_read_back(tmp_path, seed):
    choose = random.Random(seed)
    parts = ["word", "two words", '"', ",", ";", "\t", "\n", "é", "'", "|"]
    rows = [["x" + "".join(choose.choices(parts, k=3)) + "x" for _ in "ab"] for _ in range(8)]
    with (tmp_path / "table.csv").open("w", newline="", encoding="utf-8") as file:
        quoting = choose.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.writer(file, delimiter=choose.choice(",;\t|"), quoting=quoting)
        writer.writerows([["a", "b"], *rows])
    roles = Roles({name: Role(name, required=True) for name in "ab"})
    table = open_table(tmp_path / "table.csv", roles)
    assert [list(row.record().values()) for row in table.rows()] == rows


@pytest.mark.parametrize(
    "cell, items",
    [
        ("['a', \"it's\"]", ["a", "it's"]),
        ("['a' 'b'\n 'c']", ["a", "b", "c"]),
        ('["\\ud83d\\ude00", "a\\/b"]', ["😀", "a/b"]),
        ("[1, 0]", [1, 0]),
        ("[]", []),
        ("[citation needed]", None),
        ("['a'] and ['b']", None),
    ],
)
def test_a_list_in_a_cell(cell, items):
    assert list_in(cell) == items


@pytest.mark.parametrize(
    "columns", ["user_input,dialogue", "doc_hash,text", "open-source,mt5-lang"]
)
def test_systems_are_not_guessed(write, columns):
    path = write("log.csv", f"{columns},reference\none,two,three\n")
    first, second = columns.split(",")
    with pytest.raises(InputError, match=f"'{first}', '{second}'.*--columns system=NAME"):
        from_table(path)
    assert from_table(path, {"system": [second, first]}).systems == {
        second: ["two"],
        first: ["one"],
    }


def test_unused_columns_stand_in_the_result(write, cosdisc, saved):
    rows = [{"user_input": "who", "response": text, "reference": text} for text in ("a", "dog")]
    path = write("log.jsonl", json_lines(*rows))
    result = json.loads(cosdisc("evaluate", path, "-m", saved, "--json").stdout)
    assert list(result["systems"]) == ["response"]
    assert list(result["left_out"].values()) == [{"count": 1, "items": ["user_input"]}]
    printed = cosdisc("evaluate", path, "-m", saved, "--columns", "system=user_input").stdout
    assert "Left out 1" in printed and "'response'" in printed


@pytest.mark.parametrize("column", ["system", "checkpoint"])
def test_a_row_for_each_system_is_refused(write, column):
    rows = "".join(f"{name},out {n},ref {n}\n" for name in "ab" for n in range(3))
    with pytest.raises(InputError, match=f"for each value of the column '{column}'"):
        from_table(write("long.csv", f"{column},hypothesis,reference\n{rows}"))


def test_references_that_repeat_by_chance_are_no_systems(write):
    rows = "".join(f"{topic},x,{answer}\n" for topic in "ab" for answer in ["yes", "no"] * 3)
    assert len(from_table(write("qa.csv", f"topic,output,reference\n{rows}")).references) == 12


def test_a_choice_of_references_is_the_users(write):
    path = write("a.csv", "target,reference,output\nde,Hund,Katze\n")
    with pytest.raises(InputError, match=r"'reference', 'target'.*--columns reference=reference"):
        from_table(path)
    assert from_table(path, {"reference": "reference"}).references == [("Hund",)]


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_lists_and_numbers_in_a_table_of_outputs(tmp_path, ending):
    columns = {"references": [["a", "b"], ["1969"]], "output": [["a"], ["c"]], "pred": [7, 1969]}
    frame, path = pandas.DataFrame(columns), tmp_path / f"a.{ending}"
    writers = {
        "csv": frame.to_csv,
        "jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
        "parquet": frame.to_parquet,
    }
    writers[ending](path)
    table = from_table(path)
    assert table.references == [("a", "b"), ("1969",)]
    assert table.systems == {"output": ["a", "c"], "pred": ["7", "1969"]}
    with pytest.raises(InputError, match="several outputs in one cell"):
        from_table(path, {"system": "references", "reference": "output"})


@pytest.mark.parametrize(
    "line",
    [
        '{{"id": {n}, "text": "A dog."}}',
        '["A dog {n}."]',
        "D-{n}\t-0.5\tA dog.",
        "{n} ||| A dog. ||| lm=-3 ||| -1.5",
        '<seg id="{n}">A dog.</seg>',
        "<pad> A dog {n}.</s>",
        "{n}: A dog.",
        "{n} A dog.",
        "[{n}] A dog.",
        "utt_{n} A dog.",
        "2024-01-01 12:00:0{n} A dog.",
    ],
)
def test_line_files_with_a_frame_are_refused(write, line):
    framed = write("gen.out", "".join(line.format(n=n) + "\n" for n in range(4)))
    with pytest.raises(InputError, match=r"gen\.out is not plain text"):
        from_line_files([framed], [write("ref.txt", "A dog.\n" * 4)])


@pytest.mark.parametrize(
    "texts",
    [
        ["3 apples", "12 pears", "7 dogs"],
        ["1969-07-20", "1970-01-02", "1999-12-31"],
        ["1. Heat the oven.", "1. Boil water.", "1. Cut it."],
        ["<t> One . </t>", "<t> Two . </t>", "<t> Three . </t>"],
        ["a\tb", "[Music] Hello", "x < y > z"],
        ["$5 a day", "$12 a week", "$7 each"],
    ],
)
def test_texts_that_only_look_framed(write, texts):
    files = write("out.txt", "\n".join(texts)), write("ref.txt", "a\nb\nc\n")
    assert list(from_line_files(files[:1], files[1:]).systems.values()) == [texts]


def test_two_references_on_a_line_are_refused(write):
    with pytest.raises(InputError, match="line 2 has a tab"):
        from_line_files([write("out.txt", "a\nb\n")], [write("ref.txt", "a\t\nb\tc\n")])


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.csv.gz", "a.parquet"])
def test_a_table_past_the_limit_is_refused_before_it_is_parsed(write, monkeypatch, name):
    monkeypatch.setattr(outputs, "MAX_CHARACTERS", 1000)
    content = b'reference,output\n"' + b"x" * 2000
    path = write(name, gzip.compress(content) if name.endswith("gz") else content)
    if name.endswith("parquet"):
        pandas.DataFrame({"reference": ["x" * 50] * 50, "output": "y"}).to_parquet(path)
    with pytest.raises(InputError, match="past the limit"):
        from_table(path)


@pytest.fixture
def beir(write, tmp_path):
    (tmp_path / "qrels").mkdir()
    write("corpus.jsonl", json_lines({"_id": 1, "id": "x", "title": 1984, "text": "A novel."}))
    write("queries.jsonl", json_lines({"_id": "q", "text": "Orwell"}))
    write("qrels/test.tsv", "query-id\tcorpus-id\tscore\nq\t1\t2\n")
    return tmp_path


def test_a_beir_folder_is_read_by_exact_names(beir, write):
    write("qrels/test.tsv.bak", "query-id\tcorpus-id\tscore\nq\t2\t1\n")
    collection = find_collection(beir, None)
    assert (collection.corpus, collection.relevant) == ({"1": "1984 A novel."}, {"q": {"1": 2}})
    write("corpus.jsonl.gz", gzip.compress(b"{}"))
    with pytest.raises(InputError, match=r"both corpus\.jsonl and corpus\.jsonl\.gz"):
        find_collection(beir, None)


def test_a_beir_folders_columns_can_be_named_and_its_grades_must_agree(beir, write):
    write("qrels/test.tsv", "qid\tcorpus-id\tscore\nq\t1\t1\n")
    assert find_collection(beir, None, {"query-id": "qid", "title": ""}).corpus == {"1": "A novel."}
    write("qrels/test.tsv", "query-id\tcorpus-id\tscore\nq\t1\t1\nq\t1\t0\n")
    with pytest.raises(InputError, match="line 3: '1' has another grade"):
        find_collection(beir, None)


@pytest.mark.parametrize(
    "name, content, columns",
    [
        ("a.csv", "query,answer,labels\nwho,right,1\nwho,wrong,0\n", None),
        ("a.csv", "query,answer,label\nwho,right,relevant\nwho,wrong,irrelevant\n", None),
        ("a.csv", "query,answer,labels\nwho,\"['right', 'wrong']\",\"[1, 0]\"\n", None),
        ("a.jsonl", json_lines({"query": "who", "answer": ["wrong", "right"], "labels": [0, 1]}), None),
        ("a.csv", "query,positive,negative,negative_id,negative_score\nwho,right,wrong,7,0.2\n", None),
        ("a.csv", "query,pos,neg\nwho,right,wrong\n", None),
        ("a.csv", "anchor,positive,hard_negative,scores\nwho,right,wrong,\"[0.9, -0.1]\"\n", None),
        ("a.csv", "q,good,bad\nwho,right,wrong\n", {"query": "q", "positive": "good", "negative": "bad"}),
        ("a.csv", "query,answer,picked\nwho,right,1\nwho,wrong,0\n", {"label": "picked"}),
    ],
)  # fmt: skip
def test_negatives_are_negatives(write, name, content, columns):
    collection = find_collection(write(name, content), None, columns)
    assert relevant_texts(collection) == {"who": ["right"]}
    assert sorted(collection.corpus.values()) == ["right", "wrong"]


@pytest.mark.parametrize(
    "column, values", [("picked", "1 0 0"), ("score", "0.9 0.2 0.1"), ("label", "good bad bad")]
)
def test_a_column_that_may_mark_negatives_is_not_passed_over(write, column, values):
    rows = "".join(f"who,text {n},{value}\n" for n, value in enumerate(values.split()))
    path = write("a.csv", f"query,answer,{column}\n{rows}")
    with pytest.raises(InputError, match=f"--columns label={column}"):
        find_collection(path, None)
    assert len(find_collection(path, None, {"label": ""}).relevant["0"]) == 3


def test_an_faq_whose_label_is_a_topic(write):
    path = write("faq.csv", "question,answer,label\nhow,so,billing\nwhen,1969,shipping\n")
    collection = find_collection(path, None)
    assert relevant_texts(collection) == {"how": ["so"], "when": ["1969"]}
    assert list(collection.left_out.values()) == [["label"]]


def test_ids_and_grades_of_any_type():
    relevant = {np.int64(0): np.int64(5), 1: {np.int64(5): "1", 6: "0"}}
    collection = Collection.of({0: "a", np.int64(1): "b"}, {5: "c", 6: 1984}, relevant)
    assert collection.relevant == {"0": {"5": 1}, "1": {"5": 1}}


@pytest.mark.parametrize("absent, count", [("queries", 9), ("corpus", 20)])
def test_a_broken_collection_gets_counts_and_no_recommendation(base, absent, count):
    whole = dict(enumerate(tiny.sentences(40)))
    texts = {"queries": whole, "corpus": whole, absent: dict(list(whole.items())[count:])}
    report = audit_retrieval(base, texts["queries"], texts["corpus"], {n: {n} for n in whole})
    assert report.verdict.startswith("No recommendation") and f"Left out {count} " in str(report)
    assert [reason["count"] for reason in report.to_dict()["left_out"].values()] == [count]


def test_a_choice_of_label_is_the_users(write):
    path = write("a.csv", "sentence1,sentence2,gold,score\na,b,1,0.4\n")
    with pytest.raises(InputError, match=r"'gold', 'score'.*--columns label=gold"):
        load_pairs(path)
    assert load_pairs(path, columns={"label": "gold"})[0]["label"] == 1


@pytest.mark.parametrize("labels", [[0, 1] * 48 + [2] * 4, [-1, 0, 1] * 5])
def test_grades_are_read_as_they_are(labels):
    rows = [{"sentence1": "a", "sentence2": "b", "label": label} for label in labels]
    pairs = labelled_pairs(rows, targets=False)
    assert pairs.graded and pairs.labels.tolist() == labels


def read_uses(path, columns=None, language="en"):
    uses, left_out = UsesFiles.of(path, columns).read(language)
    return [given.use.marked for given in uses], left_out


def test_the_columns_of_uses_and_senses_can_be_named(write):
    path = write("a.csv", "target,example,meaning\nbank,Two banks.,1\n")
    columns = {"lemma": "target", "text": "example"}
    assert UsesFiles.of(path) is None
    assert read_uses(path, columns)[0] == ["Two <t>banks</t>."]
    assert tagged_uses(path, "en", columns | {"sense": "meaning"}).senses == ["1"]


@pytest.mark.parametrize("text", ['"El banco cerró."', '"El banco cerró, dijo."'])
def test_quotes_around_a_context_in_unquoted_tsv_are_text(write, text):
    path = write("uses.csv", f"{DWUG}banco\t{text}\t4:9\nbanco\tUn banco.\t3:8\n")
    assert read_uses(path, language="es")[0][0] == text.replace("banco", "<t>banco</t>")
    pairs = f"word\tsentence1\tsentence2\tstart1\tend1\nbanco\t{text}\tbanco\t4\t9\n"
    assert load_pairs(write("a.tsv", pairs), language="es")[0]["sentence1"] == text


def test_a_spreadsheets_quotes_in_tsv_are_not_text(write):
    path = write("uses.tsv", f'{DWUG}bank\t"A bank, he said."\t2:6\nbank\tA bank.\t2:6\n')
    assert read_uses(path)[0] == ["A <t>bank</t>, he said.", "A <t>bank</t>."]


def test_old_spellings_and_targets_in_two_parts_are_kept(write, tmp_path):
    rows = "judge\tThe iudge, a judge.\t4:9\ngive up\tThey gave it all up.\t5:9;17:19\n"
    expected = ["The <t>iudge</t>, a judge.", "They <t>gave</t> it all <t>up</t>."]
    assert read_uses(write("uses.csv", DWUG + rows)) == (expected, {})
    named = (
        "identifier\t" + DWUG + "".join(f"{n}\t{row}\n" for n, row in enumerate(rows.splitlines()))
    )
    write("uses.csv", named)
    write("judgments.csv", "identifier1\tidentifier2\tjudgment\n0\t1\t1\n0\t1\t0\n0\t0\t4\n")
    pairs = labelled_pairs(tmp_path, targets=True)
    assert [pairs.first[0].marked, pairs.second[0].marked] == expected
    assert [len(rows) for rows in pairs.left_out.values()] == [1]


def test_a_use_that_lacks_its_word_is_counted(write):
    path = write("uses.csv", DWUG + "bank\tA bank.\t2:6\n" * 4 + "bank\tA river.\t3:6\n")
    uses, left_out = read_uses(path)
    assert len(uses) == 4 and list(left_out.values()) == [[f"{path}, line 6"]]


@pytest.mark.parametrize("content", ["", DWUG, "target\texample\ndog\tA dog.\n"])
def test_one_bad_file_in_a_folder_of_uses_is_named(write, tmp_path, content):
    for word in "bank", "dog":
        (tmp_path / word).mkdir()
    write("bank/uses.csv", DWUG + "bank\tA bank.\t2:6\n")
    write("dog/uses.csv", content)
    with pytest.raises(InputError, match=r"dog.uses\.csv has no"):
        read_uses(tmp_path)


def test_score_keeps_a_published_row_that_lacks_its_word(write, cosdisc, saved):
    good, absent = "bank\tN\t1-1\tA bank .\tThe bank .\n", "bank\tN\t1-1\tAn old dog .\tA bank\n"
    done = cosdisc("score", write("dev.data.txt", absent + good * 100), "-m", saved, "--json")
    rows = json.loads(done.stdout)
    assert (
        len(rows) == 101 and rows[0]["score"] is None and "not in the text" in rows[0]["left_out"]
    )
    assert rows[1]["score"] > 0


def test_a_readme_is_no_corpus_and_two_kinds_of_file_are_a_choice(write, tmp_path, cosdisc):
    write("README.txt", "about this")
    write("posts.csv", "id,text\n1,dog dog\n")
    assert FrequencyTable.from_corpus(tmp_path, min_count=1).counts == {"dog": 2}
    output = tmp_path / ".out" / "table.parquet"
    done = cosdisc("count", tmp_path, "--min-count", 1, "-o", output, "--json")
    assert [reason["items"] for reason in json.loads(done.stdout)["left_out"].values()] == [
        ["README.txt"]
    ]
    for name in "notes.txt", "posts.csv.gz":
        path = write(name, "")
        with pytest.raises(InputError, match="either could be the corpus"):
            FrequencyTable.from_corpus(tmp_path)
        path.unlink()


def test_the_columns_of_corpora_and_counts_can_be_named(write, tmp_path, cosdisc):
    path = write("a.csv", "sentence,content\ndog,cat\n")
    with pytest.raises(InputError, match="--columns text=sentence"):
        FrequencyTable.from_corpus(path)
    assert FrequencyTable.from_corpus(path, "en", 1, columns={"text": "content"}).counts == {
        "cat": 1
    }
    pandas.DataFrame({"Wort": ["der"], "Anzahl": [9]}).to_parquet(tmp_path / "counts.parquet")
    for source in tmp_path / "counts.parquet", write("counts.csv", "Wort;Anzahl\nder;9\n"):
        cosdisc(
            "count", source, "--columns", "word=Wort,count=Anzahl", "-o", tmp_path / "t.parquet"
        )
        assert FrequencyTable.from_file(tmp_path / "t.parquet").counts == {"der": 9}
        (tmp_path / "t.parquet").unlink()
    with pytest.raises(InputError, match="'token', 'lemma'"):
        FrequencyTable.from_file(write("b.csv", "token,lemma,count\nis,be,9\n"))


def test_escape_codes_do_not_break_an_svg():
    from xml.etree import ElementTree

    from matplotlib.figure import Figure

    from hf_cosdisc.auditing.figures import rendered

    figure = Figure()
    figure.subplots().set_xticks([0], ["\x1b[31mred\x07"])
    figure.suptitle("\x1b[1mbold")
    texts = {text.strip() for text in ElementTree.fromstring(rendered(figure, "svg")).itertext()}
    assert {"red", "bold"} <= texts


def test_colour_codes_in_a_cell_are_no_part_of_its_text(write):
    path = write("a.csv", "word,text,sense\nbank,\x1b[32mA bank.\x1b[0m,1\n")
    assert tagged_uses(path, "en").uses[0].marked == "A <t>bank</t>."
