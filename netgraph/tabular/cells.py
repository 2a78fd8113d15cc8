"""What one cell of a table means: labels that must stay text, and numbers as people write them."""

import re
import unicodedata
from collections.abc import Hashable
from typing import Any

from netgraph.errors import InputError, shown

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CONVERTED = re.compile(
    rf"[=+\-@'#\s].*|[$(.]?\d[\d.,:/%e)+\-]*|true|false|{_MONTH}[ /-]?\d+|\d+[ /-]?{_MONTH}|", re.I | re.S
)
_NUMBER = re.compile(r"([-+]?)([\d.,]*\d[.,]?)(.*)", re.S)
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ".,"}


def text_cell(value: object) -> str:
    """A label for CSV. One that a spreadsheet would run or convert gets a leading apostrophe, which marks text."""
    text = str(value)
    is_safe_integer = len(text) <= 11 and _INTEGER.fullmatch(text) and text[0] != "-"
    return f"'{text}" if _CONVERTED.fullmatch(unicodedata.normalize("NFKC", text)) and not is_safe_integer else text


def cell_text(cell: str) -> str:
    """The inverse of `text_cell`."""
    return cell[1:] if cell.startswith("'") and text_cell(cell[1:]) == cell else cell


def label_of(text: Any) -> Hashable:
    """Files cannot tell 7 from "7", so a plain integer is taken for a number. 007 stays text."""
    return int(text) if isinstance(text, str) and _INTEGER.fullmatch(text) else text


def whole_label(text: str) -> Hashable:
    """A column of integers with a gap in it comes out of pandas as 3.0."""
    return label_of(text.removesuffix(".0") if re.fullmatch(r"(0|[1-9]\d*)\.0", text) else text)


def decimal_mark(cell: str) -> str | None:
    """The decimal mark that this number proves its file to use, if it proves any."""
    digits = _parts(cell)[1]
    if "." in digits and "," in digits:
        return max(".,", key=digits.rfind)
    for mark, other in ((".", ","), (",", ".")):
        if digits.count(mark) > 1:
            return other
        if mark in digits and not _GROUPED[mark].fullmatch(digits):
            return mark
    return None


def plain_number(cell: str, decimal: str | None = None, unit: str = "") -> str:
    """A quantity with a decimal point, no grouping, and `unit` unless it has its own.

    `decimal` is the file's decimal mark if that is known, which only numbers such as 1,024 need.
    """
    sign, digits, rest = _parts(cell)
    if not digits:
        return cell
    mark = decimal_mark(cell) or decimal
    if mark is None and not digits.isdecimal():
        whole = re.sub("[.,]", "", digits)
        raise InputError(f"{shown(cell)} could mean {whole} or {digits.replace(',', '.')}")
    grouping = "." if mark == "," else ","
    whole, _, fraction = digits.partition(mark or ".")
    if grouping in fraction or (grouping in whole and not _GROUPED[grouping].fullmatch(whole)):
        return cell  # not a number; the converter will refuse it
    number = sign + whole.replace(grouping, "") + (f".{fraction}" if fraction else "") + rest
    return f"{number} {unit}" if unit and re.fullmatch(r"([eE][-+]?\d+)?", rest) else number


def _parts(cell: str) -> tuple[str, str, str]:
    """The sign, the digits with their marks, and the exponent and unit."""
    text = unicodedata.normalize("NFKC", cell[:200]).replace("−", "-").partition(" #")[0].strip().removeprefix("'")
    match = _NUMBER.fullmatch(re.sub(r"(?<=\d)[ '\u2019_](?=\d{3}(?!\d))", "", text))
    return (match[1], match[2], match[3]) if match else ("", "", text)
