# The resources that ../cluster and ../job share.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: daskcluster
resources:
  - namespace.yaml
  - network-policy.yaml
  - cluster.yaml
