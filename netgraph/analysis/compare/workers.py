"""Runs in this process or, once they prove long enough, in one on each core."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import redirect_stdout
from time import perf_counter
from typing import Any

import loky

Job = Callable[[], dict[str, Any]]

START_UP = 2.0  # seconds that a new process takes before its first run


class Workers:
    def __init__(self, count: int | None) -> None:
        self.count: int = count or loky.cpu_count()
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
            one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
            leave_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
            self.pool = loky.ProcessPoolExecutor(self.count, timeout=60, env=one_thread, **leave_ctrl_c)
        futures: list[Future[dict[str, Any]]] = [self.pool.submit(_quietly, job) for job in jobs]
        for job, future in zip(jobs, futures, strict=True):
            if future.exception() is None:
                yield future.result()
            else:  # a policy that was registered here, or that does not pickle, can only run here
                self.count = 1
                yield job()

    def close(self) -> None:
        if self.pool is not None:
            self.pool.shutdown(kill_workers=True)


def _quietly(job: Job) -> dict[str, Any]:
    with redirect_stdout(sys.stderr):  # users' prints would otherwise land in the command's JSON
        return job()
