import pytest

from hf_cosdisc.encoding.targets import parse_use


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
    ],
)
def test_the_target_is_found(item, target):
    assert parse_use(item, "en").target == target


def test_other_languages_use_their_stemmer():
    assert parse_use(("Les banques ferment.", "banque"), "fr").target == "banques"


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
        ("<t>a</t> <t>bank</t>", "found 2 and 2"),
        ("a <t>bank", "found 1 and 0"),
        (None, "got None"),
        ((7, "bank"), "got 7"),
        ("<t>a</t>" + " " * 1_000_000, "limit is 1,000,000"),
    ],
    ids=range(14),
)
def test_a_bad_target_names_its_row(model, item, message):
    with pytest.raises(ValueError, match=f"row 1: .*{message}"):
        model.encode(["<t>fine</t>", item])
