"""How link tables and flow tables are recognised."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from netgraph.formats.detection import Format
from netgraph.tabular.headers import TableColumn


def table_format(read: Callable[..., Any], columns: Mapping[str, TableColumn]) -> Format:
    """PyArrow is imported only when a file may be a table."""

    def recognises(path: Path, head: str) -> bool:
        from netgraph.tabular.reading import is_table

        return is_table(path, columns)

    def resemblance(path: Path, head: str) -> str | None:
        from netgraph.tabular.reading import table_resemblance

        return table_resemblance(path, columns)

    return Format(read, recognises, ("csv", "tsv", "parquet"), resemblance)
