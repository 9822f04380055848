#!/usr/bin/env python3
"""Run in TensorFlow the graphs that the example trace_and_save wrote to FOLDER.

    check_traces.py FOLDER

Each graph gives its function's result, then what tracefuse computed, then the arguments for that.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf


def agrees(path: Path) -> bool:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        expected, w, x = session.run(["result1:0", "result2:0", "result3:0"])
        found = session.run("result0:0", {"arg0:0": w, "arg1:0": x})
    print(f"{path.name}: off by at most {np.abs(found - expected).max():.1e}")
    return bool(np.allclose(found, expected, rtol=1e-5, atol=1e-5))


if __name__ == "__main__":
    results = [agrees(path) for path in sorted(Path(sys.argv[1]).glob("*.pb"))]
    sys.exit(0 if results and all(results) else 1)
