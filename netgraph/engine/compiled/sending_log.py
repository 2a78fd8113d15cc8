"""The kernels' log of steady sending, which `LinkBytes` adds up."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from netgraph.arrays import Array, Ragged, blocks
from netgraph.engine.compiled.jit import inline, unsigned
from netgraph.engine.compiled.state import INTERVAL, LOGGED, State
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.stalls import Cut

_BATCH = 1 << 21  # entries


@inline
def log_sending(state: State, row: int, hops: range, start: int, end: int, size: float) -> None:
    """The links at `hops` in `Net.hops` carry `size` bytes of payload, at a steady rate."""
    if len(state.log) and size:
        entry = state.log[unsigned(state.counters[LOGGED])]
        entry.row, entry.first_hop, entry.hops = row, hops.start, len(hops)
        entry.start, entry.end, entry.payload = start, end, size
        state.counters[LOGGED] += 1


class SendingLog:
    """Entries are added up in few large batches, since every widening of an `auto` interval costs a pass over all."""

    def __init__(self, link_bytes: LinkBytes, may_lose_bytes: bool) -> None:
        self.link_bytes, self.may_lose_bytes = link_bytes, may_lose_bytes
        self._entries: list[Array] = []
        self._count = self._end = 0

    def collect(self, state: State) -> None:
        """Empty the kernels' log, and tell them the interval."""
        if count := int(state.counters[LOGGED]):
            self._entries.append(state.log[:count].copy())
            self._count, self._end = self._count + count, max(self._end, int(state.log["end"][:count].max()))
            self.link_bytes.widen(self._end)
        state.counters[LOGGED], state.counters[INTERVAL] = 0, self.link_bytes.width
        if self._count > _BATCH and not self.may_lose_bytes:
            self.add_up(state, [])

    def add_up(self, state: State, cuts: Sequence[Cut]) -> None:
        loaded = np.flatnonzero(state.net.resources["load"][state.net.links["resource"]])
        self.link_bytes.make_room(loaded, self._end)
        if cuts and self.may_lose_bytes and self._entries:
            self._entries = [_without_lost_bytes(state, np.concatenate(self._entries), cuts)]
        for entries in self._entries:
            for part in (entries[block] for block in blocks(len(entries), 1 << 15)):
                paths = Ragged.from_slices(
                    state.net.hops, part["first_hop"][:, None], part["hops"].astype(np.int64)[:, None]
                )
                self.link_bytes.add(paths, *(part[name].copy() for name in ("start", "end", "payload")))
        self._entries, self._count = [], 0


def _without_lost_bytes(state: State, entries: Array, cuts: Sequence[Cut]) -> Array:
    """A message that is cut has crossed its earlier hops whole, but links count only the bytes that were delivered."""
    first_hop, by_row = state.net.first_hop, defaultdict[int, list[Cut]](list)
    for cut in cuts:
        by_row[cut.row].append(cut)
    for entry in (entries[index] for index in np.flatnonzero(np.isin(entries["row"], list(by_row)))):
        row = int(entry["row"])
        size = state.ops.amount[row]
        for cut in reversed(by_row[row]):
            size += cut.delivered
            hops = range(first_hop[cut.route], first_hop[cut.route + 1])
            if entry["first_hop"] in hops and (entry["first_hop"] != hops[-1] or not cut.delivered):
                entry["payload"] *= cut.delivered / size
    return entries
