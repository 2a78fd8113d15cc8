"""Data-sheet figures of GPUs. docs/validation/hardware.md gives the source of each."""

from collections.abc import Iterable
from typing import NamedTuple

from netgraph.errors import InputError, check_choice, shown
from netgraph.units import to_bool


class Gpu(NamedTuple):
    flops: float  # dense, 16-bit
    hbm_bandwidth: float
    hbm_capacity: int
    nvlink_bandwidth: float  # one direction
    nic_bandwidth: float  # of the NIC that NVIDIA's own server pairs with each GPU
    pcie_bandwidth: float  # one direction, payload; it bounds a GPU that has several NICs
    nvls: bool  # whether its NVSwitch can reduce
    fp8_flops: float | None  # dense
    generation: str  # the GPU whose NVLink and NVSwitch it shares, and so its constants for `nccl`
    direct_gpus: int = 0  # a server of up to this many has no NVSwitch, and a link between each pair instead
    rack_gpus: int = 0  # the most in one NVLink domain, where that can span hosts


GPUS = {
    "A100": Gpu(312e12, 2.039e12, 80 * 2**30, 300e9, 25e9, 25e9, False, None, "A100"),
    "H100": Gpu(989e12, 3.35e12, 80 * 2**30, 450e9, 50e9, 50e9, True, 1979e12, "H100"),
    "H200": Gpu(989e12, 4.8e12, 141 * 2**30, 450e9, 50e9, 50e9, True, 1979e12, "H100"),
    "H800": Gpu(989e12, 3.35e12, 80 * 2**30, 200e9, 50e9, 50e9, True, 1979e12, "H100"),
    "H20": Gpu(148e12, 4e12, 96 * 2**30, 450e9, 50e9, 50e9, True, 296e12, "H100"),
    "GH200": Gpu(989e12, 4e12, 96 * 2**30, 450e9, 25e9, 50e9, True, 1979e12, "H100", direct_gpus=4),
    "B200": Gpu(2250e12, 8e12, 192 * 10**9, 900e9, 50e9, 50e9, True, 4500e12, "B200"),
    "GB200": Gpu(2500e12, 8e12, 192 * 10**9, 900e9, 50e9, 50e9, True, 5000e12, "B200", rack_gpus=72),
    "B300": Gpu(2250e12, 8e12, 288 * 10**9, 900e9, 100e9, 100e9, True, 4500e12, "B200"),
    "GB300": Gpu(2500e12, 8e12, 288 * 10**9, 900e9, 100e9, 100e9, True, 5000e12, "B200", rack_gpus=72),
}
TRANSPORTS = ("infiniband", "roce", "efa", "tcpxo", "slingshot")


def check_name(what: str, value: object, names: Iterable[str]) -> str:
    """One of `names`, in whatever case it was typed."""
    folded = {name.casefold(): name for name in names}
    return check_choice(what, folded.get(str(value).strip().casefold(), value), folded.values())


def check_nvls(value: object) -> bool | str:
    """True, False or "auto"."""
    if str(value).casefold() == "auto":
        return "auto"
    try:
        return to_bool(value, "nvls")
    except InputError:
        raise InputError(f"unknown nvls setting {shown(value)}; choose from auto, true, false") from None
