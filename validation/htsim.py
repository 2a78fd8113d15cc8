"""Set `fair` against the packet simulator htsim, and write docs/validation/htsim.md."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from netgraph.analysis.drawing.style import COLOURS, MARKERS, log_ticks, new_figure, styled
from netgraph.arrays import Array
from netgraph.errors import NetgraphError
from validation.htsim_cases import SPRAY_EFFICIENCY, Case, Figures, Times, read_cases
from validation.page import DOCS, table

_SCORED = ("spray", "packet_adaptive", "ecmp")
_EFFICIENCIES = (0.88, 0.9, 0.92, 0.94, 0.96, 1.0)
_LARGE = 2_000_000  # bytes in each flow of a permutation
_VICTIMS, _BYSTANDERS = "victim_2MB/L64_4/pfc", slice(16, 20)

PAGE = """\
# Validation against htsim

This page compares [`fair`](../reference/models.md#fair) with [htsim](https://github.com/ultraethernet/uet-htsim), which
simulates every packet of Ultra Ethernet and RoCE. The reference is therefore a simulator, not hardware.

The {cases} cases in [htsim.json](../../validation/htsim.json) are permutations, incasts, all-to-alls, rings and Poisson
arrivals. They run on fat trees of 32 to 128 hosts with two or three tiers. Some are oversubscribed, and one has a slow
spine. Times run to the delivery of the last byte, and hashed flows take the paths that they took in htsim. `python -m
validation htsim` runs the cases and rewrites this page.

{headline}

![Makespan and mean flow time under fair against those in htsim](../images/validation-htsim.png)

## Settings for a real transport

For any of these transports, use `sharing: {{kind: fair, mtu: ..., header: ...}}`. Add `ack: true` if a sender waits for
the acknowledgement before it goes on, as with an RDMA completion.

| Transport | `routing` | Further option of `fair` |
|---|---|---|
| RoCE, or InfiniBand with static routes: one path for each connection | `ecmp` | |
| Switches that send each packet to the shortest queue | `{{kind: spray, balance: load}}` | |
| Hosts that spray and avoid congested paths, as in Ultra Ethernet | `{{kind: spray, balance: load}}` | {option} |
| Hosts that spray blindly, on a healthy fabric | `spray` | {option} |

`switch_efficiency` allows for the fact that paths drawn by hosts never load the links quite evenly. It is the only
fitted constant. In the "left out" row above, each fabric uses a value that was fitted to the other fabrics. With no
such constant, the makespan is {unfitted:.1%} off on average.

Leave `mtu` out when you use `algorithm: nccl`, whose fitted constants already include the packets' overhead.

## Hashing against spraying

This table gives the makespan of a permutation under `ecmp`, divided by its makespan under spraying.

{ratios}

## What `fair` does not model

`fair` has no queues, no congestion window and no pauses.

- **Victims of PFC.** Under RoCE with PFC, an incast also pauses flows that only share the fabric's links with it. Those
  flows take {victims:.1f} times as long in htsim as in netgraph. With Poisson arrivals and PFC, netgraph's mean flow
  time is {paused:.0%} too low.
- **Tail latency.** The 99th percentile of flow time is {tail:.0%} off on average, and {tail_worst:.0%} at worst. The
  time of a flow that fits in one window, such as 64 kB, depends on queues.
- **Unfair sharing.** Real flows do not share a full link evenly, so some finish early. Where many compete, netgraph's
  mean flow time is up to {unfair:.0%} too high, although the last flow finishes on time.
- **Flowlet switching.** netgraph has no such policy, so `ecmp` stands in for it on this page.
- **Blind spraying over a slow spine.** netgraph is {blind:.0%} too slow, because real hosts resend dropped packets by
  other paths.

## Each case

{by_case}
"""


def predict(file: Path) -> dict[str, Figures | None]:
    predictions: dict[str, Figures | None] = {}
    for case in read_cases(file):
        try:
            times = case.simulated()
            predictions[case.name] = {"makespan_ns": times.makespan, "mean_ns": float(times.flows.mean())}
        except (NetgraphError, KeyError) as error:
            print(f"{case.name} cannot be run: {error}", file=sys.stderr)
            predictions[case.name] = None
    return predictions


def _errors(simulated: Times, measured: Times) -> Array:
    """In the makespan, the mean flow time and its 99th percentile."""
    ours, theirs = ([t.makespan, t.flows.mean(), np.percentile(t.flows, 99)] for t in (simulated, measured))
    return np.divide(ours, theirs) - 1


def _by_efficiency(cases: Sequence[Case], shipped: Array) -> Array:
    """The errors by efficiency, case and figure. Only spraying by the hosts depends on it."""
    errors = np.tile(shipped, (len(_EFFICIENCIES), 1, 1))
    for index, case in enumerate(cases):
        if case.balancing == "spray":
            errors[:, index] = [_errors(case.simulated(efficiency), case.measured()) for efficiency in _EFFICIENCIES]
    return errors


def _left_out(cases: Sequence[Case], by_efficiency: Array) -> Array:
    """Each fabric's errors at the efficiency that suits the makespans and mean flow times of the others best."""
    fabrics, errors = np.array([case.name.split("/")[1] for case in cases]), np.empty(by_efficiency.shape[1:])
    for own in fabrics == np.unique(fabrics)[:, None]:
        errors[own] = by_efficiency[np.abs(by_efficiency[:, ~own, :2]).mean(axis=(1, 2)).argmin(), own]
    return errors


def _summed_up(label: str, errors: Array) -> list[object]:
    makespan, mean, _ = np.abs(errors).T
    return [label, len(errors), f"{makespan.mean():.1%}", f"{makespan.max():.0%}", f"{mean.mean():.1%}"]


def _ratios(cases: Sequence[Case], simulated: Mapping[str, Times]) -> str:
    measured, rows = {case.name: case.measured() for case in cases}, []
    for case in cases:
        name, _, balancing = case.name.rpartition("/")
        is_large_permutation = name.startswith("perm") and case.given["flows"][0]["bytes"] >= _LARGE
        if balancing == "ecmp" and is_large_permutation and f"{name}/spray" in measured:
            theirs, ours = (t[case.name].makespan / t[f"{name}/spray"].makespan for t in (measured, simulated))
            rows.append([f"`{name}`", f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs - 1:+.0%}"])
    return table(["Case", "htsim", "netgraph", "Error"], rows)


def _plot(cases: Sequence[Case], simulated: Mapping[str, Times], path: Path) -> None:
    kinds = list(dict.fromkeys(case.balancing for case in cases))
    with styled():
        figure = new_figure(3.4, 8)
        for axes, title in zip(figure.subplots(1, 2), ("makespan", "mean flow time"), strict=True):
            for kind, colour, marker in zip(kinds, COLOURS, MARKERS, strict=False):
                pairs = [(case.measured(), simulated[case.name]) for case in cases if case.balancing == kind]
                times = [[one.makespan if title == "makespan" else one.flows.mean() for one in pair] for pair in pairs]
                theirs, ours = np.transpose(times)
                axes.plot(theirs, 100 * (ours / theirs - 1), marker, color=colour, label=kind)
            axes.axhline(0, color="grey", linewidth=0.8, zorder=0)
            axes.set(xscale="log", xlabel=f"{title} in htsim", ylabel="netgraph over htsim (%)")
            log_ticks(axes.xaxis, 3)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(kinds))
        figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    cases = read_cases()
    named, simulated = {case.name: case for case in cases}, {case.name: case.simulated() for case in cases}
    errors = {case.name: _errors(simulated[case.name], case.measured()) for case in cases}
    scored = [case for case in cases if case.balancing in _SCORED]
    shipped = np.array([errors[case.name] for case in scored])
    by_efficiency = _by_efficiency(scored, shipped)
    rows = [_summed_up("**The first three below**", shipped)]
    rows.append(_summed_up("The same, each fabric left out", _left_out(scored, by_efficiency)))
    for kind in dict.fromkeys([*_SCORED, *(case.balancing for case in cases)]):
        rows.append(_summed_up(f"`{kind}`", np.array([errors[case.name] for case in cases if case.balancing == kind])))
    headline = table(["htsim's load balancing", "Cases", "Makespan: mean error", "worst", "Mean flow time"], rows)
    victims = (times.flows[_BYSTANDERS].mean() for times in (named[_VICTIMS].measured(), simulated[_VICTIMS]))
    by_case = [
        [f"`{name}`", f"{named[name].measured().makespan / 1000:,.0f}", *(f"{error:+.0%}" for error in own)]
        for name, own in errors.items()
    ]
    _plot(cases, simulated, DOCS / "images" / "validation-htsim.png")
    text = PAGE.format(
        cases=len(cases),
        headline=headline,
        option=f"`switch_efficiency: {SPRAY_EFFICIENCY}`",
        unfitted=np.abs(by_efficiency[_EFFICIENCIES.index(1), :, 0]).mean(),
        ratios=_ratios(cases, simulated),
        victims=np.divide(*victims),
        paused=-errors["poisson60/L32_1/pfc"][1],
        tail=np.abs(shipped[:, 2]).mean(),
        tail_worst=np.abs(shipped[:, 2]).max(),
        unfair=shipped[:, 1].max(),
        blind=errors["perm_4MB/L64_slow/oblivious"][0],
        by_case=table(["Case", "htsim's makespan (us)", "Makespan", "Mean flow time", "99th percentile"], by_case),
    )
    (DOCS / "validation/htsim.md").write_text(text, encoding="utf-8")
    print(headline)
