#!/bin/sh
# Start a throwaway PostgreSQL server on loopback and print its URL.
# Usage: start.sh FOLDER [PORT]. Stop it with stop.sh FOLDER.
set -eu
folder=${1:?usage: start.sh FOLDER [PORT]}
port=${2:-$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')}

# Debian keeps the server's programs off the PATH.
for candidate in /usr/lib/postgresql/*/bin; do
    if [ -d "$candidate" ]; then PATH=$candidate:$PATH; fi
done
if ! command -v initdb >/dev/null; then
    echo "PostgreSQL's server is not installed. On Debian, run: apt-get install postgresql" >&2
    exit 1
fi

mkdir -p "$folder"
cd "$folder"
if [ -n "$(ls -A)" ]; then
    echo "$folder is not empty. Name a new folder." >&2
    exit 1
fi
password=$(python3 -c 'import secrets; print(secrets.token_hex(12))')
(umask 077 && echo "$password" >password)
as_owner=
if [ "$(id -u)" = 0 ]; then # PostgreSQL refuses to run as root.
    chown -R nobody .
    as_owner="runuser -u nobody --"
fi
$as_owner "$(command -v initdb)" --pgdata data --username agentmw --pwfile password --auth scram-sha-256 \
    --encoding UTF8 --no-locale --no-sync >/dev/null
$as_owner "$(command -v pg_ctl)" start --pgdata data --log server.log --silent \
    --options "-p $port -c listen_addresses=127.0.0.1 -c unix_socket_directories=''" >/dev/null
echo "postgresql://agentmw:$password@127.0.0.1:$port/postgres"
