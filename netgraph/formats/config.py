"""YAML 1.2 and JSON as plain data that remembers the line of every key."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from netgraph.errors import InputError, LimitError, context, shown
from netgraph.files import read_text
from netgraph.limits import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH, MAX_DOCUMENT_VALUES

T = TypeVar("T")

_STARTS_AS_JSON = re.compile(r"\s*(?:[{\[]|//|/\*)")
# A string, in group 1, or a comment.
_JSON_COMMENT = re.compile(r"""("(?:[^"\\\n]|\\.)*"?|'[^'\n]*')|(?<![^\s,{}\[\]"])(?://[^\n]*|/\*[\s\S]*?(?:\*/|\Z))""")
_AFTER_A_MARK = re.compile(r"0\d\d|\d+ ?(?:[kmgtp]?i?b(?:it|yte)?s?(?:/s|ps)?|[pnuµμm]?s)", re.IGNORECASE)


class Section(dict[Any, Any]):
    """A mapping from a file, with the line of each key."""

    def __init__(self, source: str = "", line: int = 0) -> None:
        self.source = source
        self.line = line
        self.lines: dict[Any, int] = {}
        self.item_lines: dict[Any, list[int]] = {}  # for a key whose value is a list

    def where(self, key: Any = None) -> str:
        line = self.lines.get(key, self.line)
        return f"{self.source}:{line}" if line else self.source


class ConfigFile:
    """Another tool's settings, looked up by key. Keys that `normalize` makes equal are the same key."""

    def __init__(self, path: Path, normalize: Callable[[str], str]) -> None:
        self.path, self.document, self._normalize = path, read_document(path), normalize
        if not isinstance(self.document, Section):
            raise InputError(f"{path}: the file must map keys to values")
        self._spellings: dict[str, list[Any]] = {}
        for key in self.document:
            self._spellings.setdefault(normalize(str(key)), []).append(key)
        self._read: set[str] = set()
        self.notes: list[str] = []

    def __contains__(self, key: str) -> bool:
        return self._normalize(key) in self._spellings

    def spelling(self, key: str) -> Any:
        """The key as the file has it."""
        if key not in self:
            raise InputError(f"{self.path}: the key `{key}` is missing")
        written, *others = self._spellings[self._normalize(key)]
        if others:
            raise InputError(f"{self.document.where(others[0])}: `{others[0]}` repeats `{written}`")
        return written

    def read(self, key: str, convert: Callable[[Any, str], T]) -> T:
        """`convert` of the key's value and name. An error in it gets the key's line."""
        written = self.spelling(key)
        self._read.add(key)
        with context(self.document.where(written)):
            return convert(self.document[written], key)

    def read_optional(self, key: str, convert: Callable[[Any, str], T]) -> T | None:
        """For a setting that most runs never use: a bad value gives None and a note."""
        try:
            return self.read(key, convert)
        except InputError as error:
            self.notes.append(f"`{key}` is left out: {error}.")
            return None

    def unread(self, *known: str) -> str:
        """The keys that have not been read and are not `known`, for a note."""
        used = set(map(self._normalize, [*self._read, *known]))
        return ", ".join(f"`{key}`" for key in self.document if self._normalize(str(key)) not in used)


def parse_json(text: str, source: str, mapping: Callable[[list[tuple[str, Any]]], Any] | None = None) -> Any:
    """Strict JSON, for files too large for `parse_document`. `mapping` builds each object from its pairs."""
    try:
        return json.loads(text, object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise LimitError(f"{source}: nested past the limit of {MAX_DOCUMENT_DEPTH} levels") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except ValueError:
        raise InputError(f"{source}: it holds a number with too many digits") from None


def read_document(path: Path) -> Any:
    return parse_document(read_text(path, MAX_DOCUMENT_BYTES), str(path))


def parse_document(text: str, source: str) -> Any:
    """YAML or JSON as scalars, lists and Sections. `source` names the text in errors."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    text = _tidied(text, source)
    yaml = YAML(typ="safe", pure=True)
    try:
        _check_size(yaml.parse(text), source)
        node = yaml.compose(text)
        return None if node is None else _plain(node, yaml.constructor, source)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        hint = "; indent with spaces, not tabs" if "\\t" in problem else ""
        raise InputError(f"{source}:{mark.line + 1 if mark else 1}: not valid YAML or JSON: {problem}{hint}") from None


def _tidied(text: str, source: str) -> str:
    """Undo what editors and web pages do to a document, where it has only one meaning. Lines keep their numbers."""
    text = text.rstrip("\x1a\0")  # end-of-file marks
    if "\0" in text:
        raise InputError(f"{source}: not text, or UTF-16 without a byte-order mark; save it as UTF-8")
    text = re.sub("[\xa0\u2007\u202f]", " ", text)  # no-break spaces
    text = re.sub(r"^```\w*[ \t]*$", "", text, flags=re.MULTILINE)  # pasted with its Markdown fence
    if _STARTS_AS_JSON.match(text):
        return _JSON_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text).replace("\t", " ")
    if not re.search(r"^ +[^\s#]", text, re.MULTILINE):
        # All the indentation is tabs. Two spaces for each keep keys aligned after a list's dash.
        text = re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), text, flags=re.MULTILINE)
    # A tab that does not indent anything is just a space.
    return re.sub(r"\S.*|^[ \t]+(?=#|$)", lambda found: found[0].replace("\t", " "), text, flags=re.MULTILINE)


@dataclass
class _OpenCollection:
    anchor: str
    values_before: int
    deepest: int


def _check_size(events: Iterator[Any], source: str) -> None:
    """Refuse a document that is too large or too deep with its aliases expanded, before anything is built."""
    from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

    count = 0
    stack: list[_OpenCollection] = []
    anchors: dict[str, tuple[int, int]] = {}  # the number of values under each, and its height
    for event in events:
        depth = len(stack)
        if isinstance(event, AliasEvent):
            size, height = anchors.get(event.anchor, (1, 0))
            count, depth = count + size, depth + height
        elif isinstance(event, CollectionStartEvent):
            stack.append(_OpenCollection(event.anchor, count, depth))
            anchors[event.anchor] = (MAX_DOCUMENT_VALUES + 1, 0)  # an alias inside it would expand for ever
            count += 1
        elif isinstance(event, CollectionEndEvent):
            closed = stack.pop()
            depth = closed.deepest
            anchors[closed.anchor] = (count - closed.values_before, depth - len(stack))
        elif isinstance(event, ScalarEvent):
            count += 1
        if stack:
            stack[-1].deepest = max(stack[-1].deepest, depth)
        if count > MAX_DOCUMENT_VALUES or depth > MAX_DOCUMENT_DEPTH:
            raise LimitError(
                f"{source}:{event.start_mark.line + 1}: with its aliases expanded, the file is past the limit of "
                f"{MAX_DOCUMENT_VALUES:,} values or {MAX_DOCUMENT_DEPTH} levels"
            )


def _plain(node: Any, constructor: Any, source: str) -> Any:
    line = node.start_mark.line + 1
    kind = str(node.tag).removeprefix("tag:yaml.org,2002:")
    if kind == "seq" and node.id == "sequence":
        for first, second in pairwise(node.value):
            _check_comma(first, second, source)
        return [_plain(item, constructor, source) for item in node.value]
    if kind == "map" and node.id == "mapping":
        return _section(node, constructor, source)
    if node.id == "scalar" and kind in ("str", "timestamp", "merge", "value"):
        # JSON escapes a character above U+FFFF as a surrogate pair, which this joins.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if node.id == "scalar" and kind in ("int", "float", "bool", "null"):
        try:
            return constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise InputError(f"{source}:{line}: cannot read the value {shown(node.value)}") from None
    raise InputError(f"{source}:{line}: the tag {node.tag} is not supported")


def _check_comma(first: Any, second: Any, source: str) -> None:
    """Refuse `[1,5 MB]` and `[1,000]`, whose comma may be part of one number."""
    touch = first.id == second.id == "scalar" and second.start_mark.index == first.end_mark.index + 1
    if touch and not second.style and first.value.isdecimal() and _AFTER_A_MARK.fullmatch(second.value):
        raise InputError(
            f"{source}:{first.start_mark.line + 1}: {first.value},{second.value} could be one value or two; write a "
            "number with a decimal point and no other marks, as in 1.5 GB, or put a space after the comma"
        )


def _section(node: Any, constructor: Any, source: str) -> Section:
    section, merged = Section(source, node.start_mark.line + 1), []
    for key_node, value_node in node.value:
        key, value = (_plain(child, constructor, source) for child in (key_node, value_node))
        line = key_node.start_mark.line + 1
        if isinstance(key, list | dict):
            raise InputError(f"{source}:{line}: a key must be a name, not {shown(key)}")
        if node.flow_style and value is None and section and re.match(r"\d", str(key)):
            raise InputError(
                f"{source}:{line}: the comma before {shown(key_node.value)} ends a value; "
                "write numbers with a decimal point and no other marks, as in 1.5 GB, "
                "and lists in square brackets, as in [8, 8]"
            )
        if key == "<<":
            merged += value if isinstance(value, list) else [value]
        elif key in section:
            raise InputError(
                f"{source}:{line}: the key {shown(key)} is repeated; it is also on line {section.lines[key]}"
            )
        else:
            section[key], section.lines[key] = value, line
            if isinstance(value, list):
                section.item_lines[key] = [item.start_mark.line + 1 for item in value_node.value]
    for other in merged:
        if not isinstance(other, Section):
            raise InputError(f"{section.where()}: `<<` merges mappings, not {shown(other)}")
        for key in [key for key in other if key not in section]:
            section[key], section.lines[key] = other[key], other.lines[key]
    return section
