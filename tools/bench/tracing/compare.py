#!/usr/bin/env python3
"""Time the C++ front end beside TensorFlow's Python one, in microseconds. It needs TensorFlow.

compare.py [build/bin/tracefuse_bench_tracing]
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf


def microseconds(calls: int, work: Callable[[], Any]) -> float:
    """The median time of a call, after one to warm up."""
    times = []
    for _ in range(calls + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e6


def sums(count: int, y: Any) -> Any:
    for _ in range(count):
        y = y + y
    return y


def trace_sums(count: int, x: Any) -> None:
    tf.function(lambda y: sums(count, y), autograph=False).get_concrete_function(x)


def block(x: Any, weights: Any) -> Any:
    return tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, weights, 1, "SAME")), 2, 2, "VALID")


def example(x: Any, w: list[Any]) -> Any:
    return tf.reduce_mean(block(x, w[0]), (1, 2)) @ w[1]


def larger(x: Any, w: list[Any]) -> Any:
    return tf.reshape(block(block(x, w[0]), w[1]), (64, -1)) @ w[2]


def time_step(network: Any, shapes: list[Any], batch: Any, calls: int, xla: bool) -> float:
    weights = [tf.Variable(tf.random.normal(shape) * 0.05) for shape in shapes]

    def step(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, network(x, weights))
            loss = tf.reduce_mean(losses)
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(gradient * 0.01)
        return loss

    compiled = tf.function(step, jit_compile=xla)
    images, labels = tf.random.normal(batch), tf.range(batch[0]) % 2
    return microseconds(calls, lambda: compiled(images, labels).numpy())


def time_tensorflow(xla: bool) -> dict[str, float]:
    x = tf.zeros(16)
    one_sum = tf.function(lambda y: y + y, jit_compile=xla)
    times = {
        "cached Jit call": microseconds(2000, lambda: one_sum(x)),
        "step of the example's CNN": time_step(
            example, [(3, 3, 1, 8), (8, 2)], (32, 12, 12, 1), 500, xla
        ),
        "step of a CNN for 28x28": time_step(
            larger, [(3, 3, 1, 16), (3, 3, 16, 32), (7 * 7 * 32, 10)], (64, 28, 28, 1), 50, xla
        ),
    }
    if not xla:
        times["eager op on 16 floats"] = microseconds(9, partial(sums, 1000, x)) / 1000
        for count in (1000, 10000):
            times[f"traced op, of {count}"] = microseconds(1, partial(trace_sums, count, x)) / count
    return times


def main(program: str) -> None:
    ours = subprocess.run([program, "ops", "cnn"], check=True, capture_output=True, text=True)
    peers = [time_tensorflow(xla) for xla in (False, True)]
    print(f"{'':28}{'tracefuse':>12}{'TensorFlow':>12}{'with XLA':>12}")
    for line in ours.stdout.splitlines():
        name, figure = line.split("\t")
        others = "".join(f"{peer[name]:12.1f}" if name in peer else " " * 12 for peer in peers)
        print(f"{name:28}{figure:>12}{others}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "build/bin/tracefuse_bench_tracing")
