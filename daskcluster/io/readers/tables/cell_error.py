"""The error for one cell of a table."""

from daskcluster.errors import InputError


class CellError(InputError):
    """A cell of a table cannot be a feature. `description` follows the row index in the message."""

    def __init__(self, row_index: int, column_name: str, description: str) -> None:
        super().__init__(row_index, column_name, description)
        self.row_index = row_index
        self.column_name = column_name
        self.description = description

    def __str__(self) -> str:
        return f"Row {self.row_index} {self.description}"

    def shift_row(self, n_rows: int) -> CellError:
        """Return the same error for a row index that is greater by `n_rows`."""
        return CellError(self.row_index + n_rows, self.column_name, self.description)
