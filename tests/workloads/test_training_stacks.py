"""What a software stack makes of a GPU's rates, pinning it, and its fit to published runs."""

import functools
import json
import math
import re

import numpy as np
import pytest

import netgraph as ng
from netgraph.cli import main
from netgraph.workloads.training.stacks import STACKS, constants_for, fitted
from tests.support import ROOT, sample
from tests.workloads.test_training import ARITHMETIC, MODEL, H, L, S, V, free_network, job, layer_flops, run
from validation import training as validation
from validation.training_fit import PRIORS, Estimator, fit, simulate
from validation.training_rows import run_of, stack_of

FLASH = {"flash_attention": True}
# The inputs of a run that never took place, in the columns of the published tables.
MADE_UP = {"id": "a", "source": "made up", "framework": "Composer", "date": "2024-01", "step_seconds": ""}
MADE_UP |= {"gpu": "H100", "gpus": "8", "layers": "4", "hidden": "2048", "heads": "16", "vocab": "32000"}
MADE_UP |= {"sequence": "2048", "zero": "3", "microbatch": "1", "batch": "8"}


@functools.cache
def published_rows():
    sample("training/measured.csv")
    return {row["id"]: row for row in validation.all_rows()}


def test_each_constant_does_what_it_says():
    def seconds(ranks=1, **stack):
        return run(free_network(ranks), FLASH, batch=ranks, stack=stack, **ARITHMETIC).makespan

    plain, attention = seconds(), 3 * L * 4 * S * S * H / 1e12
    assert seconds(attention_efficiency=0.25) - plain == pytest.approx(attention)  # half the scores, at a quarter
    assert seconds(scale=1.5) == pytest.approx(1.5 * plain)
    assert seconds(8, spread=0.1) == pytest.approx(plain * (1 + 0.1 * math.sqrt(2 * math.log(8))))
    # Each of a matrix's three products gains 2 x 10 x its result: of the output, the input and the weights.
    matrices = [(H, 3 * H), (H, H), (H, 4 * H), (4 * H, H)] * L + [(H, V)]
    assert seconds(ramp=10) - plain == pytest.approx(sum(20 * (S * (a + b) + a * b) for a, b in matrices) / 1e12)
    # A layer has 11 kernels going forward and 15 going back, and the two ends 4 and 5.
    forward = plain / 3
    expected = math.hypot(forward, (11 * L + 4) * 1e-3) + math.hypot(2 * forward, (15 * L + 5) * 1e-3)
    assert seconds(launch="1 ms") == pytest.approx(expected)


def test_fp8_doubles_the_layers_products_alone_and_needs_a_gpu_that_has_it():
    result = run(free_network(1), batch=1, precision="fp8", **ARITHMETIC)
    assert result.makespan == pytest.approx(3 * (L * (layer_flops() - 12 * S * H * H) + 2 * S * H * V) / 1e12)
    assert "fp8 is taken to run at twice" in str(result)
    with pytest.raises(ng.NetgraphError, match="the A100 has no FP8, only 312 TFLOP/s in 16 bits"):
        run(ng.topologies.dgx_a100(1), precision="FP8")


def test_an_explicit_efficiency_is_the_share_of_the_peak_even_if_it_equals_the_default():
    graph, rest = ng.topologies.gpu_like(1, 1, gpu="H100"), {"hbm_bandwidth": 1e30, "batch": 1}
    full, usual = (run(graph, FLASH, efficiency=share, **rest) for share in (1, 0.77))
    assert usual.makespan == pytest.approx(full.makespan / 0.77)
    assert (job(usual)["stack"], job(usual)["expected_error"]) == (None, None)


def test_the_summary_gives_the_error_to_expect():
    errors, graph = fitted()["errors"], ng.topologies.gpu_like(1, 1, gpu="H100")
    assert job(run(graph))["expected_error"] == errors["typical"]["dense"]
    named = run(graph, {"experts": 4}, stack="NeMo")
    assert f"expect an error of about {errors['named']['experts']:.0%} (stack: nemo)" in str(named)
    assert "no published run backs" in str(run(ng.topologies.gpu_like(1, 1, gpu="H20")))


def test_pinning_finds_a_planted_scale(tmp_path, capsys):
    step = {"kind": "training", "model": MODEL, "pp": 2, "zero": 3, "overlap": True, "stack": "megatron"}
    scenario = {"topology": {"kind": "gpu_like", "gpu": "A100", "nodes": 4, "gpus_per_node": 1}, "workload": [step]}
    measured = ng.run(scenario, {"workload.0.stack": {"kind": "megatron", "scale": 1.7}}).makespan
    (tmp_path / "job.json").write_text(json.dumps(scenario))
    with pytest.raises(SystemExit) as stop:
        main(["pin", str(tmp_path / "job.json"), f"{measured * 1e3} ms", "--json"])
    assert not stop.value.code
    assert json.loads(capsys.readouterr().out)["stack"] == {"kind": "megatron", "scale": pytest.approx(1.7, rel=0.01)}
    with pytest.raises(ng.NetgraphError, match="no speed of compute gives a step of 1 ms"):
        ng.pin(scenario, "1 ms")
    with pytest.raises(ng.NetgraphError, match="one training step, but this has 2"):
        ng.pin(scenario | {"workload": [step, step]}, 1)


