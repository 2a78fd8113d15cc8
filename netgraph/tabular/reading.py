"""CSV, TSV and Parquet files as people save them: finding the header, and splitting the rows into cells."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netgraph.arrays import Array
from netgraph.errors import InputError, LimitError, check_choice, context, listed, shown
from netgraph.files import read_bytes, read_text
from netgraph.limits import require_memory
from netgraph.tabular.columns import Table, to_numpy
from netgraph.tabular.headers import TableColumn, choose, headings_of, is_unit
from netgraph.tabular.lines import COMMENT_MARKS, DELIMITERS, is_comment, split_line
from netgraph.text import counted

MAX_TABLE_BYTES = 2**30  # of text; Parquet is limited by its rows
MAX_TABLE_ROWS = 200_000_000
MAX_TABLE_COLUMNS = 1000
MAX_TITLE_LINES = 100  # above the header, not counting blank lines and comments

_BYTES_PER_CELL = 80
_HEADER_BYTES = 2**20  # in which the header must lie, for a file to be recognised
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive or a workbook; save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
    b"\x1f\x8b": "a file compressed with gzip; unpack it, or use Parquet",
}


class _Header(NamedTuple):
    line: int
    end: int  # the position in the text where its line ends
    delimiter: str
    cells: list[str]


def read_table(path: Path, columns: Mapping[str, TableColumn], decimal: str | None = None) -> Table:
    """The wanted `columns` of a table. `decimal` is its decimal mark, for numbers such as 1,024 that do not show it."""
    decimal = None if decimal is None else check_choice("decimal", decimal, ".,")
    start = read_bytes(path, 4, head=True)
    for magic, what in _OTHER_FILES.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {what}")
    table = _read_parquet(path, columns) if start == b"PAR1" else _read_text(path, columns)
    cells = {name: pc.utf8_trim_whitespace(column) for name, column in table.cells.items()}
    # Spreadsheets save blank rows as bare delimiters, and concatenated files repeat their header.
    blank, repeated = np.ones(len(table), bool), np.ones(len(table), bool)
    for name, column in cells.items():
        blank &= to_numpy(pc.equal(column, ""))
        repeated &= to_numpy(pc.equal(column, table.headings[name].text))
    kept = ~(blank | repeated)
    if len(table) and (units := _row_of_units(cells, columns)):
        with_units = {name: [table.headings[name]._replace(unit=unit)] for name, unit in units.items()}
        with context(f"{path}:{table.lines[0]}"):
            table.headings |= choose(with_units, columns)
        kept[0] = False
    if not kept.any():
        raise InputError(f"{path}: the table has a header but no rows")
    if not kept.all():
        cells = {name: column.filter(kept) for name, column in cells.items()}
    return replace(table, cells=cells, lines=table.lines[kept], stated_decimal=decimal)


def is_table(path: Path, columns: Mapping[str, TableColumn]) -> bool:
    """Whether a file is Parquet, or text with a header that has the required columns."""
    if not path.is_file():
        return False
    with suppress(InputError):
        return read_bytes(path, 4, head=True) == b"PAR1" or bool(_find_header(path, _start_of(path), columns))
    return False


def table_resemblance(path: Path, columns: Mapping[str, TableColumn]) -> str | None:
    """How a file that fails `is_table` is like a table, if it is."""
    start, text = read_bytes(path, 4, head=True), _start_of(path)
    for magic, what in _OTHER_FILES.items():
        if start.startswith(magic):
            return what
    if "\0" in text:
        return "binary data, or UTF-16 without a byte-order mark; save text as UTF-8"
    try:
        _find_header(path, text, columns)
    except InputError as error:
        lines = [line for line in text.split("\n", MAX_TITLE_LINES)[:-1] or [text] if line.strip()]
        has_cells = 2 * sum(bool(re.search(r"[;\t,|]|\s\d", line)) for line in lines) >= len(lines)
        return f"a table ({str(error).replace(f'{path}:', 'line ', 1)})" if has_cells else None
    return None


def _start_of(path: Path) -> str:
    return read_text(path, _HEADER_BYTES, head=True)


def _row_of_units(cells: Mapping[str, pa.Array], columns: Mapping[str, TableColumn]) -> dict[str, str]:
    """The units in the first row, if it is the second line of the header and holds nothing else."""
    first = {name: column[0].as_py().strip("()[] -") for name, column in cells.items()}
    units = {name: text for name, text in first.items() if text}
    only_units = all(text[0].isalpha() and is_unit(text, columns[name]) for name, text in units.items())
    return units if only_units else {}


def _missing_columns(header: list[str], columns: Mapping[str, TableColumn]) -> list[str]:
    found = headings_of(header, columns)
    return [name for name, column in columns.items() if column.required and name not in found]


def _no_header(where: str, header: list[str], columns: Mapping[str, TableColumn]) -> InputError:
    needed = listed(f"`{name}`" for name, column in columns.items() if column.required)
    missing = " or ".join(f"`{name}`" for name in _missing_columns(header, columns))
    return InputError(f"{where}: a table needs a header with {needed}, but there is no {missing} in {shown(header)}")


def _read_parquet(path: Path, columns: Mapping[str, TableColumn]) -> Table:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            header, rows = file.schema_arrow.names[:MAX_TABLE_COLUMNS], file.metadata.num_rows
            if _missing_columns(header, columns):
                raise _no_header(str(path), header, columns)
            with context(str(path)):
                headings = choose(headings_of(header, columns), columns)
            if rows > MAX_TABLE_ROWS:
                raise LimitError(f"{path}: its {rows:,} rows are past the limit of {MAX_TABLE_ROWS:,}")
            unpacked = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
            require_memory(rows * len(headings) * _BYTES_PER_CELL + unpacked, str(path), "split the table")
            table = file.read([heading.text for heading in headings.values()])
        table.validate(full=True)
        cells = {}
        for name, heading in headings.items():
            column = table[heading.text]
            if pa.types.is_duration(column.type):
                headings[name], column = heading._replace(unit=column.type.unit), column.cast(pa.int64())
            elif pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
                column = pc.binary_join(column.cast(pa.list_(pa.string())), " -> ")
            cells[name] = pc.fill_null(column.cast(pa.large_string()), "").combine_chunks()
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{path}: cannot read it as a Parquet table; it may be cut short ({shown(str(error))})"
        ) from None
    return Table(path, columns, header, headings, cells, np.arange(1, len(table) + 1), None)


def _read_text(path: Path, columns: Mapping[str, TableColumn]) -> Table:
    text = read_text(path, MAX_TABLE_BYTES).rstrip("\x1a\0")
    if "\0" in text:
        raise InputError(f"{path}: not text, or UTF-16 without a byte-order mark; save it as UTF-8")
    require_memory(len(text) * 20, str(path), "split the table, or use Parquet")
    header = _find_header(path, text, columns)
    with context(f"{path}:{header.line}"):
        headings = choose(headings_of(header.cells, columns), columns)
    body, wanted = text[header.end + 1 :], [heading.position for heading in headings.values()]
    cells, lines = _split_plain(body, header, wanted) or _split_general(path, body, header, wanted)
    return Table(
        path, columns, header.cells, headings, dict(zip(headings, cells, strict=True)), lines, header.delimiter
    )


def _find_header(path: Path, text: str, columns: Mapping[str, TableColumn]) -> _Header:
    """The first line that, split at one of the delimiters, names all the required columns."""
    # A comment (as NumPy writes a header) or words between spaces may only be prose, so these are a last resort.
    doubtful: list[tuple[tuple[int, int, bool], _Header]] = []  # each with a score
    nearest: tuple[int, int, list[str]] = (len(columns) + 1, 1, [])  # for the error: columns missing, line, cells
    titles, line, position = 0, 1, 0
    for match in islice(re.finditer(r"\S.*", text), 100 * MAX_TITLE_LINES):
        start = text.rfind("\n", 0, match.start()) + 1
        line, position = line + text.count("\n", position, start), start
        content = text[start : min(match.end(), start + 100 * MAX_TABLE_COLUMNS)]
        # "#" followed at once by a delimiter heads a column of row numbers.
        commented = match[0].startswith(COMMENT_MARKS) and not re.match(r"#[\t;,|]", content)
        for delimiter in DELIMITERS:
            cells = _header_cells(content.lstrip("#/ ") if commented else content, delimiter)
            missing = len(_missing_columns(cells, columns))
            if not missing:
                header = _Header(line, match.end(), delimiter, cells)
                if not commented and delimiter != " ":
                    return header
                doubtful.append(((len(headings_of(cells, columns)), -len(cells), not commented), header))
                break
            nearest = min(nearest, (missing, line, cells), key=lambda found: (found[0], found[1], -len(found[2])))
        if not commented:
            titles += 1
        if titles > MAX_TITLE_LINES:
            break
    if doubtful:
        return max(doubtful, key=lambda found: found[0])[1]
    raise _no_header(f"{path}:{nearest[1]}", nearest[2], columns)


def _header_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        # A unit in brackets belongs to the word before it, and a line with punctuation is a sentence.
        cells = [] if re.search(r"[,;\t|:]", line) else re.split(r"(?<! ) ++(?![(\[])", line.strip())
    else:
        cells = split_line(line, delimiter) if delimiter in line else []
    return [cell.strip() for cell in cells[:MAX_TABLE_COLUMNS]] or [line]


def _split_plain(body: str, header: _Header, wanted: list[int]) -> tuple[list[pa.Array], Array] | None:
    """The wanted columns and each row's line, quickly. None unless every line is a row, without quotes or comments."""
    from pyarrow import csv as arrow_csv

    if header.delimiter == " " or any(mark in body for mark in ('"', *COMMENT_MARKS)):
        return None
    names = [str(position) for position in range(len(header.cells))]
    used = [names[position] for position in wanted]
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(body.encode()),
            arrow_csv.ReadOptions(column_names=names, use_threads=False),
            arrow_csv.ParseOptions(delimiter=header.delimiter, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(used, pa.string()), include_columns=used),
        )
    except pa.ArrowInvalid:
        return None
    return [column.combine_chunks() for column in table.columns], header.line + 1 + np.arange(len(table))


