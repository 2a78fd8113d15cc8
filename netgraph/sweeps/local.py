"""Running points in processes on this machine."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from pathlib import Path

import loky

from netgraph.process_pool import process_pool
from netgraph.sweeps.points import Job, Point, PointResult, PointResults, failure, run_point

_TRIES = 2  # a worker may have been killed through no fault of its point


def run_locally(jobs: Sequence[Job], workers: int | None) -> PointResults:
    """Each worker is a pool of one, so that when a process dies it is clear which point it was running."""
    waiting = deque((point, trace, 1) for point, trace in jobs)
    idle = [process_pool(1) for _ in range(min(workers or loky.cpu_count(), len(jobs)))]
    running: dict[Future[PointResult], tuple[loky.ProcessPoolExecutor, Point, Path | None, int]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                point, trace, attempt = waiting[0]
                try:
                    future = idle[-1].submit(run_point, point.scenario, trace)
                except BrokenExecutor:  # it died while idle
                    idle[-1] = process_pool(1)
                else:
                    running[future] = (idle.pop(), *waiting.popleft())
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, point, trace, attempt = running.pop(future)
                error = future.exception()
                idle.append(process_pool(1) if isinstance(error, BrokenExecutor) else worker)
                if error is None:
                    yield point, future.result()
                elif not isinstance(error, BrokenExecutor):
                    yield point, failure(error)
                elif attempt < _TRIES:
                    waiting.append((point, trace, attempt + 1))
                else:
                    yield point, failure("its process died, perhaps for lack of memory")
    finally:
        for worker in [*idle, *(job[0] for job in running.values())]:
            worker.shutdown(kill_workers=True)
