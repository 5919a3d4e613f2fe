from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from unicode_rbnf import RbnfEngine

from hf_cosdisc.inputs.facts import conflicts, find_numbers
from hf_cosdisc.inputs.targets import Use


def values(text, language="en"):
    return [number.value for number in find_numbers(text, language)]


def flags(prediction, reference, language="en", reference_language=None):
    uses = Use(prediction, (), language), Use(reference, (), reference_language or language)
    return [conflict.flag for conflict in conflicts(*uses)]


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("1,000 or 1000.0 or 1 000, and one thousand", "en", "1000 1000 1000 1000"),
        ("1.5 million, £2bn", "en", "1500000 2000000000"),
        ("from -4 to 5-6, 0.125", "en", "-4 5 6 0.125"),
        ("Three hundred and five, then three four", "en", "305 3 4"),
        ("July 4, 1776", "en", "4 1776"),
        ("1.000 und 1,5 und 2 Mio.", "de", "1000 1.5 2000000"),
        ("с двумя тысячами", "ru", "2000"),
        ("三千五百人，150万，3万5000，１２", "zh", "3500 1500000 35000 12"),
        ("٢٥", "ar", "25"),
        ("pump 5", "mi", "5"),
    ],
)
def test_numbers_are_read_by_value(text, language, expected):
    assert values(text, language) == list(map(Decimal, expected.split()))


@given(st.integers(0, 10**10), st.sampled_from(["en", "ja"]))
def test_a_spelled_number_reads_back(number, language):
    assert values(RbnfEngine.for_language(language).format_number(number).text, language) == [
        number
    ]


@pytest.mark.parametrize(
    ("prediction", "reference", "expected"),
    [
        ("Take 50 mg twice a day.", "Take 5 mg twice a day.", ["number"]),
        ("Take five milligrams two times daily.", "Take 5 mg twice a day.", []),
        ("Take 5 mg for 5 days.", "Take 5 mg for 7 days.", ["number"]),
        ("Take one tablet.", "Take two tablets.", ["number"]),
        ("No one came.", "Nobody came in 2020.", []),
        ("It opened in 1990.", "It opened.", []),
        ("It did not take place.", "It took place.", ["negation"]),
        ("They like it.", "They don’t like it.", ["negation"]),
        ("That is not good.", "That is bad.", []),
        ("It isn't allowed.", "It is never allowed.", []),
        ("They did not win 3 games.", "They won 4 games.", ["number", "negation"]),
    ],
)
def test_conflicts_in_english(prediction, reference, expected):
    assert flags(prediction, reference) == flags(reference, prediction) == expected


@pytest.mark.parametrize(
    ("negated", "affirmed", "language"),
    [
        ("Das gefällt mir nicht.", "Das gefällt mir.", "de"),
        ("Il n'aime pas le café.", "Il aime le café.", "fr"),
        ("Vláda zákon neschválila.", "Vláda zákon schválila.", "cs"),
        ("政府没有通过新法律。", "政府通过了新法律。", "zh"),
        ("法律は可決されなかった。", "法律は可決された。", "ja"),
    ],
)
def test_a_negation_conflicts_in_other_languages(negated, affirmed, language):
    assert flags(negated, affirmed, language) == ["negation"]


def test_only_a_prediction_can_be_in_the_wrong_language():
    german = "Die Regierung hat am Montag ein neues Gesetz beschlossen."
    english = "The government passed a new law on Monday with a large majority."
    assert flags(english, german, "de") == ["language"]
    assert flags(english, english, "de", "en") == ["language"]
    assert flags(german, english, "de") == flags(german, german, "en") == []


@given(st.text(), st.sampled_from(["en", "de", "zh"]))
def test_a_copy_has_no_conflict(text, language):
    assert flags(text, text, language) == []


def test_a_very_long_run_of_digits_is_a_number_like_any_other():
    assert flags("9" * 6000 + " million 5", "8" * 6000 + "万5") == ["number"]
