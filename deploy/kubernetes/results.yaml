# Mounts the coordinator's volume for an hour after the run, for `kubectl cp`.
apiVersion: v1
kind: Pod
metadata:
  name: results
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: results
      image: keystroke-federation
      imagePullPolicy: IfNotPresent
      command: [sleep, "3600"]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: data, mountPath: /data/run, subPath: run, readOnly: true }
  volumes:
    - name: data
      persistentVolumeClaim: { claimName: coordinator }
