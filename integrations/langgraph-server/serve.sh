#!/bin/sh
# Run this app on loopback, with no analytics, version check, tracing or browser.
# Usage: serve.sh [PORT]. The server keeps its threads in .langgraph_api, beside this file.
set -eu
cd "$(dirname "$0")"
export LANGGRAPH_CLI_NO_ANALYTICS=1 LANGGRAPH_NO_VERSION_CHECK=true LANGSMITH_TRACING=false
export LANGGRAPH_STRICT_MSGPACK=true
exec "${LANGGRAPH:-../../.venv/bin/langgraph}" dev --host 127.0.0.1 --port "${1:-2024}" --no-browser --no-reload
