"""Routing by a forwarding table from a file."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from netgraph.arrays import Array, distinct_pairs, weighted_choice
from netgraph.files import PathLike, locate
from netgraph.routing.candidates import drawn, repeated
from netgraph.routing.policies.table_paths import flow_error, follow_next_hops
from netgraph.routing.strategy import ROUTINGS, Assignment, Candidates, Demand, Strategy
from netgraph.tabular.headers import TableColumn
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.node_names import node_named
from netgraph.units import to_weight

if TYPE_CHECKING:
    from netgraph.tabular.columns import Table


_COLUMNS = {
    "node": TableColumn("switch router at current currentnode nodeid", required=True),
    "dst": TableColumn("dest destination target dstnode destinationnode", required=True),
    "next": TableColumn("nexthop nextnode via gateway neighbour neighbor", required=True),
    "weight": TableColumn("share", to_weight),
}
_ANY = ("*", "default")


@ROUTINGS.register
def table(file: PathLike) -> Strategy:
    """A forwarding table from a file: at `node`, traffic for `dst` goes to `next`.

    A `dst` of `*` is the node's default. Flows are hashed over several rows for one node and `dst`, by
    `weight` if there is one. A node needs no row for a neighbour, nor if it has only one link.

    Parameters
    ----------
    file : str or path
        A CSV, TSV or Parquet file with the columns `node`, `dst`, `next` and optionally `weight`.

    Examples
    --------
    >>> with open("routes.csv", "w") as file:
    ...     print("node,dst,next", "0,*,3", sep="\\n", file=file)
    >>> ng.routing.table("routes.csv")(ng.topologies.ring(4), 0, 2)
    [0, 3, 2]
    """
    from netgraph.tabular.reading import read_table

    rows = read_table(locate(file), _COLUMNS)
    for name in ("node", "dst", "next"):
        rows.require(name)
    return TableRouting(rows)


class ForwardingEntries(NamedTuple):
    """Entry i is for `keys[i]`, node x (N + 1) + destination, and has rows `first[i]` up to `first[i + 1]`.

    The destination N stands for `*`. A last, empty entry has a key above all others.
    """

    keys: Array
    first: Array
    link: Array  # by row; -1 where the graph lacks it
    line: Array  # by row: where it is in the table
    total: Array  # of the weights before each row


class TableRouting(Strategy):
    def __init__(self, rows: Table) -> None:
        self.rows = rows
        self.name = f"table({rows.path.name})"
        nodes, targets = (rows.distinct(name, str)[1] for name in ("node", "dst"))
        self.per_flow = len(distinct_pairs(nodes, targets)[0]) < len(rows)

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        next_link = partial(self._next_link, fabric, _entries(fabric, self))
        if self.per_flow:
            assignment = drawn(follow_next_hops(fabric, repeated(demand, k), next_link, self.name), k)
        else:
            src, dst, group = distinct_pairs(demand.src, demand.dst)
            paths = follow_next_hops(fabric, Demand.of_pairs(src, dst), next_link, self.name)
            assignment = Assignment(Candidates(paths), group)
        return assignment._replace(notes=tuple(self.rows.notes)).without_classes(demand)

    def _next_link(self, fabric: Fabric, entries: ForwardingEntries, flows: Demand, at: Array, draw: Array) -> Array:
        """By the entry for the destination, else straight there, else by the default, else by the only link."""
        keys, first, links, line, total = entries
        count = len(fabric.labels)
        own, default = at * np.int64(count + 1) + flows.dst, at * np.int64(count + 1) + count
        link = fabric.links_between(at, flows.dst)
        key = np.where((keys[np.searchsorted(keys, own)] == own) | (link >= 0), own, default)
        entry = np.searchsorted(keys, key)
        found = np.flatnonzero(keys[entry] == key)
        row = weighted_choice(total, first[entry[found]], first[entry[found] + 1], draw[found])
        link[found] = links[row]
        if (links[row] < 0).any():
            flow, place = found[links[row].argmin()], int(line[row[links[row].argmin()]])
            step = f"{fabric.names[at[flow]]} -> {self.rows.cells['next'][place].as_py()}"
            cause = f"{self.rows.where(place)} names the link {step}, which is dead or missing"
            raise flow_error(fabric, self.name, flows, flow, cause)
        only = (link < 0) & (fabric.out_links[at + 1] - fabric.out_links[at] == 1)
        link[only] = fabric.out_links[at[only]]
        if link.min() < 0:
            flow = link.argmin()
            cause = f"there is no row for node {fabric.names[at[flow]]} and dst {fabric.names[flows.dst[flow]]}"
            raise flow_error(fabric, self.name, flows, flow, cause)
        return link


@per_fabric
def _entries(fabric: Fabric, strategy: TableRouting) -> ForwardingEntries:
    rows, count, node_of = strategy.rows, len(fabric.labels), partial(node_named, fabric)

    def column(name: str, read: Callable[[str], int]) -> Array:
        values, which = rows.distinct(name, read)
        return np.array(values, np.int64)[which]

    node, following, weight = column("node", node_of), column("next", node_of), rows.quantities("weight", 1)
    dst = column("dst", lambda text: count if text.lower() in _ANY and text not in fabric.index else node_of(text))
    line = np.flatnonzero((weight > 0) & (node != dst))
    line = line[np.lexsort((following[line], dst[line], node[line]))]
    keys, first = np.unique(node[line] * (count + 1) + dst[line], return_index=True)
    link = fabric.links_between(node[line], following[line])
    total = np.append(0, np.cumsum(weight[line] / (weight.max() or 1)))
    return ForwardingEntries(np.append(keys, (count + 1) ** 2), np.append(first, [len(line)] * 2), link, line, total)
