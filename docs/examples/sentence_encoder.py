"""The sentence encoder all-MiniLM-L6-v2 in tracefuse.numpy, compiled into a C library.

pip install huggingface_hub safetensors 'tokenizers<1'
python sentence_encoder.py [--model FOLDER] [--out FOLDER]
"""

import argparse
import pathlib
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import Array, nn

LAYERS, HEADS, TOKENS = 6, 12, 128
SENTENCES = ["A man is eating food.", "A man is eating bread.", "The girl is carrying a baby."]


def encoder(weights: dict[str, np.ndarray]) -> tracefuse.Function:
    def dense(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name: str, x: Array) -> Array:
        scale, offset = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return nn.layer_norm(x, scale, offset, epsilon=1e-12)

    def block(name: str, x: Array, mask: Array) -> Array:
        query, key, value = (
            dense(f"{name}.attention.self.{part}", x)
            .reshape(*x.shape[:2], HEADS, -1)
            .swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        heads = nn.attention(query, key, value, mask[:, None, None, :] != 0)
        mixed = dense(f"{name}.attention.output.dense", heads.swapaxes(1, 2).reshape(x.shape))
        x = norm(f"{name}.attention.output", x + mixed)
        wide = nn.gelu(dense(f"{name}.intermediate.dense", x))
        return norm(f"{name}.output", x + dense(f"{name}.output.dense", wide))

    @tracefuse.function
    def encode(ids: Array, mask: Array) -> dict[str, Array]:
        x = tnp.take(weights["embeddings.word_embeddings.weight"], ids, axis=0)
        x = x + weights["embeddings.token_type_embeddings.weight"][0]
        x = norm("embeddings", x + weights["embeddings.position_embeddings.weight"][: ids.shape[1]])
        for layer in range(LAYERS):
            x = block(f"encoder.layer.{layer}", x, mask)
        total = (x * mask[..., None].astype(x.dtype)).sum(axis=1)
        return {"embedding": total / tnp.linalg.norm(total, axis=-1, keepdims=True), "tokens": x}

    return encode


def load(model: str) -> tuple[tracefuse.Function, Any]:
    """The encoder and its tokenizer, from a folder or from the Hugging Face hub."""
    files = ["model.safetensors", "tokenizer.json"]
    folder = (
        model if pathlib.Path(model).is_dir() else snapshot_download(model, allow_patterns=files)
    )
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.enable_padding(length=TOKENS)
    tokenizer.enable_truncation(TOKENS)
    return encoder(load_file(f"{folder}/model.safetensors")), tokenizer


def tokenize(tokenizer: Any, sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
    rows = tokenizer.encode_batch(sentences)
    return np.array([row.ids for row in rows]), np.array([row.attention_mask for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--out", default="encoder", help="the folder for the library")
    options = parser.parse_args()
    encode, tokenizer = load(options.model)
    ids, mask = tokenize(tokenizer, SENTENCES)
    embeddings = encode(ids, mask)["embedding"]
    for sentence, similarity in zip(SENTENCES, embeddings @ embeddings[0], strict=True):
        print(f"{similarity:6.3f}  {sentence}")
    encode.trace(ids[:1], mask[:1]).compile(options.out, "encoder")
    print(f"Wrote {options.out}/encoder.h, libencoder.a and libencoder.so")


if __name__ == "__main__":
    main()
