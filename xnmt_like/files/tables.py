"""Tables read by column name: tab-, comma- or semicolon-separated text, or JSON Lines."""

import csv
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xnmt_like.files.errors import InputError, suggest
from xnmt_like.files.text import is_blank, read_lines

MAX_LINES_ABOVE_HEADER = 50

_DELIMITERS = "\t,;"
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')
_NEEDS_QUOTES = re.compile(r'[",;]|^ | $|^$')
_JSON_START = re.compile(r'[ \t]*\{[ \t]*(?:["}]|$)')
_JSON_ARRAY_START = re.compile(r"[ \t]*\[[ \t]*(?:\{|$)")

_Path = str | os.PathLike[str]
_Record = tuple[int, list[str]]  # the line on which it begins, and its cells


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: dict[str, Any]
    """Every column, under its name as the file writes it. Values are text, or from JSON Lines any JSON value."""

    def __getitem__(self, column: str) -> str:
        text = self.get(column)
        if text is None:
            raise KeyError(column)
        return text

    def get(self, column: str) -> str | None:
        """The text in a column, whose name may be in any letter case. None if the row has no such column."""
        name = (
            column if column in self.cells else next((key for key in self.cells if _fold(key) == _fold(column)), None)
        )
        if name is None:
            return None
        value = self.cells[name]
        return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def read_table(path: _Path, columns: Sequence[str]) -> list[Row]:
    """The rows of a table that has these columns, among any others.

    The header is the first line that names them all. Lines above it, empty rows and repeats of it are skipped.
    """
    lines = list(read_lines(path))
    first = next((line for line in lines if not is_blank(line)), None)
    if first is None:
        raise InputError(f"is empty. It must be a table with the columns {_names(columns)}.", path)
    if _JSON_ARRAY_START.match(first):
        raise InputError("is one JSON array. Write one object a line (JSON Lines), as `jq -c '.[]'` does.", path)
    if _JSON_START.match(first) or os.fspath(path).lower().removesuffix(".gz").endswith((".jsonl", ".ndjson")):
        return list(_json_rows(lines, columns, path))
    start, delimiter, header = _find_header(lines, columns, path)
    return list(_rows(_records(lines, start, delimiter, len(header), path), header, columns, path))


def _json_rows(lines: list[str], columns: Sequence[str], path: _Path) -> Iterator[Row]:
    for number, line in enumerate(lines, start=1):
        if is_blank(line):
            continue
        try:
            cells = json.loads(line)
            json.dumps(cells, ensure_ascii=False).encode()  # An escape can spell half a character.
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", None) or getattr(error, "reason", "it is too deep or too large")
            raise InputError(f"is not JSON ({reason}). Each line must hold one whole object.", path, number) from error
        if not isinstance(cells, dict):
            raise InputError("each line of JSON Lines must hold an object, in braces.", path, number)
        row = Row(number, cells)
        for column in columns:
            if row.get(column) is None:
                raise InputError(f"has no key {column!r}. {suggest(column, cells)}", path, number)
        yield row


def _find_header(lines: list[str], columns: Sequence[str], path: _Path) -> tuple[int, str, list[str]]:
    wanted = {_fold(column) for column in columns}
    candidates = [
        (start, delimiter, _header_cells(line, delimiter))
        for start, line in enumerate(lines[: MAX_LINES_ABOVE_HEADER + 1])
        for delimiter in _DELIMITERS
        if not is_blank(line)
    ]
    if not candidates:
        raise InputError(f"has no header in its first {MAX_LINES_ABOVE_HEADER} lines.", path)

    def fitness(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        start, _, cells = candidate
        return len(wanted.intersection(map(_fold, cells))), -start, len(cells)

    start, delimiter, header = max(candidates, key=fitness)
    for column in columns:
        count = [_fold(name) for name in header].count(_fold(column))
        if count > 1:
            raise InputError(f"has {count} columns named {column!r}. Rename all but one.", path, start + 1)
        if not count:
            advice = suggest(column, [name[:40] for name in header if name])
            raise InputError(
                f"has no column {column!r}; a header must name {_names(columns)}. {advice}", path, start + 1
            )
    return start, delimiter, header


def _header_cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = line.split(delimiter)
    return [cell.strip(" ") for cell in cells]


def _records(lines: list[str], start: int, delimiter: str, width: int, path: _Path) -> list[_Record]:
    """The header's record and those below it."""
    if delimiter != "\t":
        return _quoted_records(lines, start, delimiter, path)
    # Tabs come from programs that quote nothing, where a quotation mark is text, and from spreadsheets, which quote.
    plain = [(number, line.split("\t")) for number, line in enumerate(lines[start:], start + 1) if line]
    marked = [cell for _, cells in plain for cell in cells if '"' in cell]
    if not marked:
        return plain
    if lines[start].startswith('"') or all(map(_is_quoted_for_a_reason, marked)):
        return _quoted_records(lines, start, delimiter, path)
    if width > 1 and all(len(cells) == width for _, cells in plain):
        return plain
    try:
        quoted = _quoted_records(lines, start, delimiter, path)
    except InputError:
        return plain
    fits = all(len(cells) == width for _, cells in quoted)
    return quoted if fits and (width > 1 or _is_spreadsheet_column(lines[start:], quoted)) else plain


def _is_quoted_for_a_reason(cell: str) -> bool:
    match = _QUOTED_CELL.fullmatch(cell)
    return match is not None and _NEEDS_QUOTES.search(match[1]) is not None


def _is_spreadsheet_column(lines: list[str], records: list[_Record]) -> bool:
    """Whether quoting the cells as a spreadsheet does gives these lines back. One column has no width to tell by."""
    texts = (cells[0] for _, cells in records)
    written = ('"' + text.replace('"', '""') + '"' if re.search('[",\n]', text) else text for text in texts)
    return [line for line in "\n".join(written).split("\n") if line] == [line for line in lines if line]


def _quoted_records(lines: list[str], start: int, delimiter: str, path: _Path) -> list[_Record]:
    reader = csv.reader(
        (f"{line}\n" for line in lines[start:]), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    records, number = [], start + 1
    try:
        for cells in reader:
            if cells:
                records.append((number, cells))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"this row cannot be read ({error}). A cell that opens with a quotation mark must close with one, and "
            "have those inside it doubled.",
            path,
            number,
        ) from error
    return records


def _rows(records: list[_Record], header: list[str], columns: Sequence[str], path: _Path) -> Iterator[Row]:
    folded, names = [_fold(name) for name in header], _distinct(header)
    needed = 1 + max((folded.index(_fold(column)) for column in columns), default=0)
    for number, raw in records[1:]:
        cells = [cell.strip(" ") for cell in raw]
        if not any(cells) or cells == header:
            continue
        if len(cells) < needed or any(cells[len(header) :]):
            raise InputError(
                f"the header has {len(header)} cells, but this row has {len(cells)}. Text that holds the separator "
                "or a line break must be in quotation marks.",
                path,
                number,
            )
        cells += [""] * (len(header) - len(cells))
        yield Row(
            number, {name: cell for name, given, cell in zip(names, header, cells, strict=False) if given or cell}
        )


def _distinct(header: list[str]) -> list[str]:
    """Names a column by its place if it has no name of its own, so that none is lost."""
    names: dict[str, None] = {}
    for place, name in enumerate(header, start=1):
        unique = name or f"column {place}"
        while unique in names:
            unique += f" ({place})"
        names[unique] = None
    return list(names)


def _fold(name: str) -> str:
    return name.strip().casefold()


def _names(columns: Sequence[str]) -> str:
    return ", ".join(map(repr, columns))
