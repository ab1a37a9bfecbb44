#!/bin/bash
# Usage: tests/with-postgres.sh COMMAND...
# Runs COMMAND with FED_TEST_POSTGRES set to a temporary PostgreSQL server, which tests then use in
# place of SQLite. It needs Debian's `postgresql` package, or `initdb` and `pg_ctl` on the PATH.
set -euo pipefail

for directory in /usr/lib/postgresql/*/bin; do PATH=$PATH:$directory; done
data=$(mktemp --directory)
# PostgreSQL refuses to run as root.
run_as_owner=(env --chdir "$data")
if ((EUID == 0)); then
  chown nobody "$data"
  run_as_owner+=(setpriv --reuid nobody --regid nogroup --clear-groups)
fi

stop_server() {
  "${run_as_owner[@]}" pg_ctl --pgdata "$data" --mode immediate --silent stop || true
  rm -rf "$data"
}
trap stop_server EXIT

"${run_as_owner[@]}" initdb --pgdata "$data" --username fed --auth trust --encoding UTF8 --no-locale --no-sync >/dev/null
# It listens only on a socket in its private directory.
"${run_as_owner[@]}" pg_ctl --pgdata "$data" --log "$data/log" --silent --wait \
  --options "-c listen_addresses= -c unix_socket_directories=$data -c fsync=off -c max_connections=300" start
FED_TEST_POSTGRES="postgres://fed@localhost/postgres?host=$data" "$@"
