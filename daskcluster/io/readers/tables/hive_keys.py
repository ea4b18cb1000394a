"""The keys in the directory names of a partitioned dataset, as in `year=2024/part-0.parquet`."""

import re
import urllib.parse
from collections.abc import Sequence

from daskcluster._optional import require_extra
from daskcluster.io.readers.tables.arrow_types import infer_column_types
from daskcluster.io.storage import Location

with require_extra("tables"):
    import pyarrow as pa

_KEY_PATTERN = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read_hive_keys(files: Sequence[Location], roots: Sequence[Location]) -> dict[str, pa.Array]:
    """Return each key's value for each of `files`, with null for a file that lacks the key.

    Only the directories below `roots`, which are the paths or globs that were given, count. A key
    has a numeric type if all of its values are plain numbers.
    """
    # A glob's fixed part ends before the directory name that has its first wildcard.
    prefixes = [re.sub(r"/[^/]*[*?[].*", "", root.url) for root in roots]
    if len(roots) > 1:  # The partitions themselves may have been listed.
        prefixes = [re.sub(r"/[^/]*=.*", "", prefix) for prefix in prefixes]
    values_by_file = []
    for file in files:
        prefix = next((each for each in prefixes if file.url.startswith(each)), file.url)
        pairs = _KEY_PATTERN.findall(file.url.removeprefix(prefix))
        values_by_file.append(
            {
                urllib.parse.unquote(key): urllib.parse.unquote(value)
                for key, value in pairs
                if value != _NULL_VALUE
            }
        )
    keys = {}
    for name in dict.fromkeys(name for values in values_by_file for name in values):
        strings = pa.array([values.get(name) for values in values_by_file], pa.string())
        (data_type,) = infer_column_types([[strings]])
        keys[name] = strings.cast(data_type)
    return keys
