"""The checkpoint of the active execution context."""

import contextlib
from collections.abc import Iterator

from daskcluster.runtime.checkpoint_store import CheckpointStore
from daskcluster.runtime.context import get_active_context, open_context


@contextlib.contextmanager
def activate_checkpoint(checkpoint: CheckpointStore) -> Iterator[CheckpointStore]:
    """Record the passes that run inside the block in `checkpoint`.

    The checkpoint is deleted when the block succeeds. If the block raises, it is retained, unless
    it contains nothing that a resumed run could use.
    """
    with open_context() as context:
        previous_checkpoint = context.checkpoint
        context.checkpoint = checkpoint
        try:
            yield checkpoint
        except BaseException:
            if not checkpoint.has_resumable_passes and not checkpoint.has_outputs:
                with contextlib.suppress(Exception):  # The original error is the one to report.
                    checkpoint.clear()
            raise
        finally:
            context.checkpoint = previous_checkpoint
    checkpoint.clear()


def get_active_checkpoint() -> CheckpointStore | None:
    """Return the checkpoint of the enclosing `activate_checkpoint` block, or None."""
    context = get_active_context()
    return None if context is None else context.checkpoint


def is_resumed_write(write_id: str | None) -> bool:
    """Return whether the active checkpoint records that an earlier run began `write_id`."""
    checkpoint = get_active_checkpoint()
    return checkpoint is not None and write_id in checkpoint.earlier_write_ids
