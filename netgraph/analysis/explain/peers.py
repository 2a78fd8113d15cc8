"""Which links are alike by design, so that one can be told to differ from the others."""

from functools import cached_property

import numpy as np

from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array
from netgraph.units import format_rate

_SLOW = 0.95  # of the peers' bandwidth
_CABLES_OF_A_DESIGN = 4  # in a graph without classes, this many of one bandwidth are taken to be meant
_TITLES = {"scale_up": "scale_up links (NVLink)", "scale_out": "scale_out links (the NICs)", "uplink": "uplinks"}


class Peers:
    """Links are peers if they have the same class and join the same tiers, in the same direction.

    Links without a `link_class` are also divided by the bandwidths that are common among them, such as those within
    and between dies. Arrays are by link id.
    """

    def __init__(self, trace: TraceView) -> None:
        self.links = links = trace.links
        self.tier = _tiers(trace)  # by node id
        self.group = np.zeros(len(links), np.int64)
        self.usual_bandwidth, self.usual_latency = np.zeros((2, len(links)))
        self.class_names: list[str] = []  # by group; the two directions have one name
        self._titles: list[str] = []
        for name, listed in links.class_links.items():
            for members, suffix in self._divided(np.array(listed)):
                self.group[members] = len(self.class_names)
                self.class_names.append(name + suffix)
                self._titles.append(_TITLES.get(name, f"{name} links") + suffix)
                self.usual_bandwidth[members] = np.quantile(links.bandwidth[members], 0.5, method="higher")
                self.usual_latency[members] = np.quantile(links.latency[members], 0.5, method="lower")
        self.is_slow = links.bandwidth < _SLOW * self.usual_bandwidth

    def class_name(self, link: int) -> str:
        return self.class_names[self.group[link]]

    def class_title(self, link: int) -> str:
        """For a sentence, such as "grid links at 1 TB/s"."""
        return self._titles[self.group[link]]

    @cached_property
    def joins_switches(self) -> Array:
        return (self.tier[self.links.src] > 0) & (self.tier[self.links.dst] > 0)

    def _divided(self, members: Array) -> list[tuple[Array, str]]:
        """A class's links as groups of peers, each with what its name needs to tell it from the others."""
        links, groups = self.links, []
        has_class = links.classes[members[0]] is not None
        ends = np.stack([self.tier[links.src[members]], self.tier[links.dst[members]]], axis=1)
        for tiers in np.unique(ends, axis=0):
            alike = members[(ends == tiers).all(axis=1)]
            other_tiers = (np.sort(ends) != np.sort(tiers)).any() and not has_class
            suffix = f" from tier {tiers.min()} to {tiers.max()}" if other_tiers else ""
            designs = [] if has_class else self._common_bandwidths(alike)
            if len(designs) < 2:
                groups.append((alike, suffix))
                continue
            nearest_above = np.searchsorted(designs, links.bandwidth[alike]).clip(max=len(designs) - 1)
            for index, bandwidth in enumerate(designs):
                groups.append((alike[nearest_above == index], f"{suffix} at {format_rate(bandwidth)}"))
        return groups

    def _common_bandwidths(self, members: Array) -> list[float]:
        """Those of several cables that do not all meet at one node, slowest first."""
        links, found = self.links, []
        bandwidths, counts = np.unique(links.bandwidth[members], return_counts=True)
        for bandwidth in bandwidths[counts >= _CABLES_OF_A_DESIGN].tolist():
            same = members[links.bandwidth[members] == bandwidth]
            cables = np.unique(np.sort(np.stack([links.src[same], links.dst[same]], axis=1)), axis=0)
            if (
                len(cables) >= _CABLES_OF_A_DESIGN and np.bincount(cables.ravel()).max() < len(cables)
            ) or bandwidth == np.quantile(links.bandwidth[members], 0.5, method="higher"):
                found.append(bandwidth)
        return found


def _tiers(trace: TraceView) -> Array:
    """Each node's hops from the nearest host or memory, which is 0 for all but switches."""
    links = trace.links
    is_switch = links.kinds == "switch"
    if not is_switch.any() and trace.flows:  # if all traffic runs between leaves of the graph, the rest are switches
        is_inner = np.bincount(links.src, minlength=len(is_switch)) > 1
        if not (is_inner[trace.node[: trace.flows]].any() or is_inner[trace.dst].any()):
            is_switch = is_inner
    tier, reached = np.zeros(len(is_switch), np.int64), ~is_switch
    while len(found := links.dst[reached[links.src] & ~reached[links.dst]]):
        tier[found], reached[found] = tier.max() + 1, True
    return tier
