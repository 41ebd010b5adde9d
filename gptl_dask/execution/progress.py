"""A bar on a terminal, and plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15.0
_QUICK = 1.0


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], object]]:
    """Gives a function to call as each of `total` tasks ends. Quick steps print nothing."""
    started = reported = time.monotonic()
    done = 0

    def line() -> None:
        nonlocal done, reported
        done += 1
        if done < total and time.monotonic() - reported >= SECONDS_BETWEEN_LINES:
            reported = time.monotonic()
            log.info("%s: %d of %d tasks", label, done, total)

    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        with tqdm(desc=label, total=total, unit="task", leave=False, delay=_QUICK / 4) as bar:
            yield bar.update
    else:
        yield line
    seconds = time.monotonic() - started
    log.log(logging.INFO if seconds >= _QUICK else logging.DEBUG, "%s: %.1f s", label, seconds)
