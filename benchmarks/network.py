"""A `Network` on a 25 x 25 mesh, where a process on every node sends to random others, one message after another."""

from collections.abc import Iterator
from time import process_time

import numpy as np
import simpy

import netgraph as ng
from benchmarks.harness import RELEASE, Figure, isolated, release_tree

SIDE = 25
CASES = {"5,000 sends under `ecmp`": ("ecmp", "reserve", 8), "625 senders under `fair`": ("xy", "fair", 2)}


def send_in_turn(routing: str, sharing: str, messages: int) -> float:
    """Seconds of CPU, with any loading of compiled code."""
    began, rng = process_time(), np.random.default_rng(0)
    net = ng.Network(simpy.Environment(), ng.topologies.mesh((SIDE, SIDE), latency="10 ns"), routing, sharing)

    def sender(src: int) -> Iterator[simpy.Event]:
        for _ in range(messages):
            yield net.send(src, int(rng.integers(SIDE**2)), int(rng.integers(1000, 100_000)))

    for src in range(SIDE**2):
        net.env.process(sender(src))
    net.env.run()
    net.result()
    return process_time() - began


def figures() -> Iterator[Figure]:
    with release_tree() as release:
        for name, case in CASES.items():
            now = min(isolated(send_in_turn, *case).value for _ in range(2))  # the first may compile
            then = isolated(send_in_turn, *case, root=release).value
            yield Figure(name, then / now, f"x {RELEASE}", at_least=10, detail=f"{now:.1f} s against {then:.1f} s")
