# shellcheck shell=bash
# Sourced in private namespaces. It starts a control plane and a node, with their state in $SCRATCH.
NODE_ADDRESS=10.99.0.1
export KUBECONFIG=$SCRATCH/kubeconfig KUBECACHEDIR=$SCRATCH/kubectl-cache

# wait_until DESCRIPTION COMMAND...
wait_until() {
  local deadline=$((SECONDS + 600))
  until "${@:2}" &>/dev/null; do
    ((SECONDS < deadline)) || fail "timeout: $1"
    sleep 2
  done
  echo "ok: $1"
}

start_daemon() { "$@" &>"$SCRATCH/$1.log" & }

isolate_host() {
  hostname node
  local path
  for path in /run /var/lib /var/log /opt; do mount -t tmpfs tmpfs "$path"; done
  # These settings belong to no namespace, and the kubelet would change them. It gets private copies.
  for path in /proc/sys/vm /proc/sys/kernel; do mount --bind -o ro "$path" "$path"; done
  for path in vm/overcommit_memory kernel/panic kernel/panic_on_oops; do
    cat "/proc/sys/$path" >"/run/${path#*/}"
    mount --bind "/run/${path#*/}" "/proc/sys/$path"
  done
  mount --make-rshared /
  ip link set lo up
  ip link add cni0 type bridge
  ip address add "$NODE_ADDRESS/24" dev cni0
  ip link set cni0 up
  ip route add default dev cni0
}

start_control_plane() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$SCRATCH/tokens.csv"
  openssl genrsa -out "$SCRATCH/accounts.key" 2048 2>/dev/null
  start_daemon etcd --data-dir /run/etcd
  start_daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 \
    --advertise-address "$NODE_ADDRESS" --cert-dir "$SCRATCH/certificates" \
    --token-auth-file "$SCRATCH/tokens.csv" --authorization-mode RBAC \
    --service-account-key-file "$SCRATCH/accounts.key" --service-account-signing-key-file "$SCRATCH/accounts.key" \
    --service-account-issuer https://localhost --service-cluster-ip-range 10.98.0.0/24 \
    --kubelet-preferred-address-types InternalIP
  {
    kubectl config set-cluster test --server https://127.0.0.1:6443 --certificate-authority "$SCRATCH/certificates/apiserver.crt"
    kubectl config set-credentials admin --token "$token"
    kubectl config set-context test --cluster test --user admin
    kubectl config use-context test
  } >/dev/null
  wait_until "the API server is ready" kubectl get --raw /readyz
  start_daemon kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --node-monitor-grace-period 10m
  start_daemon kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
}

start_node() {
  mkdir -p "$SCRATCH/cni"
  cat >"$SCRATCH/cni/bridge.conflist" <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.99.0.0/24", "gateway": "$NODE_ADDRESS", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  cat >"$SCRATCH/containerd.toml" <<END
version = 2
root = "$SCRATCH/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/$FED_IMAGE-pause:latest"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$SCRATCH/cni" }
END
  cat >"$SCRATCH/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only this namespace can reach it.
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
featureGates: { KubeletInUserNamespace: true }
cgroupsPerQOS: false
enforceNodeAllocatable: []
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
evictionHard: { nodefs.available: 100Mi }
imageGCHighThresholdPercent: 100
resolvConf: ""
END
  start_daemon containerd --config "$SCRATCH/containerd.toml"
  wait_until "the images are imported" ctr --namespace k8s.io images import "$SCRATCH/images.tar"
  ctr --namespace k8s.io images tag "docker.io/library/$FED_IMAGE:latest" docker.io/library/keystroke-federation:latest >/dev/null
  start_daemon kubelet --kubeconfig "$KUBECONFIG" --config "$SCRATCH/kubelet.yaml" --node-ip "$NODE_ADDRESS" \
    --root-dir "$SCRATCH/kubelet"
  start_daemon kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.99.0.0/24 --masquerade-all --conntrack-max-per-core 0
  wait_until "the node is ready" kubectl wait --for=condition=Ready node/node
  wait_until "the service account exists" kubectl get serviceaccount default
}

# create_volume NAME: a volume for the next claim. No provisioner runs.
create_volume() {
  mkdir "$SCRATCH/volume-$1"
  kubectl create --filename - >/dev/null <<END
apiVersion: v1
kind: PersistentVolume
metadata: { name: $1 }
spec:
  capacity: { storage: 10Gi }
  accessModes: [ReadWriteOnce]
  local: { path: $SCRATCH/volume-$1 }
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: [node] }]
END
}

isolate_host
start_control_plane
start_node
