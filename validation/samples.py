"""Where other people's data lies, for the validation, the tests and the benchmarks. It is not in the repository."""

import os
from pathlib import Path

SAMPLES = Path(os.environ.get("NETGRAPH_DATA") or Path(__file__).parents[2] / "shared" / "data").absolute()
