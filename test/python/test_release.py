"""The promises of docs/compatibility.md. Run as a program, this file records new public names."""

import collections
import ctypes
import inspect
import json
import pathlib
import re
import struct
import subprocess
import tempfile
import textwrap

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import _command, _core, nn, parallel

ROOT = pathlib.Path(__file__).parents[2]
RECORD = ROOT / "test/release/surface.txt"
RELEASES = sorted(path for path in RECORD.parent.glob("[0-9]*"))
LIBRARY = pathlib.Path(_command.PROGRAM).resolve().parents[1] / "tracing/libtracefuse.so"
MODULES = [tracefuse, nn, parallel, tnp, tnp.fft, tnp.linalg]
MODULES += [tracefuse.debug, tracefuse.lax, tracefuse.random, tracefuse.tree, tracefuse.tree_util]
MODULES += [tracefuse.scipy.linalg, tracefuse.scipy.special, tracefuse.scipy.stats]
MODULES += [tracefuse.cuda, tracefuse.initializers, tracefuse.ops]

W = np.float32([[0.5, -1, 2], [1.5, 0.25, -0.75], [-2, 1, 0.125]])  # As in test/release/write.py.
X = np.float32([[1, 2, 3], [-1, -2, 0.5], [0.5, 0, 0.25], [2, -1, 0]])


def output_of(*command, folder=None):
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def c_symbols(library):
    """Without C++'s, whose binary interface is not promised."""
    symbols = output_of("nm", "-D", "--defined-only", "-j", library).split()
    return {name.split("@")[0] for name in symbols if not name.startswith("_Z")}


def flags():
    def flags_in(text):
        return ",".join(re.findall(r"^  (-\S+)", text, re.MULTILINE)).split(",")

    overview = output_of(_command.PROGRAM, "--help")
    subcommands = re.findall(r"^  (\w+)  ", overview, re.MULTILINE)
    yield "tracefuse", subcommands + flags_in(overview)
    for name in subcommands:
        yield f"tracefuse {name}", flags_in(output_of(_command.PROGRAM, name, "--help"))


def json_keys(value):
    """Those at the top, and those of the objects in its lists."""
    if isinstance(value, list):
        return {key for each in value if isinstance(each, dict) for key in each}
    lists = {key: each for key, each in value.items() if isinstance(each, list)}
    return {*value, *(f"{key}.{inner}" for key in lists for inner in json_keys(lists[key]))}


