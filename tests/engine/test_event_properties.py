"""What holds for any events, on seeded random workloads."""

import random
from collections import Counter, defaultdict

import networkx as nx
import pytest

import netgraph as ng
from netgraph.engine.compiled import detours
from netgraph.errors import StalledError
from netgraph.topologies import with_events, with_faults
from tests.engine.test_events import closer
from tests.support import ENGINES, SHARINGS, assert_engines_agree, column, random_workload

SEEDS = range(6)
PACKETS = {"kind": "fair", "mtu": 600, "header": 100, "ack": True}
BY_LOAD = {"kind": "spray", "balance": "load"}
ROUTINGS = ["shortest", "ecmp", "spray", BY_LOAD, "adaptive", closer, lambda *pair: nx.shortest_path(*pair)]


def random_events(rng, graph, for_good=0.0):
    events = []
    for _ in range(rng.randint(1, 12)):
        src, dst = rng.choice(list(graph.edges))
        target = rng.choice([{"links": [[src, dst]]}, {"links": f"{src}->{dst}"}, {"nodes": [src]}])
        event = {
            "at": f"{rng.choice([0, 250, 500, 1000, 1500, 2000, 4000])} ns",
            "factor": rng.choice([0, 0, 0.5, 0.25]),
        }
        if rng.random() >= for_good:
            event["duration"] = f"{rng.choice([250, 1000, 3000])} ns"
        events.append(event | target)
    return events


def random_case(seed, **options):
    """Every other graph is a Clos, where a pair has several shortest paths."""
    rng, work = random.Random(seed), random_workload(seed, sizes=(0, 1000, 2000, 4000), bandwidths=(1e9, 2e9, 4e9))
    if seed % 2:
        work = ng.Workload(ng.topologies.leaf_spine(3, spines=3, hosts_per_leaf=2, bandwidth=1e9, latency="50 ns"))
        after = ng.workloads.all_reduce(work, 6000, detail="fluid", ranks=[0, 2, 4]) if seed % 4 == 1 else None
        for _ in range(12):
            limit = rng.choice([None, None, 5e8])
            work.send(*rng.sample(range(6), 2), 1200, at=f"{rng.randrange(8) * 500} ns", max_rate=limit, after=after)
    return work, random_events(rng, work.graph, **options), rng.choice([None, 0, "250 ns", "1 us"])


def carried_at_most(result):
    """Each link's bytes in each interval are within its capacity then, and a dead link carries none."""
    links, steps = result.links.to_pylist(), defaultdict(lambda: [(0, 1.0)])
    for row in result.table("events").to_pylist():
        steps[row["link_id"]].append((row["time_ns"], row["factor"]))
    crossings = Counter((hop["route_id"], hop["link_id"]) for hop in result.routes.to_pylist())
    crossed_again = {link for (_, link), count in crossings.items() if count > 1}  # a flow takes it only once
    for row in result.table("link_bytes").to_pylist():
        link, own = links[row["link_id"]], steps[row["link_id"]]
        ends = [time for time, _ in own[1:]] + [row["finish_ns"]]
        open_ns = sum(
            factor * max(min(end, row["finish_ns"]) - max(start, row["start_ns"]), 0)
            for (start, factor), end in zip(own, ends, strict=True)
        )
        assert (
            row["link_id"] in crossed_again
            or row["bytes"] <= link["bandwidth"] * link["lanes"] * open_ns / 1e9 + 1 + link["flows"]
        )


@pytest.mark.parametrize("sharing", [*SHARINGS, PACKETS], ids=str)
@pytest.mark.parametrize("routing", ROUTINGS, ids=range(len(ROUTINGS)))
def test_the_engines_agree_bytes_are_conserved_and_no_link_is_overloaded(sharing, routing, monkeypatch):
    monkeypatch.setattr(detours, "_FIRST_BATCH", 2)
    for seed in SEEDS:
        work, events, delay = random_case(seed)
        healthy, changing = ng.simulate(work, sharing="ideal"), work.on(with_events(work.graph, events, delay))
        result = assert_engines_agree(changing, sharing, routing=routing)
        sizes = Counter()
        for flow in result.flows.to_pylist():
            sizes[flow["op_id"]] += flow["bytes"]
            assert flow["ready_ns"] <= flow["start_ns"] <= flow["finish_ns"] - (flow["stalled_ns"] or 0) + 1e-6
        assert dict(sizes) == dict(zip(column(healthy.flows, "op_id"), column(healthy.flows, "bytes"), strict=True))
        if sharing == "ideal" or (sharing == "hop" and not seed % 2):  # there a resource met twice is not timed twice
            continue
        assert result.summary()["resource_bound_ns"] <= result.makespan_ns + 0.01
        for engine in ENGINES:
            carried_at_most(ng.simulate(changing, routing, sharing, engine=engine, interval="250 ns"))


@pytest.mark.parametrize("sharing", SHARINGS)
def test_the_engines_agree_on_what_can_never_finish(sharing):
    outcomes = set()
    for seed in range(12):
        work, events, delay = random_case(seed, for_good=0.2)
        work = work.on(with_events(work.graph, events, delay))
        try:
            ng.simulate(work, "ecmp", sharing, engine="simpy")
        except StalledError:
            outcomes.add("stalled")
            with pytest.raises(StalledError, match="can never finish"):
                ng.simulate(work, "ecmp", sharing, engine="compiled")
        else:
            outcomes.add("finished")
            assert_engines_agree(work, sharing, routing="ecmp")
    assert len(outcomes) == 2


@pytest.mark.parametrize("sharing", [*SHARINGS, PACKETS], ids=str)
def test_a_slowdown_from_time_0_and_for_good_equals_the_fault(sharing):
    for seed in range(2 * len(ROUTINGS)):
        work, routing = random_case(seed)[0], ROUTINGS[seed // 2 % len(ROUTINGS)]
        links = random.Random(seed).sample(list(work.graph.edges), 2)
        graphs = (
            with_faults(work.graph, slow_links=links, slow_factor=0.25),
            with_events(work.graph, [{"at": 0, "links": links, "factor": 0.25}]),
        )
        fault, event = (ng.simulate(work.on(graph), routing, sharing, engine=ENGINES[seed % 3 > 0]) for graph in graphs)
        for name in ("bytes", "start_ns", "finish_ns"):
            assert sorted(column(event.flows, name)) == pytest.approx(sorted(column(fault.flows, name)), abs=0.005)
        assert column(event.links, "utilization") == pytest.approx(column(fault.links, "utilization"), rel=1e-5)
        assert event.summary()["resource_bound_ns"] == pytest.approx(fault.summary()["resource_bound_ns"])


@pytest.mark.parametrize("sharing", SHARINGS)
@pytest.mark.parametrize("engine", ENGINES)
def test_an_event_after_the_last_finish_changes_nothing(sharing, engine):
    for seed in SEEDS:
        work, routing = random_case(seed)[0], ROUTINGS[seed // 2 % len(ROUTINGS)]
        plain = ng.simulate(work, routing, sharing, engine=engine)
        late = {"at": f"{plain.makespan_ns + 0.001:.3f} ns", "links": "100%", "factor": 0}
        result = ng.simulate(work.on(with_events(work.graph, [late], 0)), routing, sharing, engine=engine)
        for name in ("bytes", "start_ns", "finish_ns"):
            assert sorted(column(result.flows, name)) == pytest.approx(sorted(column(plain.flows, name)), abs=0.005)
        assert column(result.links, "utilization") == pytest.approx(column(plain.links, "utilization"))
