# From the repository root: docker build --file deploy/Dockerfile --tag daskcluster .
# A test keeps this default equal to .python-version.
ARG PYTHON_VERSION=3.14

FROM python:${PYTHON_VERSION}-slim AS build
COPY pyproject.toml README.md /source/
COPY daskcluster /source/daskcluster
RUN python -m venv /opt/daskcluster \
    && /opt/daskcluster/bin/pip install --no-cache-dir "/source[all]"

FROM python:${PYTHON_VERSION}-slim
COPY --from=build /opt/daskcluster /opt/daskcluster
ENV PATH=/opt/daskcluster/bin:$PATH

# Only /tmp is written, so the root file system can be read-only. Kernels are compiled for the
# host's processor, so the image cannot include them.
ENV HOME=/tmp
ENV NUMBA_CACHE_DIR=/tmp/kernels
WORKDIR /tmp

# Dask provides the parallelism; more thread pools would oversubscribe the cores.
ENV OMP_NUM_THREADS=1
ENV OPENBLAS_NUM_THREADS=1

# These processes run only daskcluster, so jobs may restrict glibc to one malloc arena.
ENV DASK_DASKCLUSTER__SINGLE_MALLOC_ARENA=True

USER 10001:10001
CMD ["daskcluster", "--help"]
