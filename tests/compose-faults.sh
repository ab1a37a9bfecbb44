#!/bin/bash
# Kills one group of clients, disconnects another from the network, and kills the coordinator, each in the
# middle of a round. The run must finish, with every client holding its model.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=tests/compose-setup.sh
source "$(dirname "$0")/compose-setup.sh"

export FED_CORPUS=$SCRATCH/corpus FED_RECIPE=$SCRATCH/config.toml FED_RUNS=$SCRATCH/runs
install -m 644 /dev/stdin "$FED_RECIPE" <<'TOML'
[training]
max_steps = 1
batch = 4

[federation]
rounds = 20
clients = 12
fraction = 1.0

[federation.deadlines]
rejoin_seconds = 10
TOML

# Twelve synthetic users, with five short samples each.
for user in {1..12}; do
  install -d -m 755 "$FED_CORPUS" "$FED_CORPUS/$user"
  for sample in {1..5}; do
    {
      echo VK,HT,FT
      for _ in {1..40}; do
        echo $((65 + RANDOM % 26)),$((50 + 5 * user + RANDOM % 20)),$((100 + RANDOM % 200))
      done
    } | install -m 644 /dev/stdin "$FED_CORPUS/$user/$sample.csv"
  done
done

fetch_status() { curl --silent --fail --max-time 5 "http://$address/status.json"; }

# wait_until DESCRIPTION FILTER: waits until the status satisfies the jq filter.
wait_until() {
  local deadline=$((SECONDS + 120))
  until [[ $(fetch_status | jq "$2") == true ]]; do
    ((SECONDS < deadline)) || fail "timeout while waiting for $1"
    sleep 0.1
  done
  echo "ok: $1"
}

# Every client is in every round, so one frozen group stalls the round for 20 s or more.
stall_round() {
  local attempt
  # On a loaded machine, the kernel's freezer can time out.
  for attempt in {1..5}; do
    docker pause "$frozen" >/dev/null && break
    ((attempt < 5)) || fail "cannot pause $frozen"
  done
  wait_until "a round in progress" '.phase | IN("keys", "shares", "training", "reveal")'
}

compose up --build --detach
coordinator=$(get_container_name coordinator)
killed=$(get_container_name clients-1) disconnected=$(get_container_name clients-2) frozen=$(get_container_name clients-4)
network=${COMPOSE_PROJECT_NAME}_federation
address=$(docker port "$coordinator" 9151)
wait_until "a round of all 12 clients" '.history[0].clients == 12'

stall_round
docker kill "$killed" >/dev/null
docker network disconnect "$network" "$disconnected"
docker unpause "$frozen" >/dev/null
wait_until "a round of the six that are left" 'any(.history[]; .clients == 6)'

stall_round
docker start "$killed" >/dev/null
docker network connect "$network" "$disconnected"
wait_until "the other clients to reconnect" '.clients_connected == 12'
docker unpause "$frozen" >/dev/null
wait_until "a round of all 12 again" '.history[-1].clients == 12'

stall_round
committed=$(fetch_status | jq --compact-output '[.history[] | {round, clients, loss}]')
docker kill "$coordinator" >/dev/null
docker start "$coordinator" >/dev/null
docker unpause "$frozen" >/dev/null

expect_success coordinator "${CLIENT_GROUPS[@]}"
run=$FED_RUNS/compose-001
expect_json "all 20 rounds ended, and those before the crash were kept" --argjson before "$committed" \
  '[.rounds[].round] == [range(1; 21)]
   and [.rounds[:$before | length][] | {round, clients, loss}] == $before' "$run/metrics.json"
expect_json "all 12 clients took part in the last round and in validation" '.rounds[-1].clients == 12 and .validation.clients == 12' \
  "$run/metrics.json"
expect_same_model "$run"
