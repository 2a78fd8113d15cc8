"""What the validation pages have in common."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from validation.samples import SAMPLES

DOCS = Path(__file__).parents[1] / "docs"
MEASUREMENTS = SAMPLES / "training"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))
