"""Progress bars, and the package's log."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from monai_ssl_plugin.errors import InputError, as_cause

log = logging.getLogger("monai_ssl_plugin")
# Seconds for an item, and the count of items after which that is measured anew.
WORTH_A_THREAD, STRETCH = 0.002, 256


def progress(items: Iterable[Any] | None, title: str, total: int | None = None, initial: int = 0) -> tqdm:
    """A bar with the time left. It shows on a terminal only, and on the first rank only."""
    quiet = True if os.environ.get("RANK", "0") != "0" else None
    return tqdm(items, desc=title, total=total, initial=initial, disable=quiet, leave=False, delay=0.5)


@contextmanager
def quiet() -> Iterator[None]:
    """For work whose remarks would mislead."""
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


def attempt_all[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], title: str, threads: int = 4
) -> list[Result | InputError]:
    """Run ``work`` on every item, in order. An item that fails gives its error in place of a result."""

    def attempt(item: Item) -> Result | InputError:
        try:
            return work(item)
        except Exception as error:
            # Without its traceback, the error holds on to no image.
            return InputError(as_cause(error))

    def timed(item: Item) -> float:
        started = time.perf_counter()
        outcomes.append(attempt(item))
        bar.update()
        return time.perf_counter() - started

    outcomes: list[Result | InputError] = []
    pool = ThreadPoolExecutor(min(threads, os.cpu_count() or 1))
    try:
        with progress(None, title, len(items)) as bar:
            for start in range(0, len(items), STRETCH):
                stretch = items[start : start + STRETCH]
                tried = 1 + len(stretch) // 128
                # Threads that each work for microseconds spend their time handing over the interpreter's lock.
                is_slow = min(map(timed, stretch[:tried])) > WORTH_A_THREAD
                for outcome in (pool.map if is_slow else map)(attempt, stretch[tried:]):
                    outcomes.append(outcome)
                    bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
    return outcomes
