"""Links that change during a run, derived by hand. Links carry a byte per nanosecond, and times are nanoseconds."""

from collections import Counter

import networkx as nx
import pytest
import simpy

import netgraph as ng
from netgraph.errors import InputError, RoutingError, StalledError
from netgraph.topologies import with_events
from tests.support import ENGINES, SHARINGS, assert_engines_agree, column, paths_of

CONTENDING = ("reserve", "fair", "hop")
BY_LOAD = {"kind": "spray", "balance": "load"}


def event(at, factor, duration=None, links=((0, 1),), **more):
    lasts = {} if duration is None else {"duration": f"{duration} ns"}
    return {"at": f"{at} ns", "links": list(links), "factor": factor, **lasts, **more}


def sent(graph, events, reroute_after=None, src=0, dst=1, size=1000, **options):
    work = ng.Workload(with_events(graph, events, None if reroute_after is None else f"{reroute_after} ns"))
    work.send(src, dst, size, **options)
    return work


def pair(latency=0):
    return ng.topologies.mesh([2], 1e9, f"{latency} ns")


def triangle(latency=0):
    return ng.topologies.ring(3, 1e9, f"{latency} ns")


def flows(result, *names):
    return [tuple(row.values()) for row in result.flows.select(names).to_pylist()]


@pytest.mark.parametrize("sharing", SHARINGS)
@pytest.mark.parametrize(
    ("events", "finish", "stalled"),
    [
        ([event(400, 0.5)], 400 + 1200, None),  # 600 bytes at half speed
        ([event(400, 0.25, 800)], 1200 + 400, None),  # 200 bytes while it is slow
        ([event(400, 0, 500)], 1500, 500),
        ([event(100, 0, 50, every="200 ns", times=3)], 1150, 150),
        ([event(100, 0, 150, every="200 ns", times=100)], 100 + 18 * 200, 18 * 150),  # 50 bytes in each period
        ([event(1000, 0)], 1000, None),  # in the very picosecond of the finish
        ([event(999.999, 0, 500)], 1500, 500),  # and one before it
        ([event(0, 0, 300)], 1300, 300),
        # The least holds: 200 bytes, 100 at a half, 100 at a quarter, 200 at a half, and 400.
        ([event(200, 0.5, 1000), event(400, 0.25, 400)], 1600, None),
        ([event(200, 0, 300), event(400, 0, 300), event(0, 0.5, 1000)], 1000 + 750, 500),
        ([event(400, 1e-15, 500)], 1500, None),  # at that rate it would end past the clock's range
        ([event(400, 0, links=["1->0"])], 1000, None),
    ],
)
def test_one_flow(sharing, events, finish, stalled):
    result = assert_engines_agree(sent(pair(), events), sharing)
    assert flows(result, "finish_ns", "stalled_ns", "ideal_ns") == [(finish, stalled, 1000)]


@pytest.mark.parametrize(("sharing", "finish"), [("reserve", 1100), ("hop", 1100), ("ideal", 1100), ("fair", 1150)])
def test_latency_comes_after_the_bytes_except_under_fair(sharing, finish):
    assert assert_engines_agree(sent(pair(100), [event(1050, 0, 50)]), sharing).makespan_ns == finish


@pytest.mark.parametrize(
    ("sharing", "finishes"), [("reserve", [1500, 3000]), ("hop", [1500, 3000]), ("fair", [3000] * 2)]
)
def test_two_flows_on_a_slowed_link(sharing, finishes):
    result = assert_engines_agree(sent(pair(), [event(500, 0.5, 2000)], src=[0, 0]), sharing)
    assert column(result.flows, "finish_ns") == finishes
    assert column(result.links, "utilization") == [pytest.approx(1), 0]
    assert result.summary()["resource_bound_ns"] == pytest.approx(3000)
    assert result.table("events").to_pydict() == {
        "link_id": [0, 1, 0, 1],
        "time_ns": [500, 500, 2500, 2500],
        "factor": [0.5, 0.5, 1, 1],
    }


