"""scikit-learn's `set_output`, for transformers whose output may be lazy.

scikit-learn's own implementation would load a lazy result into a dataframe.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn

OUTPUT_CONTAINERS = ("default", "pandas", "polars")


def wrap_transform_output(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate `transform` to return an in-memory matrix in the configured kind of dataframe."""

    @functools.wraps(transform)
    def wrapper(transformer: Any, X: Any) -> Any:
        result = transform(transformer, X)
        # `sklearn.clone` copies this attribute.
        config = getattr(transformer, "_sklearn_output_config", {})
        container = config.get("transform", sklearn.get_config()["transform_output"])
        if container == "default" or not isinstance(result, np.ndarray) or result.ndim != 2:
            return result
        library = importlib.import_module(container)
        names = transformer.get_feature_names_out().tolist()
        if container == "polars":
            return library.DataFrame(result, schema=names, orient="row")
        index = X.index if isinstance(X, library.DataFrame) else None
        return library.DataFrame(result, index, names, copy=False)

    return wrapper
