"""How the SimPy engine tells others what its flows do."""

from collections.abc import Sequence

from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.op import Op, Route


class Observer:
    """Hooks through which a run follows flows. They must not change them."""

    predicts = False  # whether it has any use for `on_admit`, whose time takes work to find

    def __init__(self, link_bytes: LinkBytes | None = None) -> None:
        self.link_bytes = link_bytes

    def on_sending(self, links: Sequence[int], start: int, end: int, size: float) -> None:
        """These links carry `size` bytes of payload, at a steady rate."""
        if self.link_bytes and size:
            self.link_bytes.add_one(links, start, end, size)

    def on_admit(self, op: Op, route: Route, finish: int) -> None:
        """The flow sets out. It will finish at this time if nothing contends."""

    def on_queue(self, op: Op) -> None:
        """It asks for lanes or stalls, and nobody knows when it will go on."""

    def on_grant(self, op: Op, waited: int) -> None:
        """It goes on, and will finish that much later than was thought."""

    def on_rate_change(self, op: Op, finish: int) -> None:
        """At its new rate it will finish at this time."""
