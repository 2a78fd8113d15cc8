"""A flow-level network simulator for wafers, on-chip networks and GPU clusters."""

import importlib
from typing import TYPE_CHECKING, Any

from netgraph import devices, routing, topologies, workloads
from netgraph.engine.interactive.network import Network
from netgraph.engine.simulate import simulate
from netgraph.errors import NetgraphError
from netgraph.formats import read_topology, read_workload
from netgraph.ops.workload import Workload
from netgraph.scenario import run
from netgraph.trace.result import Result, load
from netgraph.version import __version__

if TYPE_CHECKING:
    from netgraph.analysis.calibrate.calibration import calibrate
    from netgraph.analysis.compare.comparison import compare
    from netgraph.analysis.curve.curves import curve
    from netgraph.analysis.diff.difference import diff
    from netgraph.analysis.drawing.figures import plot
    from netgraph.analysis.explain.explanation import explain
    from netgraph.analysis.inspect.inspection import inspect
    from netgraph.analysis.pinning import pin
    from netgraph.analysis.report.page import report
    from netgraph.formats.topology.export import write_topology
    from netgraph.formats.workload.export import write_workload
    from netgraph.sweeps import sweep

__all__ = [
    "NetgraphError",
    "Network",
    "Result",
    "Workload",
    "__version__",
    "calibrate",
    "compare",
    "curve",
    "devices",
    "diff",
    "explain",
    "inspect",
    "load",
    "pin",
    "plot",
    "read_topology",
    "read_workload",
    "report",
    "routing",
    "run",
    "simulate",
    "sweep",
    "topologies",
    "workloads",
    "write_topology",
    "write_workload",
]

# Imported on first use, so that a plain run starts quickly.
_LAZY = {
    "calibrate": "analysis.calibrate.calibration",
    "compare": "analysis.compare.comparison",
    "curve": "analysis.curve.curves",
    "diff": "analysis.diff.difference",
    "explain": "analysis.explain.explanation",
    "inspect": "analysis.inspect.inspection",
    "pin": "analysis.pinning",
    "plot": "analysis.drawing.figures",
    "report": "analysis.report.page",
    "sweep": "sweeps",
    "write_topology": "formats.topology.export",
    "write_workload": "formats.workload.export",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'netgraph' has no attribute {name!r}")
    return getattr(importlib.import_module(f"netgraph.{_LAZY[name]}"), name)
