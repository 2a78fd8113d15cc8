"""What a workload says about itself. None of it affects time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

from netgraph.arrays import Array
from netgraph.ops.collectives import CollectiveCopies
from netgraph.topologies.fabric import Fabric

Summary: TypeAlias = dict[str, Any]
# Gives the ready, start and finish times of an array of op ids, in picoseconds.
Times: TypeAlias = Callable[[Array], tuple[Array, Array, Array]]


class SharingTraits(Protocol):
    """As much of a `SharingModel` as workloads may ask about."""

    @property
    def name(self) -> str: ...
    @property
    def contends(self) -> bool: ...
    @property
    def holds_path(self) -> bool: ...
    @property
    def shares_bandwidth(self) -> bool: ...


class Outcome(NamedTuple):
    """What a reporter is told of a finished run."""

    times: Times
    fabric: Fabric
    sharing: SharingTraits
    finishes: Callable[[Array], Array]  # the last of `times` alone, which is quicker


# Adds a builder's own figures to the summary of a run: to `steps`, `notes`, or the `details` rows shown to people.
Reporter: TypeAlias = Callable[[Outcome, Summary], None]


class Allocation(NamedTuple):
    """The nodes that a job holds from its `entries` to its `exits`, which are op ids."""

    nodes: Array
    entries: Array
    exits: Array


@dataclass
class Annotations:
    notes: list[str] = field(default_factory=list)  # what the user should know about the result
    facts: dict[str, Summary] = field(default_factory=dict)  # by step; kept in the summary and the trace
    reporters: dict[Hashable, Reporter] = field(default_factory=dict)  # a later one replaces one of the same key
    allocations: dict[str, Allocation] = field(default_factory=dict)  # by step
    collectives: list[CollectiveCopies] = field(default_factory=list)

    def note(self, *notes: str) -> None:
        self.notes += [note for note in dict.fromkeys(notes) if note not in self.notes]

    def describe(self, step: str, facts: Summary) -> None:
        """Record what a step is. One that is described twice holds several things, and no one set of facts fits it."""
        self.facts[step] = {} if step in self.facts else facts

    def assume(self, holds: Callable[[Fabric], bool], what: str) -> None:
        """Add a note to any run on a graph of which `holds` is false, since `what` was built into the ops."""
        self.reporters[holds] = partial(_check_assumption, holds, what)

    def copy(self) -> Annotations:
        facts, collectives = copy.deepcopy(self.facts), list(self.collectives)
        return Annotations(list(self.notes), facts, dict(self.reporters), dict(self.allocations), collectives)

    def merge(self, other: Annotations, first: Array, last: Array) -> None:
        """Take in the annotations of a workload whose op i has become the ops from `first[i]` to `last[i]`."""
        other = other.copy()
        self.note(*other.notes)
        for step, facts in other.facts.items():
            self.describe(step, facts)
        self.collectives += [copies.renumbered(first, last) for copies in other.collectives]
        report = partial(_report_renumbered, list(other.reporters.values()), first, last)
        self.reporters[report] = report


def _check_assumption(holds: Callable[[Fabric], bool], what: str, outcome: Outcome, summary: Summary) -> None:
    note = f"The graph has changed since the workload was built, but {what} has not; build the workload again."
    if note not in summary["notes"] and not holds(outcome.fabric):
        summary["notes"].append(note)


def _report_renumbered(
    reporters: list[Reporter], first: Array, last: Array, outcome: Outcome, summary: Summary
) -> None:
    def finishes(ops: Array) -> Array:
        return outcome.finishes(last[ops])

    def times(ops: Array) -> tuple[Array, Array, Array]:
        return *outcome.times(first[ops])[:2], finishes(ops)

    for report in reporters:
        report(outcome._replace(times=times, finishes=finishes), summary)
