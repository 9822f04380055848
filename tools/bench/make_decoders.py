#!/usr/bin/env python3
"""Export a Llama-style language model for race_decoders.py, in float32 and in 4 bits.

    make_decoders.py --out FOLDER [REPOSITORY]

The ONNX files take any number of new tokens, and give the last one's logits. The GGUF file has the
same weights for llama-bench, but no vocabulary. Needs what make_onnx_workloads.py needs, and gguf.
"""

import argparse
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers
from make_onnx_workloads import Adapter, Workload, cached, export, int4_weights


def step(
    network: torch.nn.Module, ids: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
) -> list[torch.Tensor]:
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
        cache.update(keys, values, layer)
    seen = torch.arange(past[0].shape[2] + ids.shape[1]) <= positions[0, :, None]
    mask = torch.where(seen, 0, torch.finfo(torch.float32).min)[None, None]
    result = network(ids, mask, positions, past_key_values=cache, logits_to_keep=1)
    return [result.logits, *cached(result.past_key_values)]


def write_onnx(network: transformers.PreTrainedModel, path: Path) -> None:
    config = network.config
    layers = range(config.num_hidden_layers)
    slots = [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]
    heads, width = config.num_key_value_heads, config.head_dim
    inputs = {"ids": np.arange(5)[None], "positions": np.arange(3, 8)[None]}
    shapes: dict[str, list[int | str]] = {name: [1, "length"] for name in inputs}
    for slot in slots:
        inputs[f"past.{slot}"] = np.zeros([1, heads, 3, width], np.float32)
        shapes[f"past.{slot}"] = [1, heads, "past", width]
    workload = Workload([inputs], {"length": range(1, 1024), "past": range(4096)}, shapes)
    export(path, Adapter(network, step), workload, ["logits", *(f"next.{s}" for s in slots)])


def write_gguf(network: transformers.PreTrainedModel, path: Path) -> None:
    config = network.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weights in network.state_dict().items():
        writer.add_tensor(names.get_name(name, [".weight"]), weights.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("repository", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    load = transformers.AutoModelForCausalLM.from_pretrained
    network = load(options.repository, dtype=torch.float32)
    # A quantiser passes over an output layer that shares its weights with the embedding.
    network.lm_head.weight = torch.nn.Parameter(network.lm_head.weight.detach().clone())
    write_gguf(network, options.out / "float32.gguf")
    write_onnx(network, options.out / "float32.onnx")
    int4_weights(options.out / "float32.onnx", options.out / "int4.onnx")


if __name__ == "__main__":
    main()
