"""Running a whole workload: route it, pick an engine, and check what the result can be trusted for."""

import math
from time import perf_counter

import simpy

from netgraph.aliases import RoutingSpec, SharingSpec
from netgraph.engine.interactive.network import Network
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.models import SharingModel, sharing_model
from netgraph.engine.plan import Plan, Timings, make_plan
from netgraph.engine.rerouting import Rerouter
from netgraph.engine.results.event_notes import note_events
from netgraph.engine.results.folding_note import note_folded_rings
from netgraph.engine.results.queueing_note import note_queueing
from netgraph.engine.results.router_notes import note_router
from netgraph.engine.results.run import Run
from netgraph.engine.results.seed_note import note_seed
from netgraph.engine.results.summary import result_of, table_sources
from netgraph.engine.simpy_engine import Progress, run_simpy
from netgraph.errors import InputError, NetgraphError, check_choice, check_count, shown
from netgraph.ops.columns import NONE, TRANSFER
from netgraph.ops.workload import Workload
from netgraph.routing.resolve import resolve
from netgraph.topologies.link_changes import link_changes
from netgraph.trace.result import Result
from netgraph.units import PS_PER_NS, Quantity

ENGINES = ("auto", "simpy", "compiled")

# Measured seconds, by which `auto` picks the quicker engine.
_COMPILED_START_UP = 0.7
_SIMPY_PER_OP = 25e-6

_PROGRESS_EVERY = 5000  # events


def simulate(
    work: Workload,
    routing: RoutingSpec = None,
    sharing: SharingSpec = None,
    *,
    engine: str = "auto",
    seed: int = 0,
    progress: Progress | None = None,
    interval: Quantity | None = None,
) -> Result:
    """Run a workload on its graph, as the graph is now.

    Parameters
    ----------
    work : Workload
        It is not changed, and can be run again.
    routing : str, mapping or function, optional
        A policy's name, `{"kind": name, ...}` or a function. By default the topology's own, else `shortest`.
    sharing : str or mapping, optional
        How flows share links: `reserve`, `fair`, `hop`, `wormhole`, `ideal` or `{"kind": name, ...}`. By default the
        topology's own, else `reserve`.
    engine : str
        `simpy`, `compiled`, or `auto` for the quicker. Both give the same result.
    seed : int
        For policies that draw or hash their paths.
    progress : function, optional
        Called now and then on a long run, with the number of ops that have finished and their total.
    interval : float or str, optional
        A time, or `auto` for a few hundred in the run. The table `link_bytes` then has what each link carried in each.

    Examples
    --------
    Two flows of 1 MB into one node of a star share its link of 1 GB/s.

    >>> work = ng.Workload(ng.topologies.star(3, bandwidth="1 GB/s"))
    >>> ids = work.send([0, 1], 2, "1 MB")
    >>> ng.simulate(work, sharing="fair").makespan
    0.002
    """
    if not isinstance(work, Workload):
        raise InputError(f"simulate needs a Workload, not {shown(work)}; make one with Workload(graph)")
    check_choice("engine", engine, ENGINES)
    seed = check_count("seed", seed, 0)
    if work.devices:
        return _simulate_devices(work, routing, sharing, engine, seed, progress, interval)
    began = perf_counter()
    work = work.on(work.graph)  # users change links between runs of one workload
    result = simulate_on_fabric(work, routing, sharing, engine, seed, progress, interval)
    result.seconds["route"] += perf_counter() - began - sum(result.seconds.values())
    return result


def simulate_on_fabric(
    work: Workload,
    routing: RoutingSpec,
    sharing: SharingSpec,
    engine: str,
    seed: int,
    progress: Progress | None = None,
    interval: Quantity | None = None,
    runs: int = 1,
) -> Result:
    """`simulate` without reading the graph again, so that many runs share what a policy has worked out for it.

    `runs` is how many like this one the caller makes, over which `auto` spreads the compiled engine's start-up.
    """
    began = perf_counter()
    model, strategy = sharing_model(sharing, work.graph), resolve(routing, work.fabric)
    link_bytes = None if interval is None else LinkBytes(len(work.fabric.bandwidth), interval)
    plan = make_plan(work, strategy, model, seed)
    routed = perf_counter()
    if plan.next_hops and callable(plan.next_hops.select):
        if engine == "compiled":
            raise InputError("the compiled engine cannot call a `select` function; use engine `auto` or `simpy`")
        engine = "simpy"
    engine = _quicker_engine(plan, model, _COMPILED_START_UP / runs) if engine == "auto" else engine
    if engine == "compiled":
        from netgraph.engine.compiled import run_compiled, warm_up

        warm_up(model)
    started = perf_counter()

    def timings(model: SharingModel, link_bytes: LinkBytes | None = None) -> Timings:
        run = run_compiled if engine == "compiled" else run_simpy
        return run(plan, model, Rerouter(work.fabric, strategy, model, seed), list(work.steps), progress, link_bytes)

    run = Run(
        plan, timings(model, link_bytes), work, strategy, model, engine, seed, link_changes(work.fabric), link_bytes
    )
    note_queueing(run, lambda: int(timings(sharing_model("ideal")).finish.max()) / PS_PER_NS)
    note_folded_rings(run)
    note_events(run)
    note_router(run)
    note_seed(run, lambda other: make_plan(work, strategy, model, other))
    result = result_of(run, table_sources(run))
    result.routing = routing
    result.seconds = {"route": routed - began, "start_up": started - routed, "simulate": perf_counter() - started}
    return result


def _quicker_engine(plan: Plan, sharing: SharingModel, start_up: float) -> str:
    seconds = plan.after.rows * _SIMPY_PER_OP
    if seconds < start_up:
        moves = plan.rows["kind"] == TRANSFER
        routes = plan.rows["route"][moves]
        packets = sharing.router.packets(plan.rows["amount"][moves]) if sharing.router else 1
        hops = int((plan.routes.counts[routes] * packets).sum())
        seconds += hops * (sharing.seconds_per_hop + len(routes) * sharing.seconds_per_hop_and_flow)
    return "simpy" if seconds < start_up else "compiled"


def _simulate_devices(
    work: Workload,
    routing: RoutingSpec,
    sharing: SharingSpec,
    engine: str,
    seed: int,
    progress: Progress | None,
    interval: Quantity | None,
) -> Result:
    why = "Endpoints and VTA tiles react as the run goes"
    if engine == "compiled":
        raise InputError(f"{why}, so the compiled engine cannot run them; use engine `auto` or `simpy`")
    began = perf_counter()
    net = Network(simpy.Environment(), work.graph, routing, sharing, seed=seed, interval=interval)
    net.annotations.note(f"{why}, so this ran on the SimPy engine.")
    net.start(work)
    started, ops, events = perf_counter(), net.engine.ops, 0
    try:
        while net.env.peek() < math.inf:
            net.env.step()
            events += 1
            if progress and events % max(_PROGRESS_EVERY, len(ops)) == 0:
                progress(sum(op.finish != NONE for op in ops), len(ops))
    except NetgraphError as error:  # SimPy wraps it in a copy for each process it passes through
        raise error from None
    except RuntimeError as error:
        if not isinstance(error.__context__, AttributeError):  # SimPy looked for the callbacks of what was yielded
            raise
        raise InputError(f"a program must yield SimPy events: {str(error).splitlines()[-1]}") from None
    result = net.result()
    result.seconds = {"route": started - began, "start_up": 0.0, "simulate": perf_counter() - started}
    return result
