# A fleet's coordinator, which runs until it is deleted. Its volume has the SQLite database and the
# certificate authority. For PostgreSQL, create the secret `fleet-database` with the key `url` first.
apiVersion: v1
kind: Service
metadata:
  name: fleet
spec:
  selector: { app.kubernetes.io/name: fleet }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
---
# Separate from the one above, so that exposing that one does not expose the status page.
apiVersion: v1
kind: Service
metadata:
  name: fleet-status
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9151"
spec:
  selector: { app.kubernetes.io/name: fleet }
  ports:
    - { name: status, port: 9151, targetPort: status }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fleet
spec:
  serviceName: fleet
  # One coordinator holds the fleet's lease, and a second would exit.
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: fleet }
  template:
    metadata:
      labels: { app.kubernetes.io/name: fleet }
    spec:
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
            - serve
            - --clients=100
            - --interval=24h
            - --out=/data/fleet
            - --listen=0.0.0.0:50051
            - --host=fleet
            - --status-listen=0.0.0.0:9151
            - --log-format=json
          env:
            - { name: HF_HOME, value: /data/cache }
            - name: FED_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: fleet-database, key: url, optional: true }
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
            requests: { cpu: 500m, memory: 300Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
