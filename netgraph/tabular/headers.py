"""Matching a table's header to the columns that a reader wants, however they are spelt."""

import difflib
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from netgraph.errors import InputError, NetgraphError, shown
from netgraph.units import AmbiguousUnitError, Converter


class TableColumn(NamedTuple):
    """A column that a reader looks for."""

    synonyms: str = ""  # separated by spaces, each as `normalized` gives it
    convert: Converter | None = None  # for a quantity, such as `to_bytes`
    required: bool = False
    hints: str = ""  # names that are too vague to be read as this column, but get a note

    @property
    def words(self) -> list[str]:
        return [*self.synonyms.split(), *self.hints.split()]


def _end(words: str, others: str) -> TableColumn:
    """A column headed by one of `words`, alone or as in `source_node`, or else by one of `others`."""
    endings = ("", "node", "id", "nodeid", "rank", "name", "label", "gpu", "host")
    return TableColumn(
        " ".join([word + ending for word in words.split() for ending in endings] + [others]), required=True
    )


ENDS = {
    "src": _end("src source from sender origin", "node1 nodea"),
    "dst": _end("dst dest destination target to receiver sink", "node2 nodeb"),
}


class Heading(NamedTuple):
    """Where a wanted column was found."""

    position: int
    text: str
    unit: str
    preferred: bool  # under its own name, not a synonym


def split_heading(text: str) -> tuple[str, str]:
    """`Link Speed (GB/s)` as `linkspeed` and `GB/s`."""
    text = unicodedata.normalize("NFKC", text[:200])
    name, *unit = re.split(r"[(\[{]", text, maxsplit=1)
    return normalized(name), re.split(r"[)\]}]", unit[0])[0].strip() if unit else ""


def normalized(text: str) -> str:
    """A name in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", text).casefold()


def headings_of(header: Sequence[str], columns: Mapping[str, TableColumn]) -> dict[str, list[Heading]]:
    """For each wanted column that the header has, every heading that could be it."""
    found: dict[str, list[Heading]] = {}
    for position, text in enumerate(header):
        for name, column in columns.items():
            for stem, unit in _readings(text, column):
                if stem == normalized(name) or stem in column.synonyms.split():
                    found.setdefault(name, []).append(Heading(position, text, unit, stem == normalized(name)))
                    break
    return found


def _readings(text: str, column: TableColumn) -> list[tuple[str, str]]:
    """The ways to read a heading as a name and a unit: `size (MB)`, `size_MB`, `size in MB`, `sizeMB`."""
    stem, unit = split_heading(text)
    if column.convert is None:
        return [(stem, "")]
    readings = [(stem, _unit_text(unit))]
    if not unit:
        text = unicodedata.normalize("NFKC", text[:60]).strip()
        for cut in re.finditer(r"[\s_.,:/-]+(?:in[\s_]+)?|(?<=[a-z])(?=[A-Z])", text):
            suffix = _unit_text(text[cut.end() :])
            if is_unit(suffix, column):
                readings.append((normalized(text[: cut.start()]), suffix))
    return readings


def _unit_text(unit: str) -> str:
    """`in GB per second` or `GB_s` as `GB/s`."""
    return re.sub(r"(?i)(?:[\s_.]+per)?[\s_.]+(s|sec|second)$", r"/\1", re.sub(r"(?i)^in\s+", "", unit))


def is_unit(text: str, column: TableColumn) -> bool:
    """Whether the text is a unit of the column's quantity."""
    if column.convert is None or not text:
        return False
    try:
        column.convert(f"8 {text}", "")
    except AmbiguousUnitError:
        return True  # a unit all the same; `choose` refuses it with the reason
    except NetgraphError:
        return False
    return True


def choose(found: Mapping[str, list[Heading]], columns: Mapping[str, TableColumn]) -> dict[str, Heading]:
    """One heading for each column, with a unit that can be read."""
    chosen = {}
    for name, headings in found.items():
        best = [heading for heading in headings if heading.preferred] or headings
        if len(best) > 1:
            raise InputError(f"both {shown(best[0].text)} and {shown(best[1].text)} could be `{name}`; rename one")
        chosen[name] = best[0]
        convert = columns[name].convert
        if convert and best[0].unit:
            try:
                convert(f"8 {best[0].unit}", name)
            except InputError as error:
                reason = error.reason if isinstance(error, AmbiguousUnitError) else f"is not one for `{name}`"
                raise InputError(f"the unit in the heading {shown(best[0].text)} {reason}") from None
    return chosen


def near_misses(
    header: Sequence[str], chosen: Mapping[str, Heading], columns: Mapping[str, TableColumn]
) -> Iterator[tuple[str, str]]:
    """For each ignored heading that resembles a wanted column, that column's name and a note."""
    used = {heading.position for heading in chosen.values()}
    for text in [text for position, text in enumerate(header) if position not in used]:
        for name, column in columns.items():
            if name in chosen and headings_of([text], {name: column}):
                yield name, f"the column {shown(text)} is ignored, as there is also {shown(chosen[name].text)}."
            elif name not in chosen and resembles(text, name, column):
                yield name, f"the column {shown(text)} is ignored; if it is `{name}`, call it that."


def resembles(text: str, name: str, column: TableColumn) -> bool:
    """Whether a heading is spelt much like a column's names, holds one as a word, or has a unit of its quantity."""
    stem, names = split_heading(text)[0], [normalized(name), *column.synonyms.split()]
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", text[:200])
    return bool(
        any(stem.startswith(one) for one in names if len(one) > 3)
        or difflib.get_close_matches(stem, names, cutoff=0.8)
        or {word.casefold() for word in words} & {normalized(name), *column.words}
        or any(unit != "min" and is_unit(unit, column) for _, unit in _readings(text, column))
    )
