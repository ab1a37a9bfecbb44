# 100 simulated clients on the built-in synthetic users, one per pod. It needs the secret
# `invitations`, which docs/deployment.md shows how to create.
apiVersion: batch/v1
kind: Job
metadata:
  name: clients
spec:
  completionMode: Indexed
  # The coordinator waits for all, so all run at once.
  completions: 100
  parallelism: 100
  backoffLimit: 500
  # Two pods with one identity would disconnect each other.
  podReplacementPolicy: Failed
  template:
    metadata:
      labels: { app.kubernetes.io/name: client }
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # The split is seeded, so every pod computes the same one, and keeps its own shard.
        - name: split
          image: keystroke-federation
          imagePullPolicy: IfNotPresent
          command:
            - bash
            - -ec
            - |
              printf -v name client-%03d "$JOB_COMPLETION_INDEX"
              rm -rf /data/shards /data/shard
              fed-sim split --clients 100 --out /data
              mv "/data/shards/$name" /data/shard
              rm -rf /data/shards
              install -m 600 "/invitations/$name.credentials" /data/own.credentials
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: invitations, mountPath: /invitations, readOnly: true }
      containers:
        - name: client
          image: keystroke-federation
          imagePullPolicy: IfNotPresent
          command:
            - fed-client
            - --data=/data/shard
            - --credentials=/data/own.credentials
            - --out=/data
            - --log-format=json
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext: *restricted
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          emptyDir: {}
        - name: invitations
          # Readable through fsGroup. The default mode would be 0644.
          secret: { secretName: invitations, defaultMode: 0440 }
