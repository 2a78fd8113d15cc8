"""The kernels as plain Python, where a read out of bounds is an error; and their cache."""

import os
import subprocess
import sys

from tests.support import ROOT

AGREE = """
from tests.support import SHARINGS, assert_engines_agree, random_workload
from tests.engine.test_fair import crowded_torus
from netgraph.engine.compiled import fair_state
fair_state.FIRST_SLOTS = 1
assert_engines_agree(crowded_torus(3, flows=80), "fair")
for seed in range(12):
    for sharing in SHARINGS:
        assert_engines_agree(random_workload(seed), sharing, routing="adaptive" if seed % 3 == 0 else None)
"""

# Stands in for an install that cannot be written to, by a user whose home cannot be either.
CACHED = """
from netgraph.engine.compiled.jit import announcing, kernel

@kernel
def twice(x):
    return 2 * x

with announcing():
    print(twice(21))
"""


def test_the_engines_agree_without_the_compiler():
    subprocess.run([sys.executable, "-c", AGREE], cwd=ROOT, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)


def test_a_kernel_is_announced_once_and_cached_where_nothing_else_can_be_written(tmp_path):
    (tmp_path / "install").mkdir()
    (tmp_path / "install/main.py").write_text(CACHED)
    (tmp_path / "install/__pycache__").write_text("a file where the folder would go")
    blocked = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "install/__pycache__"))
    environment = os.environ | blocked | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, tmp_path / "install/main.py"]
    first, second = (subprocess.run(command, env=environment, capture_output=True, text=True) for _ in range(2))
    assert (first.stdout, "compiling" in first.stderr) == ("42\n", True)
    assert (second.stdout, second.stderr) == ("42\n", "")
