"""The columns of a plan: those of the ops, and what planning adds."""

import numpy as np

from netgraph.ops.columns import COLUMNS, NONE, Column

PLAN_COLUMNS = COLUMNS | {
    "route": Column(np.int32, 0),  # always present
    "choices": Column(np.int32, 1, in_kernels=True),  # the engine picks one of this many routes, from `route` up
    # For a flow that the engine routes hop by hop: its state in `next_hops`, and the start of its random draws.
    "first_state": Column(np.int32, NONE),
    "draw": Column(np.int32, 0),
    "op_id": Column(np.int32, NONE),  # absent while each op has one row
    "part": Column(np.int32, 0),  # NONE for a hidden join
    "share": Column(np.float64, 1.0),  # of a part, in its transfer's bytes and so in its weight
    "balanced": Column(np.int8, 0),  # 1 for a part that trades bytes with the others, so that they end together
    "rerouted": Column(np.bool_, False),  # once the run is over: a part that carried on where the one before was cut
    "overhead": Column(np.float64, 1.0, in_kernels=True),  # its bytes with their headers, over those without
    "packet": Column(np.float64, 0),  # the bytes that each hop stores before it forwards them
}
