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
# Validation

How far netgraph agrees with real machines. `python -m validation`, run from a checkout, rewrites this page and
[the one on training runs](training.md). With `--refit` it first fits the package's constants again.
`python -m validation predict nccl FILE` predicts runs that are laid out like `validation/nccl_tests.csv`.
Rewriting this page needs DeepEP's timings, which are not in the repository, in `../shared/data/training/deepep.csv`.

## Collectives

The data is {points} timings from {runs} published nccl-tests runs, kept with their addresses in `validation/`:
older ones on the A100 and H100, and newer ones on the H200, B200, GB200 and GH200, with up to 1,440 GPUs. Each is
simulated with [`algorithm: nccl`](../guides/hardware.md) under `fair`, on a `gpu_like` with the run's GPUs and NICs and
one switch. An error is |predicted − measured| / measured, in time. No point is dropped.

{headline}

A source is the repository that published the logs. What is left out is predicted by constants fitted afresh without it.
That is still too hopeful, because **the model's form and the fit's priors were chosen with these runs in view**. For
the newer runs that means `extra_hop`, `local_peer_overhead`, `nvls_peer_overhead`, `tree_stall` and where it applies,
and the fit's two stages. All were fixed before any left-out error was worked out, but after the errors in the fit were
seen.

Only the model without them has been tried blind. With RoCE's constants for Slingshot, it missed the newer runs by 30%
over all sizes and 18% from 64 MB up, and further published runs by 26% and 3.6%. At those sites **messages under 1 MB
on one server took up to six times longer than predicted**.
[`netgraph calibrate`](../guides/hardware.md#calibrating-to-your-cluster) removes much of the difference between sites.

![Predicted against measured time, and the error by size](../images/validation-collectives.png)

### Left out of the fit

{by_source}

### Worst cases

{worst}

Many are spikes in a single run, above all on the GH200s. Four are faults of the model. It is too quick on 20 racks of
GB200s, on 256 servers of GH200s below 4 GiB, and on TCPXO from 8 to 64 MiB. And it misses the step up in bandwidth that
the A100 cluster on RoCE takes at 1 GiB.

### By run

Each cell gives the error over all sizes, then from 64 MB up.

{by_run}

## Expert traffic

[`algorithm: deepep`](../guides/hardware.md#expert-traffic-the-deepep-algorithm) against the {deepep_cases} figures in
[DeepEP](https://github.com/deepseek-ai/DeepEP)'s `docs/legacy.md`: H800s with 400 Gb/s each, hidden size 7,168, 8 of
256 experts, at most 4 servers a token, and 8-bit dispatch. The normal kernels' times are derived from the stated
bandwidths and the bytes of a redrawn routing.

The mean error is **{deepep_fitted:.1%}**, and {deepep_unseen:.1%} with each number of GPUs left out of the fit of its
two constants. Those two were chosen with this table in view, and it is all from one cluster. Each cell gives the
measured time and the error when left out.

{deepep}

## What has not been validated

- Anything but all-reduce on more than 10 servers, and PAT, whose cost is NCCL's own estimate.
- The NICs of two clusters, whose sources state none. The 10 servers of H100s are taken to have 400 Gb/s InfiniBand for
  each GPU, since one GPU a server reaches 48.9 GB/s, and so are the GB200s.
- `nccl` on the H800, H20, B300 and GB300, which take their generation's constants; `deepep` on any GPU but the H800.
- Wafers and TPUs.
- Messages under 8 MiB between servers for anything but all-reduce; `send_recv` between servers; broadcast, reduce,
  gather, scatter and barrier; uneven all-to-all; H100s with `nvls: false`; `planes`.
- Contention: every run had its machines to itself, as far as its source says. The effect of oversubscription, slow
  links and other jobs follows from max-min sharing, with no congestion control or packet loss.
- Which algorithm NCCL really picked, since the logs do not say.

## The constants

{count} numbers, none of them for one run or site, though Slingshot's and TCPXO's each rest on one kind of machine.
[Hardware](../guides/hardware.md#the-constants) says what they mean. The fit minimises the absolute relative error, with
sizes from 64 MB up counted 2.25 times, and holds each constant loosely to a prior. It uses a closed form that the tests
hold equal to the simulation. Blackwell's and Slingshot's constants and the four named above are fitted to all runs,
after the rest have been fitted to the older ones: a single fit made those slightly worse.

{constants}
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
