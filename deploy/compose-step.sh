#!/bin/bash
# The entry point of each service in docker-compose.yml: compose-step STEP [FLAG...]
set -euo pipefail
shopt -s nullglob

# Makes $OWNER the owner of the volumes, and selects the run's directory: the last one if it is
# unfinished and has the same settings, or else a new one.
prepare_volumes() {
  local state=/volumes/coordinator settings_hash run number=1
  settings_hash=$(sha256sum - /config.toml <<<"$SETTINGS")
  [[ -f $state/run ]] && run=$(<$state/run)
  if [[ -d /runs/${run:-none} && ! -d /runs/$run/model && $(<$state/settings) == "$settings_hash" ]]; then
    echo "resuming runs/$run; to start a new run, run: docker compose down --volumes"
  else
    while printf -v run compose-%03d $((number++)) && [[ -e /runs/$run ]]; do :; done
    mkdir "/runs/$run"
    echo "$settings_hash" >$state/settings
    echo "$run" >$state/run
    echo "results go to runs/$run"
  fi
  # Docker creates a missing runs/ as root, and the user's own runs could then not be written.
  chown --from=0 "$OWNER" /runs
  chown -R "$OWNER" /volumes/* "/runs/$run"
}

# Assigns shards to the client groups round-robin, each with credentials for this run only.
distribute_shards() {
  local state=/volumes/coordinator groups=(/volumes/clients-*) shards names=() index=0
  [[ -f $state/dealt && $(<$state/dealt) == "$(<$state/run)" ]] && return
  fed-sim split --config /config.toml --out /tmp "$@"
  shards=(/tmp/shards/*)
  for shard in "${shards[@]}"; do names+=(--name "${shard##*/}"); done
  rm -rf $state/authority
  fed-server invite --authority $state/authority --server https://coordinator:50051 \
    --out /tmp/invitations "${names[@]}" >/dev/null

  for group in "${groups[@]}"; do
    rm -rf "$group"/{shards,invitations,model}
    mkdir -m 700 "$group"/{shards,invitations}
  done
  for shard in "${shards[@]}"; do
    group=${groups[index++ % ${#groups[@]}]}
    mv "$shard" "$group/shards"
    mv "/tmp/invitations/${shard##*/}.credentials" "$group/invitations"
  done
  echo ${#shards[@]} >$state/clients
  cp $state/run $state/dealt
}

run_coordinator() {
  exec fed-server --config /config.toml --clients "$(</data/clients)" --out "/runs/$(</data/run)" \
    --authority /data/authority --listen 0.0.0.0:50051 --status-listen 0.0.0.0:9151 "$@"
}

run_clients() {
  local shards=(/data/shards/*)
  # With fewer clients than groups, some groups have nothing to do.
  ((${#shards[@]})) || return 0
  exec fed-client --data /data/shards --credentials /data/invitations --out /data "$@"
}

# The image has no HTTP client.
check_readiness() {
  local response
  exec 3<>/dev/tcp/127.0.0.1/9151
  printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3
  read -r response <&3
  [[ $response == *" 200 "* ]]
}

case ${1:-} in
  ownership) prepare_volumes ;;
  deal) distribute_shards "${@:2}" ;;
  coordinator) run_coordinator "${@:2}" ;;
  clients) run_clients "${@:2}" ;;
  ready) check_readiness ;;
  *) echo "usage: compose-step ownership|deal|coordinator|clients|ready [FLAG...]" >&2 && exit 2 ;;
esac
