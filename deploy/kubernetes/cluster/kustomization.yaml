# A long-running cluster that scales with its load.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: daskcluster
resources:
  - ../base
  - autoscaler.yaml
images:
  - {name: daskcluster, newName: registry.example/daskcluster, newTag: 0.4.0}
