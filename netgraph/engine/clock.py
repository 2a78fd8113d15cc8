"""The order of events within one picosecond, as SimPy priorities.

Links change first, and then come users' processes and SimPy's own hand-overs. Then every finish is applied, then the
lowest op that is ready or has reached a hop is admitted, and so on again. Fair rates are solved when nothing is left.
"""

import simpy
from simpy.events import EventPriority

from netgraph.limits import MAX_TIME_PS, past_the_clock

CHANGE, FINISH, ADMIT, SOLVE = -3, 2, 2**62, 2**63
PACKET_BITS = 31  # the priority of an admission is ADMIT + (row << PACKET_BITS) + the number of the packet


class PriorityTimeout(simpy.Event):
    """A timeout with a priority of our choosing."""

    def __init__(self, env: simpy.Environment, delay: float, priority: int) -> None:
        if env.now + delay > MAX_TIME_PS:
            raise past_the_clock("the end of the run")
        super().__init__(env)
        self._ok, self._value = True, None
        env.schedule(self, EventPriority(priority), delay)


def duration(size: float, rate: float) -> int:
    """Picoseconds to move `size` bytes at `rate`, to the nearest."""
    return whole_ps(size * 1e12 / rate)


def whole_ps(time: float) -> int:
    """The nearest picosecond, or the first that is past the clock's range."""
    return int(min(time + 0.5, MAX_TIME_PS + 1))
