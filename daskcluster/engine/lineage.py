"""Record what a per-row result was computed from, so that writers and later fits can use it.

The record is stored on the result itself. A Dask array has it as an annotation of its graph layer,
where arrays that are derived from the result can find it too. A NumPy array accepts no attributes,
so it has the record on its `base` object.
"""

import weakref
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from daskcluster.data import Dataset

_ANNOTATION_KEY = "daskcluster"


class Lineage(NamedTuple):
    """The inputs of a per-row result.

    The first three fields describe tasks, and are inherited by derived Dask arrays. The last two
    hold only for the unmodified result, and are not pickled, so that a pickled model does not
    contain its input.

    Attributes
    ----------
    locations : tuple of str
        The paths or URLs that the tasks read, which no output may overwrite.
    task_bytes : int
        The peak memory of one task.
    is_local : bool
        Whether the tasks can run only in this process.
    table : Table or None
        The input table, whose other columns can be written beside the result.
    dataset : Dataset or None
        For a lazy transform, the equivalent dataset. A fit reads that instead of the graph.
    """

    locations: tuple[str, ...] = ()
    task_bytes: int = 0
    is_local: bool = False
    table: Any = None
    dataset: Dataset | None = None


class _Annotation:
    """The lineage of one graph layer, and a weak reference to the result that it belongs to."""

    def __init__(self, lineage: Lineage, result: Any) -> None:
        self.lineage = lineage
        self.get_result = weakref.ref(result)

    def __reduce__(self) -> tuple[Any, ...]:
        # The distributed scheduler forwards annotations with msgpack, which needs a plain tuple.
        lineage = self.lineage
        return tuple, ((lineage.locations, lineage.task_bytes, lineage.is_local),)


class _ArrayBase:
    """The base object of a NumPy result, which exposes its memory and holds its lineage."""

    def __init__(self, array: np.ndarray, lineage: Lineage) -> None:
        self.array = np.ascontiguousarray(array)
        self.lineage = lineage

    def __buffer__(self, flags: int) -> memoryview:
        return self.array.data


def attach_lineage(result: Any, **fields: Any) -> Any:
    """Set `fields` of the lineage of a newly created `result`, and return the result to use.

    `result` is a NumPy array, a Dask array, or a DataArray that wraps a Dask array. A NumPy array
    is returned as a new array, which shares its memory if it is C-contiguous. The others are
    annotated in place. Fields that are not in `fields` keep their values.
    """
    if isinstance(result, np.ndarray):
        lineage = get_lineage(result)._replace(**fields)
        return np.ndarray(result.shape, result.dtype, buffer=_ArrayBase(result, lineage))
    array = _unwrap_data_array(result)
    layer = array.dask.layers[array.name]
    annotation = _Annotation(_get_layer_lineage(layer)._replace(**fields), result)
    layer.annotations = {**(layer.annotations or {}), _ANNOTATION_KEY: annotation}
    return result


def get_lineage(result: Any) -> Lineage:
    """Return the lineage of any object. It is empty unless the object derives from a result."""
    if isinstance(result, np.ndarray):
        # The base of a view or slice of a result is the result, so those have no lineage.
        return result.base.lineage if isinstance(result.base, _ArrayBase) else Lineage()
    array = _unwrap_data_array(result)
    if not isinstance(array, da.Array):
        return Lineage()

    layers = getattr(array.__dask_graph__(), "layers", {})
    ancestors = [_get_layer_lineage(layer) for layer in layers.values()]
    lineage = Lineage(
        locations=tuple(location for ancestor in ancestors for location in ancestor.locations),
        task_bytes=sum(ancestor.task_bytes for ancestor in ancestors),
        is_local=any(ancestor.is_local for ancestor in ancestors),
    )
    # Assigning to elements of a Dask array changes its name, and thereby its top layer.
    annotation = _get_annotation(layers.get(array.name))
    if isinstance(annotation, _Annotation) and annotation.get_result() is result:
        return lineage._replace(table=annotation.lineage.table, dataset=annotation.lineage.dataset)
    return lineage


def _unwrap_data_array(result: Any) -> Any:
    """Return the Dask array that a DataArray wraps, or else `result`."""
    is_data_array = hasattr(result, "dims") and not hasattr(result, "data_vars")
    # Without chunks, `.data` would load a variable that is still in its file.
    return result.data if is_data_array and getattr(result, "chunks", None) else result


def _get_annotation(layer: Any) -> _Annotation | tuple[Any, ...] | None:
    """Return the annotation of `layer`, which is a tuple if the layer has been pickled."""
    return (getattr(layer, "annotations", None) or {}).get(_ANNOTATION_KEY)


def _get_layer_lineage(layer: Any) -> Lineage:
    """Return the lineage that is stored on `layer` itself."""
    annotation = _get_annotation(layer)
    if isinstance(annotation, _Annotation):
        return annotation.lineage
    return Lineage(*(annotation or ()))
