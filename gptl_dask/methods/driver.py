"""The round driver: maps solvers over segments, reduces their summaries in order, and repeats."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from gptl_dask.execution.executor import Executor
from gptl_dask.methods.base import Candidates, Piece, Problem, Solver
from gptl_dask.methods.jobs import Job, Sink, stream
from gptl_dask.methods.joint import JointSolver
from gptl_dask.methods.joint_driver import solve_jointly
from gptl_dask.stores import scratch
from gptl_dask.stores.statistics import LdSource
from gptl_dask.types import Array, Floats, Singles
from gptl_dask.variants.segments import Segments


@dataclass(frozen=True)
class _Run:
    """What a task needs of a problem. Vectors start at the run's first variant."""

    segments: Segments
    indices: range
    ld: LdSource
    xy: Floats
    priors: Floats
    residual: Floats
    key: tuple[int, ...]

    @property
    def cores(self) -> slice:
        return self.segments.cores(self.indices)

    def pieces(self) -> Iterator[tuple[int, Piece]]:
        segments, own = self.segments, slice(self.indices.start, self.indices.stop)
        ends = self.segments.cuts[self.indices.start + 1 : self.indices.stop + 1]
        edges = np.array([segments.start[own], segments.stop[own], segments.cuts[own], ends])
        xy = self.xy.astype(np.float32)
        priors, residual = self.priors.astype(np.float32), self.residual.astype(np.float32)
        matrices = self.ld.load(segments, self.indices)
        rows = zip(self.indices, (edges - edges[0, 0]).T.tolist(), matrices, strict=True)
        for index, (start, stop, first, last), ld in rows:
            at, core = slice(start, stop), slice(first - start, last - start)
            yield index, Piece(core, ld, xy[at], priors[at], residual[at])


def _run_of(problem: Problem, indices: range) -> _Run:
    segments = problem.target.segments
    at = slice(segments.start[indices[0]], segments.stop[indices[-1]])
    return _Run(
        segments,
        indices,
        problem.target.ld,
        problem.target.xy[at, 0],
        problem.priors[at],
        problem.residual[at],
        problem.key,
    )


def _add(total: Floats | None, summary: Floats | None) -> Floats | None:
    return summary if total is None or summary is None else total + summary


def _cores(results: Sequence[Array], cores: Sequence[slice]) -> list[Singles]:
    return [values[..., core] for values, core in zip(results, cores, strict=True)]


def _all_rounds(
    run: _Run, number: int, solver: Solver, sink: Sink
) -> tuple[Any, Mapping[int, Any]]:
    """One run needs no scheduler between rounds, so they can be many and short."""
    indices, pieces = zip(*run.pieces(), strict=True)
    streams = [stream(run.key, solver, index, 0) for index in (*indices, -1)]
    states: list[Any] = [None] * len(pieces)
    shared = solver.start()
    for turn in range(solver.rounds):
        total = None
        for k, piece in enumerate(pieces):
            states[k], summary = solver.step(piece, states[k], shared, turn, streams[k])
            total = _add(total, summary)
        if total is not None:
            shared = solver.reduce(total, shared, turn, streams[-1])
    return shared, sink({number: _cores(states, [piece.core for piece in pieces])})


@dataclass(frozen=True)
class _Turn:
    solver: Solver
    shared: Any
    turn: int
    stem: Path

    def file(self, run: _Run, turn: int) -> Path:
        """Each round has its own files, so a task that runs twice finds its input intact."""
        return self.stem.with_suffix(f".{run.indices[0]}.{turn}")


def _one_round(
    run: _Run, turns: Mapping[int, _Turn], sink: Sink | None
) -> tuple[dict[int, Floats | None], Mapping[int, Any]]:
    states: dict[int, list[Any]] = {}
    for number, each in turns.items():
        states[number] = [None] * len(run.indices)
        if each.turn:
            flat, ends = scratch.load(each.file(run, each.turn - 1))
            states[number] = np.split(flat, ends[:-1])
    totals: dict[int, Floats | None] = dict.fromkeys(turns)
    cores = []
    for k, (index, piece) in enumerate(run.pieces()):
        cores.append(piece.core)
        for number, each in turns.items():
            random = stream(run.key, each.solver, index, each.turn)
            step = each.solver.step(piece, states[number][k], each.shared, each.turn, random)
            states[number][k], totals[number] = step[0], _add(totals[number], step[1])
    if sink:
        return totals, sink({number: _cores(states.pop(number), cores) for number in turns})
    for number, each in turns.items():
        ends = np.cumsum([len(state) for state in states[number]])
        scratch.save(each.file(run, each.turn), np.concatenate(states[number]), ends)
    return totals, {}


