"""`python -m validation`: simulate the published runs, and rewrite the validation pages and their figures.

A suite is the module of its name in this package. Its `main()` rewrites its page, and its `predict(file)` gives a
prediction for each case of a file, or None where the case cannot be run.
"""

import argparse
import importlib
import json
import sys
from pathlib import Path

from netgraph.errors import NetgraphError
from validation.page import MEASUREMENTS

SUITES = (
    "booksim",
    "htsim",
    "nccl",
    "training",
)
# Other people's measurements, which are not in the repository.
_NEEDED = {"nccl": ["deepep.csv"], "training": ["measured.csv", "more.csv"]}


def rewrite_pages(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m validation",
        description="Simulate the published runs, and rewrite the validation pages and their figures.",
        epilog="`python -m validation predict SUITE FILE` predicts the cases of a file instead.",
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--refit", action="store_true", help="first replace the package's constants with a new fit")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]!r}; choose from {', '.join(SUITES)}")
    for name in options.suites or SUITES:
        if missing := [file for file in _NEEDED.get(name, []) if not (MEASUREMENTS / file).is_file()]:
            parser.error(
                f"the {name} suite needs {' and '.join(missing)} in {MEASUREMENTS}: published measurements that are "
                "not part of the repository. Set NETGRAPH_DATA to the folder that holds `training`, or name only other "
                "suites. `predict` does not need them."
            )
    for name in options.suites or SUITES:
        suite = importlib.import_module(f"validation.{name}")
        if options.refit and hasattr(suite, "refit"):
            suite.refit()
        suite.main()


def predict(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m validation predict",
        description="Predict the cases of a file that is laid out like the suite's own, and print one JSON object.",
    )
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("file", type=Path)
    options = parser.parse_args(arguments)
    try:
        predictions = importlib.import_module(f"validation.{options.suite}").predict(options.file)
    except (OSError, NetgraphError) as error:
        parser.error(str(error))
    print(json.dumps(predictions, allow_nan=False))


if __name__ == "__main__":
    if sys.argv[1:2] == ["predict"]:
        predict(sys.argv[2:])
    else:
        rewrite_pages(sys.argv[1:])
