"""How a benchmark's table gets into the docs."""

import pytest

from evaluation import reporting

OLD = "Before.\n<!-- sts -->\n| model | r |\n| --- | --- |\n| a | 1 |\n| b | 2 |\n<!-- end -->\n"
OTHER = "<!-- sts-long -->\n| x |\n<!-- end -->\n"


@pytest.fixture
def results(monkeypatch, tmp_path):
    monkeypatch.setattr(reporting, "DOCS", tmp_path)
    monkeypatch.setattr(reporting, "PUBLISH", True)
    (tmp_path / "first.md").write_text(OTHER, "utf-8")
    (tmp_path / "second.md").write_text(OLD + OTHER, "utf-8")
    return tmp_path


@pytest.mark.parametrize("keyed_by, kept", [(0, ""), (1, "| a | 1 |\n")])
def test_a_table_is_written_at_its_marker_only(results, keyed_by, kept):
    reporting.show("sts", [("model", "r"), ("b", 3)], keyed_by=keyed_by)
    expected = OLD.replace("| a | 1 |\n| b | 2 |", kept + "| b | 3 |")
    assert (results / "second.md").read_text("utf-8") == expected + OTHER
    assert (results / "first.md").read_text("utf-8") == OTHER


@pytest.mark.parametrize("name, pages", [("absent", 0), ("sts-long", 2)])
def test_a_marker_must_be_on_one_page(results, name, pages):
    with pytest.raises(SystemExit, match=f"is on {pages}"):
        reporting.show(name, [("x",), (1,)])
