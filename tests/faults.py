"""Runs that are cut short. As a script, it kills a command at random moments and resumes it."""

import hashlib
import multiprocessing
import os
import pickle
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import gptl_dask as gptl
from gptl_dask.execution import journal
from gptl_dask.execution.workers import Threads


def contents(folder):
    """A digest of every file, hidden ones too. run.json names the output, and so is left out."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != "run.json")
    return {str(p.relative_to(folder)): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}


@contextmanager
def watching(before=lambda label, number: None):
    """Gives the list of the labels of the tasks that are run. Every result is recorded at once."""
    ran, run = [], Threads.run

    def watched(self, label, groups, take):
        for number, group in enumerate(groups):
            before(label, number)
            ran.append(label)
            run(self, label, [group], take)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Threads, "run", watched)
        patch.setattr(journal, "SECONDS_BETWEEN_RECORDS", 0)
        patch.setattr(journal, "WORK_PER_WRITE", 0)
        yield ran


def stop_at(stage, command, task=1):
    """Interrupt a command before that task of the first step whose label starts so."""

    def before(label, number):
        if label.startswith(stage) and number == task:
            raise KeyboardInterrupt

    with watching(before) as ran, pytest.raises(KeyboardInterrupt):
        command()
    return ran


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def die_once(marker, task):
    """The worker is lost with the task's files written and its result unsent."""
    result = task()
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return result


def kill_and_resume(name, options, folder, times):
    """Children are forked, so that the moments fall in the work and not in the imports."""
    journal.SECONDS_BETWEEN_RECORDS = 0.02
    fork, rng = multiprocessing.get_context("fork"), np.random.default_rng(0)

    def attempt(out, seconds=None):
        child = fork.Process(target=getattr(gptl, name), kwargs=options | {"out": out})
        start = time.monotonic()
        child.start()
        child.join(seconds)
        child.kill()
        child.join()
        return child.exitcode, time.monotonic() - start

    getattr(gptl, name)(**options, out=folder / "whole/out")
    _, span = attempt(folder / "timed/out")
    killed = 0
    while killed < times:
        out = folder / f"cut{killed}/out"
        # Two kills in a row, so that some fall in a run that is itself a resumption.
        codes = [attempt(out, rng.uniform(0, span / (k + 1)))[0] for k in range(2)]
        assert set(codes) <= {0, -signal.SIGKILL}, codes
        killed += codes.count(-signal.SIGKILL)
        assert attempt(out)[0] == 0
        assert contents(out.parent) == contents(folder / "whole")


if __name__ == "__main__":
    kill_and_resume(*pickle.loads(sys.stdin.buffer.read()))
