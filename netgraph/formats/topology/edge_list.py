"""networkx's edge lists: two labels on each line, and then a dict, bare columns or nothing."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import networkx as nx

from netgraph.errors import InputError, LimitError, context, shown
from netgraph.files import read_text
from netgraph.formats.detection import HEAD_BYTES
from netgraph.formats.topology.graph_data import Attributes, GraphData, Switches, frozen, rank_order
from netgraph.formats.topology.graph_files import finished_graph
from netgraph.limits import BYTES_PER_LINK, require_memory
from netgraph.tabular.cells import label_of, whole_label
from netgraph.tabular.lines import is_comment, split_line
from netgraph.units import Quantity

MAX_EDGE_LIST_BYTES = 2**28
MAX_LINE_CHARACTERS = 10_000

_LABEL = r'(\([^()]*\)|"[^"]+"|[^\s,;{}#()]+)'  # a tuple, as in networkx's grids, text in quotes, or a word
_ROW = re.compile(rf"{_LABEL}\s*+([,;]?)\s*+(?<=[\s,;]){_LABEL}\s*+\2?\s*(\{{.*\}})?([^#]*)(?:#.*)?")
_NUMPY_NUMBER = re.compile(r"np\.\w+\(([^()]*)\)")  # as NumPy 2 prints one

Row = tuple[str, str, list[str]]  # two labels, and a dict's text or the bare cells


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.rstrip("\x1a").split("\n"), 1):
        tidy = " ".join(line.split())
        if tidy.strip(",; ") and not is_comment(line.lstrip()):
            yield number, tidy


def _row(line: str) -> Row | None:
    match = _ROW.fullmatch(line) if len(line) <= MAX_LINE_CHARACTERS else None
    if not match or (match[4] and match[5].strip(",; ")):
        return None
    cells = [match[4]] if match[4] else split_line(match[5].strip(",; "), match[2] or " ")
    return match[1].strip('"'), match[3].strip('"'), [cell.strip(' "') for cell in cells]


def _shapes(head: str) -> list[int | str | None]:
    """What follows the labels on each whole line: "dict", a count of numbers, or None if the line is no edge."""
    rows = [_row(line) for _, line in _lines(head if len(head) < HEAD_BYTES // 4 else head.rpartition("\n")[0])]
    shapes: list[int | str | None] = []
    for row in rows:
        if row and row[2] and row[2][0].startswith("{"):
            shapes.append("dict")
        else:
            shapes.append(len(row[2]) if row and all(re.match(r"[-+.]?\d", cell) for cell in row[2]) else None)
    if shapes[:1] == [0] and rows[0]:  # two words that never come again are more likely a header or a title
        uses = Counter(label for row in rows if row for label in row[:2])
        if all(uses[label] == 1 and not re.search(r"\d", label) for label in rows[0][:2]):
            shapes[0] = None
    return shapes


def is_edge_list(path: Path, head: str) -> bool:
    shapes = set(_shapes(head))
    return len(shapes) == 1 and None not in shapes


def edge_list_resemblance(path: Path, head: str) -> str | None:
    shapes = _shapes(head)
    usual, times = Counter(shapes).most_common(1)[0] if shapes else (None, 0)
    if usual is None or shapes[0] is None or 2 * times <= len(shapes) or times == len(shapes):
        return None
    number, line = list(_lines(head))[[shape == usual for shape in shapes].index(False)]
    return f"an edge list, but line {number}, {shown(line)}, is unlike the others"


def read_edge_list(
    path: Path,
    *,
    columns: Sequence[str] | str | None = None,
    directed: bool | None = None,
    bandwidth: Quantity | None = None,
    latency: Quantity | None = None,
    switches: Switches = None,
) -> nx.DiGraph:
    """What `write_edgelist` and `write_weighted_edgelist` write. Links run both ways unless `directed`.

    `columns` names the bare columns after the two labels as a table's header would, such as `bandwidth (Gb/s)`.
    """
    text = read_text(path, MAX_EDGE_LIST_BYTES)
    require_memory(text.count("\n") * 2 * BYTES_PER_LINK, str(path), "make the topology smaller")
    names = [columns] if isinstance(columns, str) else list(columns or [])
    edges: list[tuple[int, Hashable, Hashable, Attributes]] = []
    known: dict[tuple[str, ...], Attributes] = {}  # large graphs have few distinct figures
    for number, line in _lines(text):
        if len(line) > MAX_LINE_CHARACTERS:
            raise LimitError(f"{path}:{number}: the line is past the limit of {MAX_LINE_CHARACTERS:,} characters")
        row = _row(line)
        if row is None:
            raise InputError(f"{path}:{number}: expected an edge such as 0 1 {{'bandwidth': 1e9}}, not {shown(line)}")
        if tuple(row[2]) not in known:
            with context(f"{path}:{number}"):
                known[tuple(row[2])] = _attributes(row[2], names)
        edges.append((number, _label(row[0]), _label(row[1]), dict(known[tuple(row[2])])))
    if not edges:
        raise InputError(f"{path}: it lists no edges")
    data = GraphData(path)
    for label in sorted(dict.fromkeys(end for edge in edges for end in edge[1:3]), key=rank_order):
        data.add_node(label, {})
    if directed is None:
        data.check_mirrors({(src, dst): number for number, src, dst, _ in edges if src != dst})
    for number, src, dst, attributes in edges:
        data.add_edge(src, dst, attributes, bool(directed), number)
    return finished_graph(data, bandwidth, latency, switches)


def _label(text: str) -> Hashable:
    if re.fullmatch(r"\(\d{1,9}(, ?\d{1,9})*,?\)", text):
        return tuple(map(int, re.findall(r"\d+", text)))
    return whole_label(text)


def _attributes(cells: list[str], names: list[str]) -> Attributes:
    """One edge's data, as networkx reads it. That evaluates literals only, so no code is run."""
    is_dict = bool(cells) and cells[0].startswith("{")
    if not is_dict and len(cells) != len(names):
        if names:
            raise InputError(f"`columns` names {len(names)} after the two labels, and this line has {len(cells)}")
        raise InputError(
            f"this is an edge list, and nothing says what its third column ({shown(cells[0])}) is. Name it and any "
            "further ones in a header, or with an option such as `columns: [bandwidth (Gb/s), latency (us)]`"
        )
    line = "\t".join(["src", "dst", *(_NUMPY_NUMBER.sub(r"\1", cell) for cell in cells)])
    try:
        kinds = True if is_dict else [(name, _number) for name in names]
        data = nx.parse_edgelist([line], comments=None, delimiter="\t", data=kinds).edges["src", "dst"]
    except (TypeError, IndexError):
        raise InputError(f"cannot read {shown(cells[0])}; write plain data, as in {{'bandwidth': 1e9}}") from None
    return frozen({str(key): value for key, value in data.items()})


def _number(text: str) -> Hashable:
    """A plain number as one. Anything else, such as `100GB/s`, stays text."""
    return float(text) if re.fullmatch(r"[-+]?\d*\.\d*(e[-+]?\d+)?|[-+]?\d+e[-+]?\d+", text, re.I) else label_of(text)
