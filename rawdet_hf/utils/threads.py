"""Loads in threads, ahead of whatever needs the results."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")
MAX_DEFAULT_WORKERS = 8
_this_thread = threading.local()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers(processes: int = 1) -> int:
    return max(1, min(MAX_DEFAULT_WORKERS, cores() // processes - 1))


def prefetched(load: Callable[[Job], Result], jobs: Iterable[Job], workers: int, ahead: int = 0) -> Generator[Result]:
    """`map(load, jobs)`, with `workers` results waiting, or `ahead` if that is more.

    Threads suffice, as decoding and resizing release the GIL. Unlike worker processes they copy no batch,
    share one index of the dataset, and cannot hang in LibRaw after a fork.
    """
    pending: deque[Future[Result]] = deque()
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(workers, initializer=lambda: setattr(_this_thread, "abandoned", abandoned))
    try:
        for number, job in enumerate(jobs):
            pending.append(pool.submit(load, job))
            if not number:
                wait(pending)  # alone, or it would share the connection with the downloads of all later jobs
            if len(pending) > max(workers, ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def abandonment() -> threading.Event:
    """Is set once nobody waits for what this thread loads, so that downloads do not hold up the end of a run."""
    return getattr(_this_thread, "abandoned", None) or threading.Event()
