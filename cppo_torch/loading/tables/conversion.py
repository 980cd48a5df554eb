"""Convert spreadsheets, compressed files and other encodings to UTF-8 text files, within the size limit."""

import csv
import io
import zipfile
from contextlib import ExitStack
from datetime import date, datetime, time
from importlib import import_module
from pathlib import Path
from typing import IO

from cppo_torch.data.validation import check_size
from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import find_matches, format_names, normalize_name
from cppo_torch.loading.tables.csv_dialect import MAX_TITLE_ROWS
from cppo_torch.loading.tables.options import ReadOptions

DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}


def convert_to_utf8(path: Path, output_path: Path, encoding: str | None, max_gigabytes: float) -> str:
    """Decompress and decode `path` into `output_path`. Return the suffix of its uncompressed name."""
    try:
        with ExitStack() as stack, output_path.open("w", encoding="utf-8", newline="") as output:
            stream, suffix = _open_decompressed(path, stack)
            text = stack.enter_context(io.TextIOWrapper(stream, encoding or "utf-8", newline=""))
            while chunk := text.read(1 << 20):
                output.write(chunk)
                check_size(str(path), output.tell(), max_gigabytes)
    except InputError:
        raise
    except LookupError:
        raise InputError(f"encoding={encoding!r} is not a known text encoding; cp1252 and utf-16 are") from None
    except UnicodeError as error:
        raise InputError(f"{path}: the file is not {encoding or 'UTF-8'} text; set encoding= ({error})") from None
    except Exception as error:  # each decompressor has its own exception types
        raise InputError(f"{path}: cannot be read; it may be truncated or corrupt ({error})") from None
    return suffix


def _open_decompressed(path: Path, stack: ExitStack) -> tuple[IO[bytes], str]:
    suffix = path.suffix.lower()
    if suffix in DECOMPRESSORS:
        return import_module(DECOMPRESSORS[suffix]).open(path), Path(path.stem).suffix.lower()
    if suffix != ".zip":
        return path.open("rb"), suffix
    archive = stack.enter_context(zipfile.ZipFile(path))
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise InputError(f"{path}: the archive must hold one table, but holds {format_names(names)}; extract it")
    return archive.open(names[0]), Path(names[0]).suffix.lower()


def convert_spreadsheet(path: Path, output_path: Path, sheet: str | None, options: ReadOptions) -> None:
    """Write one worksheet as CSV, so that it is read by the same rules and its row numbers are line numbers.

    Without `sheet`, it is the only worksheet that has the most of the requested columns.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(str(path), sum(member.file_size for member in archive.infolist()), options.max_gigabytes)
        with CalamineWorkbook.from_path(path) as workbook:
            names = workbook.sheet_names
            selected = [names[index] for index in find_matches(names, sheet)] if sheet else names
            worksheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in selected]
            worksheets = [worksheet for worksheet in worksheets if worksheet.height]
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path}: cannot be read as a spreadsheet; it may be truncated or corrupt ({error})") from None
    if len(worksheets) > 1:
        requested = {normalize_name(column) for column in options.requested_columns}
        counts = [
            len(
                requested
                & {normalize_name(str(cell)) for row in worksheet.to_python(nrows=MAX_TITLE_ROWS) for cell in row}
            )
            for worksheet in worksheets
        ]
        worksheets = [worksheet for worksheet, count in zip(worksheets, counts, strict=True) if count == max(counts)]
    if len(worksheets) != 1:
        raise InputError(f"{path}: set sheet= to the worksheet that has the data; it has {format_names(names)}")
    with output_path.open("w", encoding="utf-8", newline="") as output:
        writer, character_count = csv.writer(output), 0
        for row in worksheets[0].iter_rows():
            character_count += writer.writerow(map(_convert_cell, row))
            check_size(str(path), character_count, options.max_gigabytes)


def _convert_cell(cell: object) -> object:
    """A spreadsheet stores whole numbers as floats, and a timestamp at midnight as a date."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return datetime.combine(cell, time()) if type(cell) is date else cell
