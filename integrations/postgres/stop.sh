#!/bin/sh
# Stop the server that start.sh started in FOLDER. The folder is left for the caller to remove.
set -eu
pidfile=${1:?usage: stop.sh FOLDER}/data/postmaster.pid
kill -INT "$(head -n 1 "$pidfile")"
while [ -e "$pidfile" ]; do sleep 0.1; done
