#!/bin/bash
# Run by kubernetes.sh. It follows docs/deployment.md, with 3 clients and one round in place of 100 and five.
set -euo pipefail
(($$ == 1)) || { echo "run tests/kubernetes.sh instead" >&2 && exit 2; }
MANIFESTS=deploy/kubernetes

print_diagnostics() {
  (($? == 0)) && return
  tail --lines 8 "$SCRATCH"/*.log
  kubectl get pods
  kubectl get events | tail --lines 20
  kubectl logs --selector app.kubernetes.io/name --all-containers --prefix --tail 8
} >&2
trap print_diagnostics EXIT
# shellcheck source=tests/kubernetes-cluster.sh
source tests/kubernetes-cluster.sh

apply_coordinator() {
  create_volume "$1"
  sed 's/^\( *\)- --clients=100$/\1- --clients=3\n\1- --fraction=1\n\1- --rounds=1/' "$MANIFESTS/$1.yaml" |
    kubectl apply --filename -
  wait_until "$1 is ready" kubectl wait --for=condition=Ready pod --selector "app.kubernetes.io/name=$1"
}

# start_clients SERVICE. The cluster has no DNS server, so the Service's name is a host alias.
start_clients() {
  local pod address invitations=$SCRATCH/invitations-$1
  pod=$(kubectl get pod --selector "app.kubernetes.io/name=$1" --output name)
  kubectl exec "$pod" -- fed-server invite --count 3 --server "https://$1:50051"
  mkdir "$invitations"
  kubectl exec "$pod" -- tar -cf - -C invitations . | tar -xf - -C "$invitations"
  kubectl create secret generic invitations --from-file="$invitations"
  address=$(kubectl get service "$1" --output 'jsonpath={.spec.clusterIP}')
  kubectl patch --local --filename "$MANIFESTS/clients.yaml" --output yaml --patch \
    "spec: {completions: 3, parallelism: 3, template: {spec: {hostAliases: [{ip: $address, hostnames: [$1]}]}}}" |
    kubectl apply --filename -
}

list_entries() { kubectl exec fleet-0 -- fed-server "$1" --out fleet --json; }
have_version() { list_entries clients | jq --exit-status "length == 3 and all(.model_version == $1)"; }

kubectl label namespace default pod-security.kubernetes.io/{enforce,warn}=restricted
kubectl apply --dry-run=server --validate=strict --warnings-as-errors --filename "$MANIFESTS"
echo "ok: the API server accepts every manifest unchanged, under the restricted Pod Security Standard"

apply_coordinator coordinator
start_clients coordinator
wait_until "the run has finished" kubectl wait --for=condition=Complete job/coordinator job/clients
kubectl apply --filename "$MANIFESTS/results.yaml"
wait_until "the results are mounted" kubectl wait --for=condition=Ready pod/results
kubectl cp results:/data/run "$SCRATCH/run"
expect_json "the round has three clients" '.rounds[0].clients == 3' "$SCRATCH/run/metrics.json"
kubectl delete --cascade=foreground job/clients secret/invitations

apply_coordinator fleet
start_clients fleet
wait_until "every client has version 2" have_version 2
kubectl exec fleet-0 -- fed-server rollback 1 --out fleet
kubectl delete pod fleet-0
wait_until "every client has returned to version 1, from a new pod" have_version 1
list_entries models | expect_json "the new pod has both versions" 'map(.current) == [true, false]'
