"""Reading a text file as UTF-8, in lines or in blocks of whole records."""

import codecs
import contextlib
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.constants import MIB
from daskcluster.errors import InputError
from daskcluster.io.storage import Location
from daskcluster.kernels.text import collapse_whitespace, find_last_record_end, has_extra_whitespace
from daskcluster.runtime import translate_storage_errors

with require_extra("tables"):
    import pyarrow as pa

#: As a separator, it stands for any run of spaces and tabs.
WHITESPACE = " "
BLOCK_BYTES = 2 * MIB
MAX_RECORD_BYTES = 32 * MIB

_CODECS_BY_SUFFIX = {".gz": "gzip", ".zst": "zstd"}


@dataclass(frozen=True)
class TextFile:
    """A text file, which may be compressed.

    Attributes
    ----------
    location : Location
    encoding : str
        The name of a Python codec.
    content : bytes or None
        The text, if it has been converted from another format at `location`.
    """

    location: Location
    encoding: str = "utf-8"
    content: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputError(f"{self.encoding!r} is not the name of an encoding.") from None

    def iter_lines(self) -> Iterator[str]:
        """Yield the lines, each with its line end. The first has any byte order mark."""
        with self._open_stream() as stream:
            yield from io.TextIOWrapper(stream, "utf-8", newline="")

    def iter_blocks(self, start: int, separator: str) -> Iterator[memoryview]:
        """Yield the text after its first `start` bytes, in blocks that end with a record.

        Raises `InputError` if a quote is not closed, or a record exceeds `MAX_RECORD_BYTES`.
        """
        with self._open_stream() as stream:
            stream.read(start)
            remainder = b""
            while len(remainder) <= MAX_RECORD_BYTES:
                new_text = stream.read(BLOCK_BYTES)
                text = remainder + (new_text or b"\n")  # The last line may have no line end.
                end = self._find_last_record_end(text, separator)
                yield memoryview(text)[:end]
                remainder = text[end:]
                if not new_text:
                    break
        if remainder:
            problem = "has a quote that is not closed"
            if b'"' not in remainder:
                problem = f"is longer than {MAX_RECORD_BYTES // MIB} MiB"
            raise self.make_line_error(remainder, problem)

    def make_line_error(self, record: bytes, problem: str) -> InputError:
        """Return an error that names the line with which `record` starts, and its `problem`."""
        line = record.splitlines()[0].decode(errors="replace")
        cells = line.split()  # The record may have had its whitespace collapsed.
        numbers = (n for n, each in enumerate(self.iter_lines(), 1) if each.split() == cells)
        subject = f"Line {next(numbers, '?')} of {self.location}"
        return InputError(f"{subject}, which starts with {line[:60]!r}, {problem}.")

    def make_encoding_error(self) -> InputError:
        """Return the error for bytes that are invalid in `encoding`."""
        others = [name for name in ("utf-8", "cp1252", "utf-16") if name != self.encoding.lower()]
        return InputError(
            f"{self.location} is not text in the encoding {self.encoding}. Pass its encoding as "
            f"--encoding (csv_options in Python), such as {' or '.join(others)}."
        )

    def _find_last_record_end(self, text: bytes, separator: str) -> int:
        if b'"' not in text:
            return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        end, quote_index = find_last_record_end(np.frombuffer(text, np.uint8), ord(separator))
        if quote_index >= 0:
            raise self.make_line_error(text[end:], "has a quote that is not closed")
        return end

    @contextlib.contextmanager
    def _open_stream(self) -> Iterator[pa.NativeFile]:
        """Yield the decompressed content as UTF-8, and translate the errors of reading it."""
        if self.content is not None:
            yield pa.BufferReader(self.content)
            return
        location = self.location
        compression = _CODECS_BY_SUFFIX.get(os.path.splitext(location.name)[1].lower())
        with translate_storage_errors(location), location.fs.open(location.url, "rb") as file:
            try:
                stream = pa.input_stream(file, compression=compression)
                yield pa.transcoding_input_stream(stream, self.encoding, "utf-8")
            except UnicodeError:
                raise self.make_encoding_error() from None
            except OSError as error:
                if compression is None or error.errno is not None:
                    raise
                raise InputError(f"{location} is truncated or corrupt: {error}") from None


def separate_by_single_spaces(text: bytes | memoryview) -> memoryview:
    """Return `text`, whose separator is `WHITESPACE`, with one space between adjacent cells."""
    codes = np.frombuffer(text, np.uint8)
    if not has_extra_whitespace(codes):
        return codes.data
    out = np.empty(len(codes) + 1, np.uint8)
    return out[: collapse_whitespace(codes, out)].data
