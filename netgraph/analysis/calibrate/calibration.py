"""A profile of the user's own cluster, from the output of nccl-tests."""

import json
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netgraph.analysis.calibrate.fitting import Sweep, Unknown, fit, mean_errors
from netgraph.errors import InputError, check_count, context, listed
from netgraph.files import PathLike, read_bytes, replacing, resolve
from netgraph.formats.nccl_tests import COLLECTIVES, LoggedRun, read_nccl_tests
from netgraph.hardware.gpus import GPUS, TRANSPORTS, check_name, check_nvls
from netgraph.hardware.profiles import FORMAT, VERSION, Constants, Table, fitted_table
from netgraph.text import aligned, with_notes
from netgraph.units import Quantity, format_ns, format_rate, to_rate
from netgraph.version import __version__

# What differs from site to site, and how firmly each is held to its published value. NVLink differs least.
_SITE_CONSTANTS = {
    "launch": 0.2,
    "nvlink_efficiency": 1.5,
    "nvls_efficiency": 1.5,
    "channel_bandwidth": 1.0,
    "ring_fill": 0.3,
    "switch_fill": 0.3,
}
_NETWORK_CONSTANTS = {
    "network_hop": 0.1,
    "network_efficiency": 0.3,
    "network_fill": 0.2,
    "proxy_hop": 0.3,
    "ring_stall": 0.3,
    "tree_stall": 0.3,
}
_POOR_FIT = 0.15
_FAILED_FIT = 0.4
_POOR_EFFICIENCY = 0.7  # of the published one


@dataclass
class Calibration:
    """Errors are mean absolute errors in time, as fractions of the measured time."""

    machine: dict[str, Any]
    constants: dict[str, float]
    defaults: dict[str, float]
    error_before: float
    error_after: float
    runs: list[dict[str, Any]]
    notes: list[str]
    published: Table  # all the package's constants, so that a later refit of those changes no prediction

    def summary(self) -> dict[str, Any]:
        """The profile, as plain data."""
        return {"format": FORMAT, "version": VERSION, "netgraph": __version__} | vars(self)

    def write(self, file: PathLike) -> None:
        """Save the profile. It replaces an earlier profile, and no other file."""
        target = resolve(file)
        head = read_bytes(target, 200, head=True) if target.is_file() else b""
        if head and FORMAT.encode() not in head:
            raise InputError(f"{target} exists and is not a profile; choose another name")
        with replacing(target) as draft:
            draft.write_text(json.dumps(self.summary(), indent=2) + "\n")

    def __str__(self) -> str:
        runs = [["run", "GPUs", "sizes", "error before", "after"]]
        for run in self.runs:
            name, shape = f"{run['collective']} ({run['log']})", f"{run['nodes']} x {run['gpus_per_node']}"
            runs.append([name, shape, str(run["sizes"]), f"{run['error_before']:.1%}", f"{run['error_after']:.1%}"])
        sizes = str(sum(run["sizes"] for run in self.runs))
        runs.append(["all", "", sizes, f"{self.error_before:.1%}", f"{self.error_after:.1%}"])
        constants = [["constant", "before", "after"]]
        constants += [[key, _text(key, self.defaults[key]), _text(key, value)] for key, value in self.constants.items()]
        machine = ", ".join(f"{key} {_text(key, value)}" for key, value in self.machine.items())
        return with_notes([machine, aligned(runs), aligned(constants)], self.notes)


