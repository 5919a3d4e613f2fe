import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cosdisc.inputs.lemmas import find_word
from hf_cosdisc.inputs.targets import parse_use


@pytest.mark.parametrize(
    "item, target",
    [
        ("On the <t>bank</t>.", "bank"),
        ("On the<t> bank </t>.", "bank"),
        (("On the bank now", (6, 12)), "bank"),
        (("Two Banks failed.", "bank"), "Banks"),
        (("He carries it", "carry"), "carries"),
        (("She went home", "go"), "went"),
        (("The mice stopped.", "stop"), "stopped"),
        (("a hot dog stand", "hot dog"), "hot dog"),
        (("I don’t know", "don't"), "don’t"),
        (("Un cafe\u0301 noir", "café"), "cafe\u0301"),
        (("我去银行取钱", "银行"), "银行"),
        (("He gave it up", [(3, 7), (11, 13)]), "gave up"),
        ("He <t>gave</t> it <t>up</t>", "gave up"),
        (("It withstood the storm.", "withstand"), "withstood"),
        (("Three cacti.", "cactus"), "cacti"),
        (("They left early.", "leave"), "left"),
        (("Two tokenizers.", "tokenizer"), "tokenizers"),
        (("Her e-mails.", "e-mail"), "e-mails"),
        (("The ba\xadnk shut.", "bank"), "ba\xadnk"),
    ],
)
def test_the_target_is_found(item, target):
    assert parse_use(item, "en").target == target


@pytest.mark.parametrize(
    "text, word, language, expected",
    [
        ("Les banques ferment.", "banque", "fr", ["banques"]),
        ("Zwei Bänke und eine Bank.", "Bank", "de", ["Bänke", "Bank"]),
        ("Он видел людей.", "человек", "ru", ["людей"]),
        ("Er kauft einen Kuchen.", "Küche", "de", []),
        ("Die Maße stimmen.", "Masse", "de", []),
        ("Es un caso raro.", "casa", "es", []),
        ("Pick a number.", "numb", "en", []),
        ("You had better wait by the well.", "well", "en", ["well"]),
        ("Good news this evening.", "new", "en", []),
        ("Good news this evening.", "even", "en", []),
        ("The em\xadbank\xadment.", "bank", "en", []),
    ],
)
def test_every_form_of_the_word_and_no_other_word(text, word, language, expected):
    assert [text[start:end] for start, end in find_word(text, word, language)] == expected


@given(st.text("ab \n\xa0\xad\u0301\u200b"), st.text("ab \n\xa0\xad\u0301\u200b"))
def test_offsets_refer_to_the_text_as_typed(before, after):
    use = parse_use(f"{before} <t>re\u0301su\xadme</t> {after}", "en").cleaned()
    assert use.target == "r\xe9sume" and "  " not in use.text


def test_joiners_stay():
    text = "می\u200cروم 👩\u200d🔬"
    assert parse_use(f" <t>{text}</t>", "fa").cleaned().text == text


@pytest.mark.parametrize(
    "item, message",
    [
        (("The bank by the river bank.", "bank"), r"\(4, 8\), \(22, 26\).*<t>bank</t>"),
        (("The embankment held.", "bank"), "not in the text"),
        (("The university closed.", "universe"), "not in the text"),
        (("She cared a lot.", "car"), "not in the text"),
        (("a bank", (1, 2)), "blank"),
        (("a bank", (6, 2)), "reversed"),
        (("a bank", (2, 9)), "outside"),
        (("a bank", (2.0, 6.5)), "whole-number"),
        ("a bank", "no target"),
        ("<t>Banks</t> by the <t>bank</t>", "marked twice"),
        ("<t>a <t>bank</t></t>", "found 2 and 2"),
        ("a <t>bank", "found 1 and 0"),
        (None, "got None"),
        ((7, "bank"), "got 7"),
        ("<t>a</t>" + " " * 1_000_000, "limit is 1,000,000"),
    ],
    ids=range(15),
)
def test_a_bad_target_names_its_row(model, item, message):
    with pytest.raises(ValueError, match=f"row 1: .*{message}"):
        model.encode(["<t>fine</t>", item])
