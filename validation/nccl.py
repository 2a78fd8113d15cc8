"""docs/validation/collectives.md and its figures, and predictions for runs of nccl-tests."""

import json
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from pathlib import Path

import numpy as np

import netgraph as ng
from netgraph.analysis.calibrate.fitting import LARGE, Sweep, mean_errors
from netgraph.arrays import Array
from netgraph.hardware.profiles import FITTED, Table, fitted_table
from netgraph.units import format_ns, format_rate
from validation import deepep
from validation.collectives import (
    NEWER,
    OLDER,
    Row,
    fit_table,
    kind_of,
    left_out,
    machine_of,
    read_rows,
    read_runs,
    simulated,
)
from validation.page import DOCS, table

PAGE = """\
# Collectives against measured runs

This page shows how closely the `nccl` and `deepep` algorithms agree with real machines. [Training steps](training.md)
have their own page, and so do the [figures of the hardware](hardware.md).

## Collectives

The data is {points} timings from {runs} published nccl-tests runs, of up to 1,440 GPUs. The *older* runs are on the
A100 and H100, and the *newer* runs are on the H200, B200, GB200 and GH200. The files in `validation/` hold the timings
and the address of each run.

Each run is simulated with [`algorithm: nccl`](../guides/hardware.md#the-nccl-algorithm) under `fair`, on a `gpu_like`
that has the run's GPUs and NICs and one switch. The error is |predicted − measured| / measured, in time. No point is
dropped.

{headline}

A *source* is the repository that published the logs. To leave a source or a machine out, we fit the constants again
without its runs, and then predict those runs.

Even the left-out errors are optimistic, because **the model's form and the fit's priors were chosen with these runs in
view**. The newer runs led us to add `extra_hop`, `local_peer_overhead`, `nvls_peer_overhead` and `tree_stall`, to
choose where `tree_stall` applies, and to fit in two stages. We fixed those choices after seeing the fitted errors, but
before computing any left-out error.

The only blind test was of the model without those additions, using RoCE's constants for Slingshot. It missed the newer
runs by 30% over all sizes, and by 18% from 64 MB up. It missed further published runs by 26% and 3.6%. At those sites,
**messages under 1 MB on one server took up to six times longer than predicted**. [`netgraph
calibrate`](../guides/hardware.md#calibrating-to-your-cluster) removes much of the difference between sites.

![Predicted against measured time, and the error by size](../images/validation-collectives.png)

### Left out of the fit

{by_source}

### Worst cases

{worst}

Many of the worst cases are spikes in a single run, above all on the GH200s. The model itself has four known faults:

- It is too fast on 20 racks of GB200s.
- It is too fast on 256 servers of GH200s, below 4 GiB.
- It is too fast on TCPXO, from 8 to 64 MiB.
- It misses the rise in bandwidth at 1 GiB on the A100 cluster with RoCE.

### By run

Each cell gives the error over all sizes, then from 64 MB up.

{by_run}

## Expert traffic

[`algorithm: deepep`](../guides/hardware.md#expert-traffic-the-deepep-algorithm) is compared with the {deepep_cases}
figures in [DeepEP](https://github.com/deepseek-ai/DeepEP)'s `docs/legacy.md`. They were measured on H800s with 400 Gb/s
each and with 8-bit dispatch. The hidden size is 7,168, and each token goes to 8 of 256 experts on at most 4 servers.
For the normal kernels the source gives bandwidths, so we derive their times from the bytes of a token routing that we
drew ourselves.

The mean error is **{deepep_fitted:.1%}**. It is {deepep_unseen:.1%} when each number of GPUs is left out of the fit.
The algorithm's two constants were chosen with this table in view, and all the figures come from one cluster. Each cell
gives the measured time, and the error when that row is left out.

{deepep}

## What has not been validated

- Any collective but all-reduce on more than 10 servers.
- PAT, whose cost is NCCL's own estimate.
- The NICs of two clusters, which their sources do not state. We assume 400 Gb/s InfiniBand for each GPU of the 10 H100
  servers, because a run with one GPU per server reaches 48.9 GB/s. We assume the same for the GB200s.
- `nccl` on the H800, H20, B300 and GB300, which use their generation's constants.
- `deepep` on any GPU but the H800.
- Wafers and TPUs.
- Between servers: `send_recv`, and messages under 8 MiB for any collective but all-reduce.
- Broadcast, reduce, gather, scatter, barrier and uneven all-to-all.
- H100s with `nvls: false`, and `planes`.
- Contention. As far as the sources say, every run had its machines to itself. The effect of oversubscription, slow
  links and other jobs follows from max-min sharing, with no congestion control or packet loss.
- Which algorithm NCCL really picked, because the logs do not say.

## The constants

The model adds up three times for a collective: a latency, the time for its data on the busiest port, and a *fill*. The
fill is the cost of cutting the data into a pipeline of chunks. It grows as the square root of latency times data time,
and then levels off.

| Constant | Meaning |
|---|---|
| `nvlink_efficiency`, `nvls_efficiency` | The share of NVLink's rate reached by copies, and by in-switch sums |
| `channel_bandwidth` | The rate of one channel of a send |
| `extra_hop` | The time that Blackwell adds to a step within a server |
| `network_hop` | The software time of a step between servers |
| `network_efficiency` | The share of the NIC's rate that is reached |
| `network_fill`, `ring_fill`, `switch_fill` | The fill of a tree, of a ring, and of NVLS and sends |
| `fill_limit` | The data time at which fills level off, as a multiple of the latency |
| `launch` | The time to start the kernel |
| `ll_hop`, `ll128_hop`, `simple_hop`, `nvls_hop` | The time of a step within a server, by protocol |
| `proxy_hop` | The least time of a ring's step, once the ring spans servers |
| `peer_overhead`, `local_peer_overhead` | An all-to-all's time for each peer in another server, and in its own |
| `nvls_peer_overhead` | The time that each GPU past the eighth adds to a round of NVLS, and so to its fill |
| `ll_efficiency`, `tree_efficiency` | The share of the network's rate kept by LL, and by trees |
| `chain_efficiency`, `nvls_tree_efficiency` | The share of NVLink's rate kept by a tree, and by NVLS under a tree |
| `exchange_efficiency` | The share of both rates kept by an all-to-all |
| `pat_efficiency` | The share of the network's rate kept by PAT; 0 turns PAT off |
| `ring_stall` | The rate that a ring loses as it spans more than two servers |
| `tree_stall` | The extra time for a tree's data, for each level past the first |
| `ring_overlap` | How well a ring's data hides its network latency |
| `deepep_launch`, `deepep_efficiency` | The fixed time of `deepep`, and its share of NVLink's rate |

There are {count} values. Each is shared, or belongs to a transport or to a generation of GPU. The H100's values serve
all Hopper GPUs, and the B200's serve all Blackwell GPUs. An A100 on EFA uses only the Simple protocol between servers.
No value belongs to one run or site, although those of Slingshot and TCPXO each rest on one kind of machine.

{constants}

The fit minimises the absolute relative error, counts sizes from 64 MB up 2.25 times, and holds each constant loosely to
a prior. It uses a closed form of the model, which the tests hold equal to the simulation.

The fit has two stages, because a single fit made the older runs slightly worse. Most constants are fitted to the older
runs. Then Blackwell's constants, Slingshot's, and the four that were added for the newer runs are fitted to all runs.

## Reproducing this page

From a checkout, `python -m validation` rewrites this page and [the one on training](training.md). With `--refit`, it
first fits the constants again. It needs DeepEP's timings, which are not in the repository, in
[`$NETGRAPH_DATA`](../reference/architecture.md#tests-and-figures), as `training/deepep.csv`.

`python -m validation predict nccl FILE` predicts the runs of a file that is laid out like `validation/nccl_tests.csv`.
"""

