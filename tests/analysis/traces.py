"""Runs whose links change at given times."""

import math

import netgraph as ng


def simulate_with(work, changes, **options):
    """`changes` have a source, a destination, milliseconds, and the factor that the link has from then."""
    events, ends = [], {}
    for src, dst, ms, factor in sorted(changes, key=lambda change: -change[2]):
        end, ends[src, dst] = ends.get((src, dst), math.inf), ms
        lasts = {} if end == math.inf else {"duration": (end - ms) / 1000}
        events.append({"at": ms / 1000, "links": f"{src}->{dst}", "factor": factor, **lasts})
    return ng.simulate(work.on(ng.topologies.with_events(work.graph, events)), **options)
