#!/bin/bash
# Runs the manifests of deploy/kubernetes/ on a cluster of one node that it starts in private
# namespaces. It needs root, what the compose tests need, and on the PATH etcd and Kubernetes:
#   micromamba create -p DIR -c conda-forge etcd kubernetes-client kubernetes-node kubernetes-server
#   apt-get install containerd containernetworking-plugins iproute2 iptables
# shellcheck source=tests/compose-setup.sh
source "$(dirname "$0")/compose-setup.sh"
hash etcd kubectl kubelet kube-{apiserver,controller-manager,proxy,scheduler} containerd ctr openssl

docker build --quiet --build-arg BUILD_IMAGE --build-arg RUNTIME_IMAGE --tag "$FED_IMAGE" . >/dev/null
printf 'FROM %s\nENTRYPOINT ["sleep", "infinity"]\n' "$RUNTIME_IMAGE" | docker build --quiet --tag "$FED_IMAGE-pause" - >/dev/null
docker save --output "$SCRATCH/images.tar" "$FED_IMAGE" "$FED_IMAGE-pause"
docker rmi "$FED_IMAGE-pause" >/dev/null

# Every process of the cluster ends with the first one of its PID namespace.
export SCRATCH
export -f fail expect_json
unshare --net --mount --uts --pid --fork --mount-proc --kill-child tests/kubernetes-checks.sh
