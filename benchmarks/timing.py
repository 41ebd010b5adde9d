"""Timing calls and commands, and printing the comparison."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float | None = None


def call(function: Callable[[], object], repeats: int = 3) -> Cost:
    """The best of several calls, after one that compiles and warms the caches."""
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return Cost(min(times))


# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(status, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)
"""


def command(*words: object, repeats: int = 1) -> Cost:
    """The best wall time of a whole command, and its peak resident memory."""
    costs = []
    for _ in range(repeats):
        os.sync()  # So that no command pays for the writes of the one before.
        launch = [sys.executable, "-c", _LAUNCHER, *map(str, words)]
        status, *cost = map(float, subprocess.check_output(launch).split())
        if status:
            raise SystemExit(f"This failed: {' '.join(map(str, words))}")
        costs.append(Cost(*cost))
    return min(costs, key=lambda cost: cost.seconds)


def gptl(*words: object, repeats: int = 1) -> Cost:
    return command(sys.executable, "-m", "gptl_dask", "--quiet", *words, repeats=repeats)


def command_output(*words: object) -> str:
    return subprocess.check_output(
        [sys.executable, "-m", "gptl_dask", "-q", *map(str, words)], text=True
    )


def report(job: str, ours: Cost, peer: str = "", theirs: Cost | None = None) -> None:
    line = f"{job:<44} {ours.seconds:9.4f} s"
    line += f" {ours.gigabytes:5.2f} GB" if ours.gigabytes else " " * 9
    if theirs:
        line += f"   {peer:<20} {theirs.seconds:8.2f} s {theirs.seconds / ours.seconds:7.1f}×"
    elif peer:
        line += f"   {peer} is not installed"
    print(line, flush=True)


def agree(job: str, error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise SystemExit(f"{job}: the answers differ by {error:.2g}, above {tolerance:g}.")
