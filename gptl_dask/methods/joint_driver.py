"""Runs joint solvers by chromosome, and hands their results to the sinks by the target's runs."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gptl_dask.execution.executor import Executor
from gptl_dask.execution.values import add
from gptl_dask.methods.base import Population
from gptl_dask.methods.jobs import Job, Sink, Solved, stream
from gptl_dask.methods.joint import Chromosome, JointSolver, held_bytes, populations
from gptl_dask.stores import scratch
from gptl_dask.types import Floats, Ints


def _fit(
    studied: Sequence[Population],
    loci: Ints,
    solver: JointSolver,
    key: tuple[int, ...],
    number: int,
    files: Mapping[Path, slice],
) -> Floats | None:
    chromosome = Chromosome.of(studied if solver.uses_sources else studied[:1], loci)
    found, summary = solver.fit(chromosome, stream(key, solver, number, 0)())
    results = np.array(found, np.float32).reshape(len(found), -1, len(loci))
    for file, part in files.items():
        scratch.save(file, results[..., part])
    return summary


def _sink(files: Mapping[int, Sequence[Path]], sink: Sink) -> dict[int, Any]:
    loaded = {number: [scratch.load(file)[0] for file in own] for number, own in files.items()}
    return sink({number: np.concatenate(own, axis=-1) for number, own in loaded.items()})


def solve_jointly(executor: Executor, jobs: Sequence[Job], label: str) -> list[Solved]:
    """Results wait on disk, cut where a chromosome or run ends."""
    segments, loci = jobs[0].problem.target.segments, jobs[0].problem.loci
    assert loci is not None
    chromosomes = np.flatnonzero(np.diff(loci >> 40, prepend=-2, append=-2)).tolist()
    runs = [segments.cores(run) for run in segments.runs()]
    cuts = sorted({*chromosomes, *(run.start for run in runs)})
    executor.needs(held_bytes(jobs[0].problem, int(max(np.diff(chromosomes)))), "A chromosome's LD")

    with executor.scope() as own:
        place = own.place([(job.problem, job.solvers) for job in jobs])

        def files(j: int, number: int, start: int, stop: int) -> dict[Path, slice]:
            inside = cuts[bisect_left(cuts, start) : bisect_left(cuts, stop) + 1]
            return {
                place / f"{j}-{number}-{a}": slice(a - start, b - start)
                for a, b in pairwise(inside)
            }

        fits, owners, sinks = [], [], list[list[Any]]()
        for j, job in enumerate(jobs):
            solvers = {n: s for n, s in enumerate(job.solvers) if isinstance(s, JointSolver)}
            studied, key = populations(job.problem), job.problem.key
            for k, (start, stop) in enumerate(pairwise(chromosomes)):
                owners += [(j, n) for n in solvers]
                part = [each[start:stop] for each in studied]
                fits += [
                    partial(_fit, part, loci[start:stop], solver, key, k, files(j, n, start, stop))
                    for n, solver in solvers.items()
                ]
            saved = [{n: list(files(j, n, run.start, run.stop)) for n in solvers} for run in runs]
            sinks.append(
                [partial(_sink, *each) for each in zip(saved, map(job.sink, runs), strict=True)]
            )
        summaries = own.map(f"{label} by chromosome", fits)
        solved = [Solved({}, own.total("Collecting", tasks) or {}) for tasks in sinks]
    for (j, n), summary in zip(owners, summaries, strict=True):
        solved[j].shared[n] = add(solved[j].shared.get(n), summary)
    return solved
