"""Storage options that are sent to Dask workers but left out of every other pickle."""

import sys
import traceback
from collections.abc import Mapping
from typing import Any, Self

# Options that select a server or an identity without holding a secret.
_PUBLIC_OPTIONS = {
    "anon",
    "asynchronous",
    "endpoint_url",
    "profile",
    "region_name",
    "requester_pays",
    "use_listings_cache",
}
_DASK_SERIALIZERS = ("distributed.protocol.", "dask.multiprocessing")


class StorageOptions(dict[str, Any]):
    """Keyword arguments of an fsspec file system, which may include credentials.

    A fitted model refers to its input through lazy results, so the same object is serialized both
    by Dask, for the workers, and by users who pickle the model. The pickle protocol does not
    identify its caller, so `__reduce__` inspects the call stack, and includes all options only
    when Dask's serializer is on it.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        options = dict(self) if _is_dask_serializing() else select_public_options(self)
        return type(self), (options,)

    def __deepcopy__(self, memo: object) -> Self:
        return type(self)(self)

    def __repr__(self) -> str:
        return f"StorageOptions({select_public_options(self)}, ...)"


def select_public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are known to hold no secret."""
    public_options = {name: value for name, value in options.items() if name in _PUBLIC_OPTIONS}
    if options.get("client_kwargs"):
        public_options["client_kwargs"] = select_public_options(options["client_kwargs"])
    return public_options


def _is_dask_serializing() -> bool:
    """Return whether one of Dask's serializers is on the call stack."""
    frames = traceback.walk_stack(sys._getframe())
    module_names = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return any(name.startswith(_DASK_SERIALIZERS) for name in module_names)
