"""A scheduler, two workers and a client that share no storage but an S3 bucket."""

import contextlib

import numpy as np
from helpers import make_blob_data
from hosts import Host
from servers import make_aws_environment

import daskcluster as dc
from daskcluster.kernels.cache import CACHE_DIRECTORY

X, _ = make_blob_data(4_000_000, 4, 6, spread=30)
MODELS_BY_ARGUMENTS = {
    "kmeans --n-clusters 6 --random-state 0": dc.KMeans(6, random_state=0),
    "gmm --n-components 6 --random-state 0": dc.GaussianMixture(6, random_state=0),
    "dbscan --eps 0.3": dc.DBSCAN(0.3),
}
WORKER_COMMAND = ["dask", "worker", "--nthreads", "1", "--memory-limit", "2GB", "--no-dashboard"]


def test_fit_on_separate_hosts_transfers_rows_only_to_workers(network, s3_server, bucket):
    bucket.write_array("X", X)
    mounts = {"/tmp": None, "/tmp/kernels/daskcluster": CACHE_DIRECTORY}
    with contextlib.ExitStack() as stack:
        scheduler, client, *workers = (stack.enter_context(Host(network, mounts)) for _ in range(4))
        scheduler.start_process(["dask", "scheduler", "--no-dashboard"])
        environment = make_aws_environment(s3_server)
        environment["DASK_SCHEDULER_ADDRESS"] = f"tcp://{scheduler.address}:8786"
        workers[0].start_process(WORKER_COMMAND, environment)
        # This worker has narrower vector registers than the client, as in a heterogeneous cluster.
        workers[1].start_process(WORKER_COMMAND, environment | {"NUMBA_CPU_NAME": "generic"})
        for arguments, model in MODELS_BY_ARGUMENTS.items():
            command_line = (
                f"daskcluster fit {arguments} s3://my-bucket/X -o s3://my-bucket/out --overwrite "
                "--scratch s3://my-bucket/scratch --checkpoint /tmp/checkpoints"
            )
            client.run_to_completion(command_line.split(), environment)
            np.testing.assert_array_equal(bucket.read_array("out/labels"), model.fit(X).labels_)
        assert bucket.list_top_level_names() == {"X", "out"}
        assert min(worker.measure_traffic_bytes() for worker in workers) > X.nbytes
        # The client receives three samples and the summaries, which the scheduler relays.
        assert client.measure_traffic_bytes() < X.nbytes / 10
        assert scheduler.measure_traffic_bytes() < X.nbytes / 5
