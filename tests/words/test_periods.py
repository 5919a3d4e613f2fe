"""Words in a corpus: which places count, how they are sampled, and what the result says is lost."""

import json
import random

import numpy as np
import pytest

from hf_cosdisc import CosDisc, FrequencyTable, InputError, WordIndex, find_senses, rank_change
from hf_cosdisc.data.corpora import search_corpus
from hf_cosdisc.inputs.lemmas import WordFinder
from hf_cosdisc.inputs.targets import parse_use
from hf_cosdisc.words import periods
from hf_cosdisc.words.dates import in_time_order
from tests.support import tiny

CONTEXTS = [text.replace("walnut", "dog")[:-1] for text in tiny.sentences(12)]


def corpus(written):
    return [f"{text} {written} ." for text in CONTEXTS]


def search(texts, word, language="en", forms=None):
    finder = WordFinder([word], language, forms and {word: forms})
    uses, left_out = search_corpus(texts, finder, 200, 0)
    return uses.get(word, []), [item for items in left_out.values() for item in items]


@pytest.mark.parametrize(
    "text, word, language, target",
    [
        ("Il dort à l'hôtel.", "hôtel", "fr", "hôtel"),
        ("Il dort à l’hôtel.", "hôtel", "fr", "hôtel"),
        ("Il parle dʼhôtels.", "hôtel", "fr", "hôtels"),
        ("L’ala dell'aereo.", "aereo", "it", "aereo"),
        ("The bank’s door.", "bank", "en", "bank"),
        ("A _bank_ shut.", "bank", "en", "bank"),
        ("Two plane_nn land.", "plane", "en", "plane"),
        ("An E‑mail came.", "e-mail", "en", "E-mail"),
        ("He is running.", "run", "en", "running"),
        ("ฉันไปธนาคารวันนี้", "ธนาคาร", "th", "ธนาคาร"),
        ("我去中国人民银行取钱", "银行", "zh", "银行"),
        ("그는 은행에서 일한다", "은행", "ko", "은행"),
        ("Das Tor des Schlosses.", "Schloss", "de", "Schlosses"),
        ("Он поднял руки.", "рука", "ru", "руки"),
        ("Немає м’яса.", "м'ясо", "uk", "м'яса"),
    ],
)
def test_a_corpus_and_a_named_word_give_one_target(text, word, language, target):
    (use,), left_out = search([text], word, language)
    assert (use.target, left_out) == (target, [])
    start = text.index(target[0], use.spans[0][0])
    assert parse_use((text, word), language).spans == ((start, start + len(target)),)


@pytest.mark.parametrize(
    "text, word, language, written",
    [
        ("Turn left.", "leave", "en", "left"),
        ("A red rose.", "rise", "en", "rose"),
        ("A sharp saw.", "see", "en", "saw"),
        ("A tall building.", "build", "en", "building"),
        ("He leaves.", "leaf", "en", "leaves"),
        ("Er schloss die Tür.", "Schloss", "de", "schloss"),
        ("Er ist weg.", "Weg", "de", "weg"),
        ("Un fait divers.", "faire", "fr", "fait"),
        ("他和服务员说话", "和服", "zh", "和服务员"),
        ("東京都に住む", "京都", "ja", "東京都"),
    ],
)
def test_a_form_that_is_another_word_is_left_out_and_named(text, word, language, written):
    assert search([text] * 2, word, language) == ([], [f"{written} for {word} (2 in the corpus)"])


def test_a_use_knows_its_file_and_line(write):
    plain = write("a, b.txt", "a dog\n\nthe bank\n" + "Some words. " * 50 + "A bank.")
    table = write("c.csv", 'id,text\n1,"two\nlines"\n2,a bank')
    for source, places in [
        (plain, [(str(plain), 3), (str(plain), 4)]),
        (table, [(str(table), 4)]),
        (["a dog", "", "a bank"], [("", 2)]),
    ]:
        records = [use.record() for use in search(source, "bank")[0]]
        assert sorted((record["file"], record["line"]) for record in records) == places


def test_listed_forms_replace_the_dictionarys():
    uses, left_out = search(["Left, leaving, leave, leaveth."], "leave", forms=["left", "leaveth"])
    assert {use.target for use in uses} == {"Left", "leave", "leaveth"}
    assert left_out == ["leaving for leave (1 in the corpus)"]
    uses, _ = search(["Er schloss das Schloss."], "Schloss", "de", ["Schlosses"])
    assert [use.target for use in uses] == ["Schloss"]


