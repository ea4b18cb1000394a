"""The options that let an interrupted `daskcluster fit` be resumed."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from daskcluster.cli.common import make_option_group
from daskcluster.cli.input_options import InputOptions
from daskcluster.cli.output_options import OutputOptions, resolve_urls
from daskcluster.errors import CheckpointError

if TYPE_CHECKING:
    from daskcluster.io.storage import Location
    from daskcluster.runtime import CheckpointStore

_DIGEST_LENGTH = 8


@dataclass(frozen=True)
class CheckpointOptions:
    """The values of `--checkpoint` and `--resume`."""

    checkpoint: str | None
    resume: bool

    @contextlib.contextmanager
    def open_store(
        self,
        model: Any,
        source: str,
        input_options: InputOptions,
        output_options: OutputOptions,
        model_path: str | None,
    ) -> Iterator[CheckpointStore]:
        """Activate and yield the checkpoint of a fit, for a block that also writes its results.

        The output options and the target are checked first. With `--resume`, the incomplete outputs
        of the interrupted run are deleted. Otherwise, an existing checkpoint is discarded, which
        requires `--overwrite` if it has resumable passes. The checkpoint is deleted when the block
        succeeds. `model_path` is `--save-model`.
        """
        from daskcluster.base import get_checkpoint_settings
        from daskcluster.io.storage import Location
        from daskcluster.runtime import CheckpointStore, activate_checkpoint

        output_options.check_options()
        location = self._get_location(source, output_options)
        outputs = [Location.from_url(path) for path in (output_options.output, model_path) if path]
        for output in outputs:
            if output.contains(location.url):
                raise click.UsageError(
                    f"The checkpoint {location} cannot be inside the output {output}."
                )
        settings = {
            **get_checkpoint_settings(model),
            **vars(input_options),
            "missing": input_options.missing or "error",
            "obs": output_options.obs,
            "save_model": model_path,
        }
        store = CheckpointStore(location.url, settings)
        if self.resume:
            _resume_store(store, outputs, source)
        elif store.has_resumable_passes and not output_options.overwrite:
            raise CheckpointError(
                f"{location} holds an interrupted fit. Add --resume to continue it, "
                "or --overwrite to restart it."
            )
        else:
            store.restart()

        try:
            with activate_checkpoint(store):
                # An active checkpoint permits replacing the outputs of the interrupted run.
                output_options.check_target([source])
                yield store
        except BaseException:
            if store.has_resumable_passes:
                click.echo(f"The completed passes are kept in {location}, for --resume.", err=True)
            raise

    def _get_location(self, source: str, output_options: OutputOptions) -> Location:
        """Return the checkpoint's location: by default, the output's with a suffix.

        Under a checkpoint directory, the name includes a digest of the output's URL, so that
        several jobs can share the directory. With only `--obs`, the source is the output.
        """
        from daskcluster._config import get_option
        from daskcluster.io.storage import Location

        directory = self.checkpoint or get_option("checkpoint")
        url = Location.from_url(output_options.output or source).url
        if output_options.output and not directory:
            return Location.from_url(f"{url}.checkpoint")
        digest = hashlib.sha256(f"{url} {output_options.obs}".encode()).hexdigest()
        name = f"{os.path.basename(url)}-{digest[:_DIGEST_LENGTH]}.checkpoint"
        return Location.from_url(directory or ".") / name


def _resume_store(store: CheckpointStore, outputs: list[Location], source: str) -> None:
    """Load the checkpoint if it exists, and delete the interrupted run's incomplete outputs."""
    from daskcluster.io.writers import discard_incomplete_writes

    checkpoint_exists = store.resume()
    # Without a checkpoint, an incomplete output cannot be traced to the run that left it.
    write_ids = store.earlier_write_ids if checkpoint_exists else None
    for output in outputs:
        discard_incomplete_writes(output, resolve_urls([source]), write_ids)


_OPTIONS = (
    click.option("--resume", is_flag=True, help="Continue this fit if it was interrupted."),
    click.option(
        "--checkpoint",
        metavar="PATH",
        help="Directory or URL for the checkpoint. By default, it is next to the output.",
    ),
)

#: Adds the options to a command, which receives them as the argument `checkpoint_options`.
add_checkpoint_options = make_option_group("checkpoint_options", CheckpointOptions, _OPTIONS)
