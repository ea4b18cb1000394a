"""Writing a plot to an image file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from daskcluster.cli.output_options import check_output_path, resolve_urls
from daskcluster.errors import InputError

# For each supported suffix, the metadata key that marks the file as a daskcluster output.
_SIGNATURE_KEYS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
_DPI = 130


@dataclass(frozen=True)
class FigureOutput:
    """An image file that has been checked for writing, and the axes to draw its content on."""

    path: str
    input_paths: Sequence[str]
    overwrite: bool
    ax: Any

    @classmethod
    def prepare(cls, path: str, input_paths: Sequence[str], *, overwrite: bool) -> Self:
        """Return an output with empty axes, after checking that `path` may be written.

        Call it before any long work. It raises if matplotlib is not installed, if the suffix is
        unsupported, or if writing would damage `input_paths` or other existing data.
        """
        from daskcluster.plot import make_offscreen_axes

        if _get_suffix(path) not in _SIGNATURE_KEYS:
            raise InputError(f"The plot's name must end in {', '.join(_SIGNATURE_KEYS)}: {path}")
        check_output_path(path, input_paths, overwrite=overwrite)
        return cls(path, input_paths, overwrite, make_offscreen_axes())

    def save(self) -> None:
        """Write the figure atomically, with metadata that lets a later `--overwrite` replace it."""
        from daskcluster.io.storage import Location, make_image_signature
        from daskcluster.io.writers import write_file_atomically

        target = Location.from_url(self.path)
        suffix = _get_suffix(self.path)
        metadata = {_SIGNATURE_KEYS[suffix]: make_image_signature(target)}
        input_urls = resolve_urls(self.input_paths)
        with (
            write_file_atomically(target, input_urls, overwrite=self.overwrite) as temporary_output,
            target.fs.open(temporary_output.location.url, "wb") as file,
        ):
            self.ax.figure.savefig(
                file, format=suffix[1:], dpi=_DPI, metadata=metadata, bbox_inches="tight"
            )


def _get_suffix(path: str) -> str:
    (url,) = resolve_urls([path])
    return os.path.splitext(url)[1].lower()
