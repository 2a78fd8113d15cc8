import pytest
import simpy

import netgraph as ng
from tests.support import column


def network():
    graph = ng.topologies.wafer((1, 1), (1, 1), tile_memory_bandwidth="1 GB/s", tile_memory_capacity=100)
    return ng.Network(simpy.Environment(), graph), graph.nodes[0]["memory"]


def test_a_write_waits_for_room_and_a_read_for_data():
    net, memory = network()
    read, first, second = net.read(0, 50), net.write(0, 80), net.write(0, 60)
    net.env.run(until=100_000)
    assert net.level(memory) == 80
    net.env.run()
    assert [(e.value.start, e.value.finish) for e in (first, read, second)] == [
        (0, 80_000),
        (80_000, 130_000),
        (130_000, 190_000),
    ]
    result = net.result()
    assert (net.level(memory), result.summary()["memories"][memory]["peak_bytes"]) == (90, 90)
    assert column(result.flows, "after_op_id") == [None, 0, 1]


@pytest.mark.parametrize(
    ("access", "message"),
    [
        ("write", "a write of 70 bytes by node 0 waits for room in .*, of which there are 40 bytes"),
        ("read", "a read of 70 bytes by node 0 waits for data in .*, of which there are 60 bytes"),
    ],
)
def test_a_waiter_that_can_never_go_on_is_named(access, message):
    net, _ = network()
    net.write(0, 60)
    getattr(net, access)(0, 70)
    getattr(net, access)(0, 1)
    with pytest.raises(ng.NetgraphError, match=f"{message}; .* of 1 byte .* behind an earlier waiter"):
        net.env.run()


def test_bad_accesses():
    net, _ = network()
    with pytest.raises(ng.NetgraphError, match=r"101 bytes by node 0 can never go on: the capacity .* is 100"):
        net.write(0, 101)
    with pytest.raises(ng.NetgraphError, match="compute node; the memories are"):
        net.read(0, 1, memory=0)
