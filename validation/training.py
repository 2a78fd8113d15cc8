"""Training steps against published runs: docs/validation/training.md, its figure, and the constants of the stacks."""

import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import netgraph as ng
from netgraph.arrays import Array
from netgraph.errors import LimitError
from netgraph.workloads.training.stacks import FITTED, STACKS, Table, constants_for, fitted
from validation.page import DOCS, MEASUREMENTS, table
from validation.training_fit import PRIORS, RUNS_PER_SOURCE, Estimator, fit, simulate
from validation.training_rows import Row, read_rows, run_of, stack_of

HERE = Path(__file__).parent
MARK = "<!-- generated -->"  # stands before and after the tables
# What goes with a run when it is left out of the fit. Without its stack's runs, a run gets the `typical` constants.
_LEFT_OUT = ("model", "source", "stack")


def predict(file: Path) -> dict[str, float | None]:
    """Seconds for each row, by its `id`."""
    predictions: dict[str, float | None] = {}
    for row in read_rows(file):
        try:
            predictions[row["id"]] = _seconds(row)
        except ng.NetgraphError as error:
            print(f"{row['id']}: {error}", file=sys.stderr)
            predictions[row["id"]] = None
    return predictions


def _seconds(row: Row) -> float:
    run = run_of(row)
    try:
        return ng.simulate(run.workload()).makespan
    except LimitError as error:
        print(f"{row['id']} is simulated with fewer replicas: {error}", file=sys.stderr)
    smaller = run.with_few_replicas()
    stack = constants_for(run.topology["gpu"], run.step["stack"]["kind"])
    scale = float(stack.slowdown(run.ranks) / stack.slowdown(smaller.ranks))
    return ng.simulate(smaller.workload(stack=run.step["stack"] | {"scale": scale})).makespan


def _own_rows(file: Path) -> list[Row]:
    return [row | {"stack": stack_of(row)} for row in read_rows(file)]


def scored_rows() -> list[Row]:
    return _own_rows(MEASUREMENTS / "measured.csv") + _own_rows(HERE / "training_a100.csv")


def all_rows() -> list[Row]:
    """The scored runs, then near neighbours of them, which are only fitted."""
    return scored_rows() + _own_rows(MEASUREMENTS / "more.csv")


def _measured(rows: Sequence[Row]) -> Array:
    return np.array([float(row["step_seconds"]) for row in rows])


def _has_experts(rows: Sequence[Row]) -> Array:
    return np.array([row["experts"] != "1" for row in rows])


def _is_older(rows: Sequence[Row]) -> Array:
    return np.array([row["stack"] == "megatron-2021" for row in rows])


def fit_without(estimator: Estimator, rows: Sequence[Row], column: str = "id", value: str = "") -> Table:
    kept = [row[column] != value for row in rows]
    counts = Counter(row["source"] for row, keep in zip(rows, kept, strict=True) if keep)
    weights = np.array([RUNS_PER_SOURCE / max(counts[row["source"]], RUNS_PER_SOURCE) for row in rows]) * kept
    return fit(estimator, _measured(rows), weights, fitted()["constants"])


def left_out_times(estimator: Estimator, rows: Sequence[Row], column: str) -> Array:
    """Each scored run's seconds, with constants that were fitted to no run that has its value in `column`."""
    values = [row[column] for row in scored_rows()]
    times = {value: estimator.seconds(fit_without(estimator, rows, column, value)) for value in set(values)}
    return np.array([times[value][index] for index, value in enumerate(values)])


def refit() -> None:
    """One round of the fit, from the shipped constants. Repeat it until they stand still."""
    rows = all_rows()
    best = fit_without(Estimator([simulate(run_of(row), whole=False) for row in rows]), rows)
    _ship(constants={group: {key: float(f"{own[key]:.3g}") for key in own} for group, own in best.items()})


def _ship(**entries: Table) -> None:
    FITTED.write_text(json.dumps(fitted() | entries, indent=2) + "\n", "utf-8")
    fitted.cache_clear()


def main() -> None:
    """Simulate each scored run at its real size, and rewrite the page and the errors that summaries quote."""
    rows, scored = all_rows(), len(scored_rows())
    write_page(Estimator([simulate(run_of(row), whole=index < scored) for index, row in enumerate(rows)]), rows)