def products(folder):
    """The JSON of each subcommand, and what an ahead-of-time library consists of."""
    first = RECORD.parent / "0.1"
    dense, other = first / "dense.pb", first / "counting"
    np.save(folder / "x.npy", X)
    for key, arguments in {
        "bench": [dense, "--runs", "1"],
        "compile": [dense, "-o", "batches", "--dynamic-batch", "--external-weights", "--self-test"],
        "diff": [dense, other],
        "inspect": [dense],
        "inspect --node": ["y", dense],
        "ops": [],
        "passes": [],
        "passes --verify": [dense],
        "profile": [dense, "--runs", "1"],
        "run": [dense, "--input", "x=x.npy"],
    }.items():
        command = [_command.PROGRAM, *key.split(), *arguments, "--json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == (3 if key == "diff" else 0), done.stderr
        yield f"json {key.replace('--verify', 'MODEL')}", json_keys(json.loads(done.stdout))

    output_of(_command.PROGRAM, "compile", other, "-o", "state", folder=folder)
    yield "library files", [path.name for path in (folder / "batches").iterdir()]
    yield "library json", json_keys(json.loads((folder / "state/model.json").read_text()))
    for kind in ("batches", "state"):
        yield f"library with {kind}", c_symbols(folder / kind / "libmodel.so")
        header = (folder / kind / "model.h").read_text()
        yield f"header with {kind}", re.findall(r"#define (MODEL_\w+) ", header)


def public_names(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def parameters(function):
    """Each as a caller can give it: by its place, by its name, or both."""
    found = inspect.signature(function, follow_wrapped=False).parameters.values()
    for place, each in enumerate(each for each in found if each.name != "self"):
        if each.kind == each.POSITIONAL_ONLY:
            yield f"{place}"
        elif each.kind == each.POSITIONAL_OR_KEYWORD:
            yield f"{place}={each.name}"
        elif each.kind == each.KEYWORD_ONLY:
            yield each.name


def python_names():
    one = tnp.ones(1)
    traced = tracefuse.function(tnp.sin)
    # Objects stand for their classes, since they may have more attributes.
    made_by_us = [one, one.at, traced, traced.trace(one)]
    made_by_users = [tracefuse.Type(()), tracefuse.Variable(0), parallel.Device()]
    made_by_users.append(parallel.ParallelDevice(1))
    owners = {module.__name__: module for module in MODULES}
    owners |= {type(x).__name__: x for x in made_by_us + made_by_users}
    yield "python options", public_names(_core.Options)
    for x in made_by_users:
        yield f"python {type(x).__name__}()", parameters(type(x).__init__)
    for key, owner in owners.items():
        yield f"python {key}", public_names(owner)
        for name in public_names(owner):
            member = inspect.getattr_static(owner, name)
            is_ours = getattr(member, "__globals__", {}).get("__name__", "").startswith("tracefuse")
            if is_ours and member.__name__ != "method":  # Those of arrays only forward.
                yield f"python {key}.{name}()", parameters(member)


def surface(folder):
    """Pairs of a heading and a name."""
    groups = [("c", c_symbols(LIBRARY)), *flags(), *products(folder), *python_names()]
    return {(heading, name) for heading, names in groups for name in names}


def shown(pairs):
    """Those that the manual shows. It gives the C API by its header, and NumPy's as a whole."""
    pages = [
        ROOT / "README.md",
        *(ROOT / "docs").glob("*.md"),
        *(ROOT / "docs/examples").glob("*.*"),
    ]
    text = " ".join(page.read_text(errors="replace") for page in pages)
    words = {*re.findall(r"\w+", text), *re.findall(r"-[-\w]+", text)}

    def is_shown(heading, name):
        if heading.endswith("()"):
            owner = re.search(r"(\w+)\(\)", heading)[1]
            return f"{owner}(" in text and name.split("=")[-1] in words
        if heading.startswith(("library", "header")) and heading != "library json":
            return True  # The manual has these with another library's name.
        return heading == "c" or "numpy" in heading or name.split(".")[-1] in words

    return {pair for pair in pairs if is_shown(*pair)}


def recorded():
    text = re.sub(r"^#.*\n", "", RECORD.read_text(), flags=re.MULTILINE).replace("\n    ", " ")
    groups = (line.split(": ") for line in text.splitlines())
    return {(heading, name) for heading, names in groups for name in names.split()}


def record(pairs):
    lines = [line for line in RECORD.read_text().splitlines() if line.startswith("#")]
    groups = collections.defaultdict(list)
    for heading, name in sorted(pairs):
        groups[heading].append(name)
    for heading, names in groups.items():
        line = f"{heading}: {' '.join(names)}"
        lines += textwrap.wrap(line, 100, subsequent_indent="    ", break_on_hyphens=False)
    RECORD.write_text("\n".join(lines) + "\n")


def test_the_public_surface_is_the_recorded_one(tmp_path):
    now, promised = surface(tmp_path), recorded()
    assert not promised - now, (
        f"{sorted(promised - now)} are gone. That breaks the promise that a program written "
        "against a release keeps working: bring them back."
    )
    assert not shown(now) - promised, (
        f"The manual now shows {sorted(shown(now) - promised)}. To record them, run "
        "`PYTHONPATH=build/python build/venv/bin/python test/python/test_release.py`."
    )


def test_the_library_exports_exactly_the_c_api():
    header = re.sub(r"/\*.*?\*/", "", (ROOT / "tracing/c_api.h").read_text(), flags=re.DOTALL)
    declared = set(re.findall(r"\b(tracefuse_\w+)\(", header))
    assert c_symbols(LIBRARY) == declared - {"tracefuse_plugin_init"}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
class TestStoredFiles:
    @pytest.mark.parametrize("name", ["recurrence.pb", "recurrence.pbtxt"])
    def test_a_graph_keeps_its_loops_and_branches(self, release, name, same):
        states = [np.zeros(3, np.float32)]
        for row in X:
            states.append(np.tanh(states[-1] @ W + row) if row.sum() > 0 else states[-1] / 2)
        grown = states[-1]
        while abs(grown).max() < 100:
            grown = grown * 3
        same(tracefuse.load(release / name)(x=X), {"states": np.stack(states[1:]), "grown": grown})

    def test_a_saved_model_keeps_its_variables_and_any_batch(self, release, same):
        model = tracefuse.load(release / "counting")
        same(model(x=X), {"y": X @ W, "count": np.int64(8)})
        same(model(x=X[:1]), {"y": X[:1] @ W, "count": np.int64(9)})

    def test_variables_are_found_by_name_or_place(self, release, same):
        variables = [
            tracefuse.Variable(0, name="calls"),
            tracefuse.Variable(np.zeros_like(W), name="weights"),
            tracefuse.Variable([False, True]),
        ]
        tracefuse.restore_variables(variables, release / "variables.npz")
        same(variables, [np.int64(7), W, np.array([True, False])])

    def test_weights_serve_a_new_library_only_if_they_are_its_own(
        self, release, same, tmp_path, monkeypatch
    ):
        """Their layout belongs to the library that they came with, and a later one may differ."""
        stored = (release / "dense.weights").read_bytes()
        assert struct.unpack_from("<8sQQ", stored) == (b"TFUSEWT\0", 1, len(stored) - 64)

        model = tracefuse.load(release / "dense.pb")
        model.compile(tmp_path, "dense", shapes={"x": X.shape}, external_weights=True)
        library, context = ctypes.CDLL(str(tmp_path / "libdense.so")), ctypes.c_void_p()
        library.dense_error.restype = ctypes.c_char_p
        monkeypatch.chdir(release)  # It looks for its weights in the working folder.
        failed = library.dense_create(1, ctypes.byref(context))
        if stored != (tmp_path / "dense.weights").read_bytes():
            assert failed and re.search(b"another (library|format)", library.dense_error(None))
            return
        assert not failed, library.dense_error(None)
        y = np.empty_like(X)
        pointers = [ctypes.byref(ctypes.c_void_p(array.ctypes.data)) for array in (X, y)]
        assert library.dense_run(context, *pointers) == 0
        library.dense_destroy(context)
        same(y, X @ W)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(recorded() | shown(surface(pathlib.Path(scratch))))
