"""The files of DWUG and CoMeDi."""

import pytest

from hf_cosdisc import InputError, load_pairs

USES = """lemma\tidentifier\tcontext\tindexes_target_token
bank_nn\ta\t"The bank shut.\t5:9
bank_nn\tb\tTwo banks failed.\t4:9
bank_nn\tc\tA steep bank.\t8:12
"""


def targets(pairs):
    return [
        (*(row[f"sentence{n}"][row[f"start{n}"] : row[f"end{n}"]] for n in "12"), row["label"])
        for row in pairs
    ]


def test_a_pair_has_the_median_of_its_judgments_and_zero_is_none(write):
    uses = write("uses.csv", USES)
    rows = ["a\tb\t4", "b\ta\t3", "a\tb\t0", "b\tc\t1", "a\tc\t0", "a\tb\t"]
    file = write("judgments.csv", "\n".join(["identifier1\tidentifier2\tjudgment", *rows]))
    for source in file, uses, file.parent:
        assert targets(load_pairs(source)) == [("bank", "banks", 3.5), ("banks", "bank", 1)]


def test_zero_is_a_label_among_yes_and_no_and_an_identifier_names_one_use(write):
    write("uses.tsv", USES)
    file = write("labels.tsv", "identifier1\tidentifier2\tlabel\na\tb\t1\nb\tc\t0\n")
    assert targets(load_pairs(file)) == [("bank", "banks", 1), ("banks", "bank", 0)]
    with pytest.raises(InputError, match=r"no column for label.*vote"):
        load_pairs(write("judgments.tsv", "identifier1\tidentifier2\tvote\na\tb\t1\n"))
    (file.parent / "judgments.tsv").unlink()
    write("uses.tsv", USES + "dog\ta\tA dog.\t2:5\n")
    with pytest.raises(InputError, match="needs the column lemma"):
        load_pairs(file)


def test_offsets_that_miss_and_a_missing_file_are_errors(write):
    file = write("labels.tsv", "identifier1\tidentifier2\tmedian_cleaned\na\tb\t4\n")
    with pytest.raises(InputError, match="beside it a file of uses"):
        load_pairs(file)
    write("uses.tsv", USES.replace("Two", "The two").replace("A steep", "A very steep"))
    with pytest.raises(InputError, match="line 3"):
        load_pairs(file)


@pytest.mark.parametrize(
    "source, language",
    [
        ("comedi/dev/german/labels.tsv", "de"),
        ("dwug_en/data/bag_nn", "en"),
        ("nordiachange/data/bit", "nb"),
    ],
)
def test_as_published(data, source, language):
    spans = targets(load_pairs(data / source, language=language))
    assert len(spans) > 30 and {1, 4} <= {label for *_, label in spans}
    assert all(a.strip() == a and b.strip() == b for a, b, _ in spans)
