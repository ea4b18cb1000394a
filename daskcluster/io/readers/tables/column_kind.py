"""The kinds of numeric columns that the default selection of features distinguishes."""

from typing import Literal

type ColumnKind = Literal["vector", "float", "other"]
