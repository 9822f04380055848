"""Libraries for each platform, under its emulator, against the evaluator."""

import json
import pathlib
import re

import numpy as np
import pytest
import toolchains

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import Type, _command, nn, raw

ROOT = pathlib.Path(__file__).parents[2]
BUILD = pathlib.Path(_command.PROGRAM).resolve().parents[1]
NO_SYSTEM = [target for target in toolchains.TOOLCHAINS if "-none-" in target]
# Debian has musl for Arm only as a package of another architecture.
TARGETS = [target for target in toolchains.TOOLCHAINS if target != "aarch64-linux-musl"]


def weights(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) / 6).astype(np.float32)


def varied(image, reals, counts):
    """Has each kind of kernel, and what a processor or a C library may lack."""
    same = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    x = nn.relu(raw.Conv2D(image, weights(3, 3, 3, 35), **same))
    x = raw.DepthwiseConv2dNative(x, weights(3, 3, 35, 1), **same)
    x = raw.MaxPool(raw.Conv2D(x, weights(3, 3, 35, 33), **same), ksize=[1, 2, 2, 1], **same)
    scores = nn.softmax(tnp.mean(raw.Erf(x), axis=(1, 2)) @ weights(33, 21))
    return {
        "best": raw.TopKV2(scores, 5)[0],
        "waves": tnp.sin(reals * 1e9) + tnp.abs(reals) ** reals + tnp.arctan2(reals, 0.3),
        "whole": tnp.floor(reals.astype(np.float32) * 9) + (counts % 1000).astype(np.float32),
        "quotients": counts // (reals * 1e4).astype(np.int64),
        "halves": reals.astype(np.float16) * 3,
        "positive": raw.Where(reals > 0),
    }


VARIED_TYPES = [(1, 18, 21, 3), Type((None,), np.float64), Type((None,), np.int64)]
VARIED_FLAGS = "--shape reals=n --shape counts=n --dim n=1..40"


def arguments(length):
    reals = np.linspace(-2.01, 3.03, length)
    return {"image": weights(1, 18, 21, 3), "reals": reals, "counts": np.int64(reals * 1e17)}


@pytest.mark.parametrize("target", TARGETS)
def test_results_are_the_evaluators(target, compile_model, tmp_path, request):
    if "windows" in target:
        request.getfixturevalue("wine")
    compile_model(varied, VARIED_TYPES, f"{VARIED_FLAGS} --target {target}")
    toolchain = toolchains.TOOLCHAINS[target]
    calls = [arguments(37), arguments(2)]
    expected = [tracefuse.function(varied, device="reference")(**call) for call in calls]
    for shared in (False,) if target in NO_SYSTEM else (False, True):
        for got, want in zip(toolchains.call(tmp_path, calls, toolchain, shared), expected):
            for name, value in want.items():
                if value.dtype.kind == "i":
                    np.testing.assert_array_equal(got[name], value, name, strict=True)
                else:
                    tolerance = 1e-12 if value.dtype == np.float64 else 1e-4
                    np.testing.assert_allclose(got[name], value, tolerance, err_msg=name)
    if target in NO_SYSTEM:
        assert toolchains.imports(tmp_path) <= {"memcpy", "memset"}

    # No file tells where it or tracefuse was built.
    for path in tmp_path.glob("*model*"):
        for folder in (tmp_path, ROOT, BUILD):
            assert f"{folder}/".encode() not in path.read_bytes(), path.name


def mlp(x):
    return {"y": nn.softmax(nn.relu(x @ weights(16, 64)) @ weights(64, 4))}


def test_a_dll_exports_its_api_and_needs_only_windows(compile_model, shell):
    compile_model(mlp, [(1, 16)], "--target x86_64-windows-msvc --name net")
    tables = shell("llvm-readobj-22 --coff-imports --coff-exports net.dll")
    api = "arena_bytes create create_with destroy error pool run".split()
    assert {*re.findall(r"Name: (\S+)", tables)} - {"ntdll.dll"} == {
        "kernel32.dll",
        "msvcrt.dll",
        *(f"net_{name}" for name in api),
    }


