"""The round driver: maps solvers over segments, reduces their summaries in order, and repeats."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gptl_dask.execution.executor import Executor
from gptl_dask.execution.values import add
from gptl_dask.execution.workers import check_wanted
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


def _cores(results: Sequence[Array], cores: Sequence[slice]) -> Singles:
    pieces = [values[..., core] for values, core in zip(results, cores, strict=True)]
    return np.concatenate(pieces, axis=-1)


def _all_rounds(run: _Run, number: int, solver: Solver, sink: Sink) -> tuple[Any, dict[int, Any]]:
    """One run needs no scheduler between rounds, so they can be many and short."""
    indices, pieces = zip(*run.pieces(), strict=True)
    streams = [stream(run.key, solver, index, 0) for index in (*indices, -1)]
    states: list[Any] = [None] * len(pieces)
    shared = solver.start()
    for turn in range(solver.rounds):
        check_wanted()
        total = None
        for k, piece in enumerate(pieces):
            states[k], summary = solver.step(piece, states[k], shared, turn, streams[k])
            total = add(total, summary)
        if total is not None:
            shared = solver.reduce(total, shared, turn, streams[-1])
    return shared, sink({number: _cores(states, [piece.core for piece in pieces])})


@dataclass(frozen=True)
class _Turn:
    solver: Solver
    shared: Any
    turn: int


def _one_round(
    run: _Run, turns: Mapping[int, _Turn], before: Path | None, after: Path | Sink
) -> tuple[dict[int, Floats | None], dict[int, Any]]:
    """Each round has its own folder of states, so a task that runs twice finds its input intact."""
    name = str(run.indices[0])
    states: dict[int, list[Any]] = {number: [None] * len(run.indices) for number in turns}
    saved = iter(scratch.load(before / name) if before else ())
    for number in (number for number, each in turns.items() if each.turn):
        states[number] = np.split(next(saved), next(saved)[:-1])
    totals: dict[int, Floats | None] = dict.fromkeys(turns)
    cores = []
    for k, (index, piece) in enumerate(run.pieces()):
        cores.append(piece.core)
        for number, each in turns.items():
            random = stream(run.key, each.solver, index, each.turn)
            step = each.solver.step(piece, states[number][k], each.shared, each.turn, random)
            states[number][k], totals[number] = step[0], add(totals[number], step[1])
    if not isinstance(after, Path):
        return totals, after({number: _cores(states.pop(number), cores) for number in turns})
    flat = [(np.concatenate(own), np.cumsum(list(map(len, own)))) for own in states.values()]
    scratch.save(after / name, *chain(*flat))
    return totals, {}


def _solvers(job: Job) -> dict[int, Solver]:
    return {number: s for number, s in enumerate(job.solvers) if isinstance(s, Solver)}


@dataclass(frozen=True)
class Solved:
    """By the solver's number."""

    shared: dict[int, Any] = field(default_factory=dict)  # Its last genome-wide parameters.
    sunk: dict[int, Any] = field(default_factory=dict)  # The sum of what the sinks returned.


def _solve_within_tasks(executor: Executor, jobs: Sequence[Job], label: str) -> list[Solved]:
    tasks, solved = [], [Solved() for _ in jobs]
    order = [(j, *each) for j, job in enumerate(jobs) for each in _solvers(job).items()]
    # Long chains go first, so that short tasks fill the gaps.
    order.sort(key=lambda each: -each[2].rounds)
    for j, number, solver in order:
        run = _run_of(jobs[j].problem, range(len(jobs[j].problem.target.segments)))
        tasks.append(partial(_all_rounds, run, number, solver, jobs[j].sink(run.cores)))
    for (j, number, _), (shared, sunk) in zip(order, executor.map(label, tasks), strict=True):
        solved[j].shared[number], solved[j].sunk[number] = shared, sunk[number]
    return solved


def _solve_by_rounds(executor: Executor, job: Job, label: str) -> Solved:
    """All solvers end in the same round, and so share its reading of X'X and of the genotypes."""
    runs = [_run_of(job.problem, indices) for indices in job.problem.target.segments.runs()]
    solvers, sunk, before = _solvers(job), dict[int, Any](), None
    shared = {number: solver.start() for number, solver in solvers.items()}
    rounds = max((solver.rounds for solver in solvers.values()), default=0)
    for left in range(rounds, 0, -1):
        turns = {
            number: _Turn(solver, shared[number], solver.rounds - left)
            for number, solver in solvers.items()
            if solver.rounds >= left
        }
        after = executor.place(turns, None if before else runs) if left > 1 else None
        tasks = [partial(_one_round, r, turns, before, after or job.sink(r.cores)) for r in runs]
        step = f"{label}, round {rounds - left + 1} of {rounds}" if rounds > 1 else label
        totals, sunk = executor.total(step, tasks) or ({}, {})
        if before:
            shutil.rmtree(before, ignore_errors=True)
        before = after
        for number, total in totals.items():
            if total is not None:
                solver, turn = solvers[number], turns[number].turn
                random = stream(job.problem.key, solver, -1, turn)
                shared[number] = solver.reduce(total, shared[number], turn, random)
    return Solved(shared, sunk)


def solve(executor: Executor, jobs: Sequence[Job], label: str) -> list[Solved]:
    """Run jobs that have the same segments."""
    if len(jobs[0].problem.target.segments.runs()) == 1:
        solved = _solve_within_tasks(executor, jobs, label)
    else:
        solved = [
            _solve_by_rounds(executor, job, f"{label} {k + 1}/{len(jobs)}" if jobs[1:] else label)
            for k, job in enumerate(jobs)
        ]
    if any(isinstance(solver, JointSolver) for solver in jobs[0].solvers):
        for each, sunk in zip(solved, solve_jointly(executor, jobs, label), strict=True):
            each.sunk.update(sunk)
    return solved


def _listed(results: Mapping[int, Singles]) -> dict[int, list[Singles]]:
    return {number: [values] for number, values in results.items()}


def solve_whole(
    executor: Executor, problem: Problem, solvers: Sequence[Candidates], label: str
) -> list[tuple[Floats, list[dict[str, float]]]]:
    """Each solver's results stitched genome-wide, and its diagnostics."""
    (solved,) = solve(executor, [Job(problem, solvers, lambda _: _listed)], label)
    return [
        (
            np.concatenate(solved.sunk.pop(number), axis=-1, dtype=np.float64),
            solver.diagnostics(solved.shared.get(number)),
        )
        for number, solver in enumerate(solvers)
    ]
