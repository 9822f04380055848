"""Tracing, caching, variables, errors, and the exchange of arrays."""

import collections
import pickle
import re
import warnings

import ml_dtypes
import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp

Pair = collections.namedtuple("Pair", "first second")


def test_it_traces_once_for_each_kind_of_arguments():
    traced = []

    @tracefuse.function(static_argnames="power")
    def f(x, scale=1.0, power=1):
        traced.append(power)
        return scale * x**power

    x = np.float32([1, 2])
    assert [f(x, 2.0, 2).tolist(), f(x + 1, 3.0, 2).tolist()] == [[2, 8], [12, 27]]
    assert [f(x, power=3).tolist(), f(x[:1], power=3).tolist()] == [[1, 8], [1]]
    assert f(x, 1.0, 2).dtype == np.float32
    assert traced == [2, 3, 3]


def test_nested_arguments_and_results_keep_their_structure(same):
    swap = tracefuse.function(lambda p, *, k: Pair([p.second["b"], None], {"z": p.first, "a": k}))
    for n in (1.0, 2.0):
        found = swap(Pair(n, {"b": (np.ones(2) * n,)}), k=np.int8(3))
        same(found, Pair([(np.ones(2) * n,), None], {"z": n, "a": np.int8(3)}))


def test_a_method_is_traced_for_each_object():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @tracefuse.function
        def scale(self, x):
            return x * self.factor

    assert [int(Scaler(k).scale(5)) for k in (2, 3)] == [10, 15]
    assert list(Scaler(2).scale.trace(5).inputs) == ["x"]


def test_repeated_tracing_warns_once_with_the_cause():
    f = tracefuse.function(lambda batch: batch["x"].sum(), device="reference")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in range(1, 12):
            f({"x": np.ones(size)})
    (warning,) = caught
    assert "batch['x'] changed from float64[4] to float64[5]" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize(
    ("f", "advice"),
    [
        (lambda x: x if x > 0 else -x, "tracefuse.cond"),
        (lambda x: range(x), "static_argnames"),
        (lambda x: np.sin(x), "tracefuse.numpy"),
        (lambda x: tnp.ones(3)[tnp.arange(3) < x].size, "tracefuse.numpy.where"),
    ],
)
def test_using_a_traced_value_in_python_says_what_to_write(f, advice):
    with pytest.raises(tracefuse.TracedValueError, match=advice):
        tracefuse.function(f)(1)