def write_page(estimator: Estimator, rows: Sequence[Row]) -> None:
    left_out = [left_out_times(estimator, rows, column) for column in _LEFT_OUT]
    rows = scored_rows()
    errors = np.array([[sample.seconds for sample in estimator.samples[: len(rows)]], *left_out]) / _measured(rows) - 1
    page, tables = DOCS / "validation/training.md", _tables(rows, errors)
    before, _, after = page.read_text("utf-8").split(MARK)
    page.write_text(f"{before}{MARK}\n{tables}\n\n{MARK}{after}", "utf-8")
    _draw(rows, errors, DOCS / "images" / "validation-training.png")
    _, by_model, _, by_stack = errors
    _ship(errors={"named": _mean_errors(rows, by_model), "typical": _mean_errors(rows, by_stack)})
    print(tables)


def _mean_errors(rows: Sequence[Row], errors: Array) -> dict[str, float]:
    experts = _has_experts(rows)
    kinds = {"dense": ~experts & ~_is_older(rows), "experts": experts}
    return {kind: round(float(np.abs(errors[chosen]).mean()), 2) for kind, chosen in kinds.items()}


def _tables(rows: Sequence[Row], errors: Array) -> str:
    def line(name: str, chosen: Array) -> list[object]:
        own = np.abs(errors[:, chosen])
        return [name, chosen.sum(), *(f"{each.mean():.1%} ({each.max():.0%})" for each in own)]

    experts, sources = _has_experts(rows), np.array([row["source"] for row in rows])
    older = _is_older(rows)
    kinds = {"Dense, since 2023": ~experts & ~older, "With experts": experts}
    kinds |= {"Both together": ~older, "A100s of 2021 and 2022": older}
    names = {row["source"]: f"`{row['source']}`: {re.split('[@:]', row['url'])[0]}" for row in rows}
    columns = ["Count", "Fitted", *(f"Its {column} left out" for column in _LEFT_OUT)]
    count = sum(map(len, PRIORS.values()))
    return "\n\n".join(
        [
            table(["Runs", *columns], [line(*kind) for kind in kinds.items()]),
            table(["Source", *columns], [line(name, sources == source) for source, name in names.items()]),
            "![Each run's error against its number of GPUs](../images/validation-training.png)",
            "## The constants",
            f"The fit has {count} numbers. They give these constants:",
            _constants(),
        ]
    )


def _constants() -> str:
    cases = [(gpu, "typical") for gpu in ("A100", "B200", "H100")] + [("H100", name) for name in STACKS[1:]]
    shares = ("efficiency", "fp8_efficiency", "attention_efficiency", "hbm_efficiency")
    lines = []
    for gpu, name in cases:
        gpu = "A100" if name in ("megatron-2021", "aa-scaling") else gpu
        own = constants_for(gpu, name)
        cells = ["" if (gpu, key) == ("A100", "fp8_efficiency") else f"{getattr(own, key):.2f}" for key in shares]
        lines.append([f"`{name}` on {gpu}", *cells, f"{own.launch * 1e6:.0f} us"])
    typical = fitted()["constants"]["typical"]
    shared = ", ".join(f"`{key}` {value:g}" for key, value in typical.items() if key not in (*shares, "launch"))
    return table(["Stack", *(f"`{key}`" for key in (*shares, "launch"))], lines) + f"\n\nAll share {shared}."


def _draw(rows: Sequence[Row], errors: Array, file: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(11, 4), layout="constrained")
    experts, gpus = _has_experts(rows), np.array([int(row["gpus"]) for row in rows])
    for axes, column, own in zip(figure.subplots(1, len(_LEFT_OUT), sharey=True), _LEFT_OUT, errors[1:], strict=True):
        axes.axhspan(-0.1, 0.1, color="0.93", zorder=0)
        axes.axhline(0, color="0.7", linewidth=1, zorder=0)
        axes.scatter(gpus[~experts], own[~experts], s=22, color="#4a6fa5", alpha=0.7, label="dense")
        axes.scatter(gpus[experts], own[experts], s=30, color="#d9531e", marker="^", label="with experts")
        axes.set(xscale="log", xlabel="GPUs", title=f"Its {column} left out of the fit")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.axes[0].set_ylabel("Error in step time (band: 10%)")
    figure.axes[0].legend(frameon=False)
    figure.savefig(file, dpi=130, metadata={"Software": None})
