"""Links and switches that slow, fail and recover during a run."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from netgraph.aliases import AsGiven
from netgraph.errors import InputError, LimitError, check_choice, check_count, context, shown
from netgraph.files import PathLike
from netgraph.limits import MAX_EVENTS, MAX_LINK_EVENTS, MAX_TIME_PS, past_the_clock
from netgraph.registry import call
from netgraph.topologies.event_table import read_event_table
from netgraph.topologies.event_targets import Event, Targets, combined_in_pools
from netgraph.topologies.fabric import LINK_EVENTS, Fabric
from netgraph.topologies.faults import allow_detours
from netgraph.units import PS_PER_S, Quantity, implausible, is_sequence, to_factor, to_long_seconds, to_ps

Events: TypeAlias = AsGiven[Sequence[Mapping[str, Any] | PathLike] | Mapping[str, Any] | PathLike | None]

_SHARED_KEYS = ("at", "links", "nodes", "factor", "duration")
_KEYS = (*_SHARED_KEYS, "every", "times", "mtbf", "mttr", "until", "file")
_TIMES = ("at", "duration", "every", "mtbf", "mttr", "until")
_EXAMPLE = "{at: 1 ms, links: [[0, 1]], factor: 0.5, duration: 2 ms}"


def with_events(graph: nx.Graph, events: Events, reroute_after: Quantity | None = None, *, seed: int = 0) -> nx.DiGraph:
    """A copy of a graph whose links slow, fail and recover during any run on it.

    Parameters
    ----------
    graph : networkx.Graph
        Any topology. Events that it has already are kept.
    events : list of mappings, or path
        Each has `links` or `nodes` in the forms of `with_faults`, a `factor` from 0 to 1 on their bandwidth, and a
        time `at`. It lasts for `duration` or permanently, and may repeat with the period `every`, so many `times`.
        Where events overlap, the lowest factor applies.

        With `mtbf` and `until`, each link or node fails at random between `at` and `until`. By default that is every
        link, and `factor` is 0. `mtbf` is the mean time from a repair to the next failure, and `mttr` the mean time
        to repair. Both times are exponentially distributed. Give `duration` in place of `mttr` for a fixed repair
        time, or neither for no repair.

        A path, or `{file: path}`, is a table of `time`, `src`, `dst` and `factor`. See docs/guides/events.md.
    reroute_after : float or str, optional
        How long after a link dies or returns routing sees it. Without it, routes never change.
    seed : int
        Of the draws.

    Notes
    -----
    A slowdown affects every link that shares the resource. A failure affects only the links named. Where one node
    stands for several switches, as with `planes`, the death of one switch is a slowdown. The losses of such switches
    add up if their events are given in one call.

    A link changes before anything else in the same picosecond, but a flow that finishes in that picosecond is not
    held up. Under `fair`, a flow pays its latency before its bytes. Under `reserve` it pays it after them, and no
    event affects that time.

    `adaptive` and hop-by-hop policies divide a link's cost by its factor when they choose. `spray` with `balance:
    load` splits a transfer by the bandwidths that its paths have when it is ready. Under `fair`, bytes then move
    between its parts.

    When routes change:

    - A policy of your own is called with a copy of the graph without the dead links.
    - A flow that is waiting in a queue is rerouted when its turn comes.
    - Under `hop`, a message that is rerouted before its last link is sent again whole.
    - A sprayed transfer gets at most as many parts as it had, and a stalled part continues on one path.
    - `optimal` routes each pair alone.
    - A grid's default policy gets `fallback: shortest`.
    - A GPU whose NIC dies does not fail over to a neighbour's, as it does under `with_faults`.

    Examples
    --------
    A transfer of 1 ms stalls through an outage of 3 ms. With rerouting it waits 1 ms, and goes the other way round.

    >>> outage = {"at": "0.5 ms", "links": [[0, 1]], "factor": 0, "duration": "3 ms"}
    >>> for reroute_after in (None, "1 ms"):
    ...     work = ng.Workload(ng.topologies.with_events(ng.topologies.ring(4, "1 GB/s"), [outage], reroute_after))
    ...     sent = work.send(0, 1, "1 MB")
    ...     print(ng.simulate(work).makespan)
    0.004
    0.002
    """
    fabric, seed = Fabric(graph), check_count("seed", seed, 0)
    changed, by_link = fabric.graph.copy(), defaultdict[int, list[tuple[int, int | None, float]]](list)
    specs = () if events is None else events if is_sequence(events) else [events]
    found, link_count = list[Event](), 0
    for index, spec in enumerate(specs):
        with context(f"event {index + 1}"):
            for event in _read(fabric, spec, np.random.default_rng([seed, index]), changed.graph):
                found.append(event)
                link_count += len(event.factors)
                _check_limits(len(found), link_count)
    for event in chain(found, combined_in_pools(fabric, found)):
        for link, factor in event.factors.items():
            by_link[link].append((event.start, event.end, factor))
    for link, own in by_link.items():
        edge = changed.edges[fabric.edge(link)]
        edge[LINK_EVENTS] = (*edge.get(LINK_EVENTS, ()), *own)
    if reroute_after is not None:
        changed.graph["reroute_after"] = to_ps(reroute_after, "reroute_after") / PS_PER_S
        allow_detours(changed)
    if notes := _unit_notes(specs, reroute_after):
        changed.graph["notes"] = [*changed.graph.get("notes", []), *notes]
    return changed


def _unit_notes(specs: Sequence[Any], reroute_after: Quantity | None) -> list[str]:
    """For each key, a note on the first time that has probably lost its unit."""
    notes: dict[str, str] = {}
    for index, spec in enumerate(specs):
        for key in _TIMES if isinstance(spec, Mapping) else ():
            if key in spec and (doubt := implausible(key, spec[key])):
                notes.setdefault(key, f"event {index + 1}: {doubt}")
    if doubt := implausible("reroute_after", reroute_after):
        notes["reroute_after"] = doubt
    return list(notes.values())


def _check_limits(count: float, link_count: float = 0) -> None:
    if count > MAX_EVENTS:
        raise LimitError(f"it brings the events past the limit of {MAX_EVENTS:,}, counting each repeat and draw")
    if link_count > MAX_LINK_EVENTS:
        raise LimitError(f"it brings the events times their links past the limit of {MAX_LINK_EVENTS:,}")


def _read(fabric: Fabric, spec: Any, rng: np.random.Generator, attributes: dict[str, Any]) -> Iterator[Event]:
    """`attributes` are the new graph's."""
    if isinstance(spec, str | os.PathLike):
        spec = {"file": spec}
    if not isinstance(spec, Mapping):
        raise InputError(f"an event must be a mapping such as {_EXAMPLE}, or a table's file, not {shown(spec)}")
    for key in ("reroute_after", "seed"):
        if key in spec:
            raise InputError(f"`{key}` applies to all events, so it belongs at the top level, beside `events`")
    if "file" in spec:
        events, notes = call(read_event_table, dict(spec), fabric)
        attributes["notes"] = [*attributes.get("notes", []), *notes]
        return iter(events)
    for key in spec:
        check_choice("key", key, _KEYS)
    given = {key: value for key, value in spec.items() if value is not None}
    own_keys = ("mtbf", "mttr", "until") if "mtbf" in given else ("every", "times")
    if stray := [key for key in given if key not in (*_SHARED_KEYS, *own_keys)]:
        raise InputError(f"`{stray[0]}` {'cannot go with' if 'mtbf' in given else 'needs'} `mtbf`")
    if "mtbf" not in given:
        return _repeated(fabric, given, rng)
    if "until" not in given:
        raise InputError("`mtbf` needs `until`, the time up to which failures are drawn; make it longer than the run")
    until = to_ps(given["until"], "until")
    attributes["events_until"] = min(until / PS_PER_S, attributes.get("events_until", np.inf))
    return _drawn(fabric, given, until, rng)


def _positive_ps(spec: Mapping[str, Any], key: str) -> int | None:
    time = to_ps(spec[key], key) if key in spec else None
    if time == 0:
        raise InputError(f"{key} must be at least 1 ps, not {shown(spec[key])}")
    return time


def _repeated(fabric: Fabric, spec: Mapping[str, Any], rng: np.random.Generator) -> Iterator[Event]:
    if "factor" not in spec or not {"links", "nodes"} & spec.keys():
        raise InputError(f"it needs `links` or `nodes`, and a `factor` (0 for a failure), as in {_EXAMPLE}")
    first, duration, every = to_ps(spec.get("at", 0), "at"), _positive_ps(spec, "duration"), _positive_ps(spec, "every")
    if ("every" in spec) != ("times" in spec) or (every and not duration):
        raise InputError("an event that repeats needs all of `every`, `times` and `duration`")
    times = check_count("times", spec.get("times", 1))
    _check_limits(times)
    if first + (times - 1) * (every or 0) > MAX_TIME_PS:
        raise past_the_clock("its last repeat")
    targets = Targets(fabric, spec.get("links"), spec.get("nodes"), rng)
    event = targets.event(to_factor(spec["factor"], "factor"), first, None)
    for repeat in range(times):
        start = first + repeat * (every or 0)
        yield event._replace(start=start, end=None if duration is None else start + duration)


def _drawn(fabric: Fabric, spec: Mapping[str, Any], until: int, rng: np.random.Generator) -> Iterator[Event]:
    """Each link or node is up and down by turns, for times that are exponentially distributed."""
    mtbf, factor = to_long_seconds(spec["mtbf"], "mtbf") * PS_PER_S, to_factor(spec.get("factor", 0), "factor")
    mttr, duration = _positive_ps(spec, "mttr"), _positive_ps(spec, "duration")
    if not mtbf:
        raise InputError("mtbf must be above 0")
    if mttr and duration:
        raise InputError("give `mttr` for repairs of random length or `duration` for a fixed one, not both")
    links = spec.get("links", None if "nodes" in spec else "100%")
    targets, first = Targets(fabric, links, spec.get("nodes"), rng), to_ps(spec.get("at", 0), "at")
    if mttr or duration:  # so that far too many are refused at once
        _check_limits(len(targets) * (until - first) / (mtbf + (mttr or duration or 0)) / 2)
    repaired = np.full(len(targets), float(first))
    while (repaired < until).any():
        failed = repaired + rng.exponential(mtbf, len(targets))
        repaired = failed + (rng.exponential(mttr, len(targets)) if mttr else duration or np.inf)
        for target in np.flatnonzero(failed < until).tolist():
            end = int(repaired[target]) if repaired[target] <= MAX_TIME_PS else None
            yield targets.event(factor, int(failed[target]), end, only=target)