@pytest.mark.parametrize(
    ("sharing", "finishes"), [("reserve", [3000, 4000]), ("hop", [3400, 2000]), ("fair", [3200, 1200])]
)
def test_a_stalled_flow_keeps_its_lanes_but_no_bandwidth(sharing, finishes):
    """0 -> 2 and 0 -> 1 share the first link, and the second is dead from 400 to 2,400 ns."""
    work = sent(ng.topologies.mesh([3], 1e9), [event(400, 0, 2000, [[1, 2]])], dst=[2, 1])
    assert column(assert_engines_agree(work, sharing).flows, "finish_ns") == finishes


@pytest.mark.parametrize(("sharing", "finish"), [("reserve", 1320), ("ideal", 1320), ("hop", 1920), ("fair", 1330)])
def test_a_stalled_flow_sends_the_rest_by_a_new_route(sharing, finish):
    result = assert_engines_agree(sent(triangle(10), [event(400, 0)], 300), sharing, interval="100 ns")
    first = 390 if sharing == "fair" else 400
    assert flows(result, "part", "bytes", "ready_ns", "start_ns", "finish_ns", "stalled_ns", "rerouted") == [
        (0, first, 0, 0, 700, 300, False),
        (1, 1000 - first, 0, 700, finish, None, True),
    ]
    assert paths_of(result) == [["0", "1"], ["0", "2", "1"]]
    assert result.summary()["events"]["rerouted_transfers"] == 1


def test_stored_and_forwarded_a_message_that_is_cut_on_the_way_is_sent_again_whole():
    graph = ng.topologies.ring(5, 1e9)
    result = assert_engines_agree(sent(graph, [event(400, 0)], 300, dst=2), "hop", interval="100 ns")
    assert flows(result, "bytes", "finish_ns") == [(0, 700), (1000, 3700)]
    result = assert_engines_agree(sent(graph, [event(1400, 0, links=[[1, 2]])], 300, dst=2), "hop", interval="1 us")
    assert flows(result, "bytes", "finish_ns") == [(400, 1700), (600, 3500)]
    assert [row["bytes"] for row in result.table("link_bytes").to_pylist() if row["link_id"] == 0] == [400]


@pytest.mark.parametrize("sharing", SHARINGS)
def test_routing_sees_a_death_and_a_return_only_after_the_delay(sharing):
    at = [f"{time} ns" for time in (1100, 1300, 2100, 2300)]
    result = assert_engines_agree(sent(triangle(), [event(1000, 0, 1000)], 200, size=10, at=at), sharing)
    assert flows(result, "op_id", "bytes", "hops") == [(0, 0, 1), (0, 10, 2), (1, 10, 2), (2, 10, 2), (3, 10, 1)]


@pytest.mark.parametrize("sharing", SHARINGS)
def test_a_short_outage_and_a_pair_without_another_path_are_waited_out(sharing):
    assert flows(assert_engines_agree(sent(triangle(), [event(400, 0, 300)], 300), sharing), "finish_ns") == [(1300,)]
    assert flows(assert_engines_agree(sent(pair(), [event(400, 0, 300)], 100), sharing), "finish_ns") == [(1300,)]
    # The way round comes back first, and routing sees that at 1,100 ns.
    work = sent(triangle(), [event(400, 0), event(0, 0, 1000, [[0, 2]])], 100)
    assert flows(assert_engines_agree(work, sharing), "start_ns", "bytes") == [(0, 400), (1100, 600)]


@pytest.mark.parametrize("sharing", SHARINGS)
def test_a_message_of_no_bytes_cannot_pass_a_dead_link(sharing):
    assert assert_engines_agree(sent(pair(10), [event(0, 0, 500)], size=0), sharing).makespan_ns == 510
    assert assert_engines_agree(sent(triangle(10), [event(0, 0)], 500, size=0), sharing).makespan_ns == 520


