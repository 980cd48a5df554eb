"""Detect a text table's separator, header and unit rows from its first lines."""

import codecs
import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import normalize_name
from cppo_torch.loading.tables.numbers import BOOLEAN_WORDS, MISSING_WORDS
from cppo_torch.loading.tables.options import ReadOptions

SAMPLE_BYTES = 1 << 18
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 100
MAX_UNIT_ROWS = 5
SEPARATORS = "\t;|, "  # the earlier wins a tie, since commas and spaces also occur inside cells
NOT_UTF8 = "is not UTF-8 text; set encoding=, such as encoding=cp1252 or encoding=utf-16"
_VALUE_PATTERN = re.compile(
    r"[+\u2212-]?[.,]?\d[\d\s.,:/+etz-]*([ap]m|utc)?|.*\d:\d\d.*"
)  # a number or a time, in lower case

Record = tuple[int, list[str]]  # the line on which a row starts, counted from 1, and its cells


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    newline: str
    header_line: int  # counted from 1
    columns: list[str]
    unit_lines: list[int]  # rows of units or descriptions between the header and the data
    skipped_row_count: int  # the unit rows, and blank rows among them
    first_data_line: int
    sample: list[list[str]]  # the first rows of data
    estimated_row_count: float


def detect_dialect(name: str, path: Path, options: ReadOptions) -> CsvDialect:
    with path.open("rb") as file:
        head = file.read(SAMPLE_BYTES)
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError as error:
        line = head.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: the file {NOT_UTF8}") from None
    if "\0" in text:
        raise InputError(f"{name}: the file {NOT_UTF8}")
    if not text.strip():
        raise InputError(f"{name}: the file is empty")
    newline = "\n" if "\n" in text or "\r" not in text else "\r"
    requested = {normalize_name(column) for column in options.requested_columns}
    candidates = {}
    for separator in SEPARATORS:
        if (separator in text or separator == ",") and (records := _parse_records(text, separator)):
            candidates[separator] = records[_find_header_index(records, requested) :]
    if not candidates:
        raise InputError(f"{name}: the file has no header line")
    separator = max(candidates, key=lambda separator: _score_separator(candidates[separator], requested, separator))
    (header_line, columns), *rows = candidates[separator]
    unit_count = _count_unit_rows(rows, options.select_indices(columns)) if options.skip_unit_rows else 0
    line_after_header = header_line + 1 + "".join(columns).count(newline)
    first_data_line = rows[unit_count][0] if unit_count else line_after_header
    extra_line_count = sum("".join(cells).count(newline) for _, cells in rows[:unit_count])
    return CsvDialect(
        separator,
        newline,
        header_line,
        columns,
        unit_lines=[line for line, _ in rows[:unit_count]],
        skipped_row_count=first_data_line - line_after_header - extra_line_count,
        first_data_line=first_data_line,
        sample=[cells for _, cells in rows[unit_count:]],
        estimated_row_count=max(text.count(newline), 1) * path.stat().st_size / len(head),
    )


def count_filled_cells(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _parse_records(text: str, separator: str) -> list[Record]:
    """Return the first rows that are not blank."""
    reader, records, line = csv.reader(io.StringIO(text, newline=""), delimiter=separator), list[Record](), 1
    try:
        for cells in reader:
            if count_filled_cells(cells):
                records.append((line, cells))
            if len(records) == SAMPLE_ROWS:
                break
            line = reader.line_num + 1
    except csv.Error:
        pass  # the wrong separator, or an open quote, which the full read reports
    return records


def _count_requested_names(cells: list[str], requested: set[str]) -> int:
    return len(requested & {normalize_name(cell) for cell in cells}) if requested else 0


def _find_header_index(records: list[Record], requested: set[str]) -> int:
    """Return the first record with the most requested names, or else the first that is as wide as the data."""
    counts = [_count_requested_names(cells, requested) for _, cells in records[:MAX_TITLE_ROWS]]
    if max(counts):
        return counts.index(max(counts))
    usual_width = Counter(count_filled_cells(cells) for _, cells in reversed(records)).most_common(1)[0][0]
    for index, (_, cells) in enumerate(records):
        if count_filled_cells(cells) + (not cells[0].strip()) >= usual_width:  # pandas leaves its index unnamed
            return index
    return 0


def _score_separator(records: list[Record], requested: set[str], separator: str) -> tuple[int, bool, bool, float]:
    """Return a sort key for how well `separator` fits the header, `records[0]`, and the rows below it."""
    header = records[0][1]
    regular_ratio = sum(len(cells) == len(header) for _, cells in records) / len(records)
    splits = len(header) > 1 and (separator != " " or (regular_ratio == 1 and len(records) > 1))
    name_count = _count_requested_names(header, requested)
    return name_count, splits and regular_ratio > 0.5, splits or separator == ",", round(regular_ratio * splits, 1)


def _count_unit_rows(rows: list[Record], indices: list[int]) -> int:
    """Return how many leading rows have mostly words, or nothing, in those columns of `indices` that hold values."""

    def get_cells(row: list[str], indices: list[int]) -> dict[int, str]:
        return {index: row[index].strip().lower() for index in indices if index < len(row)}

    def is_value(cell: str) -> bool:
        return bool(_VALUE_PATTERN.fullmatch(cell)) or (cell in BOOLEAN_WORDS and len(cell) > 1)

    later_cells = [get_cells(row, indices) for _, row in rows[1 : 2 * MAX_UNIT_ROWS]]
    value_indices = sorted({index for cells in later_cells for index, cell in cells.items() if is_value(cell)})
    for count, (_, row) in enumerate(rows[: MAX_UNIT_ROWS + 1]):
        values = [is_value(cell) for cell in get_cells(row, value_indices).values() if cell not in MISSING_WORDS]
        if 2 * sum(values) >= max(len(values), 1):
            return count
    return 0