def test_the_shipped_constants_are_those_of_the_fit():
    assert {group: set(own) for group, own in fitted()["constants"].items()} == {g: set(p) for g, p in PRIORS.items()}


def test_every_stack_has_published_runs():
    assert {run_of(row).step["stack"]["kind"] for row in published_rows().values()} == set(STACKS[1:])


def test_the_framework_and_its_year_choose_the_stack():
    frameworks = ["in-house", "Megatron-Bridge", "Megatron-Core", "torchtitan", "torchtitan eager", "LLM Foundry"]
    stacks = ["typical", "nemo", "megatron", "torchtitan", "torchtitan-eager", "composer"]
    assert [stack_of(MADE_UP | {"framework": name}) for name in frameworks] == stacks
    assert stack_of(MADE_UP | {"framework": "Megatron-LM", "date": "2022-05"}) == "megatron-2021"


def test_summaries_quote_the_errors_of_the_validation_page():
    page, errors = (ROOT / "docs/validation/training.md").read_text("utf-8"), fitted()["errors"]
    for kind, name in (("dense", "Dense, since 2023"), ("experts", "With experts")):
        _, by_model, _, by_stack = re.findall(r"([\d.]+)% \(", re.search(rf"\| {name} .*", page)[0])
        assert errors["named"][kind] == pytest.approx(float(by_model) / 100, abs=0.0055)
        assert errors["typical"][kind] == pytest.approx(float(by_stack) / 100, abs=0.0055)


def write_rows(file, rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    file.write_text("\n".join(map(",".join, lines)), "utf-8-sig")
    return file


def test_predict_gives_the_step_that_a_row_describes_whatever_its_source_id_and_result(tmp_path):
    rows = [MADE_UP, MADE_UP | {"id": "narayanan-001", "source": "narayanan", "step_seconds": "3.5"}]
    model = {"layers": 4, "hidden": 2048, "heads": 16, "vocab": 32000, "tied": False, "dropout": False} | FLASH
    step = {"kind": "training", "model": model, "zero": 3, "batch": 8, "overlap": True, "stack": "composer"}
    seconds = ng.run({"topology": {"kind": "gpu_like", "gpu": "H100", "nodes": 1}, "workload": [step]}).makespan
    predicted = validation.predict(write_rows(tmp_path / "runs.csv", rows))
    assert predicted == pytest.approx({"a": seconds, "narayanan-001": seconds})


def test_predict_reads_inputs_alone_and_comes_near_the_measurements(tmp_path):
    names = ["korthikanti-001", "korthikanti-005", "megatron-001", "mosaic-039", "torchtitan-010", "bridge-012"]
    rows = [published_rows()[name] | {"step_seconds": "", "source": "", "id": f"x{name}"} for name in names]
    predicted = validation.predict(write_rows(tmp_path / "runs.csv", rows))
    assert list(predicted.values()) == pytest.approx(
        [float(published_rows()[name]["step_seconds"]) for name in names], rel=0.15
    )


def test_predict_takes_rows_unlike_the_table_s(tmp_path):
    row = MADE_UP | {"framework": "another"}
    changes = [
        {"gpu": "A800-SXM4", "transport": "RoCE v2", "nics_per_node": "1", "gpus_per_node": "4", "date": ""},
        {"tp": "8", "dp": "", "kv_heads": "2", "heads": "12", "ffn": "1001", "recompute": "partial:full"},
        {"pp": "4", "dp": "2", "interleave": "3", "batch": "7", "zero": "", "precision": "MXFP8"},
        {"experts": "8", "top_k": "2", "ep": "4", "tp": "4", "dp": "2", "features": "mla shared_experts window"},
        {"gpu": "GH200", "gpus_per_node": "4", "nics_per_node": "4", "transport": "slingshot", "fsdp_group": "4"},
        {"gpu": "TPU"},
        {"layers": "many"},
    ]
    rows = [row | change | {"id": str(number)} for number, change in enumerate(changes)]
    predicted = validation.predict(write_rows(tmp_path / "runs.csv", rows))
    assert [seconds is not None for seconds in predicted.values()] == [True] * 5 + [False] * 2


def test_the_fit_s_estimate_follows_the_simulation_and_recovers_planted_times():
    shapes = [(4096, 65536, 1), (4096, 8192, 8), (4096, 2048, 16), (2048, 32768, 1), (2048, 512, 64)]
    runs = [
        run_of(
            MADE_UP | {"hidden": str(hidden), "sequence": str(tokens), "microbatch": str(size), "batch": str(8 * size)}
        )
        for hidden, tokens, size in shapes
    ]
    estimator, shipped = Estimator([simulate(one, whole=True) for one in runs]), fitted()["constants"]
    planted = shipped | {"composer": {"efficiency": 0.95, "attention_efficiency": 1.3, "hbm_efficiency": 0.7}}
    stack = {"kind": "composer", **constants_for("H100", "composer", planted)._asdict()}
    times = np.array([ng.simulate(one.workload(stack=stack)).makespan for one in runs])
    assert estimator.seconds(planted) == pytest.approx(times, rel=0.005)
    assert estimator.seconds(shipped) != pytest.approx(times, rel=0.05)
    assert estimator.seconds(fit(estimator, times, np.full(len(runs), 100), shipped)) == pytest.approx(times, rel=0.01)
