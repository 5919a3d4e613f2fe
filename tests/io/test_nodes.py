"""Two nodes: two launchers, each with a working folder and a cache of its own."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

from hf_cosdisc import CosDisc
from tests.support import tiny

PAIRS = tiny.word_pairs(300)
SCRIPT = """
import sys
sys.path.insert(0, {root!r})
from hf_cosdisc.cli.main import main
for command in {commands!r}:
    main(command)
"""


def with_inputs(folder):
    folder.mkdir()
    (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, PAIRS)))
    for seed, name in enumerate(("gold", "old", "new")):
        (folder / f"{name}.txt").write_text("\n".join(tiny.sentences(40, seed)))
    return folder


def run_as_nodes(folders, script):
    """Each node's standard output."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc_per_node=1"]
    launch += ["--master_addr=127.0.0.1", f"--master_port={port}", "--local_addr=127.0.0.1"]
    loopback, nodes = "lo0" if sys.platform == "darwin" else "lo", []
    for rank, folder in enumerate(folders):
        settings = {"COSDISC_CACHE": str(folder / "cache"), "GLOO_SOCKET_IFNAME": loopback}
        environment = os.environ | settings | {"COSDISC_DEVICE": "cpu", "OMP_NUM_THREADS": "1"}
        with (folder / "out").open("w") as out, (folder / "log").open("w") as log:
            command = [*launch, f"--node_rank={rank}", script]
            nodes.append(
                subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=log)
            )
    try:
        for node, folder in zip(nodes, folders, strict=True):
            assert node.wait(300) == 0, (folder / "log").read_text("utf-8")
    finally:
        for node in nodes:
            node.terminate()
    return [(folder / "out").read_text("utf-8") for folder in folders]


def test_two_nodes_score_evaluate_and_fit_as_one_process(
    base, saved, cosdisc, write, tmp_path, monkeypatch
):
    fit = ["fit", "-m", base, "--train", "pairs.jsonl", "-o", "fit"]
    commands = [
        ["evaluate", "-m", saved, "-r", "gold.txt", "old.txt", "new.txt", "--idf", "--json"],
        ["score", "pairs.jsonl", "-m", saved, "-o", "scores.json"],
        ["fit", "--from", saved, "--train", "pairs.jsonl", "-o", "calibrated"],
        fit,
    ]
    alone, first, second = (with_inputs(tmp_path / name) for name in ("alone", "first", "second"))
    monkeypatch.chdir(alone)
    monkeypatch.setenv("COSDISC_CACHE", str(second / "cache"))  # Only that node's cache is warm.
    expected, *_ = (cosdisc(*command).stdout for command in commands)
    script = write("run.py", SCRIPT.format(root=str(Path(__file__).parents[2]), commands=commands))
    output, silence = run_as_nodes([first, second], script)

    assert "Saved" not in silence and "{" not in silence
    assert not {"scores.json", "fit", "calibrated"} & {path.name for path in second.iterdir()}
    report, expected = (
        json.JSONDecoder().raw_decode(text, text.index("{"))[0] for text in (output, expected)
    )
    assert report["signature"] == expected["signature"]
    for name, system in expected["systems"].items():
        np.testing.assert_allclose(report["systems"][name]["scores"], system["scores"], atol=1e-5)
    scores = [
        [row["score"] for row in json.loads((f / "scores.json").read_bytes())]
        for f in (first, alone)
    ]
    np.testing.assert_allclose(*scores, atol=1e-5)
    for name in "fit", "calibrated":
        results = [
            CosDisc.from_pretrained(f / name).compare(*tiny.sides(PAIRS)) for f in (first, alone)
        ]
        np.testing.assert_allclose(*(result.probability for result in results), atol=1e-3)