def test_firmware_links_with_no_c_library(compile_model, shell, tmp_path):
    compile_model(
        lambda x: {"y": tnp.sum(x @ np.ones((16, 64), np.float32))},
        [(1, 16)],
        "--target armv7-none-eabihf",
    )
    compiler, emulator = toolchains.ARMV7
    source = pathlib.Path(__file__).with_name("firmware.c")
    shell(f"{compiler} -ffreestanding -nostdlib -static -I. '{source}' libmodel.a -o firmware")
    shell(f"{emulator} ./firmware")


def test_without_a_system_the_caller_gives_the_seed(compile_model, shell, tmp_path):
    def noisy(x):
        return {"y": x + raw.RandomUniform(shape=[1], dtype=np.float32)}

    compile_model(noisy, [()], "--target x86_64-none-elf")
    (tmp_path / "main.c").write_text(r"""#include <stdio.h>
        #include <stdlib.h>
        #include "model.h"
        int main(int argc, char** argv) {
          static char arena[MODEL_ARENA_BYTES];
          model_options own = {.arena = arena, .arena_bytes = sizeof arena, .seed = atoi(argv[1])};
          model_context* context;
          float x = 0, y;
          if (model_create_with(&own, &context) != 0) return puts(model_error(NULL)) < 0;
          model_run(context, (const void*[]){&x}, (void*[]){&y});
          printf("%.9f\n", y);
        }""")
    shell("gcc main.c libmodel.a")
    none, first, again, other = (shell(f"./a.out {seed}") for seed in (0, 1, 1, 2))
    assert "no seed" in none
    assert 0 < float(first) == float(again) != float(other)


def test_a_model_that_prints_is_refused_without_a_system(compile_model):
    def loud(x):
        tracefuse.debug.print("{}", x)
        return x + 1

    with pytest.raises(toolchains.Failure, match="prints, but x86_64-none-elf has no"):
        compile_model(loud, [()], "--target x86_64-none-elf")


def test_the_default_library_is_small_and_runs_on_an_old_cpu(compile_model, shell, tmp_path):
    compile_model(mlp, [(1, 16)], "--self-test")
    levels = json.loads((tmp_path / "model.json").read_text())["cpu"]
    assert levels == ["x86-64-v4", "x86-64-v3", "x86-64-v2"]
    shell("gcc -O2 -s model_self_test.c libmodel.a -lm -pthread")
    assert (tmp_path / "a.out").stat().st_size < 80_000
    assert shell("qemu-x86_64 -cpu Nehalem ./a.out").startswith("passed")


def test_levels_share_their_weights(compile_model, tmp_path):
    def network(x):
        x = raw.Conv2D(x, weights(3, 3, 64, 96), strides=[1, 1, 1, 1], padding="SAME")
        return tnp.reshape(x @ weights(96, 200), (-1, 4000)) @ weights(4000, 10)

    sizes = []
    for flags in ("", "--cpu avx512"):
        compile_model(network, [(1, 20, 20, 64)], f"--external-weights {flags}")
        sizes.append((tmp_path / "model.weights").stat().st_size)
    assert sizes[0] < 1.01 * sizes[1]


@pytest.mark.parametrize(
    ("system", "compiler", "target"),
    [
        ("Windows", toolchains.MINGW, "x86_64-windows-gnu"),
        ("Linux", toolchains.ARMV7[0], "armv7-linux-gnueabihf"),
        ("Linux", "musl-gcc", "x86_64-linux-musl"),
    ],
)
def test_add_model_follows_the_toolchain_file(system, compiler, target, shell, tmp_path):
    examples = ROOT / "docs/examples"
    (tmp_path / "toolchain.cmake").write_text(
        f"set(CMAKE_SYSTEM_NAME {system})\nset(CMAKE_C_COMPILER {compiler})\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.25)
        project(app C)
        find_package(tracefuse REQUIRED)
        tracefuse_add_model(halve MODEL "{examples}/halve.pbtxt")
        add_executable(app "{examples}/built_model.c")
        target_link_libraries(app halve)""")
    shell(f"cmake --install '{BUILD}' --component main --prefix prefix")
    shell(
        "cmake -GNinja -B app --toolchain $PWD/toolchain.cmake -DCMAKE_PREFIX_PATH=$PWD/prefix "
        "-DCMAKE_DISABLE_FIND_PACKAGE_absl=ON && ninja -C app"
    )
    assert json.loads((tmp_path / "app/halve.tracefuse/halve.json").read_text())["target"] == target
