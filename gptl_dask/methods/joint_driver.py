"""Runs joint solvers by chromosome, and hands their results to the sinks by the target's runs."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from gptl_dask.execution.executor import Executor
from gptl_dask.methods.base import Population
from gptl_dask.methods.jobs import Job, Sink, stream
from gptl_dask.methods.joint import Chromosome, JointSolver, populations
from gptl_dask.stores import scratch
from gptl_dask.types import Ints


def _fit(
    studied: Sequence[Population],
    loci: Ints,
    solver: JointSolver,
    key: tuple[int, ...],
    number: int,
    files: Mapping[Path, slice],
) -> None:
    chromosome = Chromosome.of(studied if solver.uses_sources else studied[:1], loci)
    effects = np.array(solver.fit(chromosome, stream(key, solver, number, 0)()), np.float32)
    for file, part in files.items():
        scratch.save(file, effects[:, None, part])


def _sink(files: Mapping[int, Sequence[Path]], sink: Sink) -> Mapping[int, Any]:
    return sink({number: [scratch.load(file)[0] for file in own] for number, own in files.items()})


def solve_jointly(executor: Executor, jobs: Sequence[Job], label: str) -> None:
    """Results wait on disk, cut wherever a chromosome or a run ends."""
    segments, loci = jobs[0].problem.target.segments, jobs[0].problem.loci
    assert loci is not None
    chromosomes = np.flatnonzero(np.diff(loci >> 40, prepend=-2, append=-2)).tolist()
    runs, stem = [segments.cores(run) for run in segments.runs()], uuid4().hex
    cuts = list(pairwise(sorted({*chromosomes, *(run.start for run in runs)})))

    def files(j: int, number: int, start: int, stop: int) -> dict[Path, slice]:
        return {
            executor.folder / f"{stem}-{j}-{number}.{a}": slice(a - start, b - start)
            for a, b in cuts
            if start <= a < stop
        }

    fits, sinks = [], []
    for j, job in enumerate(jobs):
        solvers = {n: s for n, s in enumerate(job.solvers) if isinstance(s, JointSolver)}
        studied, key = populations(job.problem), job.problem.key
        for k, (start, stop) in enumerate(pairwise(chromosomes)):
            own = [each[start:stop] for each in studied]
            fits += [
                partial(_fit, own, loci[start:stop], solver, key, k, files(j, number, start, stop))
                for number, solver in solvers.items()
            ]
        for run in runs:
            saved = {number: list(files(j, number, run.start, run.stop)) for number in solvers}
            sinks.append(partial(_sink, saved, job.sink(run)))
    executor.map(f"{label} by chromosome", fits)
    owners = ((job, run) for job in jobs for run in runs)

    def take(sunk: Mapping[int, Any]) -> None:
        job, run = next(owners)
        for number, value in sunk.items():
            job.gather(number, run, value)

    executor.each("Collecting", sinks, take)
    for file in executor.folder.glob(f"{stem}-*"):
        file.unlink()
