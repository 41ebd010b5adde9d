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
from gptl_dask.methods.base import Candidates, Piece, Problem, Rounds, RunSolver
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
    inputs: Mapping[int, Any]  # Of each `RunSolver`, by its number.

    @property
    def cores(self) -> slice:
        return self.segments.cores(self.indices)

    def _pieces(self) -> Iterator[tuple[int, Piece]]:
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

    def parts(self, solvers: Mapping[int, Rounds[Any]]) -> Iterator[tuple[int, int, Any, slice]]:
        """A solver's number, a segment's, a part for that solver, and the core of its results."""
        whole = {number: s for number, s in solvers.items() if isinstance(s, RunSolver)}
        held = []
        for index, piece in self._pieces():
            yield from ((n, index, piece, piece.core) for n in solvers if n not in whole)
            if whole:
                held.append(piece)
        for number, solver in whole.items():
            yield number, self.indices[0], solver.join(held, self.inputs[number]), slice(None)


def _runs_of(problem: Problem, solvers: Mapping[int, Rounds[Any]]) -> list[_Run]:
    target, segments = problem.target, problem.target.segments
    runs = segments.runs()
    inputs = {n: s.inputs(problem, runs) for n, s in solvers.items() if isinstance(s, RunSolver)}
    return [
        _Run(
            segments, indices, target.ld, target.xy[at, 0], problem.priors[at],
            problem.residual[at], problem.key, {n: own[k] for n, own in inputs.items()},
        )
        for k, indices in enumerate(runs)
        for at in [slice(segments.start[indices[0]], segments.stop[indices[-1]])]
    ]  # fmt: skip


def _all_rounds(
    run: _Run, number: int, solver: Rounds[Any], sink: Sink
) -> tuple[Any, dict[int, Any]]:
    """One run needs no scheduler between rounds, so they can be many and short."""
    _, indices, parts, cores = zip(*run.parts({number: solver}), strict=True)
    streams = [stream(run.key, solver, index, 0) for index in (*indices, -1)]
    states: list[Any] = [None] * len(parts)
    shared = solver.start()
    for turn in range(solver.rounds):
        check_wanted()
        total = None
        for k, part in enumerate(parts):
            states[k], summary = solver.step(part, states[k], shared, turn, streams[k])
            total = add(total, summary)
        if total is not None:
            shared = solver.reduce(total, shared, turn, streams[-1])
    results = [values[..., core] for values, core in zip(states, cores, strict=True)]
    return shared, sink({number: np.concatenate(results, axis=-1)})


@dataclass(frozen=True)
class _Turn:
    solver: Rounds[Any]
    shared: Any
    turn: int


def _one_round(
    run: _Run, turns: Mapping[int, _Turn], before: Path | None, after: Path | Sink
) -> tuple[dict[int, Any], dict[int, Any]]:
    """Each round has its own folder of states, so a task that runs twice finds its input intact."""
    name, last = str(run.indices[0]), not isinstance(after, Path)
    saved = iter(scratch.load(before / name) if before else ())
    old = {
        number: iter(np.split(next(saved), next(saved)[:-1]) if each.turn else ())
        for number, each in turns.items()
    }
    states: dict[int, list[Array]] = {number: [] for number in turns}
    totals = dict.fromkeys(turns)
    for number, index, part, core in run.parts({n: each.solver for n, each in turns.items()}):
        each = turns[number]
        random = stream(run.key, each.solver, index, each.turn)
        state, summary = each.solver.step(
            part, next(old[number], None), each.shared, each.turn, random
        )
        states[number].append(state[..., core] if last else state)
        totals[number] = add(totals[number], summary)
    if not isinstance(after, Path):
        return totals, after({n: np.concatenate(states.pop(n), axis=-1) for n in turns})
    flat = [(np.concatenate(own), np.cumsum(list(map(len, own)))) for own in states.values()]
    scratch.save(after / name, *chain(*flat))
    return totals, {}


def _solvers(job: Job) -> dict[int, Rounds[Any]]:
    return {number: s for number, s in enumerate(job.solvers) if isinstance(s, Rounds)}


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
        (run,) = _runs_of(jobs[j].problem, {number: solver})
        tasks.append(partial(_all_rounds, run, number, solver, jobs[j].sink(run.cores)))
    for (j, number, _), (shared, sunk) in zip(order, executor.map(label, tasks), strict=True):
        solved[j].shared[number], solved[j].sunk[number] = shared, sunk[number]
    return solved


def _solve_by_rounds(executor: Executor, job: Job, label: str) -> Solved:
    """All solvers end in the same round, and so share its reading of X'X and of the genotypes."""
    solvers, sunk, before = _solvers(job), dict[int, Any](), None
    runs = _runs_of(job.problem, solvers)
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
