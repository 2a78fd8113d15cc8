"""The order of a captured trace's GPU streams.

Chakra's PyTorch converter makes a kernel depend only on the host call that launched it. That a stream runs its kernels
one after another is left to an attribute: `stream` or, in older files, `tid`.
"""

import numpy as np

from netgraph.arrays import Array, Ragged, join_rows
from netgraph.formats.workload.chakra.decoding import ABSENT, COMP, MEM_LOAD
from netgraph.formats.workload.chakra.semantics import Trace
from netgraph.ops.columns import NONE


def previous_on_stream(trace: Trace) -> Array:
    """The node that each node follows on its stream, or NONE. Without start times, ids give the order of launch."""
    stream = trace.attributes["stream"]
    if trace.on_cpu.any():
        stream = np.where(stream == ABSENT, trace.attributes["tid"], stream)
    nodes = np.flatnonzero(~trace.on_cpu & (trace.type >= MEM_LOAD) & (stream != ABSENT))
    nodes = nodes[np.lexsort((trace.start[nodes], stream[nodes], trace.rank[nodes]))]
    same = (np.diff(stream[nodes]) == 0) & (np.diff(trace.rank[nodes]) == 0)
    previous = np.full(len(stream), NONE, np.int32)
    previous[nodes[1:][same]] = nodes[:-1][same]
    return previous


def in_stream_order(trace: Trace, previous: Array) -> Ragged:
    """The trace's dependencies, with each node also waiting for the one before it on its stream."""
    return join_rows([trace.after, Ragged.from_padded(previous[:, None])])


def unawaited(trace: Trace, previous: Array) -> Array:
    """The captured communication that no compute waits for, though its rank launches GPU computes after it."""
    count, after = len(trace.role), trace.after
    communicates = trace.role != COMP
    captured = previous != NONE
    captured[previous[captured]] = True
    captured[after.owners[trace.on_cpu[after.values]]] = True  # launched by the host
    if not (captured & communicates).any():
        return np.empty(0, int)
    awaited = np.zeros(count, bool)
    waiting = np.flatnonzero(~communicates)
    while len(waiting):  # back through chains of communication
        found = after.take(waiting).values
        waiting = np.unique(found[communicates[found] & ~awaited[found]])
        awaited[waiting] = True
    kernels = np.flatnonzero((trace.type == COMP) & ~trace.on_cpu)
    last_kernel = np.full(len(trace.ranks), NONE)
    last_kernel[trace.rank[kernels]] = kernels
    return np.flatnonzero(captured & communicates & ~awaited & (np.arange(count) < last_kernel[trace.rank]))
