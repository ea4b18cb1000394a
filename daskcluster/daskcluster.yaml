# Default settings. Override them as any Dask setting: with dask.config.set, in
# ~/.config/dask/daskcluster.yaml, or with variables such as DASK_DASKCLUSTER__MEMORY_LIMIT.
daskcluster:
  # Peak resident size of this process, in bytes or as a string such as "8GB".
  # null: the current resident size plus 60% of the free memory.
  memory-limit: null

  # Directory or URL for temporary files. null: the system's temporary directory.
  scratch: null

  # Directory or URL in which fits store their passes in order to resume. null: no checkpoints.
  checkpoint: null

  # Where k-means searches for nearest centers: "cpu" or "gpu".
  device: cpu

  # Whether to report progress on standard error. null: only in a terminal or a notebook.
  progress: null

  # Whether a job may restrict glibc to one malloc arena, which lets it reuse more freed memory
  # within the same limit. This cannot be undone, so it is meant for processes that run nothing
  # else. The daskcluster command and the container image enable it.
  single-malloc-arena: false
