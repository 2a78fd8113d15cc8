"""One iteration of training a transformer.

`models` and `layout` say what is trained where. `passes` lists what a rank does for one microbatch, `cursor`
turns such a list into a block of ops, and `iteration` copies the blocks in the order of `schedules`.
`kernels`, `rates` and `stacks` give the time of compute.
"""

from netgraph.workloads.training.step import training

__all__ = ["training"]
