"""A row of a table of training runs, as a topology and a `training` step.

The tables describe a run less fully than a step can. What is assumed for the rest is here, and nowhere else.
"""

import csv
import io
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import netgraph as ng
from netgraph.errors import InputError
from netgraph.files import read_text
from netgraph.hardware.gpus import GPUS
from netgraph.workloads.training.models import PRESETS

Row = dict[str, str]

# The first pattern that a row's `framework` matches chooses its stack. Any other is `typical`.
_STACKS = {
    r"nemo(?!.*automodel)|bridge": "nemo",
    r"megatron.?core|mcore|^megatron(.lm)?\W*[\d.]*$": "megatron",
    r"torchtitan.*eager": "torchtitan-eager",
    r"torchtitan": "torchtitan",
    r"composer|foundry": "composer",
    r"maxtext": "maxtext",
    r"aa.scaling": "aa-scaling",
}
_TRANSPORTS = {"efa": "efa", "tcpx": "tcpxo", "slingshot": "slingshot", "roce": "roce", "ethernet": "roce"}
# H100s with 2.4 TB/s of HBM2e are limited to 500 W in place of 700. About 200 W of either goes to memory and leakage,
# and the rest grows with the cube of the clock.
_CLOCK_AT_500_W = (300 / 500) ** (1 / 3)


