#!/bin/sh
# Stop the server that start.sh started in FOLDER.
set -eu
pidfile=${1:?usage: stop.sh FOLDER}/server.pid
pid=$(cat "$pidfile")
# After a restart of the machine, the number may be another program's.
if ps -p "$pid" -o args= | grep -q llama-server; then kill "$pid"; fi
rm "$pidfile"
