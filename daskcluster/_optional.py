"""Importing the libraries that are installed only with an extra."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def require_extra(name: str) -> Iterator[None]:
    """Replace a `ModuleNotFoundError` in the block by one that says to install the extra `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This feature requires {error.name}. "
            f'Install it with: pip install "daskcluster[{name}]"',
            name=error.name,
        ) from None
