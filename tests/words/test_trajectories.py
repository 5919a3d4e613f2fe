"""Many periods: dates in bins, trajectories, and the files that are written."""

import csv
import json
from datetime import date
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset
from matplotlib.backends.backend_agg import FigureCanvasAgg

from hf_cosdisc import CosDisc, InputError, find_senses, rank_change
from hf_cosdisc.words import periods
from hf_cosdisc.words.dates import Bins
from tests.support import tiny

WORDS, DECADES = ["walnut", "pebble"], [1960, 1970, 1980, 1990]
NAMES = tuple(f"{decade}-{decade + 9}" for decade in DECADES)


def texts(decade):
    """From 1980 on, "pebble" has other contexts."""
    starts = [
        text.replace("walnut", "dog").replace("pebble", "cat")
        for text in tiny.sentences(12, decade)
    ]
    return [
        f"{' '.join(start.split()[:3])} {'9 9 9 9 9 9 money ! ' * is_new}{word}"
        for word, is_new in zip(WORDS, [False, decade >= 1980], strict=True)
        for start in starts
    ]


TABLE = pd.DataFrame(
    {"year": decade + number % 10, "text": text}
    for decade in DECADES[::-1]
    for number, text in enumerate(texts(decade))
)


@pytest.fixture(scope="module")
def ranking(model):
    return rank_change(model, periods=TABLE, bin_width=10, words=WORDS)


def numbers(ranking):
    return [point.change for entry in ranking.changes for point in entry.trajectory.values()]


def test_a_planted_shift_is_found_and_dated(ranking, model):
    pebble, walnut = ranking.changes
    assert (pebble.word, pebble.shift, pebble.uses) == ("pebble", "1980-1989", (12,) * 4)
    assert pebble.p_value < 0.01 and walnut.p_value > 0.05
    assert ranking.periods == tuple(pebble.trajectory) == NAMES
    first, second, third, _ = pebble.trajectory.values()
    assert first.change == 0 and third.interval[0] > max(second.change, third.chance)
    ends = rank_change(model, texts(1960), texts(1980), ["pebble"])
    assert third.change == pytest.approx(ends.changes[0].change, rel=1e-3)
    halves = rank_change(model, periods=TABLE, bin_width=20, words=["pebble"])
    assert pebble.change == pytest.approx(halves.changes[0].change, rel=1e-3)
    assert "1980-1989" in repr(ranking) and "24 + 24" in repr(ranking)


