"""A dry run of a Chakra trace, which pairs sends with recvs and puts each rank's communication in order.

A rank runs one send or collective at a time, taking the lowest id of those that are ready, and messages and
collectives are matched in order of issue. Ops need that order fixed beforehand, so the trace is played once with
estimated times. Whatever would hang a simulator shows here as a stall.

A *meeting* is one collective operation: the node of each of its ranks.
"""

from collections import defaultdict, deque
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, offsets_of
from netgraph.formats.workload.chakra.decoding import COLLECTIVE, COMP, RECV, SEND
from netgraph.ops.columns import NONE

_MANY = 32  # successors, from which NumPy is quicker than a loop


class DryRunNodes(NamedTuple):
    """The nodes of all ranks, rank by rank and by ascending id."""

    role: Array  # SEND, RECV, COLLECTIVE, or COMP for all that stays on the rank
    rank: Array
    ps: Array  # how long it lasts; for communication, an estimate
    key: Array  # of a COMP its (rank, unit); otherwise a number that it shares with the nodes it may be matched with
    after: Ragged


class DryRun:
    def __init__(self, nodes: DryRunNodes, members: dict[int, int]) -> None:
        """`members` gives the number of ranks that meet for each collective's key."""
        self.nodes, self._members = nodes, members
        self.order: list[int] = []  # nodes as they start; ~m follows the nodes of meeting m
        self.meetings: list[list[int]] = []  # the nodes of each collective, by rank
        self.follows: dict[int, int] = {}  # a recv's send; for other communication, the rank's previous
        self.reordered: int | None = None  # a collective that had to let its rank go on, or all would have hung
        self._role, self._rank, self._ps, self._key = (column.tolist() for column in nodes[:4])
        self._finishes: list[int] = []  # a heap of time x number of nodes + node
        ranks = self._rank[-1] + 1
        self._queues: list[list[int]] = [[] for _ in range(ranks)]
        self._running, self._latest = [NONE] * ranks, [NONE] * ranks
        self._sent: dict[int, deque[tuple[int, int]]] = defaultdict(deque)
        self._posted: dict[int, deque[int]] = defaultdict(deque)
        self._issued: dict[tuple[int, int], int] = defaultdict(int)
        self._entered: dict[tuple[int, int], list[int]] = defaultdict(list)
        self._play()

    def _play(self) -> None:
        """The event loop. It runs once for every node of the trace, so it keeps what it needs in local names."""
        after, count = self.nodes.after, len(self._role)
        offsets = offsets_of(np.bincount(after.values, minlength=count)).tolist()
        keys = np.sort(after.values.astype(np.int64) << 32 | after.owners)
        targets, self._pending = keys & 0xFFFFFFFF, after.counts
        successors, pending = targets.data, self._pending.data  # views that Python indexes quickly
        role, rank, ps, key = self._role, self._rank, self._ps, self._key
        finishes, running = self._finishes, self._running
        free = [0] * (max(key) + 1)  # when each compute unit is next free
        now, ready, may_issue = 0, np.flatnonzero(after.counts == 0).tolist(), []
        while True:
            for node in ready:
                if role[node] == COMP:
                    unit = key[node]
                    free[unit] = end = (now if now > free[unit] else free[unit]) + ps[node]
                    heappush(finishes, end * count + node)
                    self.order.append(node)
                elif role[node] == RECV:
                    self._posted[key[node]].append(node)
                    self._deliver(key[node], now)
                else:
                    heappush(self._queues[rank[node]], node)
                    may_issue.append(rank[node])
            # Issue only after all that ends at this time, since that may make a lower id ready.
            if may_issue and not (finishes and finishes[0] < (now + 1) * count):
                for one in may_issue:
                    if running[one] == NONE and self._queues[one]:
                        self._issue(heappop(self._queues[one]), now)
                may_issue = []
            ready = []
            if not finishes:
                may_issue = self._release()
                if not may_issue:
                    return
                continue
            now = finishes[0] // count
            first = now * count
            while finishes and finishes[0] - first < count:
                node = heappop(finishes) - first
                low, high = offsets[node], offsets[node + 1]
                if high - low > _MANY:
                    woken = targets[low:high]
                    np.subtract.at(self._pending, woken, 1)
                    ready += set(woken[self._pending[woken] == 0].tolist())
                else:
                    for successor in successors[low:high]:
                        pending[successor] = left = pending[successor] - 1
                        if not left:
                            ready.append(successor)
                if running[rank[node]] == node:
                    running[rank[node]] = NONE
                    may_issue.append(rank[node])
            ready.sort()

    def _issue(self, node: int, now: int) -> None:
        """Start a send, or enter a collective, which starts when its last rank has entered."""
        rank, key = self._rank[node], self._key[node]
        self._running[rank] = node
        if self._role[node] == SEND:
            self._start(node, now + self._ps[node])
            self._sent[key].append((node, now + self._ps[node]))
            self._deliver(key, now)
            return
        turn = key, self._issued[key, rank]
        self._issued[key, rank] += 1
        self._entered[turn].append(node)
        if len(self._entered[turn]) == self._members[key]:
            meeting = sorted(self._entered.pop(turn))
            for member in meeting:
                self._start(member, now + self._ps[node])
            self.order.append(~len(self.meetings))
            self.meetings.append(meeting)

    def _start(self, node: int, end: int) -> None:
        rank = self._rank[node]
        self.follows[node], self._latest[rank] = self._latest[rank], node
        self.order.append(node)
        heappush(self._finishes, end * len(self._role) + node)

    def _deliver(self, key: int, now: int) -> None:
        """Match the oldest send and the oldest recv with this key, if there is one of each."""
        if self._sent[key] and self._posted[key]:
            (send, arrival), recv = self._sent[key].popleft(), self._posted[key].popleft()
            self.follows[recv] = send
            self.order.append(recv)
            heappush(self._finishes, max(now, arrival) * len(self._role) + recv)

    def _release(self) -> list[int]:
        """At a stall, let the ranks that wait in a collective issue what else is ready."""
        ranks = [rank for rank, queue in enumerate(self._queues) if queue]
        for rank in ranks:
            if self.reordered is None:
                self.reordered = self._running[rank]
            self._running[rank] = NONE
        return ranks

    def cycle(self) -> list[int]:
        """Nodes that each wait for the next, the last for the first; empty if all have run."""
        if len(self.order) - len(self.meetings) == len(self._role):
            return []
        stuck = np.ones(len(self._role), bool)
        stuck[[node for node in self.order if node >= 0]] = False
        unready: dict[tuple[int, int], list[int]] = defaultdict(list)
        for node in np.flatnonzero(stuck & (self._pending > 0)).tolist():
            unready[self._role[node], self._key[node]].append(node)
        node, seen = int(stuck.argmax()), dict[int, int]()
        while node not in seen:
            seen[node], key = len(seen), self._key[node]
            if self._pending[node]:
                awaited = self.nodes.after.row(node)
                node = int(awaited[stuck[awaited]][0])
            elif self._role[node] == RECV:
                node = unready[SEND, key][0]
            else:
                node = min(unready[COLLECTIVE, key], key=lambda other: self._issued[key, self._rank[other]])
        return list(seen)[seen[node] :]
