"""The notes that a router's options do not suit the links or the messages."""

import numpy as np

from netgraph.engine.results.run import Run
from netgraph.ops.columns import TRANSFER
from netgraph.units import PS_PER_S

_MOST_PADDING = 1.5  # flits' bytes over the messages'
_LEAST_RATE = 0.25  # that a buffer leaves one channel, as a share of its link's


def note_router(run: Run) -> None:
    router, fabric = run.sharing.router, run.fabric
    if router is None:
        return
    sizes = run.rows["amount"][(run.rows["kind"] == TRANSFER) & (run.plan.routes.counts[run.timings.route] > 0)]
    if not sizes.any():
        return
    packets = np.minimum(sizes, router.packet or sizes)
    padding = (np.ceil(packets / router.flit) * router.flit).sum() / packets.sum(dtype=float)
    if padding > _MOST_PADDING:
        if router.packet and router.packet < router.flit:
            advice = f"`packet` is in bytes, so {router.packet} flits would be {router.packet * router.flit} B."
        elif "flit" in run.sharing.options:
            advice = "Loads, utilization and bounds count only the payload, so the links are busier than they say."
        else:
            advice = f"Give the links' width as `sharing: {{kind: {run.sharing.name}, flit: ...}}`."
        run.annotations.note(
            f"Packets are padded to {padding:.1f} times their size, to fill flits of {router.flit} B. {advice}"
        )
    in_flight = np.where(run.resource_bound_ns[fabric.resource] > 0, fabric.latency / PS_PER_S * fabric.bandwidth, 0)
    link, loop = int(in_flight.argmax()), in_flight.max() / router.flit + 1
    if router.buffer and router.buffer < _LEAST_RATE * loop and packets.max() > router.buffer * router.flit:
        run.annotations.note(
            f"A `buffer` of {router.buffer} flits holds a packet to {router.buffer / loop:.1%} of the bandwidth of "
            f"{fabric.link_name(link)}, whose credits take {loop:,.0f} flit times to return. Leave `buffer` out to "
            "cover that loop."
        )
