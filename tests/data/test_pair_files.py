import gzip
import io
import json

import datasets
import pytest

from hf_cosdisc import load_pairs

CLEAN = 'word,sentence1,sentence2,label\nbank,"By the bank, we sat.",Banks fail.,0\ncafé,A café.,The café shut.,1\n'
EXPECTED = [("bank", "bank", "Banks", 0), ("café", "café", "café", 1)]
SUPERGLUE = {
    "word": "go",
    "sentence1": "We went.",
    "sentence2": "Go on.",
    "start1": 3,
    "end1": 7,
    "start2": 0,
    "end2": 2,
}


def targets(pairs):
    def target(row, n):
        return row[f"sentence{n}"][row[f"start{n}"] : row[f"end{n}"]]

    return [(row["word"], target(row, 1), target(row, 2), row.get("label")) for row in pairs]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "My pairs,,,\n,,,\n" + CLEAN + ",,,\n\n",
        CLEAN.replace("word,sentence1,sentence2,label", " Word ,Sentence 1,SENTENCE_2,Label"),
        CLEAN.replace("\n", ",,\n"),
        "sep=;\nword;sentence1;sentence2;label\nbank;By the bank, we sat.;Banks fail.;0,0\ncafé;A café.;The café shut.;1,0\n",
        'word\tsentence1\tsentence2\tlabel\nbank\t"By the bank\tBanks fail.\tF\ncafé\tA café."\tThe café shut.\tT\n',
        'word\tsentence1\tsentence2\tlabel\nbank\t"The ""bank"""\tBanks fail.\tno\ncafé\tA café.\t"The\ncafé"\tYes\n',
        "word, sentence1, sentence2, start1, end1, label\nbank, A bank., Banks fail., 2, 6, false\ncafé, A café., A café., 2.0, 6.0, True\n",
        "sentence1,sentence2,label\nA <t>bank</t>.,<t>Banks</t> fail.,-1\nA <t>café</t>.,The <t>café</t>.,1\n",
        '{"word": "bank", "sentence1": "A bank.", "sentence2": "Banks", "label": false}\n\n'
        '{"word": "café", "sentence1": "A café.", "sentence2": "café", "label": "T"}',
    ],
    ids=range(12),
)
def test_files_as_people_save_them(write, content):
    assert targets(load_pairs(write("pairs.csv", content))) == EXPECTED


def test_odd_words_stay_words(write):
    words = ["nan", "null", "NA", "true", "007", '"']
    rows = "".join(f"{word}\t{word} x\ty {word}\n" for word in words)
    pairs = load_pairs(write("pairs.tsv", "word\tsentence1\tsentence2\n" + rows))
    assert targets(pairs) == [(word, word, word, None) for word in words]


def test_wic_with_a_bare_quote(write, tmp_path):
    write("dev.gold.txt", "T\nF\n")
    path = write(
        "dev.data.txt", 'go\tV\t1-0\t" Go on\tWent out .\nbank\tN\t0-1\tBank "\tA bank .\n'
    )
    assert targets(load_pairs(path)) == [("go", "Go", "Went", 1), ("bank", "Bank", "bank", 0)]
    assert len(load_pairs(tmp_path, split="validation")) == 2
    write("dev.gold.txt", "T\n")
    with pytest.raises(ValueError, match="fewer labels"):
        load_pairs(path)


def test_cross_lingual_mcl_wic(write):
    write("test.en-fr.gold", '[{"id": "test.en-fr.0", "tag": "T"}]')
    row = {
        "id": "test.en-fr.0",
        "lemma": " give up",
        "sentence1": "Give it up.",
        "sentence2": "Renonce.",
    }
    path = write(
        "test.en-fr.data", json.dumps([row | {"ranges1": "0-4,8-10", "ranges2": "0-7"}], indent=4)
    )
    (loaded,) = load_pairs(path)
    expected = {
        "word": "give up",
        "ranges1": "0-4,8-10",
        "end2": 7,
        "language1": "en",
        "language2": "fr",
        "label": 1,
    }
    assert expected.items() <= loaded.items()


