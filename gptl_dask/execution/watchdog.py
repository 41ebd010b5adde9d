"""Loaded by the workers of a batch system, so that none outlives its job or its scheduler.

A worker that is closing waits for its tasks, and a kernel cannot be interrupted.
"""

import os
import threading
import time
from typing import Any

SHELL = "GPTL_JOB_SHELL"
"""The variable with the process ID of the job script."""
_SECONDS_TO_CLOSE = 3


def _watch(worker: Any, shell: int) -> None:
    while worker.status.name not in {"closing", "closed", "failed"}:
        try:
            os.kill(shell, 0)
        except ProcessLookupError:
            os._exit(1)
        time.sleep(0.5)
    time.sleep(_SECONDS_TO_CLOSE)
    os._exit(0)


def dask_setup(worker: Any) -> None:
    threading.Thread(target=_watch, args=(worker, int(os.environ[SHELL])), daemon=True).start()
