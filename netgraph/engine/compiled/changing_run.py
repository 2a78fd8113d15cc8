"""The Python side of a compiled run whose links change: the twin of `LinkStates` and of `Engine._transfer`."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from netgraph.arrays import Array, Ragged
from netgraph.engine.compiled.detours import Detours
from netgraph.engine.compiled.event_queue import NEVER
from netgraph.engine.compiled.kernels import Kernels
from netgraph.engine.compiled.state import (
    ASKING,
    CUT,
    PAUSED,
    PAUSED_AT,
    PAUSED_ROW,
    RETRYING,
    STALLED,
    UNDER_WAY,
    State,
)
from netgraph.engine.compiled.timeline import view_times
from netgraph.engine.plan import Plan, Timings
from netgraph.engine.rerouting import Rerouter
from netgraph.engine.stalls import Cut, bytes_to_resend, flow_name, never_finishes
from netgraph.errors import StalledError
from netgraph.ops.columns import NONE
from netgraph.topologies.link_changes import link_changes


class ChangingRun:
    """`plan` has the fabric that flows share, and the kernels work on the columns of `detours`."""

    def __init__(
        self, plan: Plan, detours: Detours, kernels: Kernels, rerouter: Rerouter, steps: Sequence[str]
    ) -> None:
        self.plan, self.detours, self.kernels, self.rerouter, self.steps = plan, detours, kernels, rerouter, steps
        self.changes, self.epochs = link_changes(rerouter.fabric), view_times(rerouter)
        self.factor, self.view, self.view_time = (
            self.state.changes.live_factor,
            np.ones(len(plan.fabric.bandwidth)),
            NONE,
        )
        self.cuts: list[Cut] = []
        self._coming_cuts: dict[int, tuple[int, int]] = {}  # by row: its dead link, and its bytes to send afresh

    @property
    def state(self) -> State:
        return self.detours.state

    def advance(self, budget: int) -> int:
        status = self.kernels.advance(self.state, budget)
        counters, stage = self.state.counters, self.state.changes.stage
        if status not in (PAUSED, STALLED) and len(rows := self.kernels.stalled_flows(self.state)[0]):
            raise self._never_finishes(rows[0], self._first_dead(self._links_of(rows[0]), self.factor))
        if status != STALLED:
            return status
        now, row = int(counters[PAUSED_AT]), int(counters[PAUSED_ROW])
        if (epoch := self._last_epoch(now)) != self.view_time:
            self.view, self.view_time = self._factors_at(epoch), epoch
        if row == NONE:
            self._cut_stalled(now)
        elif stage[row] == ASKING:
            self._answer(row)
        elif stage[row] == CUT:
            self._reroute(now, [row], *zip(self._coming_cuts.pop(row), strict=True))
        else:
            self.detours.replan_from(row, self.view, self.factor)
        return PAUSED

    def completed(self, timings: Timings) -> Timings:
        timings = timings._replace(stalled=self.state.changes.stalled)
        if not self.detours.may_change:
            return timings
        routes = Ragged(self.state.net.first_hop, self.state.net.hops.view(np.int32))
        return timings._replace(routes=routes, replanned=self.detours.columns, cuts=self.cuts)

    def _last_epoch(self, time: int) -> int:
        passed = np.searchsorted(self.epochs, time, "right")
        return int(self.epochs[passed - 1]) if passed else NONE

    def _factors_at(self, time: int) -> Array:
        """At a time that is not before the present view's."""
        coming, factor = slice(*np.searchsorted(self.changes.time, [self.view_time, time], "right")), self.view.copy()
        factor[self.changes.link[coming]] = self.changes.factor[coming]
        return factor

    def _answer(self, row: int) -> None:
        """A flow will stand at a dead link for a while. Tell its kernel whether routing cuts it then, and when."""
        stall = self.state.changes.stall[0]
        start, end = int(stall["start"]), int(stall["end"])
        links, factor = self.state.net.hops[stall["first_hop"] : stall["last_hop"]], self._factors_at(start)
        later_epochs = self.epochs[np.searchsorted(self.epochs, start, "right") : np.searchsorted(self.epochs, end)]
        self.state.changes.stage[row] = RETRYING
        for time in (start, *later_epochs.tolist()):
            epoch = self._last_epoch(time)
            view = self.view if epoch == self.view_time else self._factors_at(epoch)
            is_seen = ((factor[links] == 0) & (view[links] == 0)).any()
            if is_seen and self.rerouter.can_reroute(self.plan, np.array([row]), view)[0]:
                rest = self._bytes_to_resend([row], [float(stall["unsent"])])[0]
                # Stored and forwarded, what has not reached the destination is lost.
                is_lost = not stall["unsent"] or self._has_further_to_go(row, int(stall["last_hop"]))
                size = self.detours.columns["amount"][row] if is_lost else rest
                stall["cut_at"], self._coming_cuts[row] = time, (self._first_dead(links, factor), int(size))
                return
        if end == NEVER:
            raise self._never_finishes(row, self._first_dead(links, factor))

    def _has_further_to_go(self, row: int, hop: int) -> bool:
        last_link = self.state.net.hops[hop - 1]
        is_on_last_hop = hop == self.state.net.first_hop[self.state.out.route[row] + 1]
        return not is_on_last_hop or self.plan.fabric.link_dst[last_link] != self.plan.rows["dst"][row]

    def _cut_stalled(self, now: int) -> None:
        """The flows that share bandwidth are looked at once the picosecond's rates are solved."""
        if self.view.all():
            return
        rows, unsent = self.kernels.stalled_flows(self.state)
        net = self.state.net
        paths = Ragged(net.first_hop, net.hops).take(self.state.out.route[rows])
        is_cut = paths.reduce(np.logical_or, (self.factor[paths.values] == 0) & (self.view[paths.values] == 0), False)
        is_cut[is_cut] = self.rerouter.can_reroute(self.plan, rows[is_cut], self.view)
        group = rows - self.plan.values("part", rows) * self.plan.values("balanced", rows)
        if not len(cut := np.flatnonzero(np.isin(group, group[is_cut]))):
            return
        rest = []
        for _, together in groupby(cut.tolist(), group.__getitem__):
            members = list(together)
            rest += self._bytes_to_resend(rows[members].tolist(), unsent[members].tolist()).tolist()
        self.kernels.cut(self.state, rows[cut])
        self._reroute(
            now, rows[cut].tolist(), [self._first_dead(paths.row(i), self.factor) for i in cut.tolist()], rest
        )

    def _bytes_to_resend(self, rows: list[int], unsent: list[float]) -> Array:
        live, at = self.detours.live_plan, np.array(rows)
        payload = np.array(unsent) * live.values("efficiency", at) / live.values("overhead", at)
        shares = np.broadcast_to(live.values("share", at), len(rows))
        return bytes_to_resend(payload.tolist(), live.rows["amount"][at].tolist(), shares.tolist())

    def _reroute(self, now: int, rows: Sequence[int], links: Sequence[int], rest: Sequence[int]) -> None:
        out, changes, at = self.state.out, self.state.changes, np.array(rows)
        delivered = self.detours.columns["amount"][at] - rest
        sent = out.sent[at] if out.sent is not None and len(out.sent) else np.zeros(len(at))
        timings = (
            column.tolist() for column in (out.route[at], out.queued[at], out.blocked_by[at], changes.stalled[at])
        )
        self.cuts += map(Cut, rows, [now] * len(at), links, delivered.tolist(), *timings, sent.tolist())
        out.queued[at] = out.blocked_by[at] = changes.stalled[at] = 0
        changes.stage[at] = UNDER_WAY
        self.detours.apply(self.rerouter.further_parts(self.plan, at, np.array(rest), self.view, self.factor))

    def _links_of(self, row: int) -> Array:
        return Ragged(self.state.net.first_hop, self.state.net.hops).row(self.state.out.route[row])

    @staticmethod
    def _first_dead(links: Array, factor: Array) -> int:
        return int(links[factor[links].argmin()])

    def _never_finishes(self, row: int, link: int) -> StalledError:
        plan, at = self.plan, np.array([row])
        step, src, dst = (int(plan.rows[name][row]) for name in ("step", "src", "dst"))
        flow = flow_name(plan.fabric, int(plan.op_ids(at)[0]), self.steps[step], src, dst)
        return never_finishes(self.rerouter.fabric, flow, link, bool(plan.values("path", at) != NONE))
