#!/bin/sh
# As serve.sh, for a trainer's rollouts. Whoever can reach the server can make it load an adapter.
set -eu
model=${1:-HuggingFaceTB/SmolLM2-135M-Instruct}
[ $# -eq 0 ] || shift
export VLLM_ALLOW_RUNTIME_LORA_UPDATING=True

# Without the mode, log-probabilities are those from before the temperature.
exec "$(dirname "$0")/serve.sh" "$model" --enable-lora --max-lora-rank 64 --logprobs-mode processed_logprobs "$@"
