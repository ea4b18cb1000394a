# A cluster on one machine. See docs/guide/kubernetes.md for its usage. No port is published.
name: daskcluster

x-container: &container
  image: daskcluster
  build: {context: .., dockerfile: deploy/Dockerfile}
  pull_policy: build
  user: ${OWNER:-10001:10001}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - {type: bind, source: "${DATA:?Set DATA to the directory of your data}", target: /data}
    - {type: volume, target: /tmp}
  environment:
    DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    DASK_DASKCLUSTER__SCRATCH: /data/.scratch

services:
  scheduler:
    <<: *container
    command: [dask, scheduler, --no-dashboard]
    mem_limit: 2gb

  worker:
    <<: *container
    command: [dask, worker, --no-dashboard, --nthreads, "${THREADS:-2}", --memory-limit, "${GIB:-4}GiB"]
    cpus: ${THREADS:-2}
    mem_limit: ${GIB:-4}gb
    scale: ${WORKERS:-2}
    restart: on-failure
    depends_on: [scheduler]

  daskcluster:
    <<: *container
    profiles: [client]
    entrypoint: [daskcluster]
    command: [--help]
    working_dir: /data
    mem_limit: 2gb
    depends_on: [worker]
