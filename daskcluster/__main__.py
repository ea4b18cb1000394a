"""Entry point of the `daskcluster` command and of `python -m daskcluster`."""

import atexit
import gc
import os

from daskcluster.cli import main


def run() -> None:
    """Run the command, with settings that suit a process that does nothing else."""
    # Dask reads the variable when a subcommand first imports it.
    os.environ.setdefault("DASK_DASKCLUSTER__SINGLE_MALLOC_ARENA", "True")
    # Without this, the garbage collector traverses every object at interpreter exit.
    atexit.register(gc.freeze)
    main(prog_name="daskcluster")


if __name__ == "__main__":
    run()
