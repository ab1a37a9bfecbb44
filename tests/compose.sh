#!/bin/bash
# Runs docker-compose.yml unchanged: 100 clients and five rounds, with results under runs/.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=tests/compose-setup.sh
source "$(dirname "$0")/compose-setup.sh"

timeout --foreground 900 "${COMPOSE[@]}" --progress plain up --build --no-color
expect_success ownership deal coordinator "${CLIENT_GROUPS[@]}"

# The paths in a service's own volume.
list_volume_files() { docker cp "$(get_container_name "$1"):/data" - | tar -t; }
run=${FED_RUNS:-runs}/$(docker cp "$(get_container_name coordinator):/data/run" - | tar -xO)

expect_json "five masked rounds of ten clients, and a population statistics step of 100, in $run/metrics.json" \
  '[.rounds[].clients] == [10, 10, 10, 10, 10] and .secure_aggregation and .closing.clients == 100' \
  "$run/metrics.json"
[[ -s $run/report.html ]] || fail "$run has no report.html"
expect_same_model "$run"

containers=$(compose ps --all --quiet | xargs docker inspect |
  jq 'INDEX(.Config.Labels["com.docker.compose.service"])')
expect_json "only the ownership step runs as root" \
  'map_values(select(.Config.User | test("^(0|root|$)"))) | keys == ["ownership"]' <<<"$containers"
expect_json "each group of clients mounts one volume, and shares it with no other, nor the coordinator" \
  '[del(.ownership, .deal)[].Mounts[].Source] as $all
   | ($all | unique | length) == ($all | length)
     and ([del(.ownership, .deal, .coordinator)[].Mounts | length] == [1, 1, 1, 1])' <<<"$containers"
for group in "${CLIENT_GROUPS[@]}"; do
  list_volume_files "$group" | expect_json "$group has 25 shards, their credentials, and no authority" -Rs \
    '[scan("shards/(.+)/shard.json")] as $shards
     | ($shards | length) == 25
       and ($shards | sort) == ([scan("invitations/(.+).credentials")] | sort)
       and (contains("authority") | not)'
done
list_volume_files coordinator | expect_json "the coordinator has its authority, and no shard or client's key" -Rs \
  'contains("authority.json") and (test("shard|credentials") | not)'
