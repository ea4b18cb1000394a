"""The `daskcluster` section of Dask's configuration, with the defaults in `daskcluster.yaml`."""

from importlib import resources
from typing import Any

import dask.config
import yaml

_SECTION = "daskcluster"
_DEFAULTS = yaml.safe_load(resources.files(__package__).joinpath("daskcluster.yaml").read_text())

dask.config.update_defaults(_DEFAULTS)


def get_option(name: str) -> Any:
    """Return the current value of the setting `daskcluster.<name>`."""
    # If this module is first imported inside `with dask.config.set(...)`, leaving that block can
    # remove the whole section, registered defaults included.
    return dask.config.get(f"{_SECTION}.{name}", _DEFAULTS[_SECTION][name])
