"""Notes for when a ring's time depends on `in_order`.

A real connection sends one message after another, without waiting for each to arrive. Ops wait only for arrivals, so
neither setting is always right. Without `in_order`, the messages behind a busy link share it under `fair`, all arrive
late, and go on round the ring together. With it, a long hop carries one message at a time.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import RoutingError
from netgraph.ops.annotations import Outcome, Summary
from netgraph.routing.search.latency import path_latency
from netgraph.workloads.collectives.algorithm import CollectiveRequest
from netgraph.workloads.collectives.algorithms.ring import PASSES

_OVERLAP_NOTE = (
    "Messages of a ring caught up with each other and shared a link under `fair`, where a real connection would send "
    "them in turn, so the ring's time may be far off. Give it `in_order: true` or `detail: fluid`."
)
_LONG_HOP_NOTE = (
    "A ring whose ranks enter one by one runs `in_order`, so every round paid the latency of its longest hop, which a "
    "real connection would pipeline. For that, give it `in_order: false`."
)
# Shares of the ring's time that are not worth a note.
_NEGLIGIBLE_OVERLAP, _NEGLIGIBLE_LATENCY = 0.03, 0.1
_SAMPLED_ROUNDS = 64


def watch_ring(request: CollectiveRequest, options: Mapping[str, Any], first_op: int) -> None:
    """Have each run check the one ring collective whose ops are those from `first_op` on."""
    work, nodes = request.work, request.groups[0]
    ops, rounds = range(first_op, len(work)), len(PASSES[request.kind]) * (len(nodes) - 1)
    if rounds < 2 or options.get("lockstep") or options.get("in_order"):
        return
    if options.get("in_order") is None and request.is_staggered:
        work.annotations.reporters[watch_ring, first_op] = partial(_note_long_hop, ops, rounds, nodes)
    elif not request.fluid:
        work.annotations.reporters[watch_ring, first_op] = partial(_note_overlap, ops, rounds)


def _note_overlap(ops: range, rounds: int, outcome: Outcome, summary: Summary) -> None:
    """`ops` are the ring's messages, round by round."""
    if not outcome.sharing.shares_bandwidth or _OVERLAP_NOTE in summary["notes"]:
        return
    per_round = len(ops) // rounds
    sampled = np.linspace(0, rounds - 2, min(rounds - 1, _SAMPLED_ROUNDS)).round().astype(np.int64)
    messages = (ops.start + sampled[:, None] * per_round + np.arange(per_round)).ravel()
    _, start, finish = (times.reshape(-1, per_round) for times in outcome.times(messages))
    _, next_start, next_finish = (times.reshape(-1, per_round) for times in outcome.times(messages + per_round))
    # Messages that merely follow each other down a long path overlap too, but none is slower than the hop's quickest.
    quickest = np.minimum(finish - start, next_finish - next_start).min(axis=0)
    lost = np.minimum(finish - next_start, finish - start - quickest)
    if lost.max() > _NEGLIGIBLE_OVERLAP * (next_finish.max() - start.min()):
        summary["notes"].append(_OVERLAP_NOTE)


def _note_long_hop(ops: range, rounds: int, nodes: Array, outcome: Outcome, summary: Summary) -> None:
    """A pipelined round would pay the mean latency of the hops. Under `reserve` a path takes one message anyway."""
    if outcome.sharing.holds_path or _LONG_HOP_NOTE in summary["notes"]:
        return
    try:
        latency = path_latency(outcome.fabric, nodes, np.roll(nodes, -1))
    except RoutingError:  # the run's own policy took paths that the search may not
        return
    ready, _, finish = outcome.times(np.array([ops[0], ops[-1]]))
    if rounds * (latency.max() - latency.mean()) > _NEGLIGIBLE_LATENCY * (finish[1] - ready[0]):
        summary["notes"].append(_LONG_HOP_NOTE)
