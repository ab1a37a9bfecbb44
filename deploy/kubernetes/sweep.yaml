# A sweep as an Indexed Job: pod I does shard I of 4. After a crash or an eviction, the next pod with
# that index resumes from the volume. Without --data, it runs on synthetic users.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sweep
spec:
  # The shards write separate directories of one --out.
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 10Gi }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completionMode: Indexed
  # The N of --shard below.
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 5
  # Two pods cannot share a run directory.
  podReplacementPolicy: Failed
  template:
    metadata:
      labels: { app.kubernetes.io/name: sweep }
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: sweep
          image: keystroke-federation
          imagePullPolicy: IfNotPresent
          command:
            - fed-sim
            - sweep
            - --set=federation.server_optimizer=fedavg,fedavgm,fedadam,fedyogi
            - --seeds=3
            - --shard=$(SHARD_INDEX)/4
            - --out=/data/sweep
            - --log-format=json
          env:
            - name: SHARD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - { name: HF_HOME, value: /data/cache }
            - { name: RAYON_NUM_THREADS, value: "2" }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: sweep }
