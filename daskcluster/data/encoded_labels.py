"""Dictionary encoding of labels of any type.

Each partition is encoded independently, with its own categories. Summaries carry their categories
and merge by union, so no pass is spent on finding out which labels exist.
"""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskcluster.constants import MISSING

NULL_CODE = -1  #: The code of a row that has no label

# Within an integer range up to this size, every value is a category, whether or not it occurs.
_MAX_DENSE_CATEGORIES = 256


@dataclass(frozen=True)
class EncodedLabels:
    """Labels as integer codes that index an array of categories.

    Attributes
    ----------
    categories : ndarray of shape (n_categories,)
        Sorted, distinct numbers or strings. A category need not occur in `codes`.
    codes : ndarray of shape (n_rows,) and dtype int32
        The index of each row's label in `categories`, or `NULL_CODE`.
    """

    categories: np.ndarray
    codes: np.ndarray

    @classmethod
    def from_array(
        cls, labels: np.ndarray, missing_label: int | None = MISSING, *, infer_numeric: bool = False
    ) -> EncodedLabels:
        """Encode `labels`, in which `missing_label`, NaN, None and masked values are null.

        The items of an object array become strings, unless `infer_numeric` is set and all of them
        are numbers. Set it only for the complete labels, since partitions could infer different
        types.
        """
        values = np.ravel(np.ma.getdata(labels))
        if values.dtype.kind in "biuf":
            categories, codes = _encode_numbers(values)
        else:
            categories, codes = _encode_objects(values, missing_label, infer_numeric=infer_numeric)
        if categories.dtype.kind in "if" and _find_null_numbers(categories, missing_label).any():
            encoded = cls.from_codes(categories, codes, missing_label)
        else:
            encoded = cls(categories, codes)
        if np.ma.is_masked(labels):
            encoded.codes[np.ravel(np.ma.getmask(labels))] = NULL_CODE
        return encoded

    @classmethod
    def from_codes(
        cls, categories: np.ndarray, codes: np.ndarray, missing_label: int | None = MISSING
    ) -> EncodedLabels:
        """Encode `categories[codes]`, in which negative codes and null categories are null.

        `categories` may be unsorted and may have duplicates.
        """
        if categories.dtype.kind in "biuf":
            is_valid = ~_find_null_numbers(categories, missing_label)
            sorted_categories = np.unique(categories[is_valid])
            code_map = np.where(is_valid, np.searchsorted(sorted_categories, categories), NULL_CODE)
        else:
            sorted_categories, code_map = _encode_objects(
                categories, missing_label, infer_numeric=True
            )
        return cls(sorted_categories, _map_codes(code_map, codes))

    def __getitem__(self, rows: Any) -> Self:
        """Return the labels of the selected rows, with the same categories."""
        return type(self)(self.categories, self.codes[rows])

    def recode(self, categories: np.ndarray) -> np.ndarray:
        """Return the codes as indices into sorted `categories`, which has every label in use."""
        if np.array_equal(categories, self.categories):
            return self.codes
        return _map_codes(np.searchsorted(categories, self.categories), self.codes)

    def match_label(self, label: int) -> np.ndarray | None:
        """Return the mask of the rows that have `label`, or None if it is not a category."""
        is_match = match_categories(self.categories, label)
        if not is_match.any():
            return None
        return np.asarray(self.codes == is_match.argmax())


def match_categories(categories: np.ndarray, label: int) -> np.ndarray:
    """Return the mask of the categories that equal `label`.

    AnnData and text files store cluster labels as strings, so "-1" matches -1.
    """
    if categories.dtype.kind == "U":
        return np.asarray(categories == str(label))
    return np.asarray(categories.astype(float) == label)


def _map_codes(code_map: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return `code_map[codes]` as int32, with `NULL_CODE` for negative codes."""
    # The index -1 selects the appended entry.
    return np.append(code_map, NULL_CODE).astype(np.int32).take(np.maximum(codes, -1))


def _find_null_numbers(values: np.ndarray, missing_label: int | None) -> np.ndarray:
    """Return the mask of the values that are NaN or `missing_label`."""
    is_nan = np.isnan(values)
    if missing_label is None:
        return is_nan
    return is_nan | (values.astype(np.float64) == missing_label)


def _encode_numbers(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the categories and codes of a numeric array. Null values are categories too."""
    if values.dtype.kind in "iu" and len(values):
        minimum, maximum = int(values.min()), int(values.max())
        if maximum - minimum < max(len(values), _MAX_DENSE_CATEGORIES):
            return _encode_integer_range(values, minimum, maximum)
    categories = np.unique(values)
    return categories, np.searchsorted(categories, values).astype(np.int32)


def _encode_integer_range(
    values: np.ndarray, minimum: int, maximum: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the categories and codes of integers in a short range, without sorting."""
    offset = values.dtype.type(minimum)
    # The casts may wrap around, but the results are exact modulo 2^n and fit their dtypes.
    codes = np.subtract(values, offset, dtype=np.int32, casting="unsafe")
    categories = np.arange(maximum - minimum + 1).astype(values.dtype) + offset
    if len(categories) <= _MAX_DENSE_CATEGORIES:
        return categories, codes
    is_present = np.zeros(len(categories), bool)
    is_present[codes] = True
    code_map = np.cumsum(is_present, dtype=np.int32) - 1
    return categories[is_present], code_map.take(codes)


def _encode_objects(
    values: np.ndarray, missing_label: int | None, *, infer_numeric: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the categories and codes of a non-numeric array. Null items get `NULL_CODE`."""
    items = values.tolist()
    # NaN is unequal to itself, so each NaN may get its own entry. All of them map to NULL_CODE.
    item_indices = {item: index for index, item in enumerate(dict.fromkeys(items))}
    unsorted_codes = np.fromiter(map(item_indices.__getitem__, items), np.int32, len(items))
    valid_items = [item for item in item_indices if not _is_null(item, missing_label)]
    if infer_numeric and valid_items and all(isinstance(x, numbers.Real) for x in valid_items):
        distinct_values = np.array(valid_items)
    else:
        distinct_values = np.array([_format_label(item) for item in valid_items], str)
    categories, sorted_codes = np.unique(distinct_values, return_inverse=True)
    code_map = np.full(len(item_indices), NULL_CODE)
    code_map[[item_indices[item] for item in valid_items]] = sorted_codes
    return categories, _map_codes(code_map, unsorted_codes)


def _is_null(item: Any, missing_label: int | None) -> bool:
    """Return whether `item` is None, NaN, `missing_label`, or the NA or NaT of pandas."""
    if isinstance(item, numbers.Real):
        return math.isnan(item) or item == missing_label
    return item is None or type(item).__name__ in ("NAType", "NaTType")


def _format_label(item: Any) -> str:
    """Return `item` as a string, so that 1 and 1.0 are equal, as are b"a" and "a"."""
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if isinstance(item, float) and item.is_integer():
        return str(int(item))
    return str(item)
