import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread
from rich.cells import cell_len

from hf_cosdisc import CosDisc, InputError, explain
from hf_cosdisc.formula.matching import Penalties
from tests.support import tiny

PAIR = "the dogs sat by a river, zzz", "a river is by the cat."
PENALTIES = Penalties(
    2.5, missing=0.1, rare=0.3, name=0.4, shared=0.5, number=0.35, negation=0.3, length=0.15
)
STORY = " ".join(tiny.sentences(5))


@pytest.fixture(scope="module")
def model(models):
    tokens = models["tokens"]
    return CosDisc(tokens.backbone, tokens.fit.with_parameters(penalties=PENALTIES))


def test_without_penalties_the_weighted_scores_are_the_pairs(models):
    why, expected = explain(models["tokens"], *PAIR), models["tokens"].compare(*PAIR)
    assert " ".join(word.word for word in why.prediction) == "the dogs sat by a river , zzz"
    assert sum(word.weight for word in why.reference) == pytest.approx(1)
    for words, total in (why.prediction, expected.precision), (why.reference, expected.recall):
        assert [sum(word.weight * word.score for word in words)] == pytest.approx(total, abs=1e-5)
    copy = explain(CosDisc.plain(models["tokens"], level="tokens"), PAIR[1], PAIR[1])
    assert all(word.match == word.word for word in copy.prediction)


WORDS = st.sampled_from(
    [*tiny.WORDS[:20], "not", "5", "4,500", "Zephyr", "**dog**", "河", "🙂", "."]
)
TEXTS = st.lists(WORDS, min_size=1, max_size=45).map(" ".join)


@given(prediction=TEXTS, reference=TEXTS)
def test_what_is_shown_adds_up_to_the_pairs_scores(model, prediction, reference):
    why, expected = explain(model, prediction, reference), model.compare(prediction, reference)
    assert why.score == pytest.approx(expected.score[0], abs=1e-4)
    sides = (why.prediction, why.reference), why.texts, (expected.precision, expected.recall)
    for words, text, total in zip(*sides, strict=True):
        errors = [word.weight * (1 - word.score) ** why.power for word in words]
        errors += [error**why.power for error in why.conflicts.values()]
        shown = max(0, 1 - sum(errors) ** (1 / why.power)) ** why.length_exponent
        assert shown == pytest.approx(total[0], abs=1e-4)
        assert "".join(text[slice(*word.span)] for word in words) == text.replace(" ", "")
    assert f"{why.score:.3f}" in str(why)


def test_each_term_is_named_at_its_word(model, models):
    pair = "the Zephyr did not go to 50 quarry", "the dog did go to 5 meadow"
    why = explain(model, *pair)
    words = {word.word: word for word in why.prediction}
    notes = [words[word].note for word in ("the", "Zephyr", "50", "quarry")]
    assert notes == ["shared", "name", "number", "missing"]
    assert words["Zephyr"].score < 0.6 * words["Zephyr"].similarity
    assert why.conflicts["number"] == 0.35 and words["50"].flag == "number"
    assert [word.word for word in why.reference if word.flag] == ["5"]
    assert "number conflict adds an error of 0.35" in str(why)
    assert "number conflict costs nothing" in str(explain(models["tokens"], *pair))


def test_a_long_text_is_printed_with_marks_under_its_words(model):
    printed = str(explain(model, f"河河 {STORY} in 450 days", f"河河 {STORY} in 4,500 days"))
    lines = printed.splitlines()
    assert len(lines) < 50 and max(map(cell_len, lines)) <= 80
    for number in "450", "4,500":
        row = next(n for n, line in enumerate(lines) if f" {number}" in f" {line}")
        column = cell_len(lines[row].partition(number)[0])
        assert lines[row + 1].index("!") == column and lines[row + 1].count("!") == len(number)
    copy = str(explain(model, STORY, STORY))
    assert copy.count("~") == copy.count("^") == 3  # In the key alone.


def test_a_long_texts_figure_is_the_size_of_a_page(model, tmp_path):
    explain(model, (STORY * 9)[:2000], STORY).save(tmp_path / "pair.png")
    assert max(imread(tmp_path / "pair.png").shape) < 1500


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("filler", ["dog", STORY], ids=["short", "long"])
def test_a_users_text_stays_text(model, tmp_path, filler):
    text = f'[bold] $x_$ <b id="a"> &lt; {{{{ 7 }}}} {filler}'
    why, plain = explain(model, text, '"> a dog $'), Page(explain(model, *PAIR).to_html())
    why.save(tmp_path / "pair.html")
    page = Page((tmp_path / "pair.html").read_text("utf-8"))
    assert text in page.text and (page.tags, page.attributes) == (plain.tags, plain.attributes)
    why.save(tmp_path / "pair.svg")
    drawn = "".join(ElementTree.parse(tmp_path / "pair.svg").getroot().itertext())
    assert "<" in drawn and "$" in drawn and "bold" in str(why)


def test_for_answers_only_the_reference_counts(model):
    fit = model.fit.with_parameters(penalties=Penalties(recall_only=True))
    why = explain(CosDisc(model.backbone, fit), "it was a walnut", "walnut")
    assert why.score == why.recall and "precision" not in str(why)


def test_the_command(cosdisc, saved, tmp_path):
    done = cosdisc(
        "compare", *PAIR, "-m", saved, "--explain", "--json", "--figure", tmp_path / "a.png"
    )
    assert json.loads(done.stdout)["reference"][1]["word"] == "river"
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_refusals(models, model, tmp_path):
    for other in models["sentence"], "bert-base-uncased":
        with pytest.raises(InputError, match='level "tokens"'):
            explain(other, *PAIR)
    for text in "a " * 5001, ["a"]:
        with pytest.raises(InputError, match="10,000 characters"):
            explain(model, text, "a")
    with pytest.raises(InputError, match="no words"):
        explain(model, " ", "a")
    with pytest.raises(InputError, match="html, png"):
        explain(model, *PAIR).save(tmp_path / "pair.txt")


def test_characters_that_no_font_has_get_one_line(models, tmp_path, caplog, recwarn):
    why = explain(models["tokens"], "a 𓀀 𓀁 walnut", "a walnut")
    why.save(tmp_path / "pair.svg")
    assert "No font" not in caplog.text
    why.save(tmp_path / "pair.png")
    assert caplog.text.count("No font") == 1
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]
