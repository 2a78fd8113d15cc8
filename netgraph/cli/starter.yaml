# A netgraph scenario. `netgraph list` shows every kind, and `netgraph list KIND` its parameters.
# Quantities carry units: GB is 10^9 bytes, GiB is 2^30, and Gb is bits.
#
# Four tiles in one column of a mesh add up their gradients, while every tile sends a checkpoint to tile 0.
# The routing decides whether the two get in each other's way: try `netgraph compare` on this file.

topology:
  kind: mesh             # or my_fabric.py:build, or `file: links.csv` in place of `kind`
  shape: [4, 4]          # tiles 0 to 3 are the first row
  bandwidth: 100 GB/s    # per link and direction
  latency: 1 us

routing: xy              # or {kind: shortest, weight: latency}, or my_policy.py:route

# fair: packet switching.  wormhole: on-chip routers.  reserve: circuit switching.
# hop: store and forward.  ideal: no contention.
sharing: fair

seed: 0
interval: auto           # also record each link's bytes over time

workload:                # steps run at once unless `after` or `at` says otherwise
  - {kind: all_reduce, name: grads, size: 128 MB, algorithm: halving_doubling, ranks: [0, 4, 8, 12]}
  - {kind: gather, name: checkpoint, size: 256 MB}    # 16 MB from each tile
  - {kind: send, name: note, src: 0, dst: [3, 3], size: 1 MB, after: grads}    # [3, 3] is a coord
