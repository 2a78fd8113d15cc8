"""A sharing model is one record, which takes options."""

import re
from dataclasses import replace
from functools import partial

import pytest
import simpy

import netgraph as ng
from netgraph.engine.models import SHARING_MODELS
from netgraph.engine.models.ideal import Ideal, ideal
from tests.support import ROOT


class Padded(Ideal):
    def __init__(self, *arguments, padding):
        super().__init__(*arguments)
        self.padding = padding

    def transfer(self, op, route):
        yield from super().transfer(op, route)
        yield from self.wait(self.padding)


@pytest.fixture
def work(monkeypatch):
    def padded(padding: int = 0):
        return replace(ideal(), simpy=partial(Padded, padding=padding))

    monkeypatch.setitem(SHARING_MODELS.entries, "padded", padded)
    work = ng.Workload(ng.topologies.ring(4, "1 GB/s"))
    work.send(0, 1, 1000)
    return work


def test_options_reach_the_model_and_the_summary(work):
    spec = {"kind": "padded", "padding": "5000"}
    net = ng.Network(simpy.Environment(), work.graph, sharing=spec)
    net.env.run(net.start(work))
    for summary in (ng.simulate(work, sharing=spec).summary(), net.result().summary()):
        assert (summary["makespan_ns"], summary["sharing"]) == (1005, "padded")
        assert summary["sharing_options"] == {"padding": 5000}
    assert ng.simulate(work, sharing={"kind": "fair"}).summary()["sharing_options"] == {}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"kind": "fair", "padding": 1}, "fair has no option `padding`; use padded"),
        ({"kind": "fair", "colour": 1}, "fair has no parameter 'colour'"),
        ({"padding": 1}, "needs a `kind`"),
        ("fiar", "did you mean 'fair'"),
        ("mine.py:model", "unknown sharing"),
    ],
)
def test_what_a_model_cannot_honour_is_refused(work, spec, message):
    with pytest.raises(ng.NetgraphError, match=message):
        ng.simulate(work, sharing=spec)


def test_no_code_tests_a_models_name():
    names = "|".join(SHARING_MODELS.names())
    comparison = re.compile(rf"""(==|!=|\bin) [(\[{{]?["']({names})["']|["']({names})["'] (==|!=|in\b)""")
    found = [path.name for path in ROOT.glob("netgraph/**/*.py") if comparison.search(path.read_text("utf-8"))]
    assert found == []
