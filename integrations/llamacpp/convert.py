"""Write a Llama-architecture model with SmolLM2's tokenizer as a float32 GGUF file.

It exists so that tests need no download beyond the model that they already use. For other models, use
llama.cpp's own converter.
"""

import argparse
import json
from pathlib import Path

import gguf
import numpy as np
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file


def interleave(weight: np.ndarray, heads: int) -> np.ndarray:
    """transformers rotates row i of a head with row i + half. llama.cpp rotates neighbouring rows."""
    return weight.reshape(heads, 2, -1, weight.shape[-1]).swapaxes(1, 2).reshape(weight.shape)


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def convert(model: str, out: Path) -> None:
    folder = Path(model)
    if not folder.is_dir():
        folder = Path(
            snapshot_download(model, allow_patterns=["config.json", "tokenizer*", "model*.safetensors"])
        )
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if (config["model_type"], config["vocab_size"]) != ("llama", 49152):
        raise SystemExit(
            f"{model} is not a SmolLM2 model. Convert it with llama.cpp's convert_hf_to_gguf.py."
        )

    partial = out.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for file in sorted(folder.glob("model*.safetensors")):
        for name, tensor in load_file(file).items():
            weight = tensor.to(torch.float32).numpy()
            if count := heads.get(name.split(".")[-2]):
                weight = interleave(weight, count)
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face name or a folder")
    parser.add_argument("out", type=Path)
    convert(**vars(parser.parse_args()))
