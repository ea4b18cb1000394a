"""Reading one sheet of an Excel workbook, which must fit in memory, as CSV text."""

import csv
import io
import zipfile
from typing import Any

from daskcluster._optional import require_extra
from daskcluster.data import check_allocation
from daskcluster.errors import InputError
from daskcluster.io.readers.options import format_list, resolve_feature_indices
from daskcluster.io.storage import Location

with require_extra("tables"):
    import python_calamine

# The peak memory of reading a sheet, for each byte of the workbook's decompressed XML
_BYTES_PER_XML_BYTE = 4
_MAX_EXACT_INTEGER = 2**53


def read_sheet_as_csv(location: Location, sheet: str | int | None) -> bytes:
    """Return a sheet as comma-separated UTF-8. By default, it is the only one that has cells.

    Raises `MemoryLimitError` if the workbook is too large to load.
    """
    try:
        with location.fs.open(location.url, "rb") as file:
            xml_bytes = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            purpose = f"loading {location} (a CSV file is not loaded)"
            check_allocation(_BYTES_PER_XML_BYTE * xml_bytes, purpose)
            file.seek(0)
            workbook = python_calamine.CalamineWorkbook.from_filelike(file)
        rows = _select_sheet(workbook, sheet, location).iter_rows()
    except (zipfile.BadZipFile, python_calamine.CalamineError) as error:
        raise InputError(f"{location} cannot be read as an Excel workbook: {error}") from None
    text = io.StringIO()
    csv.writer(text).writerows(map(_format_row, rows))
    return text.getvalue().encode()


def _select_sheet(workbook: Any, sheet: str | int | None, location: Location) -> Any:
    if sheet is not None:
        indices = resolve_feature_indices(sheet, workbook.sheet_names, f"The workbook {location}")
    else:
        indices = list(range(len(workbook.sheet_names)))
    sheets = [workbook.get_sheet_by_index(index, load_merged_cells=False) for index in indices]
    sheets = [each for each in sheets if each.height]
    if not sheets:
        raise InputError(f"{location} is empty.")
    if len(sheets) > 1:
        raise InputError(
            f"{location} has the sheets {format_list(each.name for each in sheets)}. Choose one "
            "with --sheet (csv_options in Python)."
        )
    return sheets[0]


def _format_row(row: list[Any]) -> list[Any]:
    """Return the cells to write. A row without values becomes a blank line, which is skipped."""
    if all(cell == "" for cell in row):
        return []
    # Excel stores all numbers as floats, but an id must not get a decimal point.
    return [int(cell) if _is_exact_integer(cell) else cell for cell in row]


def _is_exact_integer(cell: Any) -> bool:
    return isinstance(cell, float) and cell.is_integer() and abs(cell) < _MAX_EXACT_INTEGER