@pytest.mark.parametrize("sharing", SHARINGS)
def test_a_slowdown_strikes_a_whole_resource_and_a_failure_one_link(sharing):
    graph = nx.DiGraph()
    graph.add_edges_from([(0, 1), (0, 2)], bandwidth=1e9, resource="bus")
    assert assert_engines_agree(sent(graph, [event(0, 0.5, 400)], dst=2), sharing).makespan_ns == 1200
    result = assert_engines_agree(sent(graph, [event(0, 0)], dst=2), sharing)
    assert result.makespan_ns == result.summary()["resource_bound_ns"] == 1000


def two_spines():
    """Hosts have twice the bandwidth of an uplink."""
    graph = ng.topologies.leaf_spine(2, spines=2, hosts_per_leaf=1, bandwidth=2e9)
    nx.set_edge_attributes(graph, {edge: 1e9 for edge in graph.edges if "spine" in str(edge)}, "bandwidth")
    return graph


def on_spine(at, factor, **more):
    return {"at": f"{at} ns", "nodes": ["spine0"], "factor": factor, **more}


@ng.routing.per_hop
def closer(graph, node, dst):
    hops = nx.shortest_path_length(graph, target=dst)
    return [other for other in graph[node] if hops.get(other) == hops[node] - 1]


@pytest.mark.parametrize("sharing", CONTENDING)
@pytest.mark.parametrize("routing", ["adaptive", closer])
@pytest.mark.parametrize("factor", [0.1, 0])
def test_adaptive_policies_avoid_a_slowed_link_without_rerouting(sharing, routing, factor):
    for slow, other in (("spine0", "spine1"), ("spine1", "spine0")):
        work = sent(two_spines(), [on_spine(1, factor, nodes=[slow])], at="5 ns")
        assert paths_of(assert_engines_agree(work, sharing, routing=routing))[0][2] == other


def test_a_select_function_sees_the_links():
    def healthiest(node, choices, state):
        return max(choices, key=lambda choice: state.factor(node, choice))

    work = sent(two_spines(), [on_spine(1, 0.9)], at="5 ns")
    assert paths_of(ng.simulate(work, closer.with_options({"select": healthiest})))[0][2] == "spine1"


@pytest.mark.parametrize("sharing", CONTENDING)
@pytest.mark.parametrize(("factor", "sizes"), [(0.25, [200, 800]), (0, [1000])])
def test_balanced_spraying_splits_by_the_bandwidths_of_the_moment(sharing, factor, sizes):
    work = sent(two_spines(), [on_spine(1, factor)], at="5 ns")
    result = assert_engines_agree(work, sharing, routing=BY_LOAD)
    assert sorted(column(result.flows, "bytes")) == sizes


def test_under_fair_balanced_parts_trade_bytes_on_the_way():
    result = assert_engines_agree(sent(two_spines(), [on_spine(200, 0)]), "fair", routing=BY_LOAD)
    assert sorted(flows(result, "bytes", "finish_ns")) == [(200, 800), (800, 800)]


def test_balanced_parts_take_up_a_path_that_was_dead_when_they_began():
    result = assert_engines_agree(sent(two_spines(), [on_spine(0, 0, duration="200 ns")]), "fair", routing=BY_LOAD)
    assert sorted(flows(result, "bytes", "finish_ns")) == [(400, 600), (600, 600)]  # 200 alone, then 800 on both


def test_a_balanced_transfer_leaves_out_a_dead_path_that_is_longer_than_the_rest():
    graph = two_spines()
    graph.edges["leaf0", "spine0"]["latency"] = 5e-6
    result = assert_engines_agree(sent(graph, [on_spine(0, 0)]), "fair", routing=BY_LOAD)
    assert flows(result, "bytes", "finish_ns") == [(1000, 1000)]


@pytest.mark.parametrize("factor", [0, 0.25])
def test_a_balanced_transfer_keeps_its_whole_max_rate(factor):
    work = sent(two_spines(), [on_spine(200, factor)], max_rate="0.5 GB/s")
    assert assert_engines_agree(work, "fair", routing=BY_LOAD).makespan_ns == pytest.approx(2000)