def _text(name: str, value: Any) -> str:
    if name.endswith("bandwidth"):
        return format_rate(value)
    if name.endswith(("launch", "hop")):
        return format_ns(value * 1e9)
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def calibrate(
    logs: PathLike | Sequence[PathLike],
    *,
    gpu: str | None = None,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    nics_per_node: int | None = None,
    nic_bandwidth: Quantity | None = None,
    transport: str | None = None,
    nvls: bool | str | None = None,
    collective: str | None = None,
) -> Calibration:
    """Fit the `nccl` algorithm to the output of nccl-tests on one cluster.

    A log says nothing of the network, so describe it as you would to `gpu_like`.

    Parameters
    ----------
    logs : str, path or sequence of them
        Output of nccl-tests, in an old or a new layout, all from one kind of GPU. A file may hold several runs, a
        launcher's prefixes and NCCL's debug lines. The out-of-place times are used. Rows with `#wrong` above 0 get a
        note.
    gpu : str, optional
        Such as `H100`. Like the next three, it is needed only where a log does not say.
    nodes, gpus_per_node : int, optional
        The servers of the run, and the GPUs that it used on each. A server is one NVLink domain. Hosts of GB200s or
        GB300s are taken to form racks of up to 72 GPUs if that explains their times better, with a note. Give these two
        parameters to overrule that.
    collective : str, optional
        Such as `all_reduce`.
    nics_per_node : int, optional
        By default one for each GPU.
    nic_bandwidth : float or str, optional
        Of one NIC: bytes per second, or text with a unit. By default that of the GPU's usual NIC.
    transport : str, optional
        `infiniband` (the default), `roce`, `efa`, `tcpxo` or `slingshot`.
    nvls : bool or "auto", optional
        Whether the NVSwitches reduce.

    Returns
    -------
    Calibration
        `constants` are the fitted values, and `error_before` and `error_after` the mean absolute error in time on
        these logs, as a fraction. `write(file)` saves a profile for `gpu_like`, and `summary()` gives it as a dict.

    Raises
    ------
    NetgraphError
        If the fit is still over 40% off, over all sizes or from 64 MB up. The logs cannot then be from the machine
        described.

    Notes
    -----
    Up to twelve constants are fitted. Each stays near its published value where the logs say little about it, and logs
    of one server leave the network's constants unchanged.

    A profile is a JSON file with a record of the fit and these keys:

    - `format` and `version`: `netgraph-profile` and 1.
    - `machine`: the GPU and NICs. A topology with another GPU is an error, and one with other NICs gets a note.
    - `constants`: the fitted values. You may add any other constant, in seconds or bytes per second.
    - `published`: netgraph's own constants at the time of the fit, so that a later release does not change the
      profile's predictions. A profile without it uses those of netgraph 1.0, which has no PAT.

    Examples
    --------
    The rows of a log give bytes, elements, type, reduction, root, microseconds, algbw, busbw and wrong values.

    >>> from pathlib import Path
    >>> _ = Path("all_reduce.log").write_text('''
    ... #       size      count   type  redop  root    time   algbw   busbw #wrong
    ...      1000000     250000  float    sum    -1    50.0   20.00   35.00      0
    ...    100000000   25000000  float    sum    -1  1000.0  100.00  175.00      0
    ...   1000000000  250000000  float    sum    -1  8000.0  125.00  218.75      0
    ... ''')
    >>> fit = ng.calibrate("all_reduce.log", gpu="A100", nodes=1, gpus_per_node=8, collective="all_reduce")
    >>> fit.error_after < fit.error_before
    True
    >>> fit.write("profile.json")
    >>> graph = ng.topologies.gpu_like(nodes=1, profile="profile.json")
    """
    if collective is not None:
        collective = check_name("collective", COLLECTIVES.get(collective, collective), COLLECTIVES.values())
    options: dict[str, Any] = {
        "collective": collective,
        "gpu": None if gpu is None else check_name("gpu", gpu, GPUS),
        "nodes": None if nodes is None else check_count("nodes", nodes),
        "gpus_per_node": None if gpus_per_node is None else check_count("gpus_per_node", gpus_per_node),
    }
    paths = logs if isinstance(logs, Sequence) and not isinstance(logs, str) else [logs]
    runs = [run for path in paths for run in read_nccl_tests(path, **options)]
    gpus = sorted({run.gpu for run in runs})
    if len(gpus) != 1:
        raise InputError(f"a profile needs logs of one kind of GPU, but these have {listed(gpus) or 'none'}")
    machine: dict[str, Any] = {"gpu": gpus[0]}
    if transport is not None:
        machine["transport"] = check_name("transport", transport, TRANSPORTS)
    if nics_per_node is not None:
        machine["nics_per_node"] = check_count("nics_per_node", nics_per_node)
    if nic_bandwidth is not None:
        machine["nic_bandwidth"] = to_rate(nic_bandwidth, "nic_bandwidth")
    if nvls is not None:
        machine["nvls"] = check_nvls(nvls)
    notes = [
        f"{Path(run.where).name} reports wrong results (#wrong) for {run.wrong_rows} of its {len(run.sizes)} sizes. "
        "The cluster is faulty, and its times may mislead; mend it and measure again."
        for run in runs
        if run.wrong_rows
    ]
    if not (nodes and gpus_per_node):
        runs = _join_racks(runs, machine, notes)
    if networked := any(run.nodes > 1 for run in runs):
        machine.setdefault("transport", "infiniband")
        machine.setdefault("nic_bandwidth", GPUS[gpus[0]].nic_bandwidth)
    sweeps = []
    for run in runs:
        shape = {"nodes": run.nodes, "gpus_per_node": run.gpus_per_node}
        sweeps.append(Sweep(Path(run.where).name, run.collective, machine | shape, run.sizes, run.times))
        with context(run.where):
            defaults = sweeps[-1].placement.machine.constants
            sweeps[-1].predicted(defaults)

    constants = _fitted(sweeps, defaults, _SITE_CONSTANTS | (_NETWORK_CONSTANTS if networked else {}))
    fitted = defaults._replace(**constants)

    def errors_of(some: list[Sweep]) -> dict[str, float]:
        before, after = (mean_errors(some, [sweep.predicted(c) for sweep in some])[0] for c in (defaults, fitted))
        return {"error_before": before, "error_after": after}

    _require_fit(sweeps, fitted)
    rows, errors = [], errors_of(sweeps)
    for sweep, run in zip(sweeps, runs, strict=True):
        row = {"log": sweep.name, "collective": run.collective, "nodes": run.nodes, "gpus_per_node": run.gpus_per_node}
        rows.append(row | {"sizes": len(run.sizes)} | errors_of([sweep]))
    if networked and (transport is None or nic_bandwidth is None or nics_per_node is None):
        nics = f"{machine['nics_per_node']} NICs a server" if nics_per_node else "one NIC a GPU"
        notes.append(
            f"Logs do not describe the network. The fit assumes {nics}, at {machine['nic_bandwidth'] * 8 / 1e9:g} "
            f"Gb/s over {machine['transport']}; "
            "if that is wrong, give `nics_per_node`, `nic_bandwidth` and `transport`."
        )
    worst = min(value / getattr(defaults, name) for name, value in constants.items() if name.endswith("efficiency"))
    if errors["error_after"] > _POOR_FIT or worst < _POOR_EFFICIENCY:
        notes.append("The cluster is far from others of its kind. Check the NICs, `transport` and `nvls` you gave.")
    before, published = {name: getattr(defaults, name) for name in constants}, deepcopy(fitted_table())
    return Calibration(machine, constants, before, runs=rows, notes=notes, published=published, **errors)


