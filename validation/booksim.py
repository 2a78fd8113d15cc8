"""Set each sharing model against BookSim's latency-load curves, and write docs/validation/booksim.md."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netgraph.analysis.drawing.style import COLOURS, new_figure, styled
from netgraph.arrays import Array
from netgraph.errors import NetgraphError
from validation import tenstorrent
from validation.booksim_cases import Case, Figures, read_cases
from validation.page import DOCS, table
from validation.samples import SAMPLES

_SEEDS = 5
_OTHER_MODELS = "hop", "fair", "reserve"  # with one seed, as their errors dwarf its noise
_CONSTANTS = [{"allocator_efficiency": share, "gap": gap} for share, gap in product((0.8, 0.85, 0.9), (1, 2, 3))]
_CLEAR_LEAD = 1.05  # of one policy's saturation load over another's
_TRACES = SAMPLES / "tenstorrent" / "reads.parquet"
_TRACES_HEADING = "## A Tenstorrent chip"

PAGE = """\
# Validation against BookSim

This page compares each sharing model with [BookSim 2](https://github.com/booksim/booksim2), which simulates routers
flit by flit. The {cases} cases are meshes and tori of 16 to 64 nodes, with five policies, five patterns, 1 to 8 virtual
channels, and packets of 1 to 64 flits.

[booksim.json](../../validation/booksim.json) has BookSim's settings, and describes two corrections that were made to
BookSim. `python -m validation booksim` runs the cases through [`curve`](../guides/comparing.md#curve) and rewrites this
page.

{headline}

- Saturation is the load at which mean latency is three times that at zero load. `ideal` is not listed, because it never
  saturates.
- Latency is compared at 25, 50 and 75% of BookSim's saturation load. At those loads, another seed moves BookSim's own
  latency by up to 7%.
- The last column takes the pairs of policies that BookSim sets more than 5% apart, on the same fabric and pattern. It
  counts the pairs that the model puts in the opposite order.

**For a router's saturation load, use [`wormhole`](../reference/models.md#wormhole).** `fair` has no back-pressure, so
it saturates near the channel-load bound. `hop` stores and forwards, which multiplies a long packet's latency. `reserve`
is circuit switching.

![Mean latency against offered load in BookSim and under wormhole, for each fabric and pattern]\
(../images/validation-booksim.png)

## What was fitted

`wormhole` has two constants, which were chosen on these cases. The `allocator_efficiency` is 0.85. The `gap`,
which is the time to hand a channel to the next packet, is 2 flit times.

To test them, we left out each fabric and pattern in turn, and fitted efficiencies of 0.8 to 0.9 and gaps of 1 to 3 to
the rest. The left-out saturation loads are **{left_out:.1%} off on average and {left_out_worst:.0%} at worst**. That is
still optimistic, because the model's rules were also chosen with these cases in view. Those fits run one
seed, and need not pick the shipped constants, so expect no less error than the table above shows.

All the cases use BookSim's separable input-first router. A router with another allocator or with a speed-up needs its
own `allocator_efficiency`.

The model tends to saturate at too high a load, most of all with long packets and few channels. The reason is that it
gives one packet the whole wire, whereas BookSim interleaves the flits of several.

## Each case

In netgraph, a cycle is a nanosecond and a flit is a byte. Links take the four cycles of BookSim's pipeline, and each
node's terminals carry one flit a cycle. The warm-up and the measuring window are BookSim's.

The figures of `wormhole` are medians of {seeds} seeds, and the other models run one seed. `fair` runs a quarter of the
window, which raises its saturation load by a few percent.

A case's name ends with its virtual channels (`v`), flits per buffer (`b`) and flits per packet (`p`). `min_adapt` is
netgraph's `min_adaptive` with `select: random`.

{by_case}

"""

TRACES_SECTION = """\
{heading}

Tenstorrent's [tt-npe](https://github.com/tenstorrent/tt-npe) has {count} traces of reads on its Wormhole chip, with
their measured durations. (Wormhole is the product's name here, not the sharing model.) We send each read at the time
that the trace issued it. We use tt-npe's rates and latencies, which were probably tuned on such traces, so this tests
only the sharing rule. Nothing in netgraph was fitted to these traces.

The traces are not in the repository. Without them, the command leaves this section as it is.

{errors}
"""


class Scores(NamedTuple):
    """By case, under one model."""

    curves: list[Figures]
    saturation: Array
    latency_errors: Array  # by case and scored load


def predict(file: Path) -> dict[str, Figures | None]:
    predictions: dict[str, Figures | None] = {}
    for case in read_cases(file):
        try:
            saturation = case.curve(case.wormhole(), _SEEDS)["saturation"]
            predictions[case.name] = {"saturation": saturation, "latencies": case.latencies(case.wormhole(), _SEEDS)}
        except (NetgraphError, KeyError) as error:
            print(f"{case.name} cannot be run: {error}", file=sys.stderr)
            predictions[case.name] = None
    return predictions


def _scores(cases: Sequence[Case], model: str) -> Scores:
    curves, errors = [], []
    for case in cases:
        sharing, seeds = (model, 1) if model in _OTHER_MODELS else (case.wormhole(), _SEEDS)
        curves.append(case.curve(sharing, seeds))
        measured = {load: latency for load, _, latency in case.given["points"]}
        errors.append(np.divide(case.latencies(sharing, seeds), [measured[x] for x in case.given["scored_loads"]]) - 1)
        print(f"{model}: {case.name}", file=sys.stderr)
    return Scores(curves, np.array([curve["saturation"] for curve in curves]), np.array(errors))


def _groups(cases: Sequence[Case]) -> dict[str, list[int]]:
    """The cases that differ in their policy alone."""
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        groups[case.name.replace(f"_{case.given['routing']}_", "_")].append(index)
    return groups


def _wrong_rankings(cases: Sequence[Case], measured: Array, predicted: Array) -> str:
    pairs = [sorted(pair, key=measured.item) for group in _groups(cases).values() for pair in combinations(group, 2)]
    clear = [(low, high) for low, high in pairs if measured[high] > _CLEAR_LEAD * measured[low]]
    return f"{sum(predicted[high] <= predicted[low] for low, high in clear)} of {len(clear)}"


def _left_out_errors(cases: Sequence[Case], measured: Array) -> Array:
    """Each group's errors under the constants that suit the other groups best."""
    predicted = [
        [case.curve(case.wormhole(**constants), 1)["saturation"] for case in cases] for constants in _CONSTANTS
    ]
    errors, left_out = np.abs(predicted / measured - 1), np.empty(len(cases))
    for group in _groups(cases).values():
        left_out[group] = errors[np.delete(errors, group, axis=1).mean(axis=1).argmin(), group]
    return left_out


def _plot(cases: Sequence[Case], curves: Sequence[Figures], path: Path) -> None:
    groups, policies = _groups(cases), list(dict.fromkeys(case.given["routing"] for case in cases))
    with styled():
        figure = new_figure(6.4, 10)
        panels = list(figure.subplots(-(-len(groups) // 4), 4).flat)
        for axes, (name, group) in zip(panels, groups.items(), strict=False):
            for index in group:
                colour = COLOURS[policies.index(cases[index].given["routing"])]
                loads, _, latencies = zip(*cases[index].given["points"], strict=True)
                axes.plot(loads, latencies, "o", color=colour)
                points = [(point["load"], point["mean_flow_ns"]) for point in curves[index]["points"]]
                axes.plot(*zip((0, curves[index]["zero_load_ns"]), *points, strict=True), color=colour)
            right = 1.25 * max(cases[index].given["saturation"] for index in group)
            top = 1.2 * max(cases[index].given["saturation_latency"] for index in group)
            axes.set(title=name, xlim=(0, right), ylim=(0, top))
        legend, *unused = panels[len(groups) :]
        for policy, colour in zip(policies, COLOURS, strict=False):
            legend.plot([], [], "o-", color=colour, label=policy)
        legend.legend(title="dots: BookSim\nlines: wormhole", loc="center", ncols=2)
        for axes in (legend, *unused):
            axes.set_axis_off()
        figure.supxlabel("offered load (flits per node and cycle)")
        figure.supylabel("mean latency (cycles)")
        figure.savefig(path, dpi=100, metadata={"Software": None})


def _traces_section(page: Path) -> str:
    """Without the traces, the section stays as it is."""
    if not _TRACES.exists():
        return "".join(page.read_text(encoding="utf-8").partition(_TRACES_HEADING)[1:])
    models: dict[str, str | Figures] = {f"`{name}`": name for name in ("wormhole", *_OTHER_MODELS, "ideal")}
    errors = {name: np.abs(tenstorrent.errors(_TRACES, model)) for name, model in models.items()}
    rows = [[name, f"{error.mean():.1%}", f"{error.max():.0%}"] for name, error in errors.items()]
    return TRACES_SECTION.format(
        heading=_TRACES_HEADING,
        count=len(errors["`fair`"]),
        errors=table(["Model, with its defaults", "Mean error", "Worst"], rows),
    )


def main() -> None:
    cases, page = read_cases(), DOCS / "validation/booksim.md"
    measured = np.array([case.given["saturation"] for case in cases])
    scores = {model: _scores(cases, model) for model in ("wormhole", *_OTHER_MODELS)}
    errors = {model: score.saturation / measured - 1 for model, score in scores.items()}
    headline = table(
        ["Model", "Saturation: mean error", "worst", "Latency: mean error", "Pairs ranked the other way"],
        [
            [
                f"`{model}`",
                f"{np.abs(errors[model]).mean():.1%}",
                f"{np.abs(errors[model]).max():.0%}",
                f"{np.abs(score.latency_errors).mean():,.1%}",
                _wrong_rankings(cases, measured, score.saturation),
            ]
            for model, score in scores.items()
        ],
    )
    print(headline)
    by_case = [
        [f"`{case.name}`", f"{measured[index]:.3f}", *(f"{error[index]:+.0%}" for error in errors.values())]
        for index, case in enumerate(cases)
    ]
    _plot(cases, scores["wormhole"].curves, DOCS / "images" / "validation-booksim.png")
    left_out = _left_out_errors(cases, measured)
    text = PAGE.format(
        cases=len(cases),
        headline=headline,
        left_out=left_out.mean(),
        left_out_worst=left_out.max(),
        seeds=_SEEDS,
        by_case=table(["Case", "BookSim's saturation", *(f"`{model}`" for model in scores)], by_case),
    )
    page.write_text(text + _traces_section(page), encoding="utf-8")
