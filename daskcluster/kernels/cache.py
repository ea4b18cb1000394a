"""Store compiled kernels on disk, keyed by the source code that they were compiled from.

Numba invalidates a cached function only when its own file changes, so it would keep running stale
code after an edit to an inlined callee in another file. Here each *component* (a subpackage of
`daskcluster.kernels`, or a module directly in it) has a cache directory whose name is a hash of
its source and of all components that it imports. An edit recompiles only what depends on it.
"""

import contextlib
import functools
import hashlib
import os
import re
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator

from daskcluster.kernels.target import REGISTER_BYTES

_USER_CACHE_DIRECTORY = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
CACHE_DIRECTORY = Path(numba.config.CACHE_DIR or _USER_CACHE_DIRECTORY, "daskcluster")

_KERNELS_DIRECTORY = Path(__file__).parent
# Matches `from daskcluster.kernels.NAME...` and `from daskcluster.kernels import NAME, NAME`.
_KERNEL_IMPORT = re.compile(r"from daskcluster\.kernels(?:\.(\w+)| import ([\w, ]+))")


@functools.cache
def hash_component(component: str, root: Path = _KERNELS_DIRECTORY) -> str:
    """Return a digest of the source of `component` and of every component that it imports."""
    paths = [*root.glob(f"{component}.py"), *root.glob(f"{component}/**/*.py")]
    source = "".join(path.read_text(encoding="utf-8") for path in sorted(paths))
    imported_names = " ".join(map("".join, _KERNEL_IMPORT.findall(source)))
    dependencies = set(re.findall(r"\w+", imported_names)) - {component}
    dependency_hashes = [hash_component(name, root) for name in sorted(dependencies)]
    return hashlib.sha256("".join([source, *dependency_hashes]).encode()).hexdigest()[:16]


class _ComponentLocator(InTreeCacheLocator):
    """Locate a kernel's cache files in the directory of its component."""

    def __init__(self, function: Any, source_path: str) -> None:
        super().__init__(function, source_path)
        component = function.__module__.removeprefix(f"{__package__}.").partition(".")[0]
        self._directory_name = f"{component}-{hash_component(component)}-{REGISTER_BYTES}"

    def get_cache_path(self) -> str:
        return str(CACHE_DIRECTORY / self._directory_name)


class _ComponentCacheImpl(CompileResultCacheImpl):
    _locator_classes = (_ComponentLocator,)


class KernelCache(FunctionCache):
    """Numba's function cache, tolerant of corrupt files and of a full or read-only directory."""

    _impl_class = _ComponentCacheImpl

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached code for the argument types `signature`, or None to compile it."""
        try:
            compile_result = super().load_overload(signature, target_context)
        except Exception:  # Unpickling a corrupt file can raise any type.
            self._clear_index()
            return None
        # Two processes that save different signatures at once can choose the same data file.
        if compile_result is not None and compile_result.signature.args != tuple(signature):
            return None
        return compile_result

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Save compiled code if the cache directory can take it."""
        try:
            super().save_overload(signature, compile_result)
        except Exception:
            # Numba writes the index first, and its new entry may name another signature's file.
            self._clear_index()

    def _clear_index(self) -> None:
        with contextlib.suppress(OSError):
            self.flush()
