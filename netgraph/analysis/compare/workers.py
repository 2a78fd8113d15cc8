"""Runs in this process or, once they prove long enough, in one on each core."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from time import perf_counter
from typing import Any

import loky

from netgraph.process_pool import process_pool

Job = Callable[[], dict[str, Any]]

START_UP = 2.0  # seconds that a new process takes before its first run


class Workers:
    """`count` processes or, for None, one for each core after a while; but no more than the `most_jobs` of a batch."""

    def __init__(self, count: int | None, most_jobs: int) -> None:
        self.count: int = min(count or loky.cpu_count(), most_jobs)
        self.start_at = perf_counter() + (0 if count else START_UP)
        self.pool: loky.ProcessPoolExecutor | None = None

    def run(self, jobs: Sequence[Job]) -> Iterator[dict[str, Any]]:
        """The jobs' results, in order."""
        for done, job in enumerate(jobs):
            if self.count > 1 and len(jobs) - done > 1 and perf_counter() >= self.start_at:
                yield from self._in_parallel(jobs[done:])
                return
            yield job()

    def _in_parallel(self, jobs: Sequence[Job]) -> Iterator[dict[str, Any]]:
        if self.pool is None:
            self.pool = process_pool(self.count)
        futures: list[Future[dict[str, Any]]] = [self.pool.submit(job) for job in jobs]
        for job, future in zip(jobs, futures, strict=True):
            if future.exception() is None:
                yield future.result()
            else:  # a policy that was registered here, or that does not pickle, can only run here
                self.count = 1
                yield job()

    def close(self) -> None:
        if self.pool is not None:
            self.pool.shutdown(kill_workers=True)
