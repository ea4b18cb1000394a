"""The command as a process: startup, interpreter flags and signals."""

import os
import subprocess
import sys

import pytest
from helpers import run_python

import daskcluster as dc


def run_command(command_line, *, python_flags=(), env=None):
    """Run the command in a new interpreter, and return the completed process."""
    arguments = [sys.executable, *python_flags, "-m", "daskcluster", *command_line.split()]
    return subprocess.run(arguments, env=env, capture_output=True, text=True, check=True)


def test_help_imports_no_large_library():
    code = """
        import sys
        from daskcluster.cli import main
        main(["--help"], standalone_mode=False)
        print({"numpy", "dask", "zarr"} & set(sys.modules))
    """
    assert run_python(code).endswith("set()\n")


@pytest.mark.slow
def test_fit_without_docstrings_parses_its_options(points):
    command_line = "fit kmeans points.zarr --n-clusters 3 --stop distortion -o result.zarr"
    run_command(command_line, python_flags=["-OO"])
    model = dc.load("result.zarr")
    assert (model.n_clusters, model.stop) == (3, "distortion")


@pytest.mark.slow
def test_predict_compiles_kernels_only_on_the_first_run(points, tmp_path):
    dc.KMeans(2).fit(points).save("model.zarr")
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command_line = "predict model.zarr points.zarr -o out --overwrite"
    assert run_command(command_line, env=env).stderr.count("Compiling") == 1
    assert run_command(command_line, env=env).stderr.count("Compiling") == 0


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="The test sends POSIX signals.")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_fit_interrupted_by_signal_deletes_scratch_and_output(points, signal_name):
    code = """
        import os, signal, sys, time, click
        from daskcluster.cli import main
        from daskcluster.primitives.spatial.radius_components import bucket_tasks

        signal_number = getattr(signal, sys.argv[1])
        # Restore Python's default, in case the parent process ignores the signal.
        is_sigint = signal_number == signal.SIGINT
        signal.signal(signal_number, signal.default_int_handler if is_sigint else signal.SIG_DFL)

        def send_signal(*args):
            os.kill(os.getpid(), signal_number)
            time.sleep(9)

        bucket_tasks.label_bucket_rows = send_signal
        try:
            main("fit dbscan points.zarr --scratch scratch -o out".split(), standalone_mode=False)
        except click.Abort:
            print(sorted(os.listdir()), os.listdir("scratch"))
    """
    assert run_python(code, signal_name) == "['points.zarr', 'scratch'] []\n"
