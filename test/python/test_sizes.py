"""One library for many sizes: variable dims, sizes that depend on data, and state in place."""

import json
import re
import subprocess

import numpy as np
import pytest
from library import Library

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import Type, _command, nn, raw

WEIGHTS = np.random.default_rng(0)
W = (WEIGHTS.standard_normal((16, 16)) / 4).astype(np.float32)
FILTER = (WEIGHTS.standard_normal((3, 3, 16, 16)) / 12).astype(np.float32)


def floats(random, *shape):
    return random.standard_normal(shape).astype(np.float32)


def traced(body, shapes):
    """Without the dims that have names."""
    types = {k: Type([None if isinstance(n, str) else n for n in s]) for k, s in shapes.items()}
    return tracefuse.function(body).trace(**types)


def compiled(folder, body, shapes, dims, **options):
    traced(body, shapes).compile(folder, "net", shapes=shapes, dims=dims, **options)
    return Library(folder, threads=2)


def command(folder, *arguments):
    done = subprocess.run(
        [_command.PROGRAM, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def kept(x, mask):
    return raw.GatherNd(params=x, indices=raw.Where(input=mask))


def length(x):
    return raw.Shape(input=x)[0]


# Each is a function of x[n, 16], and the same in NumPy.
def running_slopes(x):
    """Those of the sum of the exclusive running product along the first axis."""
    slopes = np.zeros_like(x)
    for i in range(len(x)):
        slopes[i] = np.cumprod(np.vstack([x[:i], x[:1] * 0 + 1, x[i + 1 :]]), 0)[i:-1].sum(0)
    return slopes


ROWS = {
    "mean": (lambda x: tnp.mean(x, axis=0), lambda x: x.mean(0)),
    "largest": (lambda x: tnp.max(-abs(x), axis=0), lambda x: (-abs(x)).max(0)),
    "product": (lambda x: tnp.tanh(x @ W), lambda x: np.tanh(x @ W)),
    "along the dim": (lambda x: x.T @ x, lambda x: x.T @ x),
    "attention": (lambda x: nn.softmax(x @ x.T) @ x, lambda x: softmax(x @ x.T) @ x),
    "last row": (lambda x: x[-1], lambda x: x[-1]),
    "reversed": (lambda x: x[::-1], lambda x: x[::-1]),
    "every third": (lambda x: x[1::3], lambda x: x[1::3]),
    "twice": (lambda x: raw.ConcatV2(values=[x, x[1:]], axis=0), lambda x: np.vstack([x, x[1:]])),
    "flat": (lambda x: raw.Reshape(tensor=x.T, shape=[-1]), lambda x: x.T.ravel()),
    "running sum": (lambda x: raw.Cumsum(x=x, axis=0), lambda x: x.cumsum(0)),
    "padded": (
        lambda x: raw.Pad(input=x, paddings=[[1, 2], [0, 0]]),
        lambda x: np.pad(x, [[1, 2], [0, 0]]),
    ),
    "positions": (
        lambda x: raw.Range(start=np.int32(0), limit=length(x), delta=np.int32(2)),
        lambda x: np.arange(0, len(x), 2, dtype=np.int32),
    ),
    "a running product's slopes": (
        tracefuse.grad(lambda x: raw.Cumprod(x=x / 4, axis=0, exclusive=True, reverse=True)),
        lambda x: running_slopes(x[::-1] / 4)[::-1] / 4,
    ),
    "a fraction of the dim": (
        lambda x: raw.Range(
            start=np.int32(0),
            limit=tnp.astype(tnp.astype(length(x), np.float32) * np.float32(0.7), np.int32),
            delta=np.int32(1),
        ),
        lambda x: np.arange(int(np.float32(len(x)) * np.float32(0.7)), dtype=np.int32),
    ),
    "mask": (lambda x: kept(x, x[:, 0] > 0), lambda x: x[x[:, 0] > 0]),
    "where": (lambda x: raw.Where(input=x > 1), lambda x: np.argwhere(x > 1)),
}


@pytest.mark.parametrize("name", ROWS)
def test_one_library_serves_every_length(name, tmp_path, random, same):
    ours, numpy = ROWS[name]
    shapes = {"x": ("n", 16)}
    with compiled(tmp_path, lambda x: {"y": ours(x)}, shapes, {"n": (1, 70)}) as library:
        # What a longer call leaves in the arena must not reach a later result.
        library({"x": np.full((70, 16), np.nan)})
        for n in (69, 1, 2, 7, 9, 10, 33, 70):
            x = floats(random, n, 16)
            same(library({"x": x})["y"], numpy(x))


def test_same_padding_follows_the_size_of_the_image(tmp_path, random, same):
    def network(x):
        x = nn.relu(raw.Conv2D(input=x, filter=FILTER, strides=[1, 2, 2, 1], padding="SAME"))
        x = raw.Conv2D(input=x, filter=FILTER, strides=[1, 1, 1, 1], padding="SAME")
        return {"y": raw.AvgPool(value=x, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="SAME")}

    shapes, dims = {"x": (1, "h", "w", 16)}, {"h": (1, 40), "w": (1, 40)}
    with compiled(tmp_path, network, shapes, dims) as library:
        for sides in [(40, 40), (1, 1), (7, 40), (33, 8), (9, 10)]:
            x = floats(random, 1, *sides, 16)
            same(library({"x": x}), tracefuse.function(network, device="reference")(x))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_window_ends_where_the_image_does(stride, tmp_path, random, same):
    def network(x):
        attrs = {"strides": [1, stride, stride, 1], "padding": "SAME"}
        return {"y": raw.DepthwiseConv2dNative(input=x, filter=FILTER[..., :1], **attrs)}

    shapes, dims = {"x": (2, "h", "w", 16)}, {"h": (1, 15), "w": (1, 40)}
    with compiled(tmp_path, network, shapes, dims) as library:
        library({"x": np.full((2, 15, 40, 16), np.nan)})
        for sides in [(14, 39), (1, 1), (7, 11), (15, 40), (9, 2)]:
            x = floats(random, 2, *sides, 16)
            same(library({"x": x}), tracefuse.function(network, device="reference")(x))


@pytest.mark.parametrize("size", [1, 9])
def test_a_size_out_of_range_fails_the_call_and_names_the_dim(size, tmp_path):
    with compiled(tmp_path, lambda x: -x, {"x": ("count",)}, {"count": (2, 8)}) as library:
        with pytest.raises(tracefuse.Error, match=f"count is {size}, but must be from 2 to 8"):
            library({"x": np.ones(size)})


def test_a_size_that_nothing_bounds_is_refused_until_the_user_bounds_it(tmp_path, same):
    def repeated(x):
        return {"y": raw.Fill(dims=tnp.astype(x, np.int32), value=np.float32(2))}

    model = traced(repeated, {"x": (1,)})
    with pytest.raises(tracefuse.Error, match="--dim") as refusal:
        model.compile(tmp_path, "net")
    node = re.search("--dim '(.*)=", str(refusal.value))[1]
    model.compile(tmp_path, "net", dims={node: (0, 5)})
    with Library(tmp_path) as library:
        same(library({"x": [3]})["y"], np.float32([2, 2, 2]))
        with pytest.raises(tracefuse.Error, match="is 6, but must be from 0 to 5"):
            library({"x": [6]})


def decoder(x, keys):
    keys = raw.ConcatV2(values=[keys, x @ W], axis=0)
    return {"y": nn.softmax(x @ keys.T) @ keys, "next_keys": keys}


DECODER = {"x": ("length", 16), "keys": ("past", 16)}


def test_a_cache_grows_in_the_context_until_it_is_full_or_reset(tmp_path, random, same):
    dims, state = {"length": (1, 8), "past": (0, 12)}, {"keys": "next_keys"}
    with compiled(tmp_path, decoder, DECODER, dims, state=state) as library:
        assert [port["name"] for port in library.manifest["outputs"]] == ["y"]
        for _ in range(2):
            keys = np.zeros((0, 16), np.float32)
            for count in (8, 1, 4, 2, 1):
                x = floats(random, count, 16)
                if len(keys) + count > 12:
                    with pytest.raises(tracefuse.Error, match="the state is full"):
                        library({"x": x})
                    continue
                keys = np.vstack([keys, x @ W])
                same(library({"x": x})["y"], softmax(x @ keys.T) @ keys)
            library.code.net_reset(library.context)


def test_a_failed_call_leaves_a_table_that_is_updated_in_place(tmp_path, same):
    table = tracefuse.Variable(np.zeros((4096, 16), np.float32))

    @tracefuse.function
    def write(i, j):
        table.assign(table.get().at[i].add(np.float32(1)))
        return {"y": raw.GatherV2(params=table.get(), indices=j, axis=0)}

    write.trace(Type((), np.int32), Type((), np.int32)).compile(tmp_path, "net")
    assert (tmp_path / "libnet.a").stat().st_size < table.get().size, "its zeros are not stored"
    with Library(tmp_path) as library:
        library({"i": 5, "j": 5})
        with pytest.raises(tracefuse.Error):
            library({"i": 5, "j": 4096})
        same(library({"i": 5, "j": 5})["y"], np.full(16, 2, np.float32))


def test_top_k_takes_any_batch(tmp_path):
    traced(lambda x: raw.TopKV2(input=x, k=3)[0], {"x": (None, 16)}).compile(tmp_path, "net")
    assert json.loads((tmp_path / "net.json").read_text())["dynamic_batch"]


def test_a_loaded_model_takes_any_length(tmp_path, random, same):
    ours, numpy = ROWS["attention"]
    traced(lambda x: {"y": ours(x)}, {"x": (None, 16)}).save(tmp_path / "net.pb")
    model = tracefuse.load(tmp_path / "net.pb")
    for n in range(1, 201):
        x = floats(random, n, 16)
        same(model(x=x)["y"], numpy(x))


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_the_command_line_runs_code_for_a_range(device, tmp_path, random, same):
    traced(decoder, DECODER).save(tmp_path / "net.pb")
    x, keys = floats(random, 3, 16), floats(random, 5, 16)
    np.savez(tmp_path / "in.npz", x=x, keys=keys)
    flags = "net.pb --shape x=n,16 --shape keys=past,16 --dim n=1..8 --dim past=0..20".split()
    assert "n+past" in command(tmp_path, "inspect", *flags)
    flags += ["--inputs", "in.npz", "--device", device]
    command(tmp_path, "run", *flags, "--output", "y", "--save", "out.npz")
    keys = np.vstack([keys, x @ W])
    same(np.load(tmp_path / "out.npz")["y"], softmax(x @ keys.T) @ keys)
    assert json.loads(command(tmp_path, "bench", *flags, "--runs", "1", "--json"))["kernels"] > 0


def test_the_self_test_and_the_class_take_sizes(tmp_path):
    traced(lambda x: {"y": kept(x, x > 0)}, {"x": (None,)}).save(tmp_path / "net.pb")
    command(
        tmp_path, *"compile net.pb --name net -o . --self-test --shape x=n --dim n=0..9".split()
    )
    (tmp_path / "main.cc").write_text(
        """#include "net.h"
        int main() {
          net_model model;
          for (int i = 0; i < NET_DIM_N_MAX; ++i) model.input_x()[i] = i - 1;
          return !(model.run(4) && model.shape_of_output_y()[0] == 2 && model.output_y()[1] == 2);
        }"""
    )
    for build in ("gcc net_self_test.c", "g++ main.cc"):
        script = f"{build} -Wall -Wextra -Werror libnet.a -lm -pthread && ./a.out"
        subprocess.run(script, shell=True, cwd=tmp_path, check=True)
