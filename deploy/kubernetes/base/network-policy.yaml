# Any client that can connect to a scheduler or a worker can run code on it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: daskcluster
spec:
  podSelector:
    matchExpressions:
      - {key: dask.org/cluster-name, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: dask.org/cluster-name, operator: Exists}
        - podSelector:
            matchLabels: {daskcluster/client: "true"}
    # The operator queries the scheduler for the target worker count and the workers to retire.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - {port: 8786}
        - {port: 8787}