def test_the_commands_name_what_is_left_out_and_take_forms(cosdisc, saved, model, write):
    texts = corpus("leave") + corpus("left")[:7]
    files = [write(name, "\n".join(texts)) for name in ("a.txt", "b.txt")]
    assert "left for leave (7 in after)" in repr(rank_change(model, texts, texts, ["leave"]))
    for command in ("change", *files, "-w", "leave"), ("senses", "leave", *files):
        command = (*command, "-m", saved)
        assert "left for leave (7 in " in cosdisc(*command).stdout
        (lost,) = json.loads(cosdisc(*command, "--json").stdout)["left_out"].values()
        assert lost["count"] == 2
        listed = json.loads(cosdisc(*command, "--json", "--forms", "leave=left").stdout)
        uses = listed.get("labels") or range(sum(listed["changes"][0]["uses"]))
        assert listed["left_out"] == {} and len(uses) == 38
        assert "not a word to find" in cosdisc(*command, "--forms", "go=went").stderr


@pytest.mark.parametrize(
    "plain, other",
    [
        ("walnut's", "walnut’s"),
        ('"walnut"', "“walnut”"),
        ("walnut", "_walnut_"),
        ("walnut", "**walnut**"),
        ("walnut", "walnut_nn"),
    ],
)
@pytest.mark.parametrize("word", ["walnut", "walnut_nn"])
def test_typography_and_tags_are_no_change(model, plain, other, word):
    for as_period in corpus, lambda written: {"walnut": corpus(written)}:
        ranking = rank_change(
            model, as_period(plain), as_period(other), [word], measure="prototype"
        )
        (ranked,) = ranking.changes
        assert (ranked.word, ranked.uses) == (word, (12, 12))
        assert ranked.change == pytest.approx(0, abs=1e-6)


def test_every_copy_of_a_line_and_every_use_in_it_counts(cosdisc, saved, write):
    lines = ["the bank raised rates"] * 90 + ["9 9 9 9 river bank"] * 3
    table = "\n".join(["lemma,context", *(f"bank,{line}" for line in lines)])
    for file in write("a.txt", "\n".join(lines)), write("uses.csv", table):
        uses = json.loads(cosdisc("senses", "bank", file, "-m", saved, "--json").stdout)["uses"]
        assert (len(uses), sum("river" in use for use in uses)) == (93, 3)
    uses, _ = search(["A bank by a bank."], "bank")
    assert sorted(use.spans for use in uses) == [((2, 6),), ((12, 16),)]


def test_a_sample_follows_the_copies_in_any_order():
    lines = ["a bank"] * 1800 + [f"bank {n}" for n in range(200)]
    uses, _ = search(lines, "bank")
    assert 165 < sum(use.text == "a bank" for use in uses) < 195
    assert search(random.Random(0).sample(lines, 2000), "bank")[0] == uses


def test_only_large_corpora_are_counted_and_into_one_table(base, monkeypatch):
    model, before, after = CosDisc.plain(base), corpus("walnut_nn"), corpus("walnut") * 2
    small = rank_change(model, before, after, ["walnut"]).changes[0]
    assert small.frequency == pytest.approx(FrequencyTable.from_wordfreq().frequency("walnut"))
    monkeypatch.setattr(periods, "MIN_WORDS_TO_COUNT", 100)
    large = rank_change(model, before, after, ["walnut"]).changes[0]
    assert large.frequency == pytest.approx(12 / (12 + len(" ".join(CONTEXTS).split())))


def test_lemmas_that_differ_in_case_are_one_word(model, write):
    rows = [
        f"{lemma},{period},{text}"
        for lemma, period in [("walnut", "03/2021"), ("Walnut", "12/2019")]
        for text in corpus("walnut")[: 6 if lemma == "Walnut" else 12]
    ]
    ranking = rank_change(model, write("uses.csv", "\n".join(["lemma,period,context", *rows])))
    assert ranking.periods == ("12/2019", "03/2021") and ranking.reasons == {}
    assert [ranked.uses for ranked in ranking.changes] == [(6, 12)]
    ranking = rank_change(model, {"Walnut": corpus("walnut")}, {"walnut": corpus("walnut")})
    assert [ranked.word for ranked in ranking.changes] == ["Walnut"]


@pytest.mark.parametrize(
    "names",
    [
        ["12/2019", "03/2021"],
        ["03/2021", "11/2021"],
        ["2019-12-03", "2020-01-02"],
        ["25.01.2020", "03.02.2020"],
        ["01/25/2020", "02/03/2020"],
        ["Dec 2019", "Mar 2021", "April 2021"],
        ["Q4 2019", "Q1 2020"],
        ["1810-1860", "1960-2010"],
        ["-50", "9", "10"],
        ["t2", "t10"],
        ["200 BC", "100 BC", "50 AD"],
        ["60s", "80s"],
        ["before", "after"],
    ],
)
def test_periods_are_put_in_order_of_time(names):
    assert in_time_order(names) == in_time_order(names[::-1]) == names


