"""`fair` for a `Network`, which hands its rates to the compiled solver once loading that would have paid."""

from itertools import takewhile
from typing import TYPE_CHECKING

from netgraph.engine.link_states import LinkStates
from netgraph.engine.models.fair import DrainingFlow, Fair, NewRate
from netgraph.engine.observer import Observer

if TYPE_CHECKING:
    from netgraph.engine.compiled.live_rates import LiveRates

FEWEST_FLOWS = 16  # in a solve that counts
PATIENCE = 10_000  # flows in such solves, which take Python about as long as it takes to load the solver


class CrowdedFair(Fair):
    """Priorities and links that change are left to Python."""

    def __init__(self, links: LinkStates, observer: Observer, tolerance: float) -> None:
        super().__init__(links, observer, tolerance)
        self._solved, self._has_priorities = 0, False
        self._compiled: LiveRates | None = None
        self._left: list[DrainingFlow] = []

    def _new_rates(self) -> list[NewRate]:
        left, self._left = self._left, []
        if self._solved >= PATIENCE and self.flows and not self.links.has_changed and not self._has_priorities:
            known = self._compiled.slot_of if self._compiled else {}
            entered = list(takewhile(lambda flow: flow not in known, reversed(self.flows)))[::-1]
            self._has_priorities = any(flow.op.priority for flow in entered)
            if not self._has_priorities:
                return self._compiled_rates(left, entered)
        self._compiled, rates = None, super()._new_rates()
        self._solved += len(rates) * (len(rates) >= FEWEST_FLOWS)
        return rates

    def _compiled_rates(self, left: list[DrainingFlow], entered: list[DrainingFlow]) -> list[NewRate]:
        from netgraph.engine.compiled.live_rates import LiveRates

        self.marked = {}
        if not self._compiled or not self._compiled.can_take(entered):
            self._compiled, entered = LiveRates(self.capacity, self.flows), list(self.flows)
        return self._compiled.update(left, entered)

    def _remove(self, flow: DrainingFlow) -> None:
        super()._remove(flow)
        self._left.append(flow)