def _join_racks(runs: list[LoggedRun], machine: dict[str, Any], notes: list[str]) -> list[LoggedRun]:
    """A log lists hosts, and not which share an NVLink domain. Racks are assumed where they explain its time better."""
    joined, nics = [], machine.get("nics_per_node")
    for run in runs:
        most = GPUS[run.gpu].rack_gpus // run.gpus_per_node
        hosts = max((count for count in range(2, most + 1) if run.nodes % count == 0), default=1)
        racks = run._replace(nodes=run.nodes // hosts, gpus_per_node=run.gpus_per_node * hosts)
        if hosts == 1 or _misfit(run, machine) <= _misfit(racks, machine | {"nics_per_node": None}):
            joined.append(run)
            continue
        joined.append(racks)
        notes.append(
            f"The {run.nodes} hosts of {Path(run.where).name} are as fast as {racks.nodes} x {racks.gpus_per_node} "
            "GPUs in NVLink domains, and are taken to be that; if they are not, give `nodes` and `gpus_per_node`."
        )
        if nics and nics < racks.gpus_per_node and racks.nodes > 1:  # they were a host's
            machine["nics_per_node"] = nics * hosts
    return joined


def _misfit(run: LoggedRun, machine: dict[str, Any]) -> float:
    """How far the published constants are from a run's largest size."""
    shape = {"nodes": run.nodes, "gpus_per_node": run.gpus_per_node}
    sweep = Sweep(run.where, run.collective, machine | shape, run.sizes, run.times)
    with context(run.where):
        return abs(math.log((sweep.predicted(sweep.placement.machine.constants) / run.times)[run.sizes.argmax()]))


def _require_fit(sweeps: list[Sweep], fitted: Constants) -> None:
    overall, large = mean_errors(sweeps, [sweep.predicted(fitted) for sweep in sweeps])
    if (error := max(overall, large or 0)) > _FAILED_FIT:
        shapes = dict.fromkeys(f"{sweep.machine['nodes']} x {sweep.machine['gpus_per_node']}" for sweep in sweeps)
        sizes = " from 64 MB up" if error > overall else ""
        raise InputError(
            f"the best fit is {error:.0%} off{sizes}, so these logs are not from "
            f"the machine described ({listed(shapes)} GPUs). Check `nic_bandwidth`, `nics_per_node` and `nvls`; if "
            "NVLink joins several hosts, give `nodes` and `gpus_per_node` for those domains"
        )


def _fitted(sweeps: list[Sweep], defaults: Constants, pulls: dict[str, float]) -> dict[str, float]:
    """A time reveals only its bottleneck, so the search is run once with each kind of link assumed to be that."""
    if not sweeps[0].placement.machine.nvls:
        pulls = {name: pull for name, pull in pulls.items() if name != "nvls_efficiency"}
    if all(sweep.machine["nodes"] <= 2 for sweep in sweeps):
        pulls = {name: pull for name, pull in pulls.items() if name != "tree_stall"}
    if all(sweep.machine["nodes"] > 1 for sweep in sweeps):  # such runs say little about NVLink alone
        pulls = pulls | {name: 8 for name in pulls if name.startswith("nvl")}
    ratios = [(sweep.predicted(defaults) / sweep.times)[sweep.sizes.argmax()] for sweep in sweeps]
    smallest = [(sweep.times / sweep.predicted(defaults))[sweep.sizes.argmin()] for sweep in sweeps]

    def constants(sweep: Sweep, values: list[float]) -> Constants:
        return defaults._replace(**dict(zip(pulls, values, strict=True)))

    fits, priors = [], {name: getattr(defaults, name) for name in pulls}
    for bottleneck in ((), ("network_efficiency",), ("nvlink_efficiency", "nvls_efficiency")):
        # Well below what the times suggest: a link that is not the bottleneck gives the search no slope.
        scale = dict.fromkeys(bottleneck, min(ratios) / 2) | ({"network_hop": max(smallest)} if bottleneck else {})
        unknowns = [Unknown(name, prior, pulls[name], prior * scale.get(name, 1)) for name, prior in priors.items()]
        fits.append(fit(sweeps, unknowns, constants))
    return dict(zip(pulls, min(fits, key=lambda found: found[1])[0], strict=True))