def test_xl_wic_scws_raw_c_and_sts(write):
    xl = load_pairs(write("ja_valid.txt", "本\tN\t0\t1\t2\t3\t本を読む。\tその本。\t1\n"))
    assert (targets(xl), xl[0]["language2"]) == ([("本", "本", "本", 1)], "ja")
    scws = write(
        "ratings.txt", '1\tcat\tn\tdog\tn\t" a <b> cat </b> sat\tthe <b> dog </b> ran\t6.5\t6\t7\n'
    )
    assert targets(load_pairs(scws)) == [("cat", "cat", "dog", 6.5)]
    raw = "word,sentence1,sentence2,same,mean_relatedness,string\nlay,He lain it.,She lain.,True,3.5,lain\n"
    assert targets(load_pairs(write("raw-c.csv", raw))) == [("lay", "lain", "lain", 3.5)]
    sts = load_pairs(write("sts.csv", '"Yes, a cat.",A cat.,4.5\r\nA dog.,Tea.,0.0\r\n'))
    assert sts[0] == {"sentence1": "Yes, a cat.", "sentence2": "A cat.", "label": 4.5}


def test_no_rows_and_hidden_labels(write):
    assert (
        len(load_pairs(write("a.csv", "word,sentence1,sentence2\n")))
        == len(load_pairs(write("b.jsonl", "")))
        == 0
    )
    assert load_pairs(write("c.jsonl", json.dumps(SUPERGLUE | {"label": -1})))[0]["label"] is None


