"""Each solver through the array API on one core, against the GPTL R package and skglm.

Both start from a matrix that is already in their own format.
"""

import os
import shutil
import subprocess
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

import gptl_dask as gptl
from benchmarks.cohorts import haplotype_blocks
from benchmarks.timing import Cost, agree, call, report
from gptl_dask.kernels.elastic_net import TOLERANCE
from gptl_dask.types import Array

SAMPLES = 5000


def _r_package(arrays: dict[str, Array], *arguments: int) -> dict[str, Array]:
    """Each job's seconds, followed by its answer."""
    probe = ["Rscript", "-e", "library(GPTL)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        return {}
    with TemporaryDirectory() as folder:
        for name, values in arrays.items():
            values.tofile(Path(folder, name))
        words = ["Rscript", Path(__file__).with_suffix(".R"), folder, *map(str, arguments)]
        subprocess.run(
            words, check=True, capture_output=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        )
        return {path.stem: np.fromfile(path) for path in Path(folder).glob("*.out")}


def _skglm(x: Array, y: Array, prior: Array, blocks: int, ours: gptl.Solutions) -> Cost | None:
    """Its Gram solver down our path with warm starts, to our tolerance, given each block's X'X."""
    if not find_spec("skglm"):
        return None
    from skglm.penalties import L1_plus_L2
    from skglm.solvers.gram_cd import _gram_cd_epoch
    from skglm.utils.jit_compilation import compiled_clone

    # `GramCD.solve` would compute X'X again for every λ, so its epochs are called here.
    grams = np.array([each @ each.T for each in np.split(x, blocks)])
    pulls = (x @ y).reshape(blocks, -1) - np.vecdot(grams, prior.reshape(blocks, 1, -1))
    penalties = [setting["lambda"] for setting in ours.settings]
    found, penalty = np.zeros_like(ours.effects), compiled_clone(L1_plus_L2(1.0, 0.5))

    def path(greedy: bool) -> None:
        for gram, pull, out in zip(grams, pulls, np.split(found, blocks), strict=True):
            effects, gradient = np.zeros(len(pull)), -pull
            for k in np.argsort(penalties)[::-1]:
                penalty.alpha = penalties[k]
                while (
                    _gram_cd_epoch(gram.T, effects, gradient, penalty, greedy).max()
                    > TOLERANCE * penalties[k] / 2
                ):
                    pass
                out[:, k] = effects

    costs = [call(partial(path, greedy), 2) for greedy in (False, True)]
    cost, scores = min(costs, key=lambda each: each.seconds), (ours.effects.T - prior) @ x
    agree("Elastic net", np.linalg.norm(found.T @ x - scores) / np.linalg.norm(scores), 1e-2)
    return cost


def _compare(blocks: int, size: int, sweeps: int) -> None:
    rng = np.random.default_rng(size)
    x = np.concatenate(
        list(haplotype_blocks(rng, [200] * (blocks * size // 200), np.ones(SAMPLES)))
    )
    x = x - x.mean(axis=1, keepdims=True)
    effects = rng.standard_normal(len(x)) * (rng.random(len(x)) < 0.01)
    effects *= 0.4**0.5 / (effects @ x).std()
    y = effects @ x + 0.6**0.5 * rng.standard_normal(SAMPLES)
    y -= y.mean()
    xx = np.array([block @ block.T for block in np.split(x, blocks)])
    xy, prior = x @ y, effects * (0.7 + 0.5 * rng.standard_normal(len(x)))
    arrays = {"xx": xx, "xy": xy, "prior": prior, "yy": np.array(y @ y)}
    peer = _r_package(arrays, blocks, size, sweeps, SAMPLES)

    given = (gptl.BlockMatrix.of(list(xx)), xy, prior)
    chains = 8 if blocks > 1 else 1
    jobs = {
        "gdes": (f"GDES, {sweeps} sweeps", partial(gptl.gdes, iterations=range(1, sweeps + 1))),
        "ridge": ("Ridge, 30 λ", gptl.pr),
        "net": ("Elastic net, 30 λ", partial(gptl.pr, alpha=0.5)),
        "bmm": (
            "BMM, 200 sweeps" + ", 8 R²" * (blocks > 1),
            partial(gptl.bmm, yy=y @ y, n=SAMPLES, iterations=200, burn_in=50),
        ),
    }
    if blocks == 1:
        del jobs["net"]
    for name, (title, job) in jobs.items():
        run, theirs = partial(job, *given, threads=1), None
        if name in peer:
            theirs = Cost(peer[name][0] * (chains if name == "bmm" else 1))
        if name == "gdes" and theirs:
            error = np.linalg.norm(run().effects[:, -1] - peer[name][1:])
            agree(title, error / np.linalg.norm(peer[name][1:] - prior), 1e-4)
        ours, title = call(run, 3 if name == "bmm" else 10), f"{title}, {blocks} × {size}"
        report(title, ours, "GPTL in R", theirs)
        if name == "net":
            with threadpool_limits(1):
                report(title, ours, "skglm", _skglm(x, y, prior, blocks, run()))


def solvers(folder: Path) -> None:
    """The package runs one BMM chain, whose time is multiplied by the number of R² values."""
    _compare(142, 200, 50)
    _compare(1, 5000, 100)
