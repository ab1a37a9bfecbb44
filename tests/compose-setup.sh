# shellcheck shell=bash
# Sourced by the compose tests. It builds the Dockerfile's image on base images made from this
# machine's own files, so that nothing is pulled, and removes all that it made on exit.
# FED_BINARIES names a directory with the three programs; without it they are built here.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

if docker compose version &>/dev/null; then
  COMPOSE=(docker compose)
elif [[ $(docker-compose version --short 2>/dev/null || echo 1.) != 1.* ]]; then
  COMPOSE=(docker-compose)
else
  fail "this test needs Docker Compose 2 or later"
fi
hash jq curl || fail "this test needs jq and curl"

compose() { "${COMPOSE[@]}" --progress plain "$@"; }
get_container_name() { echo "$COMPOSE_PROJECT_NAME-$1-1"; }

# expect_json DESCRIPTION FILTER [FILE]: the JSON must satisfy the jq filter.
expect_json() {
  jq --exit-status "${@:2}" >/dev/null || fail "$1"
  echo "ok: $1"
}

# Waits until the services have exited, each with status 0.
expect_success() {
  local service status
  for service; do
    status=$(timeout --foreground 600 docker wait "$(get_container_name "$service")") || fail "$service did not exit"
    [[ $status == 0 ]] || fail "$service exited with status $status"
  done
  echo "ok: exit status 0 from $*"
}

# Each group of clients must have saved the coordinator's model.
expect_same_model() {
  local group
  for group in "${CLIENT_GROUPS[@]}"; do
    docker cp "$(get_container_name "$group"):/data/model/model.safetensors" - | tar -xO |
      cmp - "$1/model/model.safetensors" || fail "$group has another model"
  done
  echo "ok: every group of clients saved the finished model"
}

make_base_images() {
  local root=$SCRATCH/root tools programs=("$FED_BINARIES"/fed-{server,client,sim})
  mapfile -t tools < <(type -P bash chown cp install mkdir mv rm sha256sum sleep tar)
  install -D -t "$root/bin" "${tools[@]}"
  ln -s bash "$root/bin/sh"
  ldd "${tools[@]}" "${programs[@]}" | grep -oP '/\S+(?= \(0x)' | sort -u |
    xargs cp --dereference --parents -t "$root"
  install -d -m 1777 "$root/tmp"
  tar -cC "$root" --mode=a+rX . | docker import - "$RUNTIME_IMAGE" >/dev/null

  install -D -t "$root/opt/fed" "${programs[@]}"
  install -D -m 644 -t "$root/etc/ssl/certs" /etc/ssl/certs/ca-certificates.crt
  tar -cC "$root" --mode=a+rX . | docker import --change "LABEL $COMPOSE_PROJECT_NAME=build" - "$BUILD_IMAGE" >/dev/null
  rm -rf "$root"
}

clean_up() {
  local status=$?
  trap '' INT TERM
  ((status == 0)) || compose logs --no-color --tail 40 >&2 || true
  compose down --volumes --timeout 1 &>/dev/null || true
  # shellcheck disable=SC2046
  docker rmi --force "$FED_IMAGE" $(docker images --quiet --filter "label=$COMPOSE_PROJECT_NAME") \
    "$BUILD_IMAGE" "$RUNTIME_IMAGE" &>/dev/null || true
  rm -rf "$SCRATCH"
}

if [[ -z ${FED_BINARIES:-} ]]; then
  cargo build --locked --workspace
  FED_BINARIES=${CARGO_TARGET_DIR:-target}/debug
fi

CLIENT_GROUPS=(clients-{1..4})
SCRATCH=$(mktemp -d)
export COMPOSE_PROJECT_NAME=fed-test-$$ FED_STATUS_PORT=0
export FED_IMAGE=$COMPOSE_PROJECT_NAME
export BUILD_IMAGE=$FED_IMAGE-build RUNTIME_IMAGE=$FED_IMAGE-runtime
if ((EUID)); then export FED_USER=$EUID:${GROUPS[0]}; fi
docker buildx version &>/dev/null || export DOCKER_BUILDKIT=0

trap clean_up EXIT
trap 'exit 2' INT TERM
make_base_images
