"""Interleaved timing, and the memory of a command."""

import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

COSDISC = str(Path(sys.executable).with_name("cosdisc"))
RATIO_HEADER = ["work", "seconds", "against", "seconds", "time ratio"]


def medians(runs: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """Each run's median seconds. Every round runs them all, so that drift hits them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def ratio_row(work: str, peer: str, ours, theirs, rounds: int = 3) -> list[str]:
    our_time, other = medians({"ours": ours, "theirs": theirs}, rounds).values()
    return [work, f"{our_time:.2f}", peer, f"{other:.2f}", f"{our_time / other:.2f}"]


def run(*command: object) -> None:
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    subprocess.run(list(map(str, command)), check=True, capture_output=True, env=offline)


def load_with_transformers(name: str) -> None:
    """Start Python and load a model: what a command's cold start is compared with."""
    script = "from transformers import AutoModel, AutoTokenizer\n"
    script += f"[kind.from_pretrained({name!r}) for kind in (AutoTokenizer, AutoModel)]"
    run(sys.executable, "-c", script)


def seconds_and_megabytes(*command: object) -> tuple[float, float]:
    """A command's time, and the peak memory of its largest process. For Linux."""
    # A child starts with its parent's peak, so a small process stands in between.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", script, *map(str, command)], text=True)
    return time.perf_counter() - start, int(output.split()[-1]) / 1000


def _processor_info() -> str:
    return Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""


def has_bfloat16() -> bool:
    """A processor without it runs bfloat16 several times slower than float32."""
    return bool(re.search("avx512_bf16|amx_bf16", _processor_info()))


def hardware() -> str:
    import torch

    match = re.search(r"model name\s*: (.*)", _processor_info())
    name = match[1] if match else platform.processor()
    bf16 = " and bfloat16" if has_bfloat16() else ""
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ", no GPU"
    capability = torch.backends.cpu.get_cpu_capability()
    threads = "1 thread" if torch.get_num_threads() == 1 else f"{torch.get_num_threads()} threads"
    return f"{name} with {capability}{bf16}, {threads}{gpu}, torch {torch.__version__}"
