apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: daskcluster
spec:
  cluster: daskcluster
  minimum: 1
  maximum: 16