_graph = lru_cache(maxsize=1)(ng.topologies.gpu_like)


def predict(file: Path) -> dict[str, list[float] | None]:
    """Each run's microseconds, in row order."""
    predictions: dict[str, list[float] | None] = {}
    for name, rows in read_rows(file).items():
        try:
            predictions[name] = [_microseconds(row) for row in rows]
        except (ng.NetgraphError, ValueError, OverflowError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            predictions[name] = None
    return predictions


def _microseconds(row: Row) -> float:
    work = ng.Workload(_graph(**machine_of(row)))
    getattr(ng.workloads, kind_of(row))(work, int(float(row["size_bytes"])), algorithm="nccl")
    return ng.simulate(work, sharing="fair").makespan * 1e6


def _errors(sweeps: Sequence[Sweep], times: Sequence[Array]) -> list[str]:
    return ["none" if error is None else f"{error:.1%}" for error in mean_errors(sweeps, times)]


def _size(size: float) -> str:
    power = int(np.log2(size * 1.01)) // 10
    return f"{size / 1024**power:.3g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _constant(name: str, value: float) -> str:
    if name.endswith(("hop", "launch", "overhead")):
        return format_ns(float(f"{value * 1e9:.3g}"))
    return format_rate(float(f"{value:.3g}")) if name.endswith("bandwidth") else f"{value:.3g}"


def _network(sweep: Sweep) -> str:
    return sweep.machine["transport"] if sweep.machine["nodes"] > 1 else "one server"


def _worst(sweeps: Sequence[Sweep], times: Sequence[Array]) -> list[list[str]]:
    """The five worst small sizes and the five worst large ones."""
    points = [
        (abs(predicted / measured - 1), sweep.name, size, measured, predicted)
        for sweep, column in zip(sweeps, times, strict=True)
        for size, measured, predicted in zip(sweep.sizes, sweep.times, column, strict=True)
    ]
    return [
        [name, _size(size), format_ns(measured * 1e9), format_ns(predicted * 1e9), f"{predicted / measured - 1:+.0%}"]
        for large in (False, True)
        for _, name, size, measured, predicted in sorted(p for p in points if (p[2] >= LARGE) == large)[:-6:-1]
    ]


def plot(sweeps: Sequence[Sweep], times: Sequence[Array], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.6), layout="constrained")
    against, by_size = figure.subplots(1, 2, width_ratios=(1, 1.35))
    for network, marker in zip(dict.fromkeys(map(_network, sweeps)), "os^DvP", strict=True):
        chosen = [(s.sizes, s.times, t) for s, t in zip(sweeps, times, strict=True) if _network(s) == network]
        size, measured, predicted = np.concatenate(chosen, axis=1)
        against.scatter(measured, predicted, 12, marker=marker, alpha=0.7, linewidths=0, label=network)
        by_size.scatter(size, 100 * (predicted / measured - 1), 14, marker=marker, alpha=0.7, linewidths=0)
    against.plot([1e-5, 1], [1e-5, 1], color="grey", linewidth=0.8, zorder=0)
    against.set(xscale="log", yscale="log", xlabel="measured (s)", ylabel="predicted (s)")
    against.legend(frameon=False, markerscale=1.6)
    by_size.axhline(0, color="grey", linewidth=0.8, zorder=0)
    by_size.axvline(LARGE, color="grey", linewidth=0.8, linestyle=":", zorder=0)
    by_size.set(xscale="log", xlabel="size (the dotted line is 64 MB)", ylabel="predicted over measured (%)")
    ticks = 2.0 ** np.arange(5, 35, 5)
    by_size.set_xticks(ticks, map(_size, ticks))
    by_size.minorticks_off()
    figure.savefig(path, dpi=100, metadata={"Software": None})


