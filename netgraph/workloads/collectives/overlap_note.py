"""The note that the messages of a ring shared a link with each other.

A real connection sends one message after another, without waiting for each to arrive. Ops wait only for arrivals. So
without `in_order`, the messages behind a busy link share it under `fair`, all arrive late, and go on round the ring
together.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from netgraph.ops.annotations import Outcome, Summary
from netgraph.workloads.collectives.algorithm import CollectiveRequest
from netgraph.workloads.collectives.algorithms.ring import is_in_order_by_default, ring_rounds

_OVERLAP_NOTE = (
    "Messages of a ring caught up with each other and shared a link under `fair`, where a real connection would send "
    "them in turn, so the ring's time may be far off. Give it `in_order: true` or `detail: fluid`."
)
_NEGLIGIBLE_OVERLAP = 0.03  # of the ring's time
_SAMPLED_ROUNDS = 64


def watch_ring(request: CollectiveRequest, options: Mapping[str, Any], first_op: int) -> None:
    """Have each run check the one ring collective whose ops are those from `first_op` on."""
    ops, rounds = range(first_op, len(request.work)), ring_rounds(request)
    is_in_order = options.get("in_order") or options.get("lockstep") or is_in_order_by_default(request, options)
    if rounds > 1 and not request.fluid and not is_in_order:
        request.work.annotations.reporters[watch_ring, first_op] = partial(_note_overlap, ops, rounds)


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
