"""Holds docs/examples/sentence_encoder.py against ONNX Runtime, and times both on one sentence."""

import functools
import pathlib
import runpy
import statistics
import time
import timeit

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

EXAMPLE = pathlib.Path(__file__).parents[3] / "docs/examples/sentence_encoder.py"


def main() -> None:
    example = runpy.run_path(str(EXAMPLE))
    encode, tokenizer = example["load"]("sentence-transformers/all-MiniLM-L6-v2")
    ids, mask = example["tokenize"](tokenizer, example["SENTENCES"])
    session = onnxruntime.InferenceSession(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    )

    def theirs(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return session.run(None, feeds)[0]

    error = np.abs(np.asarray(encode(ids, mask)["tokens"]) - theirs(ids, mask)).max()
    print(f"largest difference in any token's features: {error:.1e}")
    assert error < 1e-4
    medians: dict[str, list[float]] = {"tracefuse": [], "ONNX Runtime": []}
    for _ in range(5):
        for name, run in zip(medians, (encode, theirs), strict=True):
            time.sleep(0.5)  # The other's threads spin for a while.
            times = timeit.repeat(functools.partial(run, ids[:1], mask[:1]), number=1, repeat=30)
            medians[name].append(statistics.median(times))
    for name, times in medians.items():
        print(f"{name}: {min(times) * 1e3:.1f} ms for {ids.shape[1]} tokens")


if __name__ == "__main__":
    main()
