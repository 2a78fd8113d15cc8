"""The note that a stepwise ring's messages have shared links with each other under `fair`.

A real connection sends one message after another. A ring's message waits only for the chunk that it passes on, so
behind a busy link several are under way at once. Under `fair` they all arrive late, and go on round the ring together.
`in_order` prevents that, but is no cure for every ring: with it a long hop no longer pipelines its messages.
"""

from functools import partial

import numpy as np

from netgraph.ops.annotations import Outcome, Summary
from netgraph.ops.workload import Workload

_NOTE = (
    "Messages of a ring caught up with each other and shared a link under `fair`, where a real connection would send "
    "them in turn, so the ring's time may be far off. Give it `in_order: true` or `detail: fluid`."
)
_NEGLIGIBLE = 0.03  # of the ring's time
_SAMPLED_ROUNDS = 64


def watch_for_overlap(work: Workload, first_op: int, rounds: int) -> None:
    """The ops from `first_op` on are the messages of a ring, round by round."""
    if rounds > 1:
        per_round = (len(work) - first_op) // rounds
        work.annotations.reporters[_note_overlap, first_op] = partial(_note_overlap, first_op, rounds, per_round)


def _note_overlap(first_op: int, rounds: int, per_round: int, outcome: Outcome, summary: Summary) -> None:
    if not outcome.sharing.shares_bandwidth or _NOTE in summary["notes"]:
        return
    sampled = np.linspace(0, rounds - 2, min(rounds - 1, _SAMPLED_ROUNDS)).round().astype(np.int64)
    messages = (first_op + sampled[:, None] * per_round + np.arange(per_round)).ravel()
    _, start, finish = (times.reshape(-1, per_round) for times in outcome.times(messages))
    _, next_start, next_finish = (times.reshape(-1, per_round) for times in outcome.times(messages + per_round))
    # Messages that merely follow each other down a long path overlap too, but none is slower than the hop's quickest.
    quickest = np.minimum(finish - start, next_finish - next_start).min(axis=0)
    lost = np.minimum(finish - next_start, finish - start - quickest)
    if lost.max() > _NEGLIGIBLE * (next_finish.max() - start.min()):
        summary["notes"].append(_NOTE)