@pytest.mark.parametrize(
    "names", [["01/02/2020", "02/01/2020"], ["12/19", "03/21"], ["90s", "00s"], ["Mar 3", "Feb 10"]]
)
def test_an_order_that_needs_a_guess_is_refused(names):
    with pytest.raises(InputError, match="whole year first"):
        in_time_order(names)


def test_senses_show_periods_in_order_of_time(model):
    senses = find_senses(model, ["a <t>bank</t>", "the <t>bank</t>"], [2000, 1820])
    assert senses.rows()[0][3:5] == list(senses.senses[0].shares) == ["1820", "2000"]
    assert senses.periods == ["2000", "1820"]
    ticks = senses.figure().axes[1].get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["1820 (n = 1)", "2000 (n = 1)"]


def test_unreadable_uses_are_counted_and_many_skip_the_word(model):
    uses = [text.replace("walnut", "<t>walnut</t>") for text in corpus("walnut")]
    few = rank_change(model, {"nut": [*uses, "a <t>🌰</t>"]}, {"nut": uses})
    assert few.left_out == {"uses that the model cannot read": ["a [🌰]"]}
    many = rank_change(model, {"nut": uses + ["a <t>🌰</t>"] * 6}, {"nut": uses})
    assert many.reasons == {"nut": "the model cannot read its characters"}


def test_an_index_names_the_entries_that_it_cannot_read(model, cosdisc, saved, write, tmp_path):
    index = WordIndex.build(model, ["dog", "😂", "cat"])
    assert index.words == ["dog", "cat"]
    assert index.left_out == {"entries that the model cannot read": ["😂"]}
    command = "index", "-m", saved, "--words", write("w.txt", "dog\n😂\ncat"), "-o", tmp_path / "i"
    assert "cannot read): '😂'" in cosdisc(*command).stdout
    assert json.loads(cosdisc(*command, "--json").stdout)["left_out"] == index.left_out.to_dict()
    with pytest.raises(InputError, match="cannot read 2 of the 3"):
        WordIndex.build(model, ["dog", "银行", "河"])


@pytest.mark.parametrize("address", ["https://wiki.example/plans?id=1", "jo.doe@corp.example"])
def test_an_address_in_chinese_text_takes_only_itself(address):
    with_address, without = (
        FrequencyTable.from_corpus([f"我去银行{gap}然后回家。"], "zh", min_count=1).counts
        for gap in (address, " ")
    )
    assert with_address == without and "银行" in without


def test_columns_are_named_in_python_and_on_the_command_line(
    model, cosdisc, saved, write, tmp_path
):
    rows = [f"walnut,{year},{text}" for year in (2000, 1820) for text in corpus("walnut")]
    file = write("rows.csv", "\n".join(["target,year,example", *rows]))
    ranking = rank_change(
        model, file, columns={"word": "target", "text": "example", "period": "year"}
    )
    assert (ranking.periods, ranking.changes[0].uses) == (("1820", "2000"), (12, 12))
    options = "--columns", "word=target,text=example,period=year", "-m", saved, "--json"
    assert json.loads(cosdisc("change", file, *options).stdout)["periods"] == ["1820", "2000"]
    assert len(json.loads(cosdisc("senses", "walnut", file, *options).stdout)["uses"]) == 24

    text = {"text": "example"}
    assert rank_change(model, file, file, ["walnut"], columns=text).changes[0].uses == (24, 24)
    index = WordIndex.build(model, ["walnut"], corpus=file, columns=text)
    options = "--corpus", file, "--columns", "text=example", "-m", saved, "-o", tmp_path / "index"
    cosdisc("index", "--words", write("words.txt", "walnut"), *options)
    assert index.left_out == {}
    np.testing.assert_allclose(WordIndex.load(tmp_path / "index").vectors, index.vectors, atol=1e-5)


def test_what_the_readers_leave_out_is_in_the_result(model, write, tmp_path):
    (tmp_path / "texts").mkdir()
    write("texts/a.txt", "\n".join(corpus("walnut")))
    write("texts/b.pdf", "walnut")
    ranking = rank_change(model, tmp_path / "texts", corpus("walnut"), ["walnut"])
    index = WordIndex.build(model, ["walnut"], corpus=tmp_path / "texts")
    assert list(ranking.left_out.values()) == list(index.left_out.values()) == [["b.pdf"]]
    rows = [f"walnut,{period},walnut {text},0:6" for period in (1, 2) for text in CONTEXTS]
    header = "lemma,grouping,context,indexes_target_token"
    file = write("uses.csv", "\n".join([header, *rows, "walnut,2,a mountain,3:6"]))
    assert "uses.csv, line 26" in str(rank_change(model, file).to_dict()["left_out"])
