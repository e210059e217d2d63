"""Progress bars, and the package's log."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tqdm import tqdm

from monai_ssl_plugin.errors import InputError, as_cause

log = logging.getLogger("monai_ssl_plugin")


def progress(items: Iterable[Any] | None, title: str, total: int | None = None, initial: int = 0) -> tqdm:
    """A bar with the time left. It shows on a terminal only, and on the first rank only."""
    quiet = True if os.environ.get("RANK", "0") != "0" else None
    return tqdm(items, desc=title, total=total, initial=initial, disable=quiet, leave=False, delay=0.5)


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

    pool = ThreadPoolExecutor(min(threads, os.cpu_count() or 1))
    try:
        return list(progress(pool.map(attempt, items), title, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)
