"""What routing finds out travels on the assignment, and leaves the strategy and the fabric as they were."""

import numpy as np
import pytest

import netgraph as ng
from netgraph.routing.resolve import resolve
from netgraph.routing.strategy import Demand
from netgraph.topologies.fabric import Fabric
from tests.routing.helpers import sends


def assign(strategy, fabric, src, dst):
    return strategy.assign(fabric, Demand.of_pairs(np.array([src], np.int32), np.array([dst], np.int32)))


@pytest.mark.parametrize("routing", ["o1turn", lambda graph, src, dst: [[0, 1, 3], [0, 2, 3]] if dst == 3 else [0, 1]])
def test_the_seed_matters_only_to_a_run_that_has_a_choice(routing):
    strategy, fabric = resolve(routing), Fabric(ng.topologies.mesh((2, 2)))
    assert [assign(strategy, fabric, 0, dst).seeded for dst in (1, 3, 1)] == [False, True, False]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: inner,
        lambda inner: ng.routing.spray(["shortest", inner]),
        lambda inner: ng.routing.valiant(inner, via=[3]),
        lambda inner: ng.routing.xy(fallback=inner),
        lambda inner: lambda graph, src, dst: inner(graph, src, dst),
    ],
)
def test_a_wrapped_policys_notes_reach_the_user_once(wrap, tmp_path):
    (tmp_path / "routes.csv").write_text("node,dst,next,wieght\n0,*,3,1\n3,*,2,1\n")
    graph = ng.topologies.with_faults(ng.topologies.ring(4), dead_links=[[0, 1]])
    strategy, fabric = resolve(wrap(ng.routing.table(tmp_path / "routes.csv"))), Fabric(graph)
    before, work = list(fabric.notes), sends(graph, [(0, 1)])
    assert "wieght" in assign(strategy, fabric, 0, 1).notes[0]
    assert fabric.notes == before
    for notes in (ng.simulate(work, strategy).summary()["notes"], ng.inspect(work, strategy)["notes"]):
        assert sum("wieght" in note for note in notes) == 1


@pytest.mark.parametrize(
    ("routing", "is_noted"),
    [
        *((ng.routing.valiant(over, via=[4]), True) for over in ("spray", "adaptive", "west_first")),
        (ng.routing.valiant("ecmp", via=[4]), False),
        (ng.routing.xy(fallback="west_first"), True),
        (ng.routing.xy(fallback={"kind": "west_first", "select": "random"}), False),
        (ng.routing.xy(fallback="adaptive"), False),
    ],
    ids=str,
)
def test_a_policy_that_cannot_split_or_adapt_inside_another_is_noted(routing, is_noted):
    fabric = Fabric(ng.topologies.with_faults(ng.topologies.mesh((3, 3)), dead_links=[[1, 2]]))
    assert any("before the run" in note for note in assign(routing, fabric, 0, 8).notes) == is_noted
