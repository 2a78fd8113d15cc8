"""Wormhole switching: cases derived by hand, and seeded properties."""

import itertools
import random
from collections import defaultdict

import networkx as nx
import pytest
import simpy

import netgraph as ng
from netgraph.engine.models.wormhole import Wormhole
from netgraph.errors import InputError, NetgraphError, StalledError
from tests.support import ENGINES, assert_engines_agree, column, random_workload


def wormhole(**options):
    """With links of 1 GB/s, a flit of one byte takes a nanosecond."""
    return {"kind": "wormhole", "flit": 1} | options


def random_router(seed):
    rng = random.Random(seed)
    choices = {"flit": [100, 333, 1000], "vcs": [4, 8], "buffer": [None, 1, 2, 8], "packet": [None, 500, 1500]}
    return {"kind": "wormhole"} | {name: rng.choice(values) for name, values in choices.items()}


def finishes(work, sharing, routing=None):
    return column(assert_engines_agree(work, sharing, routing=routing).flows, "finish_ns")


def offered(graph, load, size=8, flows=40, pattern="uniform"):
    work = ng.Workload(graph)
    ng.workloads.traffic(work, pattern, size, load=load, flows=flows)
    return work


@pytest.mark.parametrize("engine", ENGINES)
def test_zero_load_latency_is_the_closed_form(engine):
    for hops, delay, flits, buffer in itertools.product((1, 2, 7), (0, 1, 4), (1, 4, 5, 20, 64), (1, 4, 8)):
        work = ng.Workload(ng.topologies.mesh([8], "1 GB/s", f"{delay} ns"))
        work.send(0, hops, flits)
        stalls = (flits - 1) // buffer * max(0, delay + 1 - buffer)
        result = ng.simulate(work, sharing=wormhole(buffer=buffer), engine=engine)
        assert result.makespan_ns == hops * delay + flits + stalls


def test_the_slowest_link_sets_the_rate_and_packets_stream():
    graph = nx.path_graph(4)
    nx.set_edge_attributes(graph, {(0, 1): 4e9, (1, 2): 1e9, (2, 3): 2e9}, "bandwidth")
    work = ng.Workload(graph)
    work.send(0, 3, 1000)
    assert finishes(work, wormhole()) == finishes(work, wormhole(packet=4, buffer=64)) == [1000]


def test_a_packet_is_rounded_up_to_flits():
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    work.send(0, 1, 33)
    assert finishes(work, "wormhole") == [64]


def test_a_blocked_packet_holds_up_the_links_behind_it():
    """The first flow has 2 -> 3 until 100. The second waits there with its body in 1 -> 2, which the third wants."""
    work = ng.Workload(ng.topologies.mesh([4], "1 GB/s"))
    work.send([2, 0, 1], [3, 3, 2], [100, 20, 1], at=[0, 0, "30 ns"])
    options = {"buffer": 4, "gap": 0, "allocator_efficiency": 1}
    # Once the second moves at 100, its tail leaves the buffer of 1 -> 2 at 120.
    assert finishes(work, wormhole(vcs=1, **options)) == [100, 120, 121]
    assert finishes(work, wormhole(vcs=2, **options)) == [100, 120, 31]


def test_messages_share_a_link_packet_by_packet():
    work = ng.Workload(ng.topologies.star(3, "1 GB/s", 0))
    work.send([0, 1], 2, 1000)
    assert finishes(work, wormhole()) == [1000, 2000]
    assert finishes(work, wormhole(packet=8)) == [1992, 2000]


def test_the_engines_agree():
    deadlocks = 0
    for seed in range(80):
        work, router = random_workload(seed), random_router(seed)
        try:
            assert_engines_agree(work, router)
        except StalledError as error:  # fixed paths have no classes
            deadlocks += 1
            with pytest.raises(StalledError) as compiled:
                ng.simulate(work, sharing=router, engine="compiled")
            assert str(compiled.value) == str(error)
    assert deadlocks < 8


