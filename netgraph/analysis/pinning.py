"""Fitting a training step's compute to one measured step."""

from collections.abc import Mapping
from typing import Any

from netgraph.errors import InputError
from netgraph.scenario import ScenarioLike, load_scenario, run_scenario
from netgraph.scenario.running import as_list
from netgraph.units import Quantity, format_ns, to_seconds

_TOLERANCE = 1e-3  # of the step time
_SCALES = (0.2, 5.0)  # beyond these the scenario does not describe the run that was measured
_MOST_RUNS = 12


def pin(scenario: ScenarioLike, step_time: Quantity) -> dict[str, Any]:
    """The `stack` with which a scenario's training step takes as long as it was measured to.

    Only the time of compute is scaled, so the result carries over to other fabrics, layouts and models.

    Parameters
    ----------
    scenario : str, path or mapping
        It describes the measured run, and has one training step.
    step_time : float or str
        The measured iteration: seconds, or text with a unit.

    Returns
    -------
    dict
        The step's `stack`, with its `scale`.

    Examples
    --------
    >>> step = {"kind": "training", "model": "llama3-8b", "zero": 1, "batch": 128, "stack": "nemo"}
    >>> scenario = {"topology": {"kind": "dgx_h100", "nodes": 1}, "workload": [step]}
    >>> stack = ng.pin(scenario, "15 s")
    >>> round(ng.run(scenario, {"workload.0.stack": stack}).makespan, 1)
    15.0
    """
    loaded, wanted = load_scenario(scenario), to_seconds(step_time, "step_time") * 1e9
    steps = as_list(loaded.values.get("workload"))
    jobs = [index for index, step in enumerate(steps) if isinstance(step, Mapping) and step.get("kind") == "training"]
    if len(jobs) != 1:
        raise InputError(f"to be pinned, a scenario must have one training step, but this has {len(jobs)}")
    given = steps[jobs[0]].get("stack")
    stack = dict(given) if isinstance(given, Mapping) else {} if given is None else {"kind": given}

    def figures(scale: float) -> dict[str, Any]:
        changed = {"workload": steps, f"workload.{jobs[0]}.stack": stack | {"scale": scale}}
        summary = run_scenario(loaded.with_values(changed)).summary()
        return next(step for step in summary["steps"].values() if "step_time_ns" in step)

    scale, job = 1.0, figures(1.0)
    time, slope = job["step_time_ns"], job["compute_ns"] * (1 + job["bubble"])
    for _ in range(_MOST_RUNS):  # the secant method
        if abs(time - wanted) <= _TOLERANCE * wanted:
            return stack | {"scale": scale}
        following = min(max(round(scale + (wanted - time) / max(slope, 1), 4), _SCALES[0]), _SCALES[1])
        if following == scale:
            break
        later = figures(following)["step_time_ns"]
        scale, time, slope = following, later, (later - time) / (following - scale)
    raise InputError(
        f"no speed of compute gives a step of {format_ns(wanted)}: with {scale:g} times the compute it takes "
        f"{format_ns(time)}. Check the unit, and that the batch, layout and fabric are those of the measured run"
    )
