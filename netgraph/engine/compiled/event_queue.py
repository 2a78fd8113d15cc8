"""The rows that are due to be admitted, by (time, row).

Most events arrive already in order, so they go to the back of a plain queue; only the rest pay for a heap.
An entry of the heap is a run of consecutive rows with one time, such as the flows of a collective.
The rows that wait for no other are known beforehand, and are a third, sorted source.
"""

from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.jit import helper, inline, unsigned

NEVER = 2**63 - 1
ROOT, HEAD, TAIL, HEAP = range(4)
_HINTS = 256
_LOW = 2**32 - 1


class EventQueue(NamedTuple):
    cursor: Array  # the next root, the queue's head and tail, and the heap's size
    root_time: Array  # empty if all are 0
    root_row: Array
    queue_time: Array
    queue_row: Array
    heap_time: Array
    heap_run: Array  # the first row times 2^32, plus the number of rows
    hints: Array  # by the low bits of a row: where in the heap the run that it would continue was last seen


def new_event_queue(roots: Array, times: Array, rows: int) -> EventQueue:
    """Arrays are sized for the worst case; only the pages that come to be used take memory."""
    if (times[1:] < times[:-1]).any():
        order = np.argsort(times, kind="stable")
        roots, times = roots[order], times[order]
    queue = np.empty(2 * rows + 2048, np.int64), np.empty(2 * rows + 2048, np.uint32)
    heap = np.empty(rows, np.int64), np.empty(rows, np.int64), np.zeros(_HINTS, np.uint32)
    return EventQueue(np.zeros(4, np.int64), times, roots, *queue, *heap)


@inline
def before(time: int, row: int, other_time: int, other_row: int) -> bool:
    return (time < other_time) | ((time == other_time) & (row < other_row))


@inline
def push(events: EventQueue, time: int, row: int) -> None:
    cursor, times, rows = events.cursor, events.queue_time, events.queue_row
    head, tail = unsigned(cursor[HEAD]), unsigned(cursor[TAIL])
    if tail <= head or before(times[tail - 1], rows[tail - 1], time, row):
        if head >= max(tail - head, 1024):  # move back to the front, to stay in cache
            for index in range(tail - head):
                times[index], rows[index] = times[head + index], rows[head + index]
            cursor[HEAD], tail = 0, tail - head
        times[tail], rows[tail], cursor[TAIL] = time, row, tail + 1
    else:
        _push_to_heap(events, time, row)


@helper
def _push_to_heap(events: EventQueue, time: int, row: int) -> None:
    times, runs, hole = events.heap_time, events.heap_run, unsigned(events.hints[row & (_HINTS - 1)])
    if hole < events.cursor[HEAP] and times[hole] == time and (runs[hole] >> 32) + (runs[hole] & _LOW) == row:
        runs[hole] += 1
    else:
        hole, run = unsigned(events.cursor[HEAP]), unsigned(row) << 32 | 1
        events.cursor[HEAP] += 1
        while hole and not before(times[(hole - 1) >> 1], runs[(hole - 1) >> 1], time, run):
            parent = unsigned((hole - 1) >> 1)
            times[hole], runs[hole], hole = times[parent], runs[parent], parent
        times[hole], runs[hole] = time, run
    events.hints[(row + 1) & (_HINTS - 1)] = hole


@inline
def peek(events: EventQueue) -> tuple[int, int, int]:
    """The first time and row, and the source to `drop` them from. The time is NEVER if there is none."""
    cursor = events.cursor
    time, row, source = NEVER, 0, ROOT
    if cursor[ROOT] < len(events.root_row):
        time, row = (
            events.root_time[cursor[ROOT]] if len(events.root_time) else 0,
            events.root_row[cursor[ROOT]],
        )
    head = unsigned(cursor[HEAD])
    if head < cursor[TAIL] and before(events.queue_time[head], events.queue_row[head], time, row):
        time, row, source = events.queue_time[head], events.queue_row[head], HEAD
    if cursor[HEAP] and before(events.heap_time[0], events.heap_run[0] >> 32, time, row):
        time, row, source = events.heap_time[0], events.heap_run[0] >> 32, HEAP
    return time, unsigned(row), source


@inline
def rows_in_run(events: EventQueue, source: int) -> int:
    """How many consecutive rows are known to come next, counting the one that `peek` gave."""
    return events.heap_run[0] & _LOW if source == HEAP else 1


@inline
def drop(events: EventQueue, source: int) -> None:
    if source != HEAP:
        events.cursor[unsigned(source)] += 1
    elif rows_in_run(events, source) > 1:  # a row has one event at a time, so no other can come between
        events.heap_run[0] += (1 << 32) - 1
    else:
        _drop_from_heap(events)


@helper
def _drop_from_heap(events: EventQueue) -> None:
    times, runs, size = events.heap_time, events.heap_run, unsigned(events.cursor[HEAP] - 1)
    events.cursor[HEAP] = size
    time, run, hole = times[size], runs[size], 0
    while 2 * hole + 1 < size:
        child = unsigned(2 * hole + 1)
        child += before(times[child + 1], runs[child + 1], times[child], runs[child])
        if not before(times[child], runs[child], time, run):
            break
        times[hole], runs[hole], hole = times[child], runs[child], child
    times[hole], runs[hole] = time, run
