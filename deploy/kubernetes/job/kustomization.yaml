# One fit, on a cluster that the operator deletes when the fit ends.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: daskcluster
resources:
  - ../base
  - job.yaml
images:
  - {name: daskcluster, newName: registry.example/daskcluster, newTag: 0.4.0}

# The base's DaskCluster is not applied here. It is only copied into the job.
patches:
  - target: {kind: DaskCluster}
    patch: |
      - {op: add, path: /metadata/annotations, value: {config.kubernetes.io/local-config: "true"}}
replacements:
  - source: {kind: DaskCluster, fieldPath: spec}
    targets:
      - select: {kind: DaskJob}
        fieldPaths: [spec.cluster.spec]
  - source: {kind: DaskJob, fieldPath: metadata.name}
    targets:
      - select: {kind: DaskJob}
        fieldPaths: ["spec.cluster.spec.scheduler.service.selector.[dask.org/cluster-name]"]
