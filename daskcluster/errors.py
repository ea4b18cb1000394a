"""The exceptions for failures that the user can correct.

Each derives from the built-in exception that existing code would catch. The CLI prints their
messages without a traceback, so a message names the cause and the remedy.
"""


class InputError(ValueError):
    """The data, its path or a parameter cannot be used as given."""


class NoRowsError(InputError):
    """Every row of the input is missing."""


class ClusterCountError(InputError):
    """The labels have too few or too many clusters for a score."""


class RangeError(InputError):
    """The values are so large or so small that an intermediate result exceeds float64's range."""

    @classmethod
    def overflow(cls, quantity: str = "squared distances") -> RangeError:
        """Return the error for an overflow of `quantity`, which is a plural noun phrase."""
        return cls(f"The {quantity} overflow float64. Scale the data, or any sample_weight, down.")

    @classmethod
    def underflow(cls, quantity: str = "squared distances") -> RangeError:
        """Return the error for an underflow of `quantity`, which is a plural noun phrase."""
        return cls(f"The {quantity} underflow float64. Scale the data up.")


class OutputError(FileExistsError, ValueError):
    """The target cannot be written, or writing it would damage existing data."""


class MemoryLimitError(MemoryError, ValueError):
    """The job does not fit in the memory limit."""


class ClusterError(RuntimeError):
    """The Dask cluster is not ready for the job, or has failed during it."""


class DeviceError(RuntimeError):
    """The job cannot run on the device that `daskcluster.device` selects."""


class ScratchError(OSError):
    """Scratch storage is full, has been deleted, or is not accessible from a worker."""


class CheckpointError(ValueError):
    """A checkpoint belongs to another fit, or cannot be read or written."""


class StorageError(OSError):
    """An object store has rejected a request, or has stopped responding."""
