"""The compiled engine: the SimPy engine's twin in Numba. Importing it imports Numba.

Each sharing model has a file of its name here, whose class `Model` is its `Kernels`.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from time import perf_counter

import networkx as nx
import numpy as np

from netgraph.arrays import Ragged
from netgraph.engine.compiled.changing_run import ChangingRun
from netgraph.engine.compiled.detours import Detours
from netgraph.engine.compiled.jit import announcing
from netgraph.engine.compiled.kernels import Kernels
from netgraph.engine.compiled.sending_log import SendingLog
from netgraph.engine.compiled.state import FINISHED, OVERFLOW, PAUSED
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan, Timings, make_plan
from netgraph.engine.rerouting import Rerouter
from netgraph.engine.simpy_engine import Progress
from netgraph.errors import StalledError
from netgraph.limits import past_the_clock
from netgraph.ops.workload import Workload
from netgraph.routing import shortest
from netgraph.topologies.link_changes import link_changes

# Kernels return to Python after about this many hops, some 50 ms, so that Ctrl-C is heard.
_SLICE = 2_000_000

_PATIENCE = 3  # seconds
_ADVICE = (
    "this run may take minutes, because every finish changes many rates. With `sharing: {kind: fair, tolerance: 0.01}` "
    "they are solved less often, and times stay within about 1%."
)

_warm: set[str] = set()


def run_compiled(
    plan: Plan,
    sharing: SharingModel,
    rerouter: Rerouter,
    steps: Sequence[str],
    progress: Progress | None = None,
    link_bytes: LinkBytes | None = None,
) -> Timings:
    plan, total = plan._replace(fabric=plan.engine_fabric(sharing)), plan.after.rows
    changes = len(link_changes(rerouter.fabric).time)
    # A kernel logs less than its budget, and then its last event: at most four entries a row, or one for each change.
    detours = Detours(plan, rerouter, _SLICE + 4 * total + changes if link_bytes else 0)
    kernels: Kernels = import_module(f"{__name__}.{sharing.name}").Model(detours.live_plan, detours.state, sharing)
    detours.on_change = kernels.on_detours
    changing = ChangingRun(plan, detours, kernels, rerouter, steps) if changes else None
    log = link_bytes and SendingLog(link_bytes, sharing.stores_and_forwards and detours.may_change)
    if log:
        log.collect(detours.state)
    status, finished = PAUSED, 0
    pace = _Pace(total) if sharing.shares_bandwidth and not sharing.tolerance else None
    while status == PAUSED:
        status = changing.advance(_SLICE) if changing else kernels.advance(detours.state, _SLICE)
        state = detours.state
        if log and status != OVERFLOW:
            log.collect(state)
        if pace and pace.is_crawling(int(state.counters[FINISHED])):
            pace = None
            print(f"netgraph: {_ADVICE}", file=sys.stderr)
        if progress and status == PAUSED and state.counters[FINISHED] > finished:
            progress(finished := int(state.counters[FINISHED]), total)
    if status == OVERFLOW:
        raise past_the_clock("the end of the run")
    if state.counters[FINISHED] != total:
        raise StalledError(f"the engine stopped with {total - state.counters[FINISHED]:,} ops outstanding")
    if log:
        log.add_up(state, changing.cuts if changing else [])
    out, load = state.out, state.net.resources["load"].copy()
    routes = Ragged(state.net.first_hop, state.net.hops.view(np.int32)) if plan.next_hops else None
    route = out.route.view(np.int32) if plan.stored_rows is None else plan.rows["route"]
    out = out._replace(after=out.after.view(np.int32), route=route)
    out = out._replace(load=load, routes=routes, sent=out.sent if "balanced" in plan.rows else None)
    return changing.completed(out) if changing else out


class _Pace:
    """How fast ops have finished lately. A run past saturation slows down as its flows pile up."""

    def __init__(self, total: int) -> None:
        self.total, self.since, self.finished = total, perf_counter(), 0

    def is_crawling(self, finished: int) -> bool:
        """Whether ops take so long that solving must be the cause, and the rest will take minutes."""
        if (seconds := perf_counter() - self.since) <= _PATIENCE:
            return False
        each = seconds / (finished - self.finished + 1)
        self.since, self.finished = self.since + seconds, finished
        return each > 1e-5 * _PATIENCE and each * (self.total - finished) > 20 * _PATIENCE


def warm_up(sharing: SharingModel) -> None:
    """Load or compile a model's kernels by running an empty workload, so that start-up is timed apart."""
    if sharing.name not in _warm:
        with announcing():
            work, routing = Workload(nx.empty_graph(1)), shortest()
            run_compiled(make_plan(work, routing, sharing, 0), sharing, Rerouter(work.fabric, routing, sharing, 0), [])
        _warm.add(sharing.name)
