"""Tiny random models of real architectures, and the plain computation that ours must agree with."""

import math

import torch
from transformers import AutoConfig, AutoModelForCausalLM

SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
ARCHITECTURES = {
    "llama": {},
    "qwen3": {"head_dim": 16},
    "mistral": {"sliding_window": 5},
    "gemma3_text": {
        "head_dim": 8,
        "sliding_window": 5,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "granite": {"logits_scaling": 4.0},
}
UNSHAREABLE = {"lfm2", "granite"}


def tiny_model(architecture="llama", vocab_size=16, **options):
    torch.manual_seed(0)
    settings = SHAPE | ARCHITECTURES[architecture] | options
    config = AutoConfig.for_model(architecture, vocab_size=vocab_size, **settings)
    return AutoModelForCausalLM.from_config(config).eval()


@torch.no_grad()
def plain_scores(model, prompt, candidates):
    """The trie rule as stated: one uncached pass for each candidate, normalised at every token."""
    scores = []
    for candidate in candidates:
        inputs = torch.tensor([[*prompt, *candidate[:-1]]])
        logits = model(inputs, logits_to_keep=len(candidate), use_cache=False).logits[0]
        total = -math.log(candidates.count(candidate))
        for i, token in enumerate(candidate):
            children = list({other[i] for other in candidates if other[:i] == candidate[:i]})
            total += float(logits[i, token] - logits[i, children].logsumexp(0))
        scores.append(total)
    return scores
