"""The disk cache of compiled kernels: what invalidates it, and recovery from failures."""

import ast
import os
import shutil
from pathlib import Path

import numba
import numpy as np
import pytest
from helpers import run_python

from daskcluster import kernels
from daskcluster.kernels.arrays import is_all_finite
from daskcluster.kernels.cache import CACHE_DIRECTORY, KernelCache, hash_component
from daskcluster.kernels.target import REGISTER_BYTES

KERNELS_DIRECTORY = Path(kernels.__file__).parent
COMPONENTS = sorted(
    path.stem for path in KERNELS_DIRECTORY.iterdir() if not path.name.startswith(("_", "."))
)

RUN_KERNEL = """
import numpy as np
from daskcluster.kernels import notify_on_compile
from daskcluster.kernels.arrays import is_all_finite
with notify_on_compile(lambda: print("compiled")):
    print(is_all_finite(np.ones((2, 2))), is_all_finite(np.full((2, 2), np.nan)))
"""


def copy_kernel_sources(target_directory):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(KERNELS_DIRECTORY, target_directory, ignore=ignore)


def get_source_paths(component, root=KERNELS_DIRECTORY):
    return sorted([*root.glob(f"{component}.py"), *root.glob(f"{component}/**/*.py")])


def parse_imported_components(component):
    """Return the components that `component` imports, from its syntax trees."""
    imported_names = set()
    for path in get_source_paths(component):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported_names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                imported_names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return {
        name.split(".")[2] for name in imported_names if name.startswith("daskcluster.kernels.")
    }


@pytest.fixture(scope="module")
def dependencies():
    """Map each component to itself and all components that it imports, directly or not."""
    closures = {name: {name} | parse_imported_components(name) for name in COMPONENTS}
    for intermediate in COMPONENTS:
        for closure in closures.values():
            if intermediate in closure:
                closure |= closures[intermediate]
    return closures


@pytest.fixture
def empty_cache_environment(tmp_path):
    return {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}


@pytest.mark.parametrize("edited", COMPONENTS)
def test_hash_component_after_edit_changes_exactly_for_dependents(tmp_path, dependencies, edited):
    root = copy_kernel_sources(tmp_path / "kernels")
    with get_source_paths(edited, root)[-1].open("a") as file:
        file.write("# An edit.\n")
    changed = {name for name in COMPONENTS if hash_component(name, root) != hash_component(name)}
    assert changed == {name for name in COMPONENTS if edited in dependencies[name]}


def test_kernel_cache_path_names_component_and_register_size():
    expected_name = f"arrays-{hash_component('arrays')}-{REGISTER_BYTES}"
    assert Path(is_all_finite.stats.cache_path) == CACHE_DIRECTORY / expected_name


def test_load_overload_with_entry_of_other_signature_returns_none(monkeypatch):
    values = kernels.as_readonly_contiguous(np.ones((2, 2)))
    assert is_all_finite(values)
    signature = (numba.typeof(values),)
    compile_result = is_all_finite.overloads[signature]
    monkeypatch.setattr(KernelCache.__base__, "load_overload", lambda *args: compile_result)
    cache = KernelCache(is_all_finite.py_func)
    other_signature = (numba.typeof(values.astype(np.float32)),)
    assert cache.load_overload(signature, None) is compile_result
    assert cache.load_overload(other_signature, None) is None


@pytest.mark.slow
def test_kernel_with_empty_cache_files_is_recompiled_and_cached_again(
    tmp_path, empty_cache_environment
):
    run_python(RUN_KERNEL, env=empty_cache_environment)
    for suffix in ("nbi", "nbc"):
        for path in tmp_path.rglob(f"*.{suffix}"):
            path.write_bytes(b"")
        output = run_python(RUN_KERNEL, env=empty_cache_environment)
        assert output.startswith("compiled")
        assert output.endswith("True False\n")
    assert run_python(RUN_KERNEL, env=empty_cache_environment) == "True False\n"


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="limits the file size with setrlimit")
def test_kernel_with_full_cache_directory_runs_uncached(tmp_path, empty_cache_environment):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
    output = run_python(limit_file_size + RUN_KERNEL, env=empty_cache_environment)
    assert output.endswith("True False\n")
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.slow
def test_kernel_with_unwritable_cache_directory_runs_uncached():
    code = """
        from numba.core import caching

        def raise_permission_error(self):
            raise PermissionError

        caching._CacheLocator.ensure_cache_path = raise_permission_error

        import numpy as np
        from daskcluster.kernels.arrays import is_all_finite

        print(is_all_finite(np.ones((2, 2))))
    """
    assert run_python(code) == "True\n"