def _solvers(job: Job) -> dict[int, Solver]:
    return {number: s for number, s in enumerate(job.solvers) if isinstance(s, Solver)}


def _solve_within_tasks(
    executor: Executor, jobs: Sequence[Job], shared: list[list[Any]], label: str
) -> None:
    tasks, owners = [], []
    order = [(j, *each) for j, job in enumerate(jobs) for each in _solvers(job).items()]
    # Long chains go first, so that short tasks fill the gaps.
    for j, number, solver in sorted(order, key=lambda each: -each[2].rounds):
        job = jobs[j]
        run = _run_of(job.problem, range(len(job.problem.target.segments)))
        tasks.append(partial(_all_rounds, run, number, solver, job.sink(run.cores)))
        owners.append((j, number, run.cores))
    for (j, number, cores), (final, sunk) in zip(owners, executor.map(label, tasks), strict=True):
        shared[j][number] = final
        jobs[j].gather(number, cores, sunk[number])


def _solve_by_rounds(executor: Executor, job: Job, shared: list[Any], label: str) -> None:
    """All solvers end in the same round, and so share its reading of X'X and of the genotypes."""
    runs = [_run_of(job.problem, indices) for indices in job.problem.target.segments.runs()]
    solvers = _solvers(job)
    for number, solver in solvers.items():
        shared[number] = solver.start()
    rounds, stem = max((solver.rounds for solver in solvers.values()), default=0), uuid4().hex
    for left in range(rounds, 0, -1):
        turns = {
            number: _Turn(
                solver, shared[number], solver.rounds - left, executor.folder / f"{stem}-{number}"
            )
            for number, solver in solvers.items()
            if solver.rounds >= left
        }
        tasks = [
            partial(_one_round, run, turns, job.sink(run.cores) if left == 1 else None)
            for run in runs
        ]
        totals: dict[int, Floats | None] = dict.fromkeys(turns)
        step = f"{label}, round {rounds - left + 1} of {rounds}" if rounds > 1 else label
        executor.each(step, tasks, partial(_take, job, iter(runs), totals))
        for number, total in totals.items():
            for run in runs if turns[number].turn else ():
                turns[number].file(run, turns[number].turn - 1).unlink()
            if total is not None:
                solver, turn = solvers[number], turns[number].turn
                random = stream(job.problem.key, solver, -1, turn)
                shared[number] = solver.reduce(total, shared[number], turn, random)


def _take(
    job: Job,
    runs: Iterator[_Run],
    totals: dict[int, Floats | None],
    result: tuple[dict[int, Floats | None], Mapping[int, Any]],
) -> None:
    cores = next(runs).cores
    for number, summary in result[0].items():
        totals[number] = _add(totals[number], summary)
    for number, value in result[1].items():
        job.gather(number, cores, value)


def solve(executor: Executor, jobs: Sequence[Job], label: str) -> list[list[Any]]:
    """Run jobs that have the same segments. Returns each solver's last genome-wide parameters."""
    shared: list[list[Any]] = [[None] * len(job.solvers) for job in jobs]
    if len(jobs[0].problem.target.segments.runs()) == 1:
        _solve_within_tasks(executor, jobs, shared, label)
    else:
        for k, job in enumerate(jobs):
            numbered = f"{label} {k + 1}/{len(jobs)}" if jobs[1:] else label
            _solve_by_rounds(executor, job, shared[k], numbered)
    if any(isinstance(solver, JointSolver) for solver in jobs[0].solvers):
        solve_jointly(executor, jobs, label)
    return shared


def solve_whole(
    executor: Executor, problem: Problem, solvers: Sequence[Candidates], label: str
) -> list[tuple[Floats, list[dict[str, float]]]]:
    """Each solver's results stitched genome-wide, and its diagnostics."""
    size = len(problem.residual)
    results = [np.empty((len(s.settings), 1 + len(s.extras), size)) for s in solvers]

    def gather(number: int, cores: slice, values: list[Singles]) -> None:
        np.concatenate(values, axis=-1, out=results[number][..., cores])

    (shared,) = solve(executor, [Job(problem, solvers, lambda _: dict, gather)], label)
    return [(r, s.diagnostics(last)) for r, s, last in zip(results, solvers, shared, strict=True)]