def test_a_balanced_transfer_keeps_its_whole_weight():
    work = sent(two_spines(), [on_spine(200, 0)], weight=3)
    work.send(0, 1, 1000, at="200 ns")
    result = assert_engines_agree(work, "fair", routing=BY_LOAD)
    # The first has 600 bytes left, and gets three quarters of the last spine. The second never uses the dead one.
    assert flows(result, "op_id", "finish_ns") == [(0, 1000), (0, 1000), (1, 1800)]


def test_a_balanced_transfer_stalls_only_while_all_its_paths_are_dead():
    events = [on_spine(100, 0, duration="200 ns"), event(250, 0, 150, [["leaf0", "spine1"]])]
    result = assert_engines_agree(sent(two_spines(), events), "fair", routing=BY_LOAD)
    assert column(result.flows, "stalled_ns") == [50, 50]


def test_hashed_flows_that_lose_a_spine_spread_over_all_the_others():
    graph = ng.topologies.leaf_spine(2, spines=8, hosts_per_leaf=1, bandwidth="1 GB/s")
    work = sent(graph, [{"at": 0, "nodes": ["spine3"], "factor": 0}], 0, size=[1] * 5600, at="1 ns")
    counts = Counter(path[2] for path in paths_of(ng.simulate(work, "ecmp", "ideal")))
    assert list(counts.values()) == pytest.approx([800] * 7, abs=4 * 26)  # 4 standard deviations of a binomial


def test_a_sprayed_transfer_loses_a_spine():
    work = sent(two_spines(), [on_spine(200, 0)], 100, at=[0, "1 us"])
    result = assert_engines_agree(work, "fair", routing="spray")
    # From 300 ns the 300 bytes that were cut share spine1 with the 200 that its own part has left.
    expected = [(0, 200, 300), (0, 300, 800), (0, 500, 700), (1, 1000, 2000)]
    assert sorted(flows(result, "op_id", "bytes", "finish_ns")) == expected


@pytest.mark.parametrize("engine", ENGINES)
def test_a_users_policy_is_asked_only_for_the_pairs_affected_and_sees_the_graph_as_it_is(engine):
    asked = []

    def mine(graph, src, dst):
        asked.append((src, dst, graph.has_edge(0, 1), graph[3][4]["bandwidth"]))
        return nx.shortest_path(graph, src, dst)

    work = sent(ng.topologies.ring(6, 1e9), [event(400, 0), event(1, 0.5, links=[[3, 4]])], 100, [0, 2], [1, 3])
    assert ng.simulate(work, mine, engine=engine).makespan_ns == 500 + 1200
    assert asked == [(0, 1, True, 1e9), (2, 3, True, 1e9), (0, 1, False, 5e8)]
    assert work.graph.has_edge(0, 1)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("sharing", SHARINGS)
