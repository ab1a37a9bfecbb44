# The coordinator, its volume and its address. A run ends, so it is a Job: after a crash or an
# eviction the next pod resumes from the volume.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: coordinator
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector: { app.kubernetes.io/name: coordinator }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
---
# Separate from the one above, so that exposing that one does not expose the status page.
apiVersion: v1
kind: Service
metadata:
  name: coordinator-status
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9151"
spec:
  selector: { app.kubernetes.io/name: coordinator }
  ports:
    - { name: status, port: 9151, targetPort: status }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: coordinator
spec:
  backoffLimit: 20
  # Two coordinators cannot share a run directory.
  podReplacementPolicy: Failed
  template:
    metadata:
      labels: { app.kubernetes.io/name: coordinator }
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: coordinator
          image: keystroke-federation
          imagePullPolicy: IfNotPresent
          command:
            - fed-server
            - --clients=100
            - --out=/data/run
            - --listen=0.0.0.0:50051
            - --host=coordinator
            - --status-listen=0.0.0.0:9151
            - --log-format=json
          env:
            - { name: HF_HOME, value: /data/cache }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: status, containerPort: 9151 }
          # Over HTTP, because the kubelet has no credentials for the gRPC port.
          startupProbe:
            httpGet: { path: /healthz, port: status }
            periodSeconds: 5
            # A backbone may have to be downloaded first.
            failureThreshold: 360
          readinessProbe:
            httpGet: { path: /readyz, port: status }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: status }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: coordinator }
