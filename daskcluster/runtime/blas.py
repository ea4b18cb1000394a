"""A process-wide limit on the threads of BLAS, which would otherwise compete with the executor."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before libraries are enumerated.
from threadpoolctl import ThreadpoolController

_get_controller = functools.cache(ThreadpoolController)
_lock = threading.Lock()
_active_limit = contextlib.ExitStack()
_reference_count = 0


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread inside the block.

    After each call, the threads of BLAS busy-wait for longer than a pass takes. The limit applies
    to the whole process, so it is lifted only when the last of several concurrent blocks ends.
    """
    global _reference_count
    with _lock:
        if _reference_count == 0:
            _active_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if _reference_count == 0:
                _active_limit.close()
