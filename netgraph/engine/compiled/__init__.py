"""The compiled engine: the SimPy engine's twin in Numba. Importing it imports Numba.

Each sharing model has a file of its name here. Its `run(plan, state, sharing, budget)` works for about `budget` hops
at a time, and then yields why it stopped.
"""

from importlib import import_module

import networkx as nx
import numpy as np

from netgraph.arrays import Ragged
from netgraph.engine.compiled.jit import announcing
from netgraph.engine.compiled.sending_log import add_entries, take_log
from netgraph.engine.compiled.state import FINISHED, INTERVAL, OVERFLOW, PAUSED, new_state
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan, Timings, make_plan
from netgraph.engine.simpy_engine import Progress
from netgraph.errors import StalledError
from netgraph.limits import past_the_clock
from netgraph.ops.workload import Workload
from netgraph.routing import shortest

# Kernels return to Python after about this many hops, some 50 ms, so that Ctrl-C is heard.
_SLICE = 2_000_000

_warm: set[str] = set()


def run_compiled(
    plan: Plan, sharing: SharingModel, progress: Progress | None = None, link_bytes: LinkBytes | None = None
) -> Timings:
    plan, total = plan._replace(fabric=plan.engine_fabric(sharing)), plan.after.rows
    # A kernel logs less than it spends of its budget, and its last event at most four entries for each row.
    state = new_state(plan, _SLICE + 4 * total if link_bytes else 0)
    if link_bytes:
        state.counters[INTERVAL] = link_bytes.width
    for status in import_module(f"{__name__}.{sharing.name}").run(plan, state, sharing, _SLICE):
        if link_bytes and status != OVERFLOW:
            add_entries(link_bytes, state, take_log(state))
        if status != PAUSED:
            break
        if progress:
            progress(int(state.counters[FINISHED]), total)
    if status == OVERFLOW:
        raise past_the_clock("the end of the run")
    if state.counters[FINISHED] != total:
        raise StalledError(f"the engine stopped with {total - state.counters[FINISHED]:,} ops outstanding")
    out, load = state.out, state.net.resources["load"].copy()
    routes = Ragged(state.net.first_hop, state.net.hops.view(np.int32)) if plan.next_hops else None
    out = out._replace(after=out.after.view(np.int32), route=out.route.view(np.int32))
    return out._replace(load=load, routes=routes, sent=out.sent if "balanced" in plan.rows else None)


def warm_up(sharing: SharingModel) -> None:
    """Load or compile a model's kernels by running an empty workload, so that start-up is timed apart."""
    if sharing.name not in _warm:
        with announcing():
            plan = make_plan(Workload(nx.empty_graph(1)), shortest(), sharing, 0)
            run_compiled(plan, sharing)
        _warm.add(sharing.name)
