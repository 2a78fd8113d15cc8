"""A job that cannot fit in memory is refused before it is built, with advice that applies to it."""

import re

import pytest

import netgraph as ng
from netgraph import limits

JOB = {"layers": 64, "hidden": 1024, "heads": 16, "tp": 4, "pp": 2, "batch": 2**16}


def cluster(nodes=4):
    return ng.Workload(ng.topologies.gpu_like(nodes, gpu="H100", fabric="rail"))


def refusal(monkeypatch, add):
    monkeypatch.setattr(limits, "available_memory", lambda: 0)
    with pytest.raises(ng.NetgraphError, match="GB of memory") as error:
        add()
    return str(error.value)


@pytest.mark.parametrize(
    ("options", "named", "not_named"),
    [
        ({}, "`batch`", "detail|fold|zero|interleave|algorithm"),
        ({"detail": "full"}, "`detail: full`", "fold"),
        ({"fold": False}, "`fold: false`", "detail"),
        ({"interleave": 4}, "`interleave`", "detail|fold"),
        ({"zero": 3}, "`zero`", "detail"),
        ({"cp": 2}, "`fold: all`", "detail"),
        ({"cp": 2, "fold": "all"}, "`batch`", "detail|fold"),
        ({"algorithm": {"tp": "direct"}}, "`algorithm` of tp", "detail"),
    ],
)
def test_a_training_step_names_what_made_it_large(monkeypatch, options, named, not_named):
    work = cluster()
    message = refusal(monkeypatch, lambda: ng.workloads.training(work, **JOB | options))
    assert named in message
    assert not re.search(not_named, message)
    assert len(work) < 100  # the 32 ranks' entries


def test_the_optimizers_collectives_count_before_any_pass_is_built(monkeypatch):
    # In each of 2 stages, a ring of 512 replicas has 2 x 511 x 512 flows: 147 MB in all, against 1 MB for the passes.
    work, job = cluster(128), JOB | {"tp": 1, "layers": 2, "batch": 512, "detail": "full", "algorithm": "ring"}
    assert "`detail: fluid`" in refusal(monkeypatch, lambda: ng.workloads.training(work, **job))
    assert len(work) < 2000


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sequence_parallel": True, "zero": 1, "interleave": 2},
        {"zero": 3, "overlap": True},
        {"detail": "full", "algorithm": "ring"},
        {"experts": 8, "ep": 4, "ep_overlap": True},
        {"cp": 2, "schedule": "zero_bubble"},
    ],
)
def test_the_ops_that_a_refusal_states_are_near_those_that_get_built(monkeypatch, options):
    work, job = cluster(), JOB | {"layers": 8} | options
    ng.workloads.training(work, **job | {"batch": 256})
    message = refusal(monkeypatch, lambda: ng.workloads.training(cluster(), **job | {"batch": 256 * 100}))
    stated = int(re.search(r"with ([\d,]+) ops", message)[1].replace(",", ""))
    assert stated == pytest.approx(100 * len(work), rel=0.15)


@pytest.mark.parametrize(
    ("kind", "algorithm", "detail", "advises_fluid"),
    [
        ("all_reduce", "ring", "full", True),
        ("all_reduce", {"kind": "ring", "channels": 2}, "full", True),
        ("all_reduce", "direct", "fluid", False),
        ("all_to_all", "direct", "fluid", False),
        ("all_to_all", "direct", "full", False),
    ],
)
def test_a_collective_advises_fluid_only_where_that_helps(monkeypatch, kind, algorithm, detail, advises_fluid):
    work, add = ng.Workload(ng.topologies.star(2048)), getattr(ng.workloads, kind)
    message = refusal(monkeypatch, lambda: add(work, "1 GB", algorithm=algorithm, detail=detail))
    assert ("`detail: fluid`" in message) == advises_fluid
