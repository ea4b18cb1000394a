apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: daskcluster
spec:
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - name: tmp  # Compiled kernels and Dask's spill files
          emptyDir: {sizeLimit: 20Gi}
      containers:
        - name: worker
          image: daskcluster
          args:
            - dask
            - worker
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=$(CORES)
            - --memory-limit=$(MEMORY_BYTES)
            - --no-dashboard
          # Size workers here only: --nthreads and --memory-limit are derived from these limits.
          resources:
            limits: {cpu: "2", memory: 4Gi}
            requests: {cpu: "2", memory: 4Gi}
          env:
            - name: CORES
              valueFrom: {resourceFieldRef: {resource: limits.cpu}}
            - name: MEMORY_BYTES
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            - name: AWS_MAX_ATTEMPTS  # Retries through an S3 outage of several minutes.
              value: "10"
          envFrom:
            - secretRef: {name: daskcluster-bucket}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: tmp, mountPath: /tmp}
  scheduler:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: *pod-security
      volumes: *volumes
      containers:
        - name: scheduler
          image: daskcluster
          args: [dask, scheduler, --no-dashboard]
          resources:
            limits: {cpu: "1", memory: 2Gi}
            requests: {cpu: "1", memory: 2Gi}
          env:
            # The operator prefers this API to Dask's own protocol, which needs matching versions.
            - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
              value: "['distributed.http.scheduler.api', 'distributed.http.scheduler.prometheus', 'distributed.http.health']"
            # Preempted workers count as failures of the tasks that they were running.
            - name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES
              value: "10"
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
            periodSeconds: 5
            failureThreshold: 12
          securityContext: *container-security
          volumeMounts: *mounts
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: daskcluster
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