def test_errors_name_the_users_line_and_leave_the_library_sound():
    def f(x):
        return x @ x

    for g in (f, tracefuse.function(f), tracefuse.grad(f)):
        with pytest.raises(
            tracefuse.Error, match=f"test_function.py:{f.__code__.co_firstlineno + 1}"
        ):
            g(tnp.ones((2, 3)))
    with pytest.raises(TypeError, match=r"argument x\[0\].*static_argnames"):
        tracefuse.function(f)([object()])
    with pytest.raises(ZeroDivisionError):
        tracefuse.function(lambda x: tracefuse.cond(x, lambda: 1 // 0, lambda: 0))(True)
    assert f(tnp.ones(2)) == 2


def test_a_value_that_outlives_its_trace_is_refused():
    kept = []
    tracefuse.function(kept.append)(1.0)
    with pytest.raises(tracefuse.Error, match="trace"):
        kept[0] + 1


def test_variables_change_only_if_the_call_succeeds(tmp_path):
    total = tracefuse.Variable(np.float32([0, 0]), name="total")

    @tracefuse.function
    def add(table, row):
        total.assign_add(1)
        total.assign(total + table[row])
        return total

    table = np.float32([[1, 2]])
    assert [add(table, 0).tolist() for _ in range(2)] == [[2, 3], [4, 6]]
    tracefuse.save_variables({"t": total}, tmp_path / "saved.npz")
    with pytest.raises(tracefuse.Error):
        add(table, 5)
    assert total.tolist() == [4, 6]
    total -= 4
    tracefuse.restore_variables([total], tmp_path / "saved.npz")
    assert total.tolist() == [4, 6]


def test_equal_variables_are_still_two_arguments():
    a, b = tracefuse.Variable(0), tracefuse.Variable(0)
    read, bump = tracefuse.function(lambda v: v + 0), tracefuse.function(lambda v: v.assign_add(1))
    assert read(a) == read(b) and a == b
    bump(a), bump(b), bump(b)
    assert (int(read(a)), int(read(b))) == (1, 2)


def test_variables_and_traces_keep_no_memory_of_the_callers():
    x = np.ones(3)
    first, second = tracefuse.Variable(x), tracefuse.Variable(x * 0)
    tracefuse.function(second.assign)(x)
    captured = tracefuse.function(lambda: x)
    captured()
    x[:] = 5
    assert first.tolist() == second.tolist() == captured().tolist() == [1, 1, 1]


def test_dense_arrays_pass_without_a_copy():
    class OnlyDlpack:
        __dlpack__ = (x := np.arange(6.0)).__dlpack__
        __dlpack_device__ = x.__dlpack_device__

    x = OnlyDlpack.x
    for given in (x, memoryview(x), OnlyDlpack()):
        ours = tnp.asarray(given)
        assert np.shares_memory(np.asarray(ours), x)
        assert np.shares_memory(np.from_dlpack(ours), x)
    assert not np.asarray(ours).flags.writeable


def test_any_layout_gives_the_same_result(same):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    unaligned = np.frombuffer(b"?" + x.tobytes(), np.float32, offset=1).reshape(3, 4)
    double = tracefuse.function(lambda x: x * 2)
    for given in (x.T, x[::-1, ::2], np.broadcast_to(x[0], (3, 4)), x.astype(">f4"), unaligned):
        for _ in range(2):
            same(double(given), given * 2)


def test_bfloat16_passes_both_ways():
    x = np.array([[1.5, -2]], ml_dtypes.bfloat16)
    y = np.asarray(tracefuse.function(lambda x: x * 2)(x.T))
    assert (y.dtype, y.tolist()) == (x.dtype, [[3], [-4]])


def test_results_behave_like_numpys():
    x = tnp.asarray([1.0, 2.5])
    assert (repr(x), f"{x[1]:.2f}", np.mean(x)) == (
        "Array([1. , 2.5], dtype=float64)",
        "2.50",
        1.75,
    )
    assert isinstance(np.ones(2) @ x, tracefuse.Array)
    assert pickle.loads(pickle.dumps(x)).tolist() == [1, 2.5]


def test_a_pickle_names_no_internal_module():
    stored = pickle.dumps([tnp.ones(2), tracefuse.Type((None, 2))], protocol=0)
    assert re.findall(rb"c(tracefuse.*)\n", stored) == [b"tracefuse.numpy", b"tracefuse"]


def test_a_transformed_method_is_compiled():
    traced = []

    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @tracefuse.function
        def loss(self, w, x):
            traced.append(self.factor)
            return self.factor * w * x

    two, three = Scaler(2), Scaler(3)
    gradients = [tracefuse.grad(each.loss)(1.0, 5.0) for each in (two, three, two, three)]
    assert (gradients, traced) == ([10, 15, 10, 15], [2, 3])
    rows = tracefuse.vmap(tracefuse.grad(two.loss, 1), in_axes=(0, None))(np.arange(2.0), 5.0)
    assert rows.tolist() == [0, 2]


def test_every_augmented_assignment_changes_the_variable():
    kept = count = tracefuse.Variable([3, 5])
    count *= 4
    count //= 3
    count |= 1
    assert count is kept
    assert (kept.tolist(), kept.size) == ([5, 7], 2)
    with pytest.raises(tracefuse.Error, match="float64"):
        count /= 2
    assert f"{tracefuse.Variable(0.25):.1f}" == "0.2"


def test_keys_that_are_spelt_alike_get_distinct_names():
    batch = dict.fromkeys(["a.b", "a/b", "a_b_2", "a b"], 1.0)
    inputs = tracefuse.function(lambda x: x["a b"]).trace(batch).inputs
    assert list(inputs) == ["x_a_b", "x_a_b_2", "x_a_b_2_2", "x_a_b_3"]


def test_a_wrong_option_is_named():
    with pytest.raises(TypeError, match="no option 'thread'; there are .*threads"):
        tracefuse.function(abs, thread=1)
    with pytest.raises(TypeError, match="'disabled_passes' must be a list, not 'simplify'"):
        tracefuse.function(abs, disabled_passes="simplify")


def test_raw_has_the_op_that_shares_a_name_with_a_python_type():
    assert tracefuse.raw.Any([[False, True], [False, False]], 1).tolist() == [True, False]


def test_a_result_cannot_hide_a_traced_array():
    class Layer:
        def __init__(self, w):
            self.weights = [w]

        def __call__(self, x):
            return self.weights[0] * x

    for hide in (Layer, lambda w: lambda x: w * x):
        with pytest.raises(TypeError, match=r"result\[0\] is a \w+ that holds a traced array"):
            tracefuse.function(lambda w, hide=hide: [hide(2 * w)])(1.0)
    plain = Layer(tnp.ones(1))
    assert tracefuse.function(lambda w: (plain, tnp.sin, np.float32))(1.0)[0] is plain


def test_a_static_zero_keeps_its_sign():
    f = tracefuse.function(lambda k: tnp.divide(1, k), static_argnames="k")
    assert [f(0.0), f(-0.0)] == [np.inf, -np.inf]
