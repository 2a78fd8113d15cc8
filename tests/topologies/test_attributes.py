import pytest

import netgraph as ng
from netgraph.topologies.attributes import GRAPH_ATTRIBUTES, without_invalid
from netgraph.topologies.builder import TOPOLOGIES

REQUIRED = {
    "mesh": [(2, 2)],
    "torus": [(2, 2)],
    "product": [(2, 2)],
    "ring": [3],
    "star": [3],
    "wafer": [(1, 1), (2, 2)],
    "join": [[ng.topologies.dgx_h100()]],
}


@pytest.mark.parametrize("kind", [name for name in TOPOLOGIES.entries if name in ng.topologies.__all__])
def test_builders_set_only_declared_and_valid_attributes(kind):
    graph = ng.topologies.with_faults(TOPOLOGIES.find(kind)(*REQUIRED.get(kind, [])), dead_links=1)
    assert graph.graph.keys() <= GRAPH_ATTRIBUTES.keys()
    assert without_invalid(graph.graph) == graph.graph


@pytest.mark.parametrize(
    ("attributes", "kept"),
    [
        ({"shape": "ellipse", "astra_system": {"splits": 2}, "colour": "red"}, ["colour"]),
        ({"dies": (2, 2), "tiles": (2, 0)}, []),
        ({"sharing": {"kind": "any name", "mtu": "4 KiB"}}, ["sharing"]),
        ({"sharing": {"mtu": 4096}}, []),
        ({"sharing": {"kind": "fair", "mtu": print}}, []),
    ],
)
def test_values_of_another_meaning_are_dropped(attributes, kept):
    assert list(without_invalid(attributes)) == kept


def test_a_join_keeps_what_its_parts_agree_on():
    joined = ng.topologies.join([ng.topologies.dgx_h100(), ng.topologies.dgx_a100()])
    assert joined.graph == {
        "name": "join",
        "sharing": "fair",
        "gpus_per_node": 8,
        "transport": "infiniband",
        "nvls": "auto",
    }


def test_a_join_knows_its_parts_dead_links_by_their_new_names():
    part = ng.topologies.with_faults(ng.topologies.star(3), dead_links=["1->switch"])
    assert ng.topologies.join([part, part]).graph["dead_links"] == [["1", "0/switch"], ["4", "1/switch"]]
