import inspect
import operator
import re

import pytest

import netgraph as ng
from tests.support import ROOT

SECTIONS = re.findall(
    r"^## `(ng[\w.]*)`\n\n(.*?)(?:\n\n|\Z)", (ROOT / "docs/reference/api.md").read_text("utf-8"), re.M | re.S
)
MODULES = ["", "topologies", "routing", "workloads", "devices", "devices.vta"]
MEMBERS = {
    "Workload": "send compute wait join step on",
    "Result": "summary table batches write",
    "Network": "send compute sleep write read level set_capacity start result",
    "devices.Endpoint": "send recv schedule now resolution bandwidth init finish report",
    "devices.MemBus": "transfer",
    "devices.vta.Device": "alloc free write read run",
    "workloads.Schedule": "send wait",
}
RECEIVED = ("Result", "workloads.Schedule")  # users are handed these, and never construct them


@pytest.mark.parametrize("name", ["ng", "ng.topologies", "ng.routing", "ng.workloads", "ng.devices", "ng.devices.vta"])
def test_the_api_page_lists_exactly_what_is_exported(name):
    module = ng if name == "ng" else operator.attrgetter(name[3:])(ng)
    first_cells = [row.split("|")[1] for row in dict(SECTIONS)[name].splitlines()]
    assert sorted(re.findall(r"`(\w+)[`(]", " ".join(first_cells))) == sorted(module.__all__)
    assert all(getattr(module, public) for public in module.__all__)


def public_callables():
    """Every exported function and class, and the members of classes that the manual lists, by dotted name."""
    names = [f"{module}.{name}".removeprefix(".") for module in MODULES for name in exported(module)]
    names += [f"{owner}.{member}" for owner, members in MEMBERS.items() for member in members.split()]
    found = {name: operator.attrgetter(name)(ng) for name in names}
    return {name: thing for name, thing in found.items() if callable(thing)}


def exported(module):
    return (operator.attrgetter(module)(ng) if module else ng).__all__


def signature_of(thing):
    """The parameters' names, order, kinds and defaults. Annotations may change."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values()]
    return str(inspect.Signature(parameters))


def test_public_signatures_are_as_released():
    """A line of signatures.txt may gain a last or keyword-only parameter, and never loses or reorders one."""
    found = [
        name + signature_of(thing)
        for name, thing in public_callables().items()
        if name not in RECEIVED and not (inspect.isclass(thing) and issubclass(thing, Exception))
    ]
    assert sorted(found) == (ROOT / "tests/reference/signatures.txt").read_text("utf-8").splitlines()
