#!/usr/bin/env python3
"""Time the models of make_decoders.py in decode.c, beside ONNX Runtime and llama.cpp.

    race_decoders.py FOLDER [--llama FOLDER_OF_ITS_PROGRAMS]

It prints tokens per second, for a prompt and for the steps after it, from each engine's best round.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort

PROMPT = 128
STEPS = 64
ROUNDS = 3

# The seconds for the prompt and for all steps, and the tokens if the engine gives them.
Round = Callable[[], tuple[float, float, list[int]]]


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def ours(binary: str, model: Path, threads: int, *flags: str) -> Round:
    folder = model.parent / "".join([model.stem, *flags])
    inputs = json.loads(output_of(binary, "inspect", model, "--json"))["inputs"]
    state = [f"--state={x['name']}={x['name'].replace('past', 'next')}" for x in inputs[2:]]
    dims = [f"--dim=length=1..{PROMPT}", "--dim=past=0..1024"]
    output_of(binary, "compile", model, "-o", folder, "--cpu=native", *dims, *state, *flags)
    source, program = Path(__file__).with_name("decode.c"), folder / "decode"
    output_of("cc", "-O2", source, folder / "libmodel.a", "-lm", "-pthread", "-o", program)
    vocabulary = json.loads((folder / "model.json").read_text())["outputs"][0]["shape"][-1]

    def run() -> tuple[float, float, list[int]]:
        prompt, steps, *tokens = output_of(program, threads, vocabulary, PROMPT, STEPS).split()
        return float(prompt), float(steps), [*map(int, tokens)]

    return run


def onnx_runtime(model: Path, threads: int) -> Round:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    _, heads, _, width = session.get_inputs()[2].shape

    def run() -> tuple[float, float, list[int]]:
        past = [np.zeros([1, heads, 0, width], np.float32)] * (len(names) - 2)
        ids, tokens, times = 100 + np.arange(PROMPT) * 7 % 1000, [], [time.perf_counter()]
        for _ in range(1 + STEPS):
            positions = past[0].shape[2] + np.arange(len(ids))
            logits, *past = session.run(None, dict(zip(names, [ids[None], positions[None], *past])))
            ids = logits[0].argmax(-1)
            tokens.append(int(ids[0]))
            times.append(time.perf_counter())
        time.sleep(0.2)  # Its workers stop spinning.
        return times[1] - times[0], times[-1] - times[1], tokens

    return run


def llama_cpp(programs: Path, source: Path, kind: str, threads: int) -> Round:
    model = source.with_stem(kind)
    output_of(programs / "llama-quantize", "--pure", source, model, kind)
    bench = [programs / "llama-bench", "-m", model, "-t", threads, "-r", 1, "-o", "json"]

    def run() -> tuple[float, float, list[int]]:
        [prompt] = json.loads(output_of(*bench, "-p", PROMPT, "-n", 0))
        [steps] = json.loads(output_of(*bench, "-p", 0, "-n", STEPS, "-d", PROMPT))
        return prompt["avg_ns"] / 1e9, steps["avg_ns"] / 1e9, []

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", default="build/bin/tracefuse")
    parser.add_argument("--llama", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    wide, narrow = options.folder / "float32.onnx", options.folder / "int4.onnx"
    binary, threads = options.binary, options.threads
    engines = {
        "float32, ONNX Runtime": onnx_runtime(wide, threads),
        "float32, tracefuse": ours(binary, wide, threads),
        "float32 kept wide, tracefuse": ours(
            binary, wide, threads, "--disable-pass=shrink-weights"
        ),
        "4 bits, ONNX Runtime": onnx_runtime(narrow, threads),
        "4 bits, tracefuse": ours(binary, narrow, threads),
    }
    for kind in ("F32", "BF16", "Q4_0") if options.llama else ():
        source = options.folder / "float32.gguf"
        engines[f"{kind}, llama.cpp"] = llama_cpp(options.llama, source, kind, threads)
    rounds = [{name: run() for name, run in engines.items()} for _ in range(ROUNDS)]
    expected = rounds[0]["float32, ONNX Runtime"][2]
    for name in engines:
        prompt, steps = np.min([each[name][:2] for each in rounds], axis=0)
        assert not name.startswith("float32") or rounds[0][name][2] == expected, name
        print(f"{name:30} prompt {PROMPT / prompt:7.1f}   steps {STEPS / steps:6.1f}")


if __name__ == "__main__":
    main()