def test_every_way_to_give_periods_agrees(ranking, model, write, tmp_path):
    TABLE.to_csv(tmp_path / "all.csv", index=False)
    dated = TABLE.assign(year=pd.to_datetime(TABLE.year.astype(str), format="%Y")).rename(
        columns={"year": "on"}
    )
    files = [write(f"{decade}.txt", "\n".join(texts(decade))) for decade in DECADES]
    for options in [
        {"periods": {f"{decade}s": iter(texts(decade)) for decade in DECADES[::-1]}},
        {"periods": list(map(texts, DECADES))},
        {"periods": files},
        {"periods": TABLE.assign(year=TABLE.year // 10 * 10)},
        {"periods": tmp_path / "all.csv", "bin_width": 10},
        {"periods": TABLE.to_dict("records"), "bin_width": "10 years"},
        {"periods": Dataset.from_pandas(TABLE), "bin_width": 10},
        {"periods": dated, "bin_width": "120m", "columns": {"date": "on"}},
        {"periods": TABLE.assign(word=TABLE.text.str[-6:], grouping=1), "bin_width": 10},
    ]:
        result = rank_change(model, words=WORDS, **options)
        assert numbers(result) == pytest.approx(numbers(ranking), rel=1e-3), options


def test_each_use_is_embedded_once_and_the_sample_of_a_word_is_bounded(model, monkeypatch):
    embedded, encode = [], CosDisc.encode
    monkeypatch.setattr(CosDisc, "encode", lambda m, uses: embedded.extend(uses) or encode(m, uses))
    rank_change(model, periods=TABLE, bin_width=10, words=WORDS)
    assert sorted(use.text for use in embedded) == sorted(TABLE.text)
    monkeypatch.setattr(periods, "MAX_USES", 30)
    assert rank_change(model, TABLE, bin_width=10, words=WORDS).changes[0].uses == (7,) * 4


def test_sparse_periods_and_undated_rows_are_left_out_and_named(model):
    more = pd.DataFrame({"year": [1901, None], "text": ["a pebble", "the pebble"]})
    result = rank_change(model, periods=pd.concat([more, TABLE]), bin_width=10, words=["pebble"])
    (pebble,) = result.changes
    assert (pebble.uses, tuple(pebble.trajectory)) == ((0, 12, 12, 12, 12), NAMES)
    assert pebble.shift == "1980-1989"
    assert result.left_out == {
        "rows without a period or date": ["row 1"],
        "periods with under 5 uses": ["1900-1909 for pebble"],
    }


@pytest.mark.parametrize(
    "width, cell, period",
    [
        (10, 1969, "1960-1969"),
        (10, 1970.0, "1970-1979"),
        (10, "03/12/2020", "2020-2029"),
        (1, "Tue, 3 Dec 2019 10:00:00 +0100", "2019"),
        (100, -44, "-100 to -1"),
        ("1", 20191203, "2019"),
        ("3 months", date(2020, 6, 30), "2020-04 to 2020-06"),
        ("1m", pd.Timestamp("2019-12-31 23:59", tz="UTC"), "2019-12"),
        ("1m", "2019/12", "2019-12"),
        ("7d", np.datetime64("2024-02-29"), "2024-02-26 to 2024-03-03"),
        (10, pd.NaT, ""),
        (None, 1990.0, "1990"),
    ],
)
def test_bins(width, cell, period):
    assert Bins(width).period(cell) == period


@pytest.mark.parametrize(
    "width, cell",
    [
        (10, "1810-1860"),
        (10, "12/19"),
        (1, 1577836800),
        ("1m", 2020),
        ("1m", "03/04/2020"),
        ("7d", "2020-03"),
    ],
)
def test_a_date_that_needs_a_guess_is_refused(width, cell):
    with pytest.raises(InputError, match="Write dates as in"):
        Bins(width).period(cell)


def test_refusals(model, write):
    days = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=101), "text": "a pebble"})
    for options, message in [
        ({}, "either before and after, or periods"),
        ({"periods": days}, "--bin-width 10"),
        ({"periods": TABLE, "bin_width": 0}, "whole number of years"),
        ({"periods": TABLE, "bin_width": 1000}, "two or more periods"),
        ({"periods": TABLE, "bin_width": "1m"}, "row 0: cannot tell the month"),
        ({"periods": TABLE[["text"]]}, "no column for period"),
        ({"periods": {"a": ["pebble"]}, "bin_width": 10}, "needs a table with dates"),
        ({"periods": write("a.txt", "a pebble")}, "is plain text"),
    ]:
        with pytest.raises(InputError, match=message):
            rank_change(model, words=WORDS, **options)


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_commands_bin_dates_and_write_each_uses_place(ranking, cosdisc, saved, tmp_path):
    table = tmp_path / "all.csv"
    TABLE.to_csv(table, index=False)
    options = table, "--bin-width", "10", "-m", saved, "-o", tmp_path / "out.csv", "--figure"
    for command in ("senses", "pebble"), ("change", "-w", "pebble"):
        done = cosdisc(*command, *options, tmp_path / "out.pdf")
        assert all(name in done.stdout for name in NAMES)
        assert b"/FontFile2" in (tmp_path / "out.pdf").read_bytes()
        rows = read(tmp_path / "out.csv")
        assert len(rows) == 48
        for row in rows:
            line = Path(row["file"]).read_text().splitlines()[int(row["line"]) - 1]
            assert line[:3] == row["period"][:3]
            assert line[5:] == row["use"].replace("<t>pebble</t>", "pebble")
    last = ranking.changes[0].trajectory[NAMES[-1]].change
    assert (rows[-1]["shift"], float(rows[-1]["period_change"])) == (
        NAMES[2],
        pytest.approx(last, rel=1e-3),
    )
    assert "is the input file" in cosdisc("change", table, "-o", table).stderr


def test_files_keep_their_order_and_one_may_come_twice(cosdisc, saved, write):
    new, old = (write(f"{decade}.txt", "\n".join(texts(decade))) for decade in (1990, 1960))
    done = cosdisc("change", new, old, old, "-w", "pebble", "-m", saved, "--json")
    printed = json.loads(done.stdout)
    assert printed["periods"] == [str(new), str(old), f"{old} (3)"]
    assert printed["changes"][0]["shift"] == str(old)


def test_a_use_that_looks_like_a_formula_stays_text(model, tmp_path):
    uses, dates = ["=1+1 <t>bank</t>", "a <t>bank</t>"], [date(2001, 1, 1), "1999-12-31"]
    senses = find_senses(model, uses, dates, bin_width=10)
    assert senses.period_names == ["1990-1999", "2000-2009"]
    senses.save(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv")[0]["use"] == "'=1+1 <t>bank</t>"


def test_figures_keep_words_as_text(ranking, model, tmp_path):
    two = rank_change(model, periods={"$a$": texts(1960), "$b$": texts(1990)}, words=WORDS)
    for result, label in (ranking, "1980-1989"), (two, "divergence: $a$ to $b$"):
        result.save(tmp_path / "a.svg")
        assert label in [element.text for element in ElementTree.parse(tmp_path / "a.svg").iter()]


def test_bars_are_as_long_as_their_counts_and_labels_keep_apart(model):
    years = [1900, *np.repeat(range(1901, 1940), 2)]
    senses = find_senses(model, [f"{text} <t>bank</t>" for text in tiny.sentences(79)], years)
    FigureCanvasAgg(figure := senses.figure()).draw()
    bars = figure.axes[1]
    assert [sum(part.get_width() for part in bar) for bar in bars.containers] == [1] + [2] * 39
    boxes = [tick.get_window_extent() for tick in bars.get_yticklabels()]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