def test_no_buffer_overflows_and_no_wire_is_booked_twice(monkeypatch):
    """A packet that is longer than a buffer fills it, so then no channel is held twice."""
    held, bookings = defaultdict(int), defaultdict(list)
    grant, release = Wormhole._grant, Wormhole._release

    def watched_grant(model, packet, option, channel):
        held[channel] += min(packet.flits, model.buffer)
        assert held[channel] <= model.buffer
        grant(model, packet, option, channel)
        bookings[channel.link].append((channel.wire.free, packet.flits * 1000))

    def watched_release(model, channel, flits, row):
        held[channel] -= min(flits, model.buffer)
        release(model, channel, flits, row)

    monkeypatch.setattr(Wormhole, "_grant", watched_grant)
    monkeypatch.setattr(Wormhole, "_release", watched_release)
    for routing, size in (("xy", 20), ("min_adaptive", [1, 3, 9]), ("valiant", 2)):
        bookings.clear()
        work = offered(ng.topologies.torus((4, 4), "1 GB/s", "2 ns"), 2, size, flows=15)
        ng.simulate(work, routing, wormhole(vcs=4, buffer=4), engine="simpy")
        assert held and not any(held.values())
        for booked in bookings.values():
            assert all(end - time >= earlier for (earlier, _), (end, time) in itertools.pairwise(booked))


def test_no_link_exceeds_its_bandwidth_and_no_flow_beats_ideal():
    for seed in range(40):
        work, router = random_workload(seed), random_router(seed) | {"vcs": 16}
        result, ideal = (ng.simulate(work, sharing=model, engine="compiled") for model in (router, "ideal"))
        assert result.makespan_ns >= result.summary()["resource_bound_ns"] - 0.1
        for flow, bound in zip(result.flows.to_pylist(), ideal.flows.to_pylist(), strict=True):
            assert flow["finish_ns"] - flow["ready_ns"] >= bound["finish_ns"] - bound["ready_ns"] - 0.1


GRID_POLICIES = {"xy": 2, "yx": 2, "o1turn": 4, "romm": 4, "valiant": 4, "ugal": 4, "min_adaptive": 3}  # on a torus