class Run(NamedTuple):
    topology: dict[str, Any]  # the arguments of `gpu_like`
    step: dict[str, Any]  # and of `training`

    def workload(self, **changes: Any) -> ng.Workload:
        work = ng.Workload(ng.topologies.gpu_like(**self.topology))
        ng.workloads.training(work, **self.step | changes)
        return work

    @property
    def ranks(self) -> int:
        return math.prod(self.step[key] for key in ("tp", "cp", "pp", "dp"))

    def with_few_replicas(self) -> "Run":
        """A pipeline's replicas all do the same, so 16 ranks a stage take nearly as long, and simulate far sooner."""
        step, ranks = self.step, self.step["tp"] * self.step["cp"]
        if step["pp"] == 1 or "fsdp_group" in step:
            return self
        experts = step["ep"] * step.get("etp", 1)
        dp = next((dp for dp in range(2, step["dp"]) if dp * ranks >= 16 and dp * ranks % experts == 0), step["dp"])
        nodes = math.ceil(dp * ranks * step["pp"] / self.topology["gpus_per_node"])
        return Run(self.topology | {"nodes": nodes}, step | {"dp": dp, "batch": step["batch"] // step["dp"] * dp})


def read_rows(file: Path) -> list[Row]:
    reader = csv.DictReader(io.StringIO(read_text(file)), restval="")
    rows = [{key.strip(): value.strip() for key, value in row.items() if key} for row in reader]
    if "id" not in map(str.strip, reader.fieldnames or []):
        raise InputError(f"{file} has no `id` column; it must be laid out like validation/training_a100.csv")
    return [row for row in rows if any(row.values())]


def run_of(row: Row) -> Run:
    gpu = _gpu(row)
    step = _layout(row)
    step |= _software(row) | {"model": _model(row, step["tp"]), "fold": "all"}
    step |= _schedule(row, step)
    step["flops"], step["hbm_bandwidth"] = GPUS[gpu].flops, GPUS[gpu].hbm_bandwidth
    if row.get("hbm_tb_per_s"):
        step["hbm_bandwidth"] = _number(row, "hbm_tb_per_s") * 1e12
        if gpu == "H100" and step["hbm_bandwidth"] < 2.5e12:
            step["flops"] *= _CLOCK_AT_500_W
    return Run(_topology(row, gpu, step["tp"] * step["cp"] * step["pp"] * step["dp"]), step)


def _number(row: Row, column: str, default: float | None = None) -> float:
    text = row.get(column, "").lower()
    if not text and default is not None:
        return default
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        raise InputError(f"`{column}` must be a number, not {text!r}") from None


def _count(row: Row, column: str, default: int | None = None) -> int:
    """A blank or 0 gives the default."""
    return round(_number(row, column, default) or default or 0)


def _says(row: Row, pattern: str) -> bool:
    """Settings that have no column are stated in words."""
    words = " ".join(row.get(column, "") for column in ("framework", "features", "note"))
    return bool(re.search(pattern, words, re.IGNORECASE))


def _gpu(row: Row) -> str:
    name = row.get("gpu", "").upper().replace("A800", "A100")
    for known in sorted(GPUS, key=len, reverse=True):
        if known in name:
            return known
    raise InputError(f"netgraph has no figures for the GPU {name!r}")


def _topology(row: Row, gpu: str, gpus: int) -> dict[str, Any]:
    per_node = _count(row, "gpus_per_node", 8)
    transports = (name for word, name in _TRANSPORTS.items() if word in row.get("transport", "").lower())
    return {
        "gpu": gpu,
        "nodes": math.ceil(gpus / per_node),
        "gpus_per_node": per_node,
        "bandwidth": "200 GB/s" if "A800" in row["gpu"].upper() else None,
        "nics_per_node": _count(row, "nics_per_node", per_node),
        "nic_bandwidth": _number(row, "nic_gbps", 0) * 1e9 / 8 or None,
        "transport": next(transports, "infiniband"),
    }


def _padded(size: int, parts: int) -> int:
    return math.ceil(size / parts) * parts


def _model(row: Row, tp: int) -> dict[str, Any]:
    """Heads and widths are padded, and key-value heads copied, until the tensor ranks can share them."""
    hidden, heads = _count(row, "hidden"), _count(row, "heads")
    model: dict[str, Any] = {key: _count(row, key) for key in ("layers", "hidden", "vocab", "sequence")}
    model |= {key: bool(_number(row, key, 0)) for key in ("gated", "tied", "dropout")}
    model |= {key: _count(row, key, 1) for key in ("experts", "top_k")}
    model["kv_heads"] = _padded(_count(row, "kv_heads", heads), tp)
    model["heads"] = _padded(heads, model["kv_heads"])
    model["head_size"] = _count(row, "head_size", hidden // max(heads, 1))
    model["ffn"] = _padded(_count(row, "ffn", 4 * hidden), math.lcm(tp, _count(row, "etp", 1)))
    # A feature has no figures of its own. They are the named model's, or else the usual ones.
    preset, features = PRESETS.get(row.get("model", "").lower(), {}), row.get("features", "").lower()
    usual = {
        "mla": {key: PRESETS["deepseek-v3"][key] for key in ("kv_rank", "q_rank", "rope_size")},
        "shared_expert": {"shared_experts": 1},
        "dense_layer": {"dense_layers": 1},
        "window": {"window": 4096},
    }
    for feature, figures in usual.items():
        if feature in features:
            model |= {key: preset.get(key, value) for key, value in figures.items()}
    return model | {"max_servers": preset.get("max_servers"), "flash_attention": _year(row) >= 2023}


def _year(row: Row) -> float:
    return int(found[0]) if (found := re.search(r"20\d\d", row.get("date", ""))) else math.inf


def _layout(row: Row) -> dict[str, Any]:
    step: dict[str, Any] = {key: _count(row, key, 1) for key in ("tp", "cp", "pp", "ep", "microbatch")}
    replica = step["tp"] * step["cp"] * step["pp"]
    step["dp"] = max(1, _count(row, "gpus", 0) // replica or _count(row, "dp", 1))
    # The fullest replica sets the pace.
    sequences = math.ceil(_count(row, "batch") / step["dp"])
    step["microbatch"] = min(step["microbatch"], max(sequences, 1))
    step["batch"] = step["dp"] * _padded(sequences, step["microbatch"])
    copies = step["dp"] * step["cp"]
    if _count(row, "experts", 1) > 1:
        step["etp"] = _count(row, "etp", step["tp"] if copies % step["ep"] == 0 else 1)
    step["zero"] = _count(row, "zero", 0)
    if step["zero"] and (group := _count(row, "fsdp_group", 0)):
        step["fsdp_group"] = copies if group >= step["dp"] else math.gcd(group, copies)
    return step


def _schedule(row: Row, step: dict[str, Any]) -> dict[str, Any]:
    pp, microbatches = step["pp"], step["batch"] // (step["dp"] * step["microbatch"])
    interleave = 1 if pp == 1 else max(1, min(_count(row, "interleave", 1), (step["model"]["layers"] + 2) // pp))
    if interleave > 1 and microbatches % pp:  # gpipe has the same bubble, and takes any number
        return {"interleave": interleave, "schedule": "gpipe"}
    dual_pipe = _says(row, r"dual.?pipe|hai.llm")
    return {
        "interleave": interleave,
        "schedule": "zero_bubble" if dual_pipe or _says(row, r"zero.?bubble|\bzbv?\b") else "1f1b",
        "ep_overlap": dual_pipe or _says(row, r"(all.to.all|a2a|\bep|1f1b)\W+overlap"),
    }


def stack_of(row: Row) -> str:
    framework = row.get("framework", "").lower()
    stack = next((name for pattern, name in _STACKS.items() if re.search(pattern, framework)), "typical")
    return "megatron-2021" if stack == "megatron" and _year(row) < 2023 else stack


def _software(row: Row) -> dict[str, Any]:
    framework, precision = row.get("framework", "").lower(), row.get("precision", "").lower() or "bf16"
    stack = stack_of(row)
    # Megatron-LM gained its fused gradient sum and its backward overlap in 2022, and its descendants have them.
    has_fusions = bool(re.search("mega|nemo|mcore|hai.llm", framework)) and _year(row) >= 2022
    recompute = row.get("recompute", "").lower() or "none"
    overlap = bool(_number(row, "dp_overlap", 1))
    # NCCL carries the tokens unless a row says otherwise. Megatron-Bridge's recipes are taken to use DeepEP.
    experts: str | dict[str, Any] = "nccl"
    if _says(row, r"deep.?ep|hybrid.?ep|bridge|hai.llm|dual.?pipe"):
        experts = {"kind": "deepep", "fp8": False} if stack in ("nemo", "megatron") else "deepep"
    return {
        "stack": {"kind": stack} | ({"launch": 0} if _says(row, "cuda.?graph") else {}),
        "algorithm": {"ep": experts},
        "precision": "fp8" if "fp8" in precision else precision,
        "recompute": 0.5 if recompute in ("partial", "partial:full") else recompute.removeprefix("partial:"),
        "sequence_parallel": bool(_number(row, "sequence_parallel", 0)),
        "overlap": overlap,
        "gather_overlap": overlap,
        "tp_overlap": "all" if _number(row, "tp_comm_overlap", 0) else has_fusions,
        # Sharded gradients are added up after their reduction, which is little work.
        "fused_accumulation": has_fusions or _count(row, "zero", 0) >= 2,
        "gradient_bytes": _count(row, "gradient_bytes", 2),
        "cp_exchange": "all_to_all" if _says(row, "ulysses") else "ring",
    }