def _split_general(path: Path, body: str, header: _Header, wanted: list[int]) -> tuple[list[pa.Array], Array]:
    """As `_split_plain`, for rows with quotes, with comments between them, or with their empty last cells left off."""
    width, delimiter = len(header.cells), header.delimiter
    line = start = header.line  # the line last read, and the one on which its row starts
    comments: dict[str, int] = {}  # the line of each comment, by what would be its first cell
    between_rows = True

    def lines() -> Iterator[str]:
        nonlocal line, start, between_rows
        for text in io.StringIO(body):
            line += 1
            if between_rows and is_comment(text.lstrip()):
                comments.setdefault(text.partition(delimiter)[0].strip(), line)
                continue
            if between_rows:
                start, between_rows = line, False
            yield "\t".join(split_line(text, " ", width)) if delimiter == " " else text
        if not between_rows:
            raise InputError(f"{path}:{start}: a quote opens in this row and is never closed")

    reader = csv.reader(lines(), delimiter="\t" if delimiter == " " else delimiter, skipinitialspace=True)
    rows, numbers = [], []
    try:
        for row in reader:
            between_rows = True
            if len(row) != width:
                if any(cell.strip() for cell in row[width:]):
                    hint = "; a number with a decimal comma needs quotes" if delimiter == "," else ""
                    raise InputError(f"{path}:{start}: {counted(len(row), 'cell')} under a header of {width}{hint}")
                row += [""] * (width - len(row))
            rows.append(tuple(row))
            numbers.append(start)
    except csv.Error as error:
        raise InputError(f"{path}:{start}: cannot split the row into cells; is a quote left open? ({error})") from None
    cells = [pa.array([row[position] for row in rows], pa.string()) for position in wanted]
    if comments:
        for column in cells:
            labels = column.filter(pc.is_in(column, pa.array(list(comments)))).to_pylist()
            if labels and labels[0] not in COMMENT_MARKS:
                raise InputError(
                    f"{path}:{comments[labels[0]]}: this could be a comment or a row that starts with the label "
                    f"{shown(labels[0])}; put the label in quotes"
                )
    return cells, np.array(numbers, np.int64)
