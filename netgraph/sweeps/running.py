"""A sweep from start to finish: what is done already, the rest in parallel, and the summary."""

from collections.abc import Callable
from contextlib import closing
from time import monotonic

import pyarrow as pa

from netgraph.errors import check_count, check_flag, listed
from netgraph.files import PathLike, resolve
from netgraph.scenario import ScenarioLike, load_scenario
from netgraph.sweeps.cluster import run_on_cluster
from netgraph.sweeps.inputs import Inputs
from netgraph.sweeps.local import run_locally
from netgraph.sweeps.points import points_of
from netgraph.sweeps.results import Results
from netgraph.sweeps.store import opened
from netgraph.text import counted

# The summary is saved after each point, while that takes no more than these seconds and this share of the time.
_SAVING_SECONDS, _SAVING_SHARE = 1.0, 0.05


def sweep(
    scenario: ScenarioLike,
    out: PathLike,
    *,
    traces: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    notify: Callable[[str], None] | None = None,
) -> pa.Table:
    """Run every combination of the values in a scenario's `sweep:` block.

    Parameters
    ----------
    scenario : str, path or mapping
        Its `sweep` maps dotted keys to lists of values; see docs/guides/sweeps.md.
    out : str or path
        The sweep's folder. Points that it already holds are not run again, unless their values or files have changed.
    traces : bool
        Keep each point's trace, in ``out/traces/point=N``.
    workers : int, optional
        Local processes; by default one per core.
    scheduler : str, optional
        The address of a Dask scheduler, to run the points on its cluster.
    progress : callable, optional
        Called with the points finished and their total.
    notify : callable, optional
        Called with a sentence when the sweep resumes, waits for workers, or finds that its inputs have changed.

    Returns
    -------
    pyarrow.Table
        A row per point, also saved as ``out/summary.parquet``. A point that fails has the reason in `error`, and
        keeps any earlier figures, marked as `stale`. If every point fails, the folder is left as it was.

    Notes
    -----
    Each finished point is added to a journal in ``out/.sweep``. A point runs again, with a notice, if its values or the
    content of any of these has changed:

    - the files that the scenario names, and those that netgraph reads for it;
    - for a `file.py:function`, the modules beside it that it imports, and the data files (.csv, .json, .parquet and the
      like) whose names appear in their source;
    - the source of netgraph, and of the package of a `package.module:function` or an entry point.

    If the sweep is interrupted, the summary has the points that finished, and the others have the `error` "not run
    yet". If a file is edited during the sweep, the points that finish afterwards are `stale`, and run again next time.
    Whenever the summary changes, ``out/report.html`` is removed.

    If a point leaves the sweep, or runs again without `traces`, its trace moves to ``out/.sweep/aside``. It moves back
    if the point returns with the same values and files. You may delete that folder.

    Dask blames a dead worker on all its tasks. So the points that Dask gives up on are tried again one at a time, and
    only a point that kills its worker alone fails. At Dask's default `allowed-failures`, such a point kills up to eight
    workers. With no worker left, the sweep says so and waits.

    Examples
    --------
    >>> scenario = {
    ...     "topology": {"kind": "ring", "n": 4},
    ...     "workload": [{"kind": "send", "src": 0, "dst": 1, "size": "1 kB"}],
    ...     "sweep": {"topology.bandwidth": ["1 GB/s", "4 GB/s"]},
    ... }
    >>> ng.sweep(scenario, "out", workers=1)["makespan_ns"].to_pylist()
    [1000.0, 250.0]
    """
    scenario = load_scenario(scenario)
    points, inputs = points_of(scenario), Inputs(scenario.folder)
    workers = None if workers is None else check_count("workers", workers)
    notify = notify or (lambda message: None)
    with opened(resolve(out)) as store:
        results, aside = Results(store, points, inputs, check_flag("traces", traces)), store.traces.ids_aside()
        results.resume()
        if results.changed:
            notify(f"Changed since the last run: {listed(sorted(results.changed))}. The points it affects run again.")
        if results.finished:
            notify(f"Resuming: {len(results.finished):,} of {counted(len(points), 'point')} finished already.")
        pending = [point for point in points if point.number not in results.finished]
        jobs = [(point, store.staging_of(point.number) if traces else None) for point in pending]
        on_cluster = scheduler and jobs
        outcomes = run_on_cluster(jobs, str(scheduler), inputs, notify) if on_cluster else run_locally(jobs, workers)
        began, saving = monotonic(), 0.0
        try:
            with closing(outcomes):
                for point, outcome in outcomes:
                    results.add(point, outcome)
                    now = monotonic()
                    if saving < _SAVING_SECONDS + _SAVING_SHARE * (now - began):
                        results.publish(scenario.values)
                        saving += monotonic() - now
                    if progress:
                        progress(len(results.finished) + len(results.errors), len(points))
        finally:
            table = results.publish(scenario.values)
    if results.edited:
        names = listed(sorted(results.edited))
        notify(f"Changed during the sweep: {names}. The points that ended since are stale; run it again to redo them.")
    if moved := store.traces.ids_aside() - aside:
        where = f"{store.traces.aside}; delete that folder to free the space"
        notify(f"Set aside {counted(len(moved), 'trace')} that the summary no longer describes, in {where}.")
    return table
