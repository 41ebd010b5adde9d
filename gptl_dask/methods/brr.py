"""BRR: Bayesian ridge regression on the target alone, the mixture with only its zero component."""

import numpy as np

from gptl_dask.methods.base import Options, Problem, Setting, Solver
from gptl_dask.methods.bmm import Bmm
from gptl_dask.methods.pr import Ridge
from gptl_dask.methods.sampler import samplers


class Brr(Bmm):
    name = "brr"
    transfers = False
    takes_rounds = False

    def solvers(self, problem: Problem, options: Options, settings: list[Setting]) -> list[Solver]:
        if "r2" not in settings[0]:
            return samplers(problem, options, settings, 0)
        # With the variances fixed, the posterior mean is exactly the ridge solution at their ratio.
        r2 = np.array([setting["r2"] for setting in settings])
        msx = problem.target.diagonal.sum() / problem.target.n
        return [Ridge(tuple(settings), msx * (1 - r2) / r2, from_prior=False)]
