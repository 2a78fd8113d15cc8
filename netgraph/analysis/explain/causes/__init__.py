"""What held a run back. Each cause is a function from the `Evidence` to a `Cause`, or to None.

tests/analysis/test_planted_causes.py plants one cause in each of many runs. It requires the opening findings to name
that cause in 95% of them, and to accuse no link or node in the same runs without it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from netgraph.analysis.explain.causes import design, events, neighbours, outliers, uplinks
from netgraph.analysis.explain.evidence import Cause, Evidence

_OUTLIERS = [
    events.events,
    outliers.slow_link,
    outliers.long_link,
    outliers.straggler,
    outliers.late_start,
    outliers.hot_node,
]
_INTERFERENCE = [neighbours.neighbour, uplinks.collisions, uplinks.oversubscription]
_DESIGN = [
    design.bubble,
    design.slow_stage,
    design.link_bandwidth,
    design.link_latency,
    design.software_latency,
    design.compute,
    design.rate_limit,
    design.host_buses,
    design.start_times,
]


class Causes(NamedTuple):
    """In the order in which they are told. Each list has the costliest first."""

    outliers: list[Cause]  # a link or node that differs from its peers; no other cause has one as its subject
    interference: list[Cause]  # traffic that met other traffic
    design: list[Cause]  # what the run costs when nothing is wrong

    @property
    def in_order(self) -> list[Cause]:
        return [*self.outliers, *self.interference, *self.design]


def find_causes(evidence: Evidence) -> Causes:
    def found(finders: Sequence[Callable[[Evidence], Cause | None]]) -> list[Cause]:
        causes = [cause for find in finders if evidence.trace.makespan_ns and (cause := find(evidence))]
        return sorted(causes, key=lambda cause: -cause.time)

    return Causes(found(_OUTLIERS), found(_INTERFERENCE), found(_DESIGN))
