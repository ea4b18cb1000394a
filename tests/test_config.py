"""The default settings in Dask's configuration."""

import os

import dask
import pytest
from helpers import run_python

from daskcluster._config import get_option


def test_defaults_are_registered_with_dask():
    assert {"memory-limit", "scratch", "checkpoint"} <= dask.config.get("daskcluster").keys()


def test_get_option_accepts_dasks_underscore_spelling():
    with dask.config.set({"daskcluster.memory_limit": "2GB"}):
        assert get_option("memory-limit") == "2GB"


@pytest.mark.slow
def test_get_option_first_imported_inside_config_set_keeps_value_and_defaults():
    output = run_python("""
        import dask.config
        with dask.config.set({"daskcluster.memory-limit": "2GB"}):
            from daskcluster._config import get_option
            print(get_option("memory-limit"))
        print(get_option("memory-limit"), get_option("single-malloc-arena"))
    """)
    assert output.split() == ["2GB", "None", "False"]


@pytest.mark.slow
@pytest.mark.parametrize(("variable", "expected"), [(None, "True"), ("False", "False")])
def test_command_enables_single_malloc_arena_unless_overridden(variable, expected):
    code = """
        from daskcluster import __main__

        def print_setting(prog_name):
            from daskcluster._config import get_option
            print(get_option("single-malloc-arena"))

        __main__.main = print_setting
        __main__.run()
    """
    overrides = {"DASK_DASKCLUSTER__SINGLE_MALLOC_ARENA": variable} if variable else {}
    assert run_python(code, env=os.environ | overrides).strip() == expected
