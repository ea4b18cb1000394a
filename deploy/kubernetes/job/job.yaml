apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: fit
spec:
  cluster:
    spec: {}  # From ../base/cluster.yaml
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
      containers:
        - name: fit
          image: daskcluster
          args:
            - daskcluster
            - fit
            - kmeans
            - s3://my-bucket/points.zarr
            - --n-clusters=64
            - --output=s3://my-bucket/result.zarr
            - --scratch=s3://my-bucket/scratch
            - --memory-limit=$(MEMORY_BYTES)
            - --resume
          resources:
            limits: {cpu: "2", memory: 2Gi}
            requests: {cpu: "1", memory: 2Gi}
          env:
            - name: MEMORY_BYTES
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            - name: AWS_MAX_ATTEMPTS
              value: "10"
            - name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT  # The scheduler may wait for a node.
              value: 15 minutes
          envFrom:
            - secretRef: {name: daskcluster-bucket}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
