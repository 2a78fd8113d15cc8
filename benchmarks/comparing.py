"""`compare`: what choosing the engine for all its runs, and running them on every core, saves."""

from collections.abc import Iterator

import netgraph as ng
from benchmarks.harness import RELEASE, Figure, isolated, release_tree


def compare(engine: str) -> None:
    step = {"kind": "traffic", "pattern": "permutation", "size": "1 MB"}
    ng.compare({"topology": {"kind": "mesh", "shape": [25, 25]}, "workload": [step]}, engine=engine)


def compare_long_runs() -> None:
    step = {"kind": "traffic", "pattern": "uniform", "size": "1 MB", "exact": True}
    scenario = {"topology": {"kind": "mesh", "shape": [25, 25]}, "workload": [step]}
    ng.compare(scenario, "xy,yx,o1turn,romm,ecmp,valiant", "reserve,ideal")


def figures() -> Iterator[Figure]:
    name = "`compare`, a permutation on a 25 x 25 mesh, as a whole process"
    auto, compiled = (min(isolated(compare, engine).seconds for _ in range(3)) for engine in ("auto", "compiled"))
    detail = f"{auto:.1f} s against {compiled:.1f} s"
    yield Figure(name, auto / compiled, "x `engine: compiled`", at_most=1.1, detail=detail)
    with release_tree() as release:
        then = min(isolated(compare, "auto", root=release).seconds for _ in range(2))  # the first compiles
    yield Figure(name, then / auto, f"x as fast as {RELEASE}", detail=f"{auto:.1f} s against {then:.1f} s")
    one, two = (isolated(compare_long_runs, LOKY_MAX_CPU_COUNT=cores).seconds for cores in "12")
    name = "`compare`, all-to-all on a 25 x 25 mesh, on two cores"
    yield Figure(name, one / two, "x as fast as on one", detail=f"{two:.1f} s against {one:.1f} s")
