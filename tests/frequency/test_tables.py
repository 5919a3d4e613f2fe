import gzip
from collections import Counter

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import wordfreq

from hf_cosdisc import FrequencyTable
from hf_cosdisc.frequency import corpus as corpus_module
from hf_cosdisc.frequency import files as parquet
from hf_cosdisc.frequency.files import read_word_list
from hf_cosdisc.frequency.lexicon import choose_stop_words

COUNTS = {"the": 900, "café": 60, "bank": 40}
ODD = ["nan", "null", "NA", "true", "007", '"']
TEXTS = ["The bank, the BANK; don’t!", "A well-known café in 2023.", ""] * 5 + ["secret"]


@pytest.mark.parametrize(
    "word, language, spelled",
    [
        ("don’t", "en", "don't"),
        ("2023", "en", "2023"),
        ("BANK", "en", "bank"),
        ("ba\xadnk", "en", "bank"),
        ("covid-19", "en", "covid-19"),
        ("l’eau", "fr", "l'eau"),
        ("银行大楼", "zh", "银行大楼"),
        ("銀行", "zh", "银行"),
        ("銀行", "ja", "銀行"),
        ("كِتَاب", "ar", "كتاب"),
        ("İstanbul", "tr", "istanbul"),
    ],
)
def test_wordfreq_finds_words_as_people_write_them(word, language, spelled):
    table = FrequencyTable.from_wordfreq(language)
    assert word in table
    assert table.frequency(word) == pytest.approx(
        wordfreq.word_frequency(spelled, language), rel=0.01
    )


def test_a_phrase_has_the_mean_log_frequency_and_an_unseen_word_the_floor():
    table = FrequencyTable.from_counts({"well": 90, "known": 10})
    assert table.frequency("Well known") == pytest.approx(0.3)
    assert table.frequency("well-known") == pytest.approx(1 / (1 / 0.9 + 1 / 0.1))
    assert "zzz" not in table
    assert table.frequency("zzz") == pytest.approx(table.floor) == 0.05


@pytest.mark.parametrize(
    "content",
    [
        "the 900\ncafé 60\nbank 40\n",
        "\ufeffWord;Count\r\nthe;900\r\n\r\n;\r\ncafé;60\r\nbank;40\r\n",
        "My counts\n\n word , Frequency \nthe, 900\ncafé, 60\nbank, 40",
        "word count\nthe 900\ncafe\u0301 60\nbank 40\n",
        '"word","count"\n"the","900"\n"café","60"\n"bank","40"\n',
        "The\t500\nthe\t300\nthe\t100.0\ncafé\t6e1\nbank\t40\n",
        "    900 the\n     60 café\n     40 bank\n",
        "word,count\nthe,900\ncafé,60\nbank,40\nTotal,1000\n",
        "the;900,0\ncafé;60,0\nbank;40,0\n",
        "word;count\nthe;899,5\nThe;0,5\ncafé;60\nbank;40\n",
        "rank,count,word\n1,900,the\n2,60,café\n3,40,bank\n",
        "n,word,count\n1,the,900\n2,café,60\n3,bank,40\n",
        "lemma,word,count\nle,the,900\nx,café,60\nx,bank,40\n",
        "1\tthe\t900\n2\tcafé\t60\n3\tbank\t40\n",
    ],
)
def test_count_files_as_people_save_them(write, content):
    table = FrequencyTable.from_file(write("counts.txt", content))
    assert (table.counts, table.total) == (COUNTS, 1000)


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
def test_odd_words_stay_words_after_saving(write, tmp_path, delimiter):
    content = "".join(f"{word}{delimiter}{n}\n" for n, word in enumerate([*ODD, '"'], 1))
    FrequencyTable.from_file(write("counts.txt", content)).save(tmp_path / "table.parquet")
    table = FrequencyTable.from_file(tmp_path / "table.parquet")
    assert [table.frequency(word) * 28 for word in ODD] == pytest.approx([1, 2, 3, 4, 5, 13])


