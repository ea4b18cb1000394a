"""Decorators for `fit`: roll the model back after an error, and checkpoint the passes."""

import contextlib
import functools
import logging
import numbers
from collections.abc import Callable, Iterator
from typing import Any, cast

from dask.system import CPU_COUNT
from sklearn.base import BaseEstimator

from daskcluster._config import get_option
from daskcluster.base.parameters import EXECUTION_PARAMETERS
from daskcluster.io.storage import Location
from daskcluster.runtime import (
    CheckpointStore,
    ExecutionContext,
    activate_checkpoint,
    get_active_checkpoint,
    get_active_context,
    open_context,
)

logger = logging.getLogger("daskcluster")


def rollback_on_error[Method: Callable[..., Any]](fit: Method) -> Method:
    """Decorate a fitting method so that an exception leaves the model as it was before the call.

    Estimators among the model's parameters, such as the steps of a pipeline, are restored too.
    The whole call runs in one execution context.
    """

    @functools.wraps(fit)
    def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
        with _restore_attributes_on_error(model), _open_fit_context(model):
            return fit(model, *args, **kwargs)

    return cast(Method, wrapper)


def with_checkpoint[Method: Callable[..., Any]](fit: Method) -> Method:
    """Decorate a fitting method as `rollback_on_error` does, and make it resumable.

    If `daskcluster.checkpoint` is configured, the summary of each pass is stored there, and a
    fit with the same class, parameters and input replays the stored passes.
    """

    @functools.wraps(fit)
    def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
        with (
            _restore_attributes_on_error(model),
            _open_fit_context(model),
            checkpoint_job(type(model).__name__, get_checkpoint_settings(model)),
        ):
            return fit(model, *args, **kwargs)

    return cast(Method, wrapper)


def checkpoint_job(name: str, settings: dict[str, Any]) -> contextlib.AbstractContextManager[Any]:
    """Return a context manager that checkpoints the passes inside it, and resumes earlier ones.

    It does nothing if `daskcluster.checkpoint` is unset, or if an enclosing job already has an
    active checkpoint, which then stores these passes too.

    Parameters
    ----------
    name : str
        The job's directory under `daskcluster.checkpoint`.
    settings : dict
        The job's parameters. A checkpoint with other settings raises `CheckpointError`.
    """
    root = get_option("checkpoint")
    if not root or get_active_checkpoint():
        return contextlib.nullcontext()
    checkpoint = CheckpointStore((Location.from_url(root) / name).url, settings)
    checkpoint.resume()
    return activate_checkpoint(checkpoint)


def get_checkpoint_settings(model: Any) -> dict[str, Any]:
    """Return the class name and parameters of an estimator, or of every step of a pipeline."""
    if not hasattr(model, "steps"):
        parameters = model.get_params(deep=False)
        for name in EXECUTION_PARAMETERS:
            parameters.pop(name, None)
        return {"estimator": type(model).__name__, **parameters}
    settings_by_step = {
        name: get_checkpoint_settings(step) for name, step in model.steps if hasattr(step, "fit")
    }
    class_names = [settings["estimator"] for settings in settings_by_step.values()]
    parameters = {
        f"{name}.{key}": value
        for name, settings in settings_by_step.items()
        for key, value in settings.items()
    }
    return {"estimator": " + ".join(class_names), **parameters}


@contextlib.contextmanager
def _open_fit_context(model: BaseEstimator) -> Iterator[None]:
    """Open the execution context of a fit, and log a warning if it ignores a requested GPU.

    A fit inside another call, such as a step of a pipeline, leaves the warning to that call.
    The outermost fit applies the `n_jobs` and `verbose` of its estimators.
    """
    is_outermost = get_active_context() is None
    with open_context() as context:
        if is_outermost:
            for estimator in _list_estimators(model):
                _apply_execution_parameters(estimator, context)
        yield
        if is_outermost and context.device == "gpu" and context.gpu_executor is None:
            logger.warning(
                "daskcluster.device is 'gpu', but this fit of %s has no GPU path. It used the CPU.",
                type(model).__name__,
            )


def _apply_execution_parameters(estimator: BaseEstimator, context: ExecutionContext) -> None:
    """Apply an estimator's `n_jobs` and `verbose`. Its fit refuses invalid values."""
    table = getattr(estimator, "_parameter_table", {})
    if "verbose" in table and isinstance(estimator.verbose, numbers.Integral) and estimator.verbose:
        context.forces_progress = True
    if "n_jobs" in table and isinstance(estimator.n_jobs, numbers.Integral) and estimator.n_jobs:
        n_jobs = int(estimator.n_jobs)  # As in joblib, -1 is all cores and -2 all but one.
        context.n_threads = n_jobs if n_jobs > 0 else max(1, CPU_COUNT + 1 + n_jobs)


def _list_estimators(model: BaseEstimator) -> list[BaseEstimator]:
    """Return `model` and the estimators among its parameters, such as the steps of a pipeline."""
    candidates = (model, *model.get_params().values())
    return [candidate for candidate in candidates if isinstance(candidate, BaseEstimator)]


@contextlib.contextmanager
def _restore_attributes_on_error(model: BaseEstimator) -> Iterator[None]:
    """Restore the attributes of `model` and of its nested estimators if the block raises.

    The copies are shallow, so a fit must rebind attributes instead of modifying them in place.
    """
    snapshots = [(estimator, dict(vars(estimator))) for estimator in _list_estimators(model)]
    try:
        yield
    except BaseException:
        for estimator, attributes in snapshots:
            estimator.__dict__ = attributes
        raise
