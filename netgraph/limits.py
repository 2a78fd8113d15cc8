"""The limits that several modules share, and the check against the available memory. See docs/reference/limits.md."""

import sys
from contextlib import suppress
from pathlib import Path

from netgraph.errors import LimitError

MAX_TIME_PS = 2**62 - 1  # 53 days; the sum of two times still fits 64 bits
MAX_BYTES = 2**63 - 1
MAX_OPS = 2**31 - 2  # also the most dependencies
MAX_LANES = 4096
MAX_VIRTUAL_CHANNELS = 64
MAX_PACKETS = 2**31 - 1  # in one run under `wormhole`
MAX_PRIORITIES = 256  # distinct ones in a run
MAX_WEIGHT = 1e6  # and its inverse is the least
MAX_ROUTING_STATES = 4_000_000  # that traffic can reach under a hop-by-hop policy
MAX_CANDIDATES = 4096  # paths for one pair of nodes
MAX_LINK_INTERVALS = 50_000_000  # the links that carry bytes, times the intervals
MAX_EVENTS = 100_000  # counting each repeat, draw and row
MAX_LINK_EVENTS = 2_000_000  # the events, each times its directed links
MAX_SWEEP_POINTS = 100_000
MAX_DOCUMENT_BYTES = 2**20  # YAML and JSON settings; bulk data belongs in tables
MAX_DOCUMENT_DEPTH = 40
MAX_DOCUMENT_VALUES = 500_000  # after YAML aliases are expanded
MAX_TEXT_BYTES = 2**31

# What a whole run needs at its peak, measured and rounded up.
BYTES_PER_OP = 90
BYTES_PER_TRAINING_OP = 140  # it sets more columns, and waits for more, than most
BYTES_PER_REPEATED_OP = 45  # a further copy of one
BYTES_PER_SIMPY_OP = 2500
BYTES_PER_LINK = 900
BYTES_PER_HOP = 5


def available_memory() -> int:
    """Bytes this process can still take: the least that the machine, its container and ulimit allow."""
    import psutil

    room = [psutil.virtual_memory().available]
    used = psutil.Process().memory_info()
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            room.append(int(Path(file).read_text()) - used.rss)
    if sys.platform == "linux":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if limit != resource.RLIM_INFINITY:
            room.append(limit - used.vms)
    return max(min(room), 0)


def require_memory(needed: float, what: str, advice: str) -> None:
    """Refuse a job before it is built, rather than have the system kill it."""
    if needed > 100e6 and needed > (available := available_memory()):
        raise LimitError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory and "
            f"{available / 1e9:,.1f} GB is available; {advice}"
        )


def check_room_to_expand(ops: int) -> None:
    """Refuse a run in which the copies of repeated ops cannot share their rows, if they would not fit."""
    require_memory(
        ops * BYTES_PER_TRAINING_OP,
        f"this run, with a row for each of its {ops:,} ops,",
        "with a routing such as `ecmp`, and without events, the passes of a training step share their rows and take "
        "a third of that; or lower `batch`, or use fewer ranks",
    )


def past_the_clock(what: str) -> LimitError:
    """The error for a time above MAX_TIME_PS."""
    return LimitError(
        f"{what} is past the clock's range of {MAX_TIME_PS / 86400e12:.0f} days; "
        "check the units (plain numbers are seconds, bytes and bytes per second)"
    )
