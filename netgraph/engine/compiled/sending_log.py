"""The kernels' log of steady sending, which `LinkBytes` adds up whenever they return."""

import numpy as np

from netgraph.arrays import Array, Ragged, blocks
from netgraph.engine.compiled.jit import inline, unsigned
from netgraph.engine.compiled.state import INTERVAL, LOGGED, State
from netgraph.engine.link_bytes import LinkBytes


@inline
def log_sending(state: State, row: int, hops: range, start: int, end: int, size: float) -> None:
    """The links at `hops` in `Net.hops` carry `size` bytes of payload, at a steady rate."""
    if len(state.log):
        entry = state.log[unsigned(state.counters[LOGGED])]
        entry.row, entry.first_hop, entry.hops = row, hops.start, len(hops)
        entry.start, entry.end, entry.payload = start, end, size
        state.counters[LOGGED] += 1


def take_log(state: State) -> Array:
    """The entries so far. They last until the next call of a kernel."""
    entries = state.log[: state.counters[LOGGED]]
    state.counters[LOGGED] = 0
    return entries


def add_entries(link_bytes: LinkBytes, state: State, entries: Array) -> None:
    for block in blocks(len(entries), 1 << 15):
        part = entries[block]
        paths = Ragged.from_slices(state.net.hops, part["first_hop"][:, None], part["hops"].astype(np.int64)[:, None])
        link_bytes.add(paths, *(part[name].copy() for name in ("start", "end", "payload")))
    state.counters[INTERVAL] = link_bytes.width
