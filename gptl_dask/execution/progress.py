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
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], object]]:
    """Gives a function that counts finished tasks. Quick steps print nothing."""
    started = reported = time.monotonic()

    def line(count: int) -> None:
        nonlocal done, reported
        done += count
        if done < total and time.monotonic() - reported >= SECONDS_BETWEEN_LINES:
            reported = time.monotonic()
            log.info("%s: %d of %d tasks", label, done, total)

    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        with tqdm(
            desc=label, total=total, initial=done, unit="task", leave=False, delay=_QUICK / 4
        ) as bar:
            yield bar.update
    else:
        yield line
    seconds = time.monotonic() - started
    log.log(logging.INFO if seconds >= _QUICK else logging.DEBUG, "%s: %.1f s", label, seconds)