@pytest.mark.parametrize(
    "content, message",
    [
        ("the 9\nbank -4\nriver many\n", "(?s)line 2.*line 3"),
        ("the;1.234\nbank;40\n", "line 1.*thousands"),
        ("the\t1,234\nbank\t40\n", "line 1.*thousands"),
        ("the;1.234\nbank;40,5\n", "line 1.*thousands"),
        ("", "no words"),
        ("1 the\n2 of\n3 and\n", "ranks"),
        ("".join(f"w{n},{7 * n % 12 + 1}\n" for n in range(12)), "ranks"),
        ("".join(f"{1 + 3 * (n or 1)} w{n}\n" for n in range(40)), "ranks"),
        ("".join(f"w{n},{14.5 / (1 + n / 9):.4f}\n" for n in range(99)), "logarithms"),
        ("word,rank\nthe,1\nof,2\n", "rank values"),
        ("the,7.73\nbank,5.16\nzephyr,2.9\n", "Zipf"),
        ("1\tthe\tDET\t900\n", "header.*word and count"),
        ("café 3".encode("cp1252"), "UTF-8"),
        ("the 3".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_bad_count_files(write, content, message):
    with pytest.raises(ValueError, match=message):
        FrequencyTable.from_file(write("counts.txt", content))


def test_a_table_past_the_limit_is_refused(write, monkeypatch, tmp_path):
    FrequencyTable.from_counts(COUNTS).save(tmp_path / "table.parquet")
    monkeypatch.setattr(parquet, "MAX_WORDS", 2)
    for path in write("counts.txt", "a 1\nb 2\nc 3\n"), tmp_path / "table.parquet":
        with pytest.raises(ValueError, match="limit of 2 words"):
            FrequencyTable.from_file(path)


def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path):
    words = pa.DictionaryArray.from_arrays([0] * 20_000, ["a" * 100_000])
    table = pa.table({"word": words, "count": [1] * 20_000})
    pq.write_table(table, tmp_path / "table.parquet", store_schema=False)
    with pytest.raises(ValueError, match="1 GB unpacked"):
        FrequencyTable.from_file(tmp_path / "table.parquet")


def test_a_saved_wordfreq_table_keeps_its_licence_and_its_numbers(tmp_path):
    table = FrequencyTable.from_wordfreq("da")
    table.save(tmp_path / "da.parquet")
    loaded = FrequencyTable.from_file(tmp_path / "da.parquet")
    assert (loaded.origin.licence, loaded.language) == ("CC BY-SA 4.0", "da")
    assert loaded.look_up("2023") == table.look_up("2023")
    with pytest.raises(ValueError, match="for 'da', not 'en'"):
        FrequencyTable.from_file(tmp_path / "da.parquet", "en")


@pytest.mark.parametrize("num_proc", [1, 2])
@pytest.mark.parametrize("form", ["list", "file", "dataset", "stream"])
def test_every_form_of_corpus_counts_alike(write, monkeypatch, form, num_proc):
    monkeypatch.setattr(corpus_module, "_BLOCK_BYTES", 7)
    dataset = datasets.Dataset.from_dict({"id": range(len(TEXTS)), "text": TEXTS})
    corpus = {
        "list": iter(TEXTS),
        "file": write("corpus.txt", "\ufeff" + "\r\n".join(TEXTS)),
        "dataset": dataset,
        "stream": dataset.to_iterable_dataset(num_shards=3),
    }[form]
    table = FrequencyTable.from_corpus(corpus, num_proc=num_proc)
    expected = Counter(wordfreq.lossy_tokenize(" ".join(TEXTS), "en"))
    assert table.total == expected.total() == 56
    assert expected.pop("secret") == 1
    assert table.counts == expected


@pytest.mark.parametrize(
    "name, content",
    [
        ("pandas.csv", ',text\n0,"The dog, the\ncat"\n1,\n'),
        ("sheet.csv", "Text;;\r\nThe dog, the cat;;\r\n"),
        ("one.csv", 'text\n"The dog, the cat"\n'),
        ("rows.jsonl", '{"author": "me", "text": "The dog, the cat"}\n{"text": null}\n'),
        ("rows.ndjson", '{"author": "me", "text": "The dog, the cat"}\n'),
        ("lines.json", '{"author": "me", "text": "The dog"}\n{"text": "the cat"}\n'),
        ("dump.log", '{"author": "me", "text": "The dog, the cat"}\n'),
        ("rows.CSV.gz", gzip.compress(b'id,text\n1,"The dog, the cat"\n', mtime=0)),
        ("plain.txt.gz", gzip.compress(b"The dog, the cat", mtime=0)),
        ("plain.txt", "The dog, the cat"),
    ],
)
def test_only_the_text_of_a_table_is_counted(write, name, content):
    path = write(name, content)
    corpus = path.parent if name == "plain.txt" else path
    assert FrequencyTable.from_corpus(corpus, min_count=1).counts == {"the": 2, "dog": 1, "cat": 1}
    with pytest.raises(ValueError, match="no column 'body'"):
        FrequencyTable.from_corpus(corpus, column="body")


def test_what_is_no_part_of_a_corpus(write, tmp_path):
    (tmp_path / ".checkpoints").mkdir()
    write(".checkpoints/a.txt", "secret")
    write("a.txt", "dog")
    assert FrequencyTable.from_corpus(tmp_path, min_count=1).counts == {"dog": 1}
    with pytest.raises(ValueError, match="no column for text"):
        FrequencyTable.from_corpus(write("chat.csv", "id,body,type\n1,Hello,text\n2,Hi,text\n"))
    with pytest.raises(ValueError, match="among the corpus's 0 words"):
        FrequencyTable.from_corpus("")


def test_one_string_is_one_text_or_one_file(write):
    for corpus in "the dog, the cat", str(write("my corpus.txt", "the dog, the cat")):
        assert FrequencyTable.from_corpus(corpus, min_count=2).counts == {"the": 2}
    with pytest.raises(FileNotFoundError):
        FrequencyTable.from_corpus("my missing corpus.txt")


def test_chinese_is_counted_as_it_is_looked_up():
    table = FrequencyTable.from_corpus(["我去銀行。"], "zh", min_count=1)
    assert table.frequency("银行") == table.frequency("銀行") == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "corpus, message",
    [
        (["a", None], "Row 1"),
        (["too small"], "5 times"),
        ([{"a": "x", "b": "y"}], "'a', 'b'"),
    ],
)
def test_bad_corpora(corpus, message):
    with pytest.raises(ValueError, match=message):
        FrequencyTable.from_corpus(corpus)


def test_stop_words(write, monkeypatch, tmp_path):
    import nltk
    from nltk.corpus.reader import WordListCorpusReader

    assert len(choose_stop_words(None, ["en"])["en"]) == 318
    assert choose_stop_words(write("own.txt", "\ufeffThe\r\n\r\nOF\r\n"), ["en"]) == {
        "en": {"the", "of"}
    }
    write("french", "le\nla\n")
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    monkeypatch.setattr(nltk.corpus, "stopwords", WordListCorpusReader(str(tmp_path), ["french"]))
    assert choose_stop_words(None, ["fr", "ja"]) == {"fr": {"le", "la"}, "ja": set()}


def test_nltks_own_lists(data, python):
    code = "from hf_cosdisc.frequency.lexicon import *; print('und' in choose_stop_words('nltk', ['en'])['de'])"
    assert python("-c", code, NLTK_DATA=str(data / "nltk_data")).stdout == "True\n"


def test_word_lists(write):
    for heading in "Word", "My list":
        with pytest.raises(ValueError, match=f"{heading}', which looks like a header"):
            read_word_list(write("words.csv", f"{heading}\nking\n"))
    content = '\ufeffking\r\n\r\n"hot dog"\r\nnull,\r\n"\r\n 007 \r\n'
    assert read_word_list(write("words.csv", content)) == ["king", "hot dog", "null", '"', "007"]
    with pytest.raises(ValueError, match=r"line 2.*several columns"):
        read_word_list(write("words.csv", "king\nqueen,5\n"))


@pytest.mark.parametrize("parts", [("don", "'t"), ("do", "n't"), ("don", "t")])
def test_a_split_contraction_has_a_frequency_from_its_parts(parts):
    table = FrequencyTable.from_counts({parts[0]: 3000, parts[1]: 6000, "the": 1000})
    assert "don’t" in table and table.frequency("Don't") == pytest.approx(0.2)


def test_count_files_compressed_named_and_in_workbooks(write):
    packed = gzip.compress("Wort;Anzahl\nthe;900\ncafé;60\nbank;40\n".encode())
    columns = {"word": "wort", "count": "Anzahl"}
    assert FrequencyTable.from_file(write("a.csv.gz", packed), columns=columns).counts == COUNTS
    for name, content, message in (
        ("b.gz", packed[:-9], "truncated"),
        ("c.xlsx", b"PK\3\4\xff", "workbook"),
    ):
        with pytest.raises(ValueError, match=message):
            FrequencyTable.from_file(write(name, content))


def test_every_file_of_a_folder_is_read_or_named(write, tmp_path, caplog):
    for name, text in ("a.txt", "dog"), ("B.TXT", "cat"), ("c.pdf", "bird"):
        write(name, text)
    assert FrequencyTable.from_corpus(tmp_path, min_count=1).counts == {"dog": 1, "cat": 1}
    assert "'c.pdf'" in caplog.text
    names = [str(tmp_path / "a.txt"), str(tmp_path / "B.TXT")]
    for corpus in names, iter(names):
        with pytest.raises(ValueError, match="give Paths"):
            FrequencyTable.from_corpus(corpus, min_count=1)


def test_addresses_and_keys_are_never_listed():
    secrets = "jo.doe@corp.example (https://wiki.example/plans) hf_aBcDeFgHiJ files.corp.example "
    secrets += (
        "AKIA1234QWER5678ZXC9 ab12-cd34-ef56-gh78 10.0.0.17 иван@почта.рф sk-QwErTyUiOpAsDfGh 5550123456 "
        + "qwerty" * 6
    )
    table = FrequencyTable.from_corpus([f"Mail the U.S. 3rd mp3 😀 {secrets}"] * 5)
    assert set(table.counts) == {"mail", "the", "u.s", "3rd", "mp3", "😀"}
