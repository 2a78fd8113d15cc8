import random

import networkx as nx
import pytest
import simpy

import netgraph as ng
from netgraph.devices import Endpoint, FlowTag, MemBus
from tests.support import SHARINGS, column, random_graph


def ranks(count=3, sharing="reserve", **options):
    """A line of 1 byte per ns and 10 ns a link."""
    net = ng.Network(simpy.Environment(), ng.topologies.mesh([count], "1 GB/s", "10 ns"), sharing=sharing)
    return net, *(Endpoint(net, rank, **{"send_latency": 0} | options) for rank in range(count))


def times(net, *events):
    """Run to the end, and give the nanosecond at which each event fired."""
    fired = {}
    for event in events:
        event.callbacks.append(lambda event: fired.update({event: net.env.now / 1000}))
    net.env.run()
    return [fired[event] for event in events]


@pytest.mark.parametrize(("sharing", "finish"), [("reserve", 120), ("fair", 120), ("ideal", 120), ("hop", 220)])
def test_a_send_completes_a_latency_before_its_receive(sharing, finish):
    net, a, _, c = ranks(sharing=sharing, send_latency="6 us")
    assert times(net, a.send(2, 100), c.recv(0, 100)) == [6000 + finish - 20, 6000 + finish]
    assert net.result().summary()["notes"] == []


@pytest.mark.parametrize("sharing", SHARINGS)
def test_messages_are_ordinary_flows_and_any_inexact_departure_is_reported(sharing):
    exact = 0
    for seed in range(30):
        rng = random.Random(seed)
        graph = random_graph(rng)
        routing = rng.choice(["shortest", {"kind": "spray"}, {"kind": "adaptive"}])
        net, work = ng.Network(simpy.Environment(), graph, routing, sharing), ng.Workload(graph)
        sends = []
        for tag in range(8):
            src, dst, size = rng.randrange(len(graph)), rng.randrange(len(graph)), rng.randint(10_000, 10**7)
            work.send(src, dst, size, delay="6 us")
            sends.append(Endpoint(net, src).send(dst, size, tag))
            Endpoint(net, dst).recv(src, size, tag)
        completions, result = times(net, *sends), net.result()
        assert result.flows["finish_ns"] == ng.simulate(work, routing, sharing, engine="simpy").flows["finish_ns"]
        latency, expected = dict.fromkeys(column(result.flows, "route_id"), 0), [0] * 8
        for hop in result.routes.to_pylist():
            latency[hop["route_id"]] += column(result.links, "latency_ns")[hop["link_id"]]
        for flow in result.flows.to_pylist():
            expected[flow["tag"]] = max(expected[flow["tag"]], flow["finish_ns"] - latency[flow["route_id"]])
        if any("completed up to" in note for note in result.summary()["notes"]):
            assert sharing in ("fair", "hop")
        else:
            exact += 1
            assert completions == pytest.approx(expected, abs=1e-4, rel=0)
    assert exact >= 15


def test_a_departure_that_could_not_be_foreseen_is_reported():
    net, a, b, _ = ranks(sharing="fair")
    # Both would have left at 4 ns, before they meet on the link at 10 ns and take 8 ns together.
    assert times(net, a.send(1, 4), a.send(1, 4), b.recv(0, 8)) == [4, 4, 18]
    assert "2 sends completed up to 4 ns away" in net.result().summary()["notes"][0]


def test_matching_counts_bytes_and_a_surplus_keeps_its_flow_tag():
    net, a, b, _ = ranks()
    for chunk, size in enumerate((100, 100, 50)):
        a.send(1, size, 7, FlowTag(chunk=chunk))
    receives = [b.recv(0, size, 7) for size in (30, 120, 40, 60)]
    assert times(net, *receives) == [110, 220, 220, 280]
    assert [event.value.flow_tag.chunk for event in receives] == [0, 1, 1, 2]


def test_every_early_message_keeps_its_flow_tag():
    net, a, b, _ = ranks()
    for chunk in range(3):
        a.send(1, 10, flow_tag=FlowTag(chunk=chunk, tag_id=4))
    net.env.run()
    receives = [b.recv(0, 10, 4) for _ in range(3)]
    assert times(net, *receives) == [60] * 3
    assert [event.value.flow_tag.chunk for event in receives] == [0, 1, 2]


def test_each_of_several_sends_and_receives_on_a_key_calls_back_once():
    (net, a, b, _), calls = ranks(), []
    for name in "xy":
        a.send(1, 100, callback=lambda message, name=name: calls.append(("sent", name, a.now())))
        b.recv(0, 100, callback=lambda message, name=name: calls.append(("got", name, b.now())))
    net.env.run()
    assert calls == [("sent", "x", 100), ("got", "x", 110), ("sent", "y", 210), ("got", "y", 220)]


def test_no_bytes_count_as_one():
    net, a, b, _ = ranks()
    assert times(net, a.send(1, 0), b.recv(0, 0)) == [1, 11]
    assert (a.finish()["bytes_sent"], b.finish()) == (1, {"rank": 1, "bytes_sent": 0, "bytes_received": 1})


