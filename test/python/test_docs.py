"""The manual: its examples run, and its links lead somewhere.

A page's blocks run in order, in one folder. Python and shell blocks are executed. Another block
that begins with a file's name in a comment is written to that file, for a later block to build. Any
other must be an excerpt of such a file, or of a program in docs/examples.
"""

import os
import pathlib
import re
import shutil
import subprocess

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import Type, _command, nn, raw

ROOT = pathlib.Path(__file__).parents[2]
BUILD = pathlib.Path(_command.PROGRAM).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# The blocks that do not run here, by a pattern that they hold.
NOT_RUN = {
    r"tools/(build|demo|test|install_packages)\b": "It installs packages, or builds the project",
    r"tools/portable/": "It builds the project again, against an older glibc",
    r"--preset asan": "It builds the project again, with sanitizers",
    r"FetchContent_Declare": "It builds the project again, as tools/check/packages does",
    r"import keras": "It needs TensorFlow. The fixture writes a model with the same names",
    r"hf download": "It downloads a model. docs/examples runs its program on a stand-in",
    r"tools/bench/": "It is a benchmark",
    r"tracefuse run .*--device cuda\s|tools/gpu_check": "It needs a GPU",
    r"ops\.Define\(": "It shows a part of the op library, which test/graph checks",
    r"CancelNegations": "It shows a pass that a contributor might add to the project",
    r"tools/check/record_op_results": "It needs TensorFlow, and rewrites files of the project",
}


def blocks(page):
    """Pairs of a language and a text. Diagrams have no language."""
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    return [
        (language, text)
        for language, text in found
        if language and not any(re.search(pattern, text) for pattern in NOT_RUN)
    ]


def file_name(text):
    found = re.match(r"(?://|#) (\w+\.\w+)\n", text)
    return found and found[1]


def is_excerpt(text, program):
    """Whether its lines stand there in the same order. Indentation and comments do not count."""

    def lines(code):
        return filter(None, (line.split("//")[0].strip() for line in code.splitlines()))

    remaining = lines(program)
    return all(line in remaining for line in lines(text))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the examples expect to find."""
    folder = tmp_path_factory.mktemp("files")
    shutil.copy(ROOT / "docs/digits.pbtxt", folder)
    np.save(folder / "image.npy", np.full((1, 12, 12, 1), 0.5, np.float32))
    shutil.copy(BUILD / "test/examples/libexample_plugin.so", folder / "libmy_ops.so")
    (folder / "build").mkdir()
    (folder / "build/bin").symlink_to(BUILD / "bin")

    weights, features = np.full((16, 4), 0.1, np.float32), np.ones((1, 16), np.float32)
    np.save(folder / "features.npy", features)
    np.savez(folder / "in.npz", features=features)

    def traced(body, *shapes):
        return tracefuse.function(body).trace(*map(Type, shapes))

    def cell(x, h, c):
        return {"logits": x + h, "next_h": tnp.tanh(c + x), "next_c": c + h}

    def embedded(ids):
        return tnp.take(np.eye(128, 16, dtype=np.float32), ids, axis=0)

    def encoder(ids):
        x = embedded(ids)
        return {"states": nn.softmax(x @ x.mT) @ x}

    def decoder(ids, keys):
        x = embedded(ids)
        keys = raw.ConcatV2(values=[keys, x], axis=1)
        return {"logits": (nn.softmax(x @ keys.mT) @ keys)[:, -1], "next_keys": keys}

    ids = Type((1, None), np.int32)
    tracefuse.function(encoder).trace(ids).save(folder / "encoder.pb")
    tracefuse.function(decoder).trace(ids, Type((1, None, 16))).save(folder / "decoder.pb")
    classifier = traced(lambda features: {"output_0": features @ weights}, (None, 16))
    classifier.save(folder / "model.pb")
    classifier.save_model(folder / "classifier")
    classifier.save_model(folder / "saved_model")
    traced(cell, (4,), (4,), (4,)).save(folder / "cell.pb")
    traced(lambda Mfcc: {"labels_softmax": Mfcc @ weights}, (1, 16)).save(folder / "keywords.pb")
    return folder


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(page, files, prefix, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, symlinks=True, dirs_exist_ok=True)
    if page.name == "extending.md":  # Its model has the plugin's op.
        shutil.copy(ROOT / "docs/examples/plugin.pbtxt", tmp_path / "model.pb")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(prefix))
    monkeypatch.setenv("CMAKE_GENERATOR", "Ninja")
    programs = [
        path.read_text() for path in (ROOT / "docs/examples").glob("*.*") if path.suffix != ".jax"
    ]
    programs += [text for each in PAGES for _, text in blocks(each) if file_name(text)]

    names, unbuilt = {}, None
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "sh":
            # `set -e` passes over a failure on the left of `&&`.
            script = text.replace(" && ", "\n")
            subprocess.run(["bash", "-eo", "pipefail", "-c", script], check=True, timeout=300)
            unbuilt = None
        elif name := file_name(text):
            (unbuilt := tmp_path / name).write_text(text)
        else:
            assert any(is_excerpt(text, each) for each in programs), f"nothing compiles:\n{text}"
    assert not unbuilt, f"no command follows {unbuilt.name}"


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    text = re.sub(r"`[^`]*`", "code", prose(page))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []
