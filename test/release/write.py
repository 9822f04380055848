"""Writes the files that stand for what users stored with a release. Run it once for each release:

    PYTHONPATH=build/python build/venv/bin/python test/release/write.py

test/python/test_release.py opens those of every release, which therefore never change.
"""

import os
import pathlib
import shutil
import tempfile

import numpy as np

import tracefuse
import tracefuse.numpy as tnp

W = np.float32([[0.5, -1, 2], [1.5, 0.25, -0.75], [-2, 1, 0.125]])
ROWS = tracefuse.Type((None, 3), np.float32)


@tracefuse.function
def recurrence(x):
    def step(h, row):
        h = tracefuse.cond(row.sum() > 0, lambda: tnp.tanh(h @ W + row), lambda: h / 2)
        return h, h

    last, states = tracefuse.scan(step, np.zeros(3, np.float32), x)
    return {"states": states, "grown": tracefuse.while_loop(is_small, lambda h: h * 3, last)}


def is_small(h):
    return abs(h).max() < 100


def main():
    folder = pathlib.Path(__file__).parent / ".".join(tracefuse.__version__.split(".")[:2])
    folder.mkdir()
    os.chdir(folder)

    for name in ("recurrence.pb", "recurrence.pbtxt"):
        recurrence.trace(tracefuse.Type((4, 3))).save(name)

    weights, calls = tracefuse.Variable(W, name="weights"), tracefuse.Variable(7, name="calls")

    @tracefuse.function
    def counting(x):
        calls.assign_add(1)
        return {"y": x @ weights, "count": calls}

    counting.trace(ROWS).save_model("counting")
    unnamed = tracefuse.Variable([True, False])
    tracefuse.save_variables([weights, calls, unnamed], "variables.npz")

    tracefuse.function(lambda x: {"y": x @ W}).trace(ROWS).save("dense.pb")
    with tempfile.TemporaryDirectory() as library:
        model = tracefuse.load("dense.pb")
        model.compile(library, "dense", shapes={"x": (4, 3)}, external_weights=True)
        shutil.copy(f"{library}/dense.weights", ".")


if __name__ == "__main__":
    main()