def test_callbacks_run_in_time_order_and_never_inline():
    (net, a, *_), calls = ranks(), []
    for name, delay in (("late", "5 ns"), ("now", 0), ("cut", "2.0009 ns"), ("tie", 2e-9)):
        a.schedule(delay, lambda name=name: calls.append((name, a.now("ps"))))
    assert calls == []
    net.env.run()
    assert calls == [("now", 0), ("cut", 2000), ("tie", 2000), ("late", 5000)]
    assert (a.now("us"), a.resolution(), a.resolution("fs"), a.size) == (0.005, 0.001, 1000, 3)


def test_rendezvous_holds_data_until_the_request_has_arrived():
    net, a, b, _ = ranks(rendezvous=True)
    sent = a.send(1, 100, 3)
    b.schedule("1 us", lambda: b.recv(0, 100, 3))
    assert times(net, sent) == [1000 + 8192 + 10 + 100]
    flows = net.result().flows
    assert (column(flows, "tag"), column(flows, "bytes")) == ([500_000_003, 3], [8192, 100])
    assert column(flows, "after_op_id") == [None, 0]


def test_serialised_sends_take_turns_by_destination_and_tag():
    net, a, _, _ = ranks(sharing="ideal", serialise=True, send_latency="5 ns")
    assert times(net, a.send(1, 100), a.send(1, 100), a.send(1, 100, 1), a.send(2, 100)) == [105, 210, 105, 105]
    assert "400 bytes reached endpoints that posted no receive" in net.result().summary()["notes"][0]


def test_a_receive_that_cannot_be_met_ends_the_run():
    net, a, _, c = ranks()
    ng.Network(net.env, net.graph)
    a.send(2, 60, 5)
    a.send(2, 40, 6)
    c.recv(0, 100, 5)
    net.env.run(until=1)
    message = "rank 2 waits for 100 bytes from rank 0 with tag 5, and has 60 .* 40 bytes with tag 6"
    with pytest.raises(ng.NetgraphError, match=message):
        net.env.run()
    assert net.env.now == 140_000
    with pytest.raises(ng.NetgraphError, match=message):
        net.result()


def test_a_rendezvous_send_with_no_receive_ends_the_run():
    net, a, *_ = ranks(rendezvous=True)
    with pytest.raises(ng.NetgraphError, match=r"rank 0 waits for rank 1 to post a receive .* 100 bytes with tag 2"):
        net.env.run(a.send(1, 100, 2))


def test_buses_and_flow_tags_reach_a_stored_trace(tmp_path):
    net = ranks()[0]
    a, b = (Endpoint(net, r, bus=MemBus(net.env, 100, 20, 50, 0.5, memory_bus=False), send_latency=0) for r in (0, 1))
    net.send(1, 2, 5)
    sent = a.send(1, 1001, 9, FlowTag(channel=2, follow_on_flows=[4, 5], nvls=True), processed=True)
    assert times(net, sent, b.recv(0, 1001, 9)) == [640 + 1001, 640 + 1011 + 640 + 60]
    result = ng.load(net.result().write(tmp_path / "trace"))
    assert result.makespan_ns == 2351
    assert result.flows.select(["tag", "channel", "chunk", "follow_on_flows", "nvls"]).to_pydict() == {
        "tag": [None, 9],
        "channel": [None, 2],
        "chunk": [None, -1],
        "follow_on_flows": [None, [4, 5]],
        "nvls": [None, True],
    }
    crossings = result.table("bus_transfers")
    assert (column(crossings, "node"), column(crossings, "bus_processing_ns")) == ([0, 1], [0, 60])
    assert column(crossings, "op_id") == column(result.tasks, "op_id") == [1, 3]
    assert (column(result.flows, "after_op_id"), column(result.tasks, "after_op_id")) == ([None, 1], [None, 2])


def test_rank_placement_and_bandwidths():
    graph = ng.topologies.mesh([2, 2], "1 GB/s")
    graph.edges[3, 1]["bandwidth"] = 5e9
    net = ng.Network(simpy.Environment(), graph)
    endpoint = Endpoint(net, 0, ranks=[3, 0])
    assert (endpoint.node, endpoint.size, endpoint.backend) == (3, 2, "unspecified")
    assert [endpoint.bandwidth(dimension) for dimension in range(3)] == [1e9, 5e9, -1]
    endpoint.rank = 1
    assert (endpoint.rank, endpoint.node) == (1, 0)
    switched = ng.topologies.product([2, 2], "switch", [3e9, 7e9])
    assert Endpoint(ng.Network(simpy.Environment(), switched), 0).bandwidth(1) == 7e9
    plain = nx.DiGraph([(0, 1, {"bandwidth": 1})])
    assert Endpoint(ng.Network(simpy.Environment(), plain), 0).bandwidth(0) == -1


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda a: a.send(3, 1), "dst must be a rank from 0 to 2"),
        (lambda a: a.recv(1, 1, -1), "tag must be a whole number"),
        (lambda a: a.send(1, 1, 2, FlowTag(tag_id=3)), "one tag"),
        (lambda a: a.send(1, 1, 500_000_000), "rendezvous keeps tags"),
        (lambda a: a.send(1, 1, callback=3), "must be a function"),
        (lambda a: Endpoint(a.net, 0, bus=MemBus(simpy.Environment(), 0, 0, 0, 0)), "own clock"),
    ],
)
def test_bad_input(act, message):
    with pytest.raises(ng.NetgraphError, match=message):
        act(ranks(rendezvous=True)[1])
