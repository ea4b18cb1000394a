"""The decorators that compile kernels with Numba."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, cast

import numba
import numpy as np
from numba import types
from numba.core import event
from numba.core.registry import CPUDispatcher

from daskcluster.kernels.cache import KernelCache

if numba.config.DISABLE_JIT:
    raise ImportError(
        "daskcluster cannot run with NUMBA_DISABLE_JIT set: its kernels use SIMD intrinsics that "
        "exist only in compiled code. Unset NUMBA_DISABLE_JIT."
    )

_COMMON_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",  # Division by zero gives inf or NaN, without a branch.
    "_nrt": False,  # Kernels allocate nothing, so they need no atomic reference counts.
    "no_cfunc_wrapper": True,
}
_INLINE_OPTIONS = {**_COMMON_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
_KERNELS: list[Any] = []


class _Dispatcher(CPUDispatcher):
    """A Numba dispatcher that compiles once for all constant values of an argument."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Compile for a call from another compiled function, with literal types removed.

        Numba would compile a variant for each literal integer or boolean argument, even for a loop
        variable that only starts as one. LLVM propagates the constants when it inlines the call.
        """
        args = tuple(types.unliteral(arg) for arg in args)
        kws = {name: types.unliteral(arg) for name, arg in dict(kws).items()}
        return super().get_call_template(args, kws)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, and cache the machine code on disk.

    Python and other kernels can call the result. It releases the GIL, cannot allocate arrays, and
    keeps the order of floating-point operations. Keyword-only parameters are not supported.
    """
    dispatcher = _Dispatcher(function, targetoptions={**_COMMON_OPTIONS, "nogil": True})
    # RuntimeError means that the cache directory is not writable. Every process then compiles.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
    _KERNELS.append(dispatcher)
    return cast(Function, dispatcher)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into each kernel that calls it. Python must not call the result."""
    return cast(Function, _Dispatcher(function, targetoptions=dict(_INLINE_OPTIONS)))


def inline_specialized[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile like `inline`, but optimize separately for each constant integer argument.

    This takes longer to compile. Use it for a hot loop that a constant lets LLVM unroll.
    """
    return cast(Function, CPUDispatcher(function, targetoptions=dict(_INLINE_OPTIONS)))


def is_any_kernel_loaded() -> bool:
    """Return whether this process has run a kernel, and so has Numba's compiler in memory."""
    return any(dispatcher.overloads for dispatcher in _KERNELS)


def as_readonly_contiguous(array: np.ndarray) -> np.ndarray:
    """Return an aligned, C-contiguous, read-only view of `array`, or of a copy if necessary.

    Numba compiles a kernel again for each combination of these flags, so inputs are normalized.
    """
    flags = array.flags
    view = array.view() if flags.c_contiguous and flags.aligned else array.copy()
    view.flags.writeable = False
    return view


class _CompileListener(event.Listener):
    """Call a function when Numba starts to compile a function of this package."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def on_start(self, event: event.Event) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith(__package__):
            self._callback()

    def on_end(self, event: event.Event) -> None:
        pass


@contextlib.contextmanager
def notify_on_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` whenever a kernel is compiled, rather than loaded from the cache."""
    with event.install_listener("numba:compile", _CompileListener(callback)):
        yield