@pytest.mark.parametrize("routing", [*GRID_POLICIES, "west_first", "negative_first", "odd_even", "up_down"])
@pytest.mark.parametrize("kind", ["mesh", "torus"])
def test_grid_policies_never_deadlock_with_the_fewest_channels(kind, routing):
    vcs = GRID_POLICIES.get(routing, 1)
    vcs = vcs if kind == "torus" else -(-vcs // 2)
    graph = getattr(ng.topologies, kind)((5, 4), "1 GB/s", "2 ns", concentration=1)
    for size in (2, [1, 4, 12]):
        work = offered(graph, 2, size, flows=100)
        result = ng.simulate(work, routing, wormhole(vcs=vcs, buffer=4), engine="compiled")
        assert result.summary()["flows"] == len(work)
    found = ng.inspect(graph, routing, sharing="wormhole")
    assert (found["deadlock"], found["virtual_channels"]) == (False, vcs)


@pytest.mark.parametrize("routing", ["shortest", "ecmp", "valiant", "ugal", "spray", "adaptive"])
def test_other_policies_never_deadlock_on_any_graph(routing):
    dragonfly = ng.topologies.dragonfly(switches_per_group=3, hosts_per_switch=1, global_links=1, bandwidth="1 GB/s")
    damaged = ng.topologies.with_faults(ng.topologies.torus((5, 5), "1 GB/s"), dead_nodes=[7])
    for graph in (dragonfly, damaged):
        vcs = ng.inspect(graph, routing, sharing="wormhole")["virtual_channels"]
        assert vcs <= 8
        work = offered(graph, 2, 32, flows=50)
        result = ng.simulate(work, routing, wormhole(vcs=min(vcs + 1, 8), buffer=2), engine="compiled")
        assert result.summary()["bytes"] == 32 * len(work)


def clockwise(graph, src, dst):
    return [(src + step) % len(graph) for step in range((dst - src) % len(graph) + 1)]


def with_dateline(graph, src, dst):
    path = clockwise(graph, src, dst)
    return {"path": path, "classes": [int(node < src) for node in path[1:]]}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_ring_deadlocks_without_a_dateline(engine):
    work = ng.Workload(ng.topologies.ring(4, "1 GB/s", "1 ns"))
    work.send([0, 1, 2, 3], [2, 3, 0, 1], 100)
    with pytest.raises(StalledError, match=r"cycle of 4: a packet of op 0 for 2 holds 0 -> 1 and waits for 1 -> 2; "):
        ng.simulate(work, clockwise, wormhole(vcs=1), engine=engine)
    assert ng.simulate(work, with_dateline, wormhole(vcs=2), engine=engine).summary()["flows"] == 4
    verdicts = [ng.inspect(work.graph, policy) for policy in (clockwise, with_dateline)]
    assert [(found["deadlock"], found["virtual_channels"]) for found in verdicts] == [(True, 1), (False, 2)]


def test_xy_without_its_classes_deadlocks_on_a_torus():
    xy, work = ng.routing.xy(), offered(ng.topologies.torus((6, 6), "1 GB/s", "1 ns"), 2, 16, flows=100)
    with pytest.raises(StalledError, match="deadlock"):
        ng.simulate(work, lambda graph, src, dst: xy(graph, src, dst), wormhole(vcs=2, buffer=4), engine="compiled")


def test_the_kernel_outgrows_its_first_pools():
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    work.send([0] * 70_000, 1, 1)
    assert ng.simulate(work, sharing=wormhole(), engine="compiled").makespan_ns == 70_000


def test_a_ring_all_reduce_takes_its_bandwidth_term():
    work = ng.Workload(ng.topologies.ring(4, "1 GB/s", "2 ns"))
    ng.workloads.all_reduce(work, 4096, algorithm="ring", detail="full")
    result = assert_engines_agree(work, wormhole(flit=16, packet=64))
    assert result.makespan_ns == 6 * (1024 + 2)
    parts = ng.explain(result)["critical_path_ns"]
    assert (parts["transmission"], parts["latency"], parts["contention"]) == (6 * 1024, 6 * 2, 0)


def test_users_processes_send_packets():
    env = simpy.Environment()
    net = ng.Network(env, ng.topologies.mesh([3], "1 GB/s", "4 ns"), "min_adaptive", wormhole(buffer=4))

    def sender():
        yield net.send(0, 2, 8)
        yield net.send(2, 0, 4)

    env.process(sender())
    env.run()
    assert column(net.result().flows, "finish_ns") == [2 * 4 + 8 + 1, 17 + 2 * 4 + 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flit": 0}, "flit must be at least one byte"),
        ({"buffer": 0}, "buffer"),
        ({"packet": 0}, "packet must be at least one byte"),
        ({"vcs": 0}, "vcs"),
        ({"allocator_efficiency": 0}, "efficiency"),
        ({"gap": -1}, "gap"),
        ({"vcs": 1}, r"xy needs 2 virtual channels .*at 4, a packet for 1 takes class 1"),
    ],
)
def test_bad_options_are_refused(options, message):
    work = ng.Workload(ng.topologies.ring(5))
    work.send(4, 1, 100)
    with pytest.raises(NetgraphError, match=message):
        ng.simulate(work, "xy", wormhole(**options))


def test_another_model_refuses_a_routers_options():
    with pytest.raises(InputError, match="use wormhole"):
        ng.simulate(ng.Workload(ng.topologies.ring(3)), sharing={"kind": "fair", "vcs": 2})


def test_notes_on_a_flit_or_buffer_that_does_not_suit():
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s", "99 ns"))
    work.send(0, 1, 8)

    def notes(sharing):
        return " ".join(ng.simulate(work, sharing=sharing).summary()["notes"])

    assert "padded to 4.0 times" in notes("wormhole")
    assert "to 4.0% of the bandwidth of 0 -> 1" in notes(wormhole(buffer=4))
    assert "count only the payload" in notes(wormhole(flit=32))
    assert "4 flits would be 128 B" in notes(wormhole(flit=32, packet=4))
    assert notes(wormhole()) == ""
