"""Tables and notes for people, in plain text and in HTML."""

import html
import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence

Rows = list[list[str]]  # of a table with a header, the first is the header

_WIDTH = 100  # of sentences; tables are as wide as they need to be


def printable(text: object, most: int | None = None) -> str:
    """A user's name with its control characters escaped, and shortened in the middle to `most` characters."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
    return shown if most is None or len(shown) <= most else f"{shown[: most // 2]}…{shown[-(most // 2 - 1) :]}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 link" or "2 links". Give the `plural` if it is irregular, or if a verb must agree too."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def spread(least: str, most: str) -> str:
    """A range of two formatted figures, or nothing if they read the same."""
    return "" if least == most else f"{least} to {most}"


def wrapped(sentences: str) -> str:
    """For a terminal. Names and paths are never broken."""
    return textwrap.fill(
        printable(sentences), _WIDTH, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
    )


def with_options(name: str, options: Mapping[str, object]) -> str:
    return f"{name}({', '.join(f'{key}={value}' for key, value in options.items())})" if options else name


def in_one_key_order(cells: Sequence[str]) -> list[str]:
    """Cells that hold JSON mappings or lists, with all keys in the order first seen. Other cells stay as they are."""
    places: dict[str, int] = {}

    def ordered(pairs: list[tuple[str, object]]) -> dict[str, object]:
        return dict(sorted(pairs, key=lambda pair: places.setdefault(pair[0], len(places))))

    def rewritten(cell: str) -> str:
        try:
            value = json.loads(cell, object_pairs_hook=ordered)
        except ValueError:
            return cell
        return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else cell

    return list(map(rewritten, cells))


def without_empty_columns(rows: Rows) -> Rows:
    used = [column for column in range(len(rows[0])) if any(row[column] for row in rows[1:])]
    return [[row[column] for column in used] for row in rows]


def aligned(rows: Rows, numbers: bool = True) -> str:
    """Rows as plain text columns, all but the first set to the right if they hold numbers."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pad = str.rjust if numbers else str.ljust
    lines = ("  ".join([first.ljust(widths[0]), *map(pad, rest, widths[1:])]) for first, *rest in rows)
    return "\n".join(line.rstrip() for line in lines)


def with_notes(paragraphs: Iterable[str], notes: Iterable[str]) -> str:
    return "\n\n".join([*paragraphs, *(wrapped(f"Note: {note}") for note in notes)])


def html_table(rows: Rows, header: bool = True) -> str:
    """The first row holds the headings or, without a `header`, the first column does."""

    def cells(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{html.escape(printable(text, 600))}</{tag}>" for text in texts)

    if header:
        lines = [f"<thead><tr>{cells('th', rows[0])}</tr></thead>", *(f"<tr>{cells('td', r)}</tr>" for r in rows[1:])]
    else:
        lines = [f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in rows]
    return "\n".join(["<table>", *lines, "</table>"])


def html_paragraphs(sentences: Iterable[str], notes: Iterable[str]) -> str:
    return "".join(f"<p>{html.escape(text)}</p>" for text in [*sentences, *(f"Note: {note}" for note in notes)])