def refit() -> None:
    """The constants of `deepep` come last, since it uses the network's."""

    def save(constants: Table) -> None:
        FITTED.write_text(json.dumps(constants, indent=2) + "\n")
        fitted_table.cache_clear()

    save(fit_table(read_runs(OLDER) + read_runs(NEWER)))
    save(fitted_table() | {"deepep": deepep.fit_constants(deepep.read_cases())})


def _expert_traffic() -> dict[str, object]:
    cases = deepep.read_cases()
    measured = np.array([case.seconds for case in cases])
    fitted, unseen = [case.simulated() for case in cases] / measured - 1, deepep.left_out(cases) / measured - 1
    kinds = list(dict.fromkeys(case[:2] for case in cases))
    cells = {case[:3]: f"{case.seconds * 1e6:,.0f} us, {error:+.0%}" for case, error in zip(cases, unseen, strict=True)}
    sizes = sorted({case.ranks for case in cases})
    rows = [[ranks, *(cells.get((*kind, ranks), "") for kind in kinds)] for ranks in sizes]
    return {
        "deepep": table(["GPUs", *(" ".join(kind).capitalize() for kind in kinds)], rows),
        "deepep_cases": len(cases),
        "deepep_fitted": np.abs(fitted).mean(),
        "deepep_unseen": np.abs(unseen).mean(),
    }


def main() -> None:
    runs = read_runs(OLDER) + read_runs(NEWER)
    sweeps = [run.sweep for run in runs]
    fitted, unseen = simulated(sweeps), left_out(runs)

    def errors(chosen: Sequence[bool], times: Sequence[Array]) -> list[str]:
        return _errors(list(compress(sweeps, chosen)), list(compress(times, chosen)))

    older, newer = [run.is_older for run in runs], [not run.is_older for run in runs]
    headline = table(
        ["Mean error", "All sizes", "From 64 MB up"],
        [
            ["Older runs, fitted", *errors(older, fitted)],
            ["Older runs, each source left out", *errors(older, unseen)],
            ["Newer runs, fitted", *errors(newer, fitted)],
            ["Newer runs, each machine left out", *errors(newer, unseen)],
        ],
    )
    by_run = [
        [sweep.name, _network(sweep), len(sweep.sizes), *(", ".join(_errors([sweep], [t])) for t in times)]
        for sweep, *times in zip(sweeps, fitted, unseen, strict=True)
    ]
    by_source = []
    for name, source in {run.left_out_with: run.source for run in runs}.items():
        own, link = [run.left_out_with == name for run in runs], f"[{source}](https://github.com/{source})"
        by_source.append([link if name == source else f"{name}, from {link}", sum(own), *errors(own, unseen)])
    constants = [
        [scope, ", ".join(f"`{name}` {_constant(name, value)}" for name, value in row.items())]
        for scope, row in fitted_table().items()
    ]
    (DOCS / "images").mkdir(parents=True, exist_ok=True)
    plot(sweeps, fitted, DOCS / "images" / "validation-collectives.png")
    text = PAGE.format(
        points=sum(len(sweep.sizes) for sweep in sweeps),
        runs=len(sweeps),
        headline=headline,
        worst=table(["Run", "Size", "Measured", "Predicted", "Error"], _worst(sweeps, fitted)),
        by_run=table(["Run", "Network", "Sizes", "Fitted", "Left out"], by_run),
        by_source=table(["Source or machine", "Runs", "All sizes", "From 64 MB up"], by_source),
        count=sum(map(len, fitted_table().values())),
        constants=table(["For", "Constants"], constants),
        **_expert_traffic(),
    )
    (DOCS / "validation/collectives.md").write_text(text, encoding="utf-8")
    print(headline)
