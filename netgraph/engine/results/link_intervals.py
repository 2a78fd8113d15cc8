"""The rows of link_bytes.parquet."""

from collections.abc import Iterator

import numpy as np

from netgraph.arrays import Array, blocks
from netgraph.engine.results.run import Run


def whole_bytes(run: Run) -> Iterator[tuple[Array, Array, Array]]:
    """The link, interval and bytes of each row, a block at a time. A link's rows add up to its total."""
    assert run.intervals
    _, links, carried = run.intervals
    row_of = np.full(len(run.fabric.bandwidth), -1)
    if pools := run.plan.pools:  # the engine has put the bytes of a whole pool on a few of its links
        distinct, pool = np.unique(
            np.where(pools.size > 1, pools.of_link, ~np.arange(len(row_of))), return_inverse=True
        )
        used, which = np.unique(pool[links], return_inverse=True)
        pooled, row_of_pool = np.zeros((len(used), carried.shape[1])), np.full(len(distinct), -1)
        np.add.at(pooled, which, carried)
        row_of_pool[used] = np.arange(len(used))
        carried, row_of = pooled, row_of_pool[pool]
    else:
        row_of[links] = np.arange(len(links))
    total = run.link_totals[0]
    links = np.flatnonzero(total)
    for block in list(blocks(len(links), 2**20 // carried.shape[1] + 1)) or [slice(0, 0)]:
        so_far, ends = carried[row_of[links[block]]].cumsum(axis=1), total[links[block], None]
        share = so_far / so_far[:, -1:].clip(1e-300)
        rounded = np.where(share < 1 - 1e-14, np.floor(share * ends + 0.501).astype(np.int64), ends)
        size = np.diff(rounded, prepend=0, axis=1)
        row, interval = np.nonzero(size)
        yield links[block][row], interval, size[row, interval]
