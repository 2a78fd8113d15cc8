"""Measuring: figures with their targets, and fresh processes to take them in."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
RELEASE = "dd8dc1c"


@dataclass
class Figure:
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    def __str__(self) -> str:
        target = ""
        if self.at_least is not None:
            target = f"at least {self.at_least:,g}" + (" **missed**" if self.value < self.at_least else "")
        if self.at_most is not None:
            target = f"at most {self.at_most:,g}" + (" **missed**" if self.value > self.at_most else "")
        value = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.3g}"
        return f"{self.name} | {value} {self.unit} | {target} | {self.detail}"


class Process(NamedTuple):
    output: str
    seconds: float  # of wall time
    peak_bytes: int

    @property
    def value(self) -> Any:
        return json.loads(self.output)


def command(arguments: Sequence[Any], root: Path = ROOT, **environment: str) -> Process:
    """Run a whole process to its end, with the netgraph that lies in `root`."""
    with tempfile.TemporaryFile("w+") as output:
        began = perf_counter()
        process = subprocess.Popen(list(map(str, arguments)), stdout=output, cwd=root, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = perf_counter() - began, os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return Process(output.read(), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def netgraph(*arguments: Any, root: Path = ROOT, **environment: str) -> Process:
    return command([sys.executable, "-m", "netgraph", *arguments], root, **environment)


def isolated(function: Callable[..., Any], *arguments: Any, root: Path = ROOT, **environment: str) -> Process:
    """Call a module's function in a fresh process. Its arguments and result must be plain data."""
    call = f"import json, {function.__module__} as m; print(json.dumps(m.{function.__name__}(*{arguments!r})))"
    return command([sys.executable, "-c", call], root, **environment)


@contextmanager
def release_tree() -> Iterator[Path]:
    """A `root` with the last release's netgraph, taken from git, and today's benchmarks."""
    with tempfile.TemporaryDirectory() as folder:
        release = Path(folder)
        subprocess.run(["git", "archive", "-o", release / "code.tar", RELEASE, "netgraph"], cwd=ROOT, check=True)
        shutil.unpack_archive(release / "code.tar", release)
        shutil.copytree(ROOT / "benchmarks", release / "benchmarks")
        for root in (ROOT, release):
            command([sys.executable, "-m", "compileall", "-q", "netgraph"], root=root)
        yield release
