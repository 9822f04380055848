"""Writes the fuzzers' first inputs, from files that tracefuse and NumPy make: seeds.py FOLDER."""

import pathlib
import shutil
import sys
import tempfile

import numpy as np

import tracefuse
import tracefuse.numpy as tnp

ROOT = pathlib.Path(__file__).parents[3]
SEPARATOR = b"\n--\n"

# Nothing that we write has these: calls of calls, and TensorFlow 1's loops and branches.
CALLS = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "outer" input: "x" }
library {
  function {
    signature { name: "outer" input_arg { name: "a" type: DT_FLOAT }
                output_arg { name: "b" type: DT_FLOAT } }
    node_def { name: "c" op: "PartitionedCall" input: "a"
               attr { key: "f" value { func { name: "inner" } } }
               attr { key: "Tin" value { list { type: DT_FLOAT } } }
               attr { key: "Tout" value { list { type: DT_FLOAT } } } }
    ret { key: "b" value: "c:output:0" }
  }
  function {
    signature { name: "inner" input_arg { name: "a" type: DT_FLOAT }
                output_arg { name: "b" type: DT_FLOAT } }
    node_def { name: "n" op: "Neg" input: "a" }
    ret { key: "b" value: "n:y:0" }
  }
}"""
FRAMES = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_BOOL } } }
node { name: "e" op: "Enter" input: "x" attr { key: "frame_name" value { s: "f" } } }
node { name: "m" op: "Merge" input: "e" input: "n" }
node { name: "c" op: "LoopCond" input: "m" }
node { name: "s" op: "Switch" input: "m" input: "c" }
node { name: "b" op: "LogicalNot" input: "s:1" }
node { name: "n" op: "NextIteration" input: "b" }
node { name: "o" op: "Exit" input: "s" }
node { name: "t" op: "Switch" input: "o" input: "x" }
node { name: "i" op: "Identity" input: "t:1" input: "^o" }
node { name: "y" op: "Merge" input: "t" input: "i" }"""


def write_arrays(folder: pathlib.Path) -> None:
    x = np.arange(6).reshape(2, 3)
    arrays = [x.astype(code) for code in ("?", "i1", ">i4", "f2", ">f8", "c8", "S2", "U2")]
    for i, array in enumerate([*arrays, x.T, x[0, 0], x[:0]]):
        np.save(folder / f"{i}.npy", array)
    np.savez(folder / "plain.npz", x=x, y=x.T)
    np.savez_compressed(folder / "compressed.npz", x=x)


def write_models(graphs: pathlib.Path, checkpoints: pathlib.Path) -> None:
    w = tracefuse.Variable(np.array([1, 2], "f4"), name="w")

    @tracefuse.function
    def f(x: tracefuse.Array) -> tracefuse.Array:
        y = tracefuse.while_loop(lambda y: y[0] < 9, lambda y: y * w, x)
        return tracefuse.cond(y[0] > 0, tnp.sin, tnp.cos, y)

    traced = f.trace(np.ones(2, "f4"))
    traced.save(graphs / "flow.pb")
    traced.save(graphs / "flow.pbtxt")
    (graphs / "calls.pbtxt").write_text(CALLS)
    (graphs / "frames.pbtxt").write_text(FRAMES)
    shutil.copy(ROOT / "docs/digits.pbtxt", graphs)
    with tempfile.TemporaryDirectory() as temporary:
        traced.save_model(temporary)
        shutil.copy(f"{temporary}/saved_model.pb", graphs)
        shard, index = (p.read_bytes() for p in sorted(pathlib.Path(temporary).glob("variables/*")))
    (checkpoints / "whole").write_bytes(shard + SEPARATOR + index)
    one_shard = b"\x08\x01"
    two_floats = b"\x08\x01\x12\x04\x12\x02\x08\x02\x28\x08\x35\0\0\0\0"
    entries = [b"", one_shard, b"w", two_floats, b"4 2 2,2:-", two_floats]
    (checkpoints / "entries").write_bytes(SEPARATOR.join([shard, *entries]))


def main() -> None:
    seeds = pathlib.Path(sys.argv[1])
    for name in ("arrays", "checkpoint", "import"):
        (seeds / name).mkdir(parents=True)
    write_arrays(seeds / "arrays")
    write_models(seeds / "import", seeds / "checkpoint")
    shutil.copytree(seeds / "import", seeds / "inlining")


if __name__ == "__main__":
    main()
