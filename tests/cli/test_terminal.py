"""What reaches a terminal, or a standard output that is redirected."""

import contextlib
import io
import itertools
import json
import re
import sys

import pytest

from hf_cosdisc import audit, compare_systems, explain, find_senses
from hf_cosdisc.cli.output import plain_streams
from hf_cosdisc.io.terminal import progress
from tests.support import tiny

RED, TITLE, CLEAR = "\x1b[31m", "\x1b]0;title\x07", "\x9b2J"
PAIR = "word,sentence1,sentence2,{}\nbank,A bank.,The bank.,{}\n"


@pytest.mark.parametrize("code", [RED, TITLE, CLEAR, "\x1bc", "\x08"])
def test_no_escape_code_gets_out(cosdisc, saved, write, tmp_path, code):
    pairs = write("pairs.csv", PAIR.format(f"no{code}te", "x"))
    runs = [
        cosdisc("score", pairs, "-m", saved),
        cosdisc("score", write("odd.csv", f"a{code},b\n1,2\n"), "-m", saved),
        cosdisc("score", tmp_path / f"absent{code}.csv"),
        cosdisc("score", pairs, f"--{code}"),
    ]
    if sys.platform != "win32":  # Its file names cannot have control characters.
        gold, system = write("gold.txt", "a dog"), write(f"a{code}.txt", "a cat")
        runs += [
            cosdisc("score", pairs, "-m", saved, "-o", tmp_path / f"out{code}.csv"),
            cosdisc("evaluate", "-m", saved, "-r", gold, system),
            cosdisc("evaluate", "-m", saved, "-r", gold, system, "--json"),
        ]
        assert f"a{code}" in json.dumps(json.loads(runs[-1].stdout)).encode().decode(
            "unicode_escape"
        )
    assert [done.returncode for done in runs] == [0, 2, 2, 2, 0, 0, 0][: len(runs)]
    assert not any(code[0] in done.stdout + done.stderr for done in runs)


def test_cells_reach_a_pipe_whole_and_a_terminal_plain(cosdisc, saved, write, monkeypatch):
    command = "score", write("pairs.csv", PAIR.format("note", f"a{RED}b")), "-m", saved
    assert f",a{RED}b," in cosdisc(*command).stdout
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert ",ab," in cosdisc(*command).stdout


def test_a_bugs_traceback_is_plain_too(python):
    code = "import hf_cosdisc.cli.main as m; m.app = lambda *a, **k: getattr(m, chr(27) + 'c'); m.main()"
    stderr = python("-c", code, check=False).stderr
    assert "AttributeError" in stderr and "\x1b" not in stderr


def test_progress_bars_still_move(capsys):
    with plain_streams():
        sys.stderr.write(f"\r50% a{RED}\r.csv")
        sys.stderr.write("\x1b[A")
    assert capsys.readouterr().err == "\r50% a.csv\x1b[A"


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii", "utf-8"])
def test_results_print_in_any_code_page(models, encoding):
    results = [
        audit(models["word"], tiny.word_pairs(60)),
        explain(models["tokens"], "a dog 한", "a cat"),
        compare_systems({"한": ["a dog"]}, ["a cat"], model=models["tokens"]),
        find_senses(models["word"], ["a 한 <t>bank</t>", "the 한 <t>bank</t>"]),
    ]
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as stdout:
        print(*results, flush=True)
    text = stdout.buffer.getvalue().decode(encoding)
    assert f"the fit without {'α' if encoding in ('utf-8', 'cp932') else 'alpha'}." in text
    assert ("한" if encoding == "utf-8" else "\\ud55c") in text


def test_progress_is_whole_lines_in_a_log_and_a_bar_on_a_terminal(capsys, monkeypatch):
    def shown():
        for _ in progress("Outer", range(2)):
            list(progress("Inner", range(3)))
        return capsys.readouterr().err

    assert shown() == ""
    monkeypatch.setattr("tqdm.std.time", itertools.count(0, 20).__next__)  # Each step takes long.
    lines = shown().split("\n")
    assert lines.pop() == "" and any(line.startswith("Outer:  50% 1/2") for line in lines)
    assert all(re.fullmatch(r"(Outer|Inner): +\d+% \d/\d \[[ -~]+\]", line) for line in lines)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\rOuter:  50%|" in shown()