@pytest.mark.parametrize(
    "content, message",
    [
        (
            CLEAN + "dog,A cat.,A dog.,1\nx,x,x,maybe\nx,x, x,x,1\n",
            r"(?s)line 4: sentence1.*line 5.*maybe.*line 6.*found 5",
        ),
        (CLEAN + 'dog,"A dog.,A dog.,1\n', "line 4: broken quoting"),
        ('"sentence1"\t"sentence2"\n"a \\"b\\" c"\t"d"\n', "line 2: broken quoting"),
        ("word,sentence1,sentence2\n-,Good morning,Good morning\n", "'-' is not in the text"),
        (CLEAN.replace("label", "Word"), "twice"),
        ("word,sentence1,sentence2,start1,end1\nbank, A bank,bank,2,6\n", "line 2.*give 'ban'"),
        (CLEAN.replace("sentence1", "first"), "no column for sentence1.*first"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (json.dumps(SUPERGLUE) + '\n{"word": \n[1]\n', "(?s)line 2.*line 3"),
        (json.dumps(SUPERGLUE | {"sentence2": 7}), "line 1: sentence2: expected text"),
        (CLEAN + "a," + "a" * 1_000_001 + ",a,1\n", "line 4.*1,000,000"),
        (CLEAN + "a" * 5_000_000, "line 4.*limit"),
    ],
    ids=range(13),
)
def test_bad_files_name_the_cause(write, content, message):
    with pytest.raises(ValueError, match=message):
        load_pairs(write("pairs.csv", content))


@pytest.mark.parametrize("name", ["pairs.csv", "data/dev.data.txt", "./pairs", "/no/such"])
def test_a_mistyped_path_is_not_tried_on_the_hub(name):
    with pytest.raises(FileNotFoundError, match="No such file"):
        load_pairs(name)


def test_superglue_from_the_hub(hub, base, cosdisc, tmp_path):
    files = {}
    for split, rows in ("train", 12), ("validation", 10):
        file = io.BytesIO()
        datasets.Dataset.from_list(
            [SUPERGLUE | {"idx": n, "label": n % 2} for n in range(rows)]
        ).to_parquet(file)
        files[f"wic/{split}.parquet"] = file.getvalue()
    splits = [{"split": split, "path": f"wic/{split}*"} for split in ("train", "validation")]
    files["README.md"] = (
        f"---\nconfigs: {json.dumps([{'config_name': 'wic', 'data_files': splits}])}\n---\n".encode()
    )
    hub.add("datasets/aps/super_glue", files)
    assert targets(load_pairs("aps/super_glue", split="dev"))[:2] == [
        ("go", "went", "Go", n) for n in (0, 1)
    ]
    fit = json.loads(cosdisc("fit", "--model", base, "--output", tmp_path / "fit", "--json").stdout)
    assert fit["data"] == [
        {"name": "aps/super_glue:wic train", "rows": 12, "licence": "CC BY-NC 4.0"}
    ]
    assert fit["results"][0]["rows"] == 10
    counted = cosdisc(
        "count", "aps/super_glue:wic", "--column", "sentence1", "-o", tmp_path / "t.parquet"
    )
    assert "Counted 24 words" in counted.stdout
    with pytest.raises(FileNotFoundError, match="aps/typo"):
        load_pairs("aps/typo")


@pytest.mark.parametrize(
    "file, rows",
    [
        ("wic/train.data.txt", 5428),
        ("wic_superglue/val.jsonl", 638),
        *((f"mcl_wic/dev.{code}-{code}.data", 1000) for code in ("ar", "en", "fr", "ru", "zh")),
        ("mcl_wic/trial.en-fr.data", 8),
        *((f"xl_wic/valid.{code}.txt", None) for code in ("bg", "da", "fa", "ja", "ko", "nl")),
        ("scws/ratings.txt", 2003),
        ("raw_c/raw-c.csv", 672),
        ("stsb/stsb-en-train.csv", 5749),
    ],
)
def test_published_data_loads_whole(data, file, rows):
    pairs = load_pairs(data / file)
    assert len(pairs) == (rows or len((data / file).read_bytes().splitlines()))
    assert None not in list(pairs["label"])


@pytest.mark.parametrize(
    "stated, given, expected",
    [
        ({}, ("en", "fr"), ("en", "fr")),
        ({}, "en,fr", ("en", "fr")),
        ({"language": "de"}, "fr", ("fr", "fr")),
        ({"language1": "en", "language2": "fr"}, "fr", ("en", "fr")),
    ],
)
def test_a_language_for_each_side(write, stated, given, expected):
    (row,) = load_pairs(write("a.jsonl", json.dumps(SUPERGLUE | stated)), language=given)
    assert (row["language1"], row["language2"]) == expected


def test_our_own_score_is_no_label(write):
    header = "sentence1,sentence2,input_score,score,cosine,in_table\n"
    assert load_pairs(write("a.csv", header + "a,b,4.5,0.3,0.2,True\n"))[0]["label"] == 4.5
    unrated = header.replace("input_score", "note") + "a,b,x,0.3,0.2,True\n"
    assert "label" not in load_pairs(write("b.csv", unrated)).column_names


def test_a_folders_file_is_picked_by_the_code_as_typed(write, tmp_path):
    write("hr_valid.csv", "sentence1,sentence2\nhr,b\n")
    write("nl_valid.csv", "sentence1,sentence2\nnl,b\n")
    assert load_pairs(tmp_path, "validation", language="hr")[0]["sentence1"] == "hr"


@pytest.mark.parametrize("form", ["jsonl", "json", "csv", "parquet"])
@pytest.mark.parametrize(
    "word, text, span, language, covered",
    [
        ("bank", "😀😀 the bank shut early", (9, 13), "en", "nk s"),
        ("bank", "The old bank shut.", (4, 7), "en", "old"),
        ("bank", "The old lender shut.", (4, 7), "en", "old"),
        ("go", "So she went home.", (3, 6), "en", "she"),
        ("banque", "Les vieilles banques.", (4, 12), "fr", "vieilles"),
        ("Bank", "Wir sitzen an der Bank.", (11, 13), "de", "an"),
        ("Bank", "Der Hund schläft.", (4, 8), "de", "Hund"),
        ("bank", "The black dog.", (4, 9), "en", "black"),
        ("bank", "The old bank shut.", (4, 17), "en", "old bank shut"),
        ("银行", "我去银行取钱", (3, 5), "zh", "行取"),
    ],
)
def test_offsets_that_miss_their_word(tmp_path, form, word, text, span, language, covered):
    row = {"word": word, "sentence1": text, "sentence2": word, "language": language}
    rows = datasets.Dataset.from_list([row | {"start1": span[0], "end1": span[1]}]).to_pandas()
    writers = {
        "jsonl": lambda path: rows.to_json(path, orient="records", lines=True),
        "json": lambda path: rows.to_json(path, orient="records"),
        "csv": rows.to_csv,
        "parquet": rows.to_parquet,
    }
    writers[form](tmp_path / f"pairs.{form}")
    with pytest.raises(ValueError, match=f"the offsets give '{covered}'"):
        load_pairs(tmp_path / f"pairs.{form}")


def test_a_published_file_may_have_a_few_rows_that_miss(write):
    good, shifted = "bank\tN\t1-1\tA bank .\tThe bank .\n", "bank\tN\t1-1\tAn old bank .\tA bank\n"
    absent = "bank\tN\t1-1\tAn old dog .\tA bank\n"
    pairs = load_pairs(write("dev.data.txt", good * 200 + shifted + absent))
    assert targets(pairs) == [("bank", "bank", "bank", None)] * 201
    assert "Left out 1" in pairs.info.description and "line 202" in pairs.info.description
    with pytest.raises(ValueError, match="line 10: sentence1: the offsets give 'old'"):
        load_pairs(write("dev.data.txt", good * 9 + shifted))


def test_xl_wics_persian_numbers_its_tokens(write):
    pairs = load_pairs(write("fa_valid.txt", "کتاب\tN\t2\t6\t0\t4\tمن یک کتاب دارم\tکتاب خوب\t1\n"))
    assert targets(pairs) == [("کتاب", "کتاب", "کتاب", 1)]


@pytest.mark.parametrize(
    "labels, stray",
    [
        ([0, 1] * 100, 11),
        (["T", "F"] * 10, 2),
        ([0, 1.5, 3, 4.2, 5] * 10, 45),
        ([1, 2, 3, 4, 5] * 5, 11),
    ],
)
def test_a_mistyped_label_names_its_line(write, labels, stray):
    lines = [f"a,b,{label}\n" for label in [*labels[:7], stray, *labels[7:]]]
    with pytest.raises(ValueError, match=f"line 9: the label is {stray}, and nearly all"):
        load_pairs(write("pairs.csv", "sentence1,sentence2,label\n" + "".join(lines)))


def test_columns_can_be_named(write, cosdisc, saved):
    lines = [f"{n}\ta dog\tthe cat {n}\t{n % 5}\tNEUTRAL\n" for n in range(12)]
    path = write("sick.tsv", "id\tleft\tsentence_B\trelatedness_score\tlabel\n" + "".join(lines))
    pairs = load_pairs(path, columns={"sentence1": "left", "label": "relatedness_score"})
    expected = {"sentence1": "a dog", "sentence2": "the cat 3", "label": 3}
    assert pairs[3] == expected | {"id": "3", "input_label": "NEUTRAL"}
    with pytest.raises(ValueError, match=r"no column 'gold' for label.*relatedness_score"):
        load_pairs(path, columns={"sentence1": "left", "label": "gold"})
    options = ["-m", saved, "--level", "sentence", "--columns"]
    assert "the cat 3" in cosdisc("score", path, *options, "sentence1=left").stdout
    unlabelled = cosdisc("audit", path, *options, "sentence1=left,label=").stderr
    assert "no labels" in unlabelled and "relatedness_score" in unlabelled
    named = cosdisc("audit", path, *options, "sentence1=left,label=relatedness_score")
    assert "Spearman" in named.stdout


def test_tags_in_published_contexts(write):
    path = write("dev.tsv", "context1\tcontext2\nDas  <word>Eisen</word> .\t<word>Fe</word> , N\n")
    assert targets(load_pairs(path)) == [("Eisen", "Eisen", "Fe", None)]
    load_pairs(path).to_json(path.with_suffix(".jsonl"))
    assert targets(load_pairs(path.with_suffix(".jsonl"))) == targets(load_pairs(path))
    both = "A <strong>cat</strong> and a <strong>dog</strong>."
    with pytest.raises(ValueError, match="CoSimLex"):
        load_pairs(write("a.csv", f"word1,word2,context1,context2\ncat,dog,{both},{both}\n"))


def test_compressed_files(write):
    assert targets(load_pairs(write("pairs.csv.gz", gzip.compress(CLEAN.encode())))) == EXPECTED
    write("dev.gold.txt.gz", gzip.compress(b"T\n"))
    path = write("dev.data.txt.gz", gzip.compress(b"go\tV\t0-0\tGo on\tWent out\n"))
    assert targets(load_pairs(path)) == [("go", "Go", "Went", 1)]


@pytest.mark.parametrize(
    "labels", [[0, 1] * 50 + [0.5], [0, -1, -5] * 30 + [-10, -25], [0, 1, 2] * 4]
)
def test_odd_scales_of_ratings_are_no_slips(write, labels):
    lines = "".join(f"a,b,{label}\n" for label in labels)
    assert (
        list(load_pairs(write("a.csv", "sentence1,sentence2,label\n" + lines))["label"]) == labels
    )


def test_several_slips_among_few_labels(write):
    lines = "".join(f"a,b,{label}\n" for label in [11, 10, *[0, 1] * 14])
    with pytest.raises(ValueError, match=r"(?s)line 2.*line 3"):
        load_pairs(write("a.csv", "sentence1,sentence2,label\n" + lines))


def test_right_offsets_in_a_file_that_states_no_language(write):
    content = "word,sentence1,sentence2,start1,end1\naller,Je vais à la mer avec elle.,aller,3,7\n"
    assert targets(load_pairs(write("a.csv", content)))[0][1] == "vais"
