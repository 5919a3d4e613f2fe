import json
from xml.etree import ElementTree

import pytest

from hf_cosdisc import CosDisc, InputError, explain

PAIR = "the dogs sat by a river, zzz", "a river is by the cat."


def test_the_words_add_up_to_the_pairs_scores(models):
    why, expected = explain(models["tokens"], *PAIR), models["tokens"].compare(*PAIR)
    assert [match.word for match in why.prediction] == [
        "the",
        "dogs",
        "sat",
        "by",
        "a",
        "river",
        ",",
        "zzz",
    ]
    assert sum(match.weight for match in why.reference) == pytest.approx(1)
    assert (why.precision, why.recall) == pytest.approx(
        (expected.precision[0], expected.recall[0]), abs=1e-5
    )
    copy = explain(CosDisc.plain(models["tokens"], level="tokens"), PAIR[1], PAIR[1])
    assert all(match.match == match.word for match in copy.prediction)


def test_a_users_text_stays_text(models, tmp_path):
    why = explain(models["tokens"], "[bold] $x_$ <b> dog", "a dog $")
    why.save(tmp_path / "pair.svg")
    texts = [node.text or "" for node in ElementTree.parse(tmp_path / "pair.svg").iter()]
    assert any(text.startswith("<  ") for text in texts) and "bold" in str(why)


def test_the_command(cosdisc, saved, tmp_path):
    done = cosdisc(
        "compare", *PAIR, "-m", saved, "--explain", "--json", "--figure", tmp_path / "a.png"
    )
    assert json.loads(done.stdout)["reference"][1]["word"] == "river"
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_refusals(models):
    with pytest.raises(InputError, match='level "tokens"'):
        explain(models["sentence"], *PAIR)
    with pytest.raises(InputError, match="2,000 characters"):
        explain(models["tokens"], "a " * 2000, "a")


def test_characters_that_no_font_has_get_one_line(models, tmp_path, caplog, recwarn):
    why = explain(models["tokens"], "a 𓀀 𓀁 walnut", "a walnut")
    why.save(tmp_path / "pair.svg")
    assert "No font" not in caplog.text
    why.save(tmp_path / "pair.png")
    assert caplog.text.count("No font") == 1
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]