@pytest.mark.parametrize(
    ("graph", "delay", "options", "remedy"),
    [
        (triangle(), None, {}, "Set `reroute_after`"),
        (triangle(), None, {"size": 0, "at": "1 us"}, "Set `reroute_after`"),
        (pair(), 100, {}, "no other path"),
        (triangle(), 100, {"path": [0, 1]}, "its path is fixed"),
    ],
)
def test_a_flow_that_can_never_finish_is_named_with_its_link(engine, sharing, graph, delay, options, remedy):
    work = sent(graph, [event(400, 0), event(5000, 0.5, 10)], delay, **options)
    with pytest.raises(StalledError, match=f"op 0 of step 'main' .from 0 to 1. can never.*link 0 -> 1.*{remedy}"):
        ng.simulate(work, sharing=sharing, engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_policy_that_cannot_route_round_a_failure_is_an_error(engine):
    work = sent(ng.topologies.mesh([2, 2], 1e9), [event(400, 0)], 100)
    assert ng.simulate(work, engine=engine).makespan_ns == 1100  # the mesh's own routing has a fallback
    for routing in ("xy", lambda graph, src, dst: [src, dst]):
        with pytest.raises(RoutingError, match="cannot route round the failure of 0 -> 1, 1 -> 0: "):
            ng.simulate(work, routing, engine=engine)


def test_wormhole_refuses():
    message = "sharing wormhole cannot honour; use .*fair"
    with pytest.raises(InputError, match=message):
        ng.simulate(sent(pair(), [event(1, 0.5)]), sharing="wormhole")
    with pytest.raises(InputError, match=message):
        ng.Network(simpy.Environment(), pair(), sharing="wormhole").set_capacity([[0, 1]], 0.5)


def test_notes():
    def notes(work):
        return " ".join(ng.simulate(work, sharing="fair").summary()["notes"])

    assert notes(sent(pair(), [event(500, 0.5)])) == ""
    assert "ended before its first event, at 2 us" in notes(sent(pair(), [event(2000, 0.5)]))
    assert "only the first 500 ns" in notes(sent(pair(), [{"mtbf": "1 us", "mttr": "1 ns", "until": "500 ns"}]))
    assert "No failure was drawn" in notes(sent(pair(), [{"mtbf": "5 years", "mttr": "1 ns", "until": "1 s"}]))
    for second, is_noted in (([0, 1], False), ([2, 3], True)):
        work = ng.Workload(with_events(ng.topologies.ring(4, 1e9), [event(100, 0, 100), event(300, 0, 100, [second])]))
        ng.workloads.all_reduce(work, 4000, detail="fluid")
        assert ("loses only the longest delay" in notes(work)) == is_noted


def network(graph, sharing, *steps):
    """A process that takes each of `steps`, a time and a function of the network."""
    net = ng.Network(simpy.Environment(), graph, sharing=sharing)

    def operator():
        for time, step in steps:
            yield net.env.timeout(time * 1000 - net.env.now)
            step(net)

    net.env.process(operator())
    return net


def capacity(factor):
    return lambda net: net.set_capacity([[0, 1]], factor)


@pytest.mark.parametrize("sharing", SHARINGS)
def test_set_capacity_equals_events(sharing):
    graph = with_events(triangle(), [event(100, 0.25, 400)], "300 ns")
    net = network(graph, sharing, (200, capacity(0.5)), (600, capacity(0)), (2000, capacity(1)))
    net.send(0, 1, 1000)
    net.env.run()
    expected = ng.simulate(sent(graph, [event(200, 0.5, 400), event(600, 0, 1400)]), sharing=sharing)
    names = "bytes", "start_ns", "finish_ns", "stalled_ns", "hops"
    assert flows(net.result(), *names) == flows(expected, *names)
    assert flows(expected, "bytes", "start_ns") == [(250, 0), (750, 900)]
    assert net.result().table("events") == expected.table("events")


@pytest.mark.parametrize("sharing", SHARINGS)
def test_a_network_names_a_flow_that_is_stalled_for_good(sharing):
    net = network(pair(), sharing, (200, capacity(0)))
    with pytest.raises(StalledError, match=r"op 0 .* the link 0 -> 1 is dead for good"):
        net.env.run(net.send(0, 1, 1000))


@pytest.mark.parametrize("sharing", CONTENDING)
def test_an_endpoint_hears_of_its_departure_after_an_outage(sharing):
    work = sent(pair(100), [event(400, 0, 500)])
    ng.devices.add_endpoints(work, bus=None, send_latency=0)
    result = ng.simulate(work, sharing=sharing)
    assert column(result.flows, "finish_ns") == [1600] and not any(
        "completed up to" in note for note in result.summary()["notes"]
    )


def test_editing_the_graph_in_mid_run_is_an_error_that_names_the_way():
    def edit(net):
        net.graph[0][1]["bandwidth"] /= 2

    net = network(pair(), "fair", (200, edit))
    with pytest.raises(InputError, match=r"edge 0 -> 1 was edited.*set_capacity"):
        net.env.run(net.send(0, 1, 1000))
    net = network(pair(), "fair", (200, lambda net: net.graph[0][1].update(count=1)))
    edit(net)  # before the run, perhaps for another network
    assert net.env.run(net.send(0, 1, 1000)).finish == 10**6
