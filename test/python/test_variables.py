"""Variables in files, and between threads."""

import concurrent.futures
import pathlib

import numpy as np
import pytest

import tracefuse
from tracefuse import Variable, restore_variables, save_variables, tree_map


def test_a_dict_is_restored_by_its_keys(tmp_path):
    values = {"a/b": 1, "a": {"b": 2, "c": [3, 4]}, 7: 5}
    save_variables(tree_map(Variable, values), tmp_path / "v.npz")
    assert np.load(tmp_path / "v.npz").files == ["a%2Fb", "a/b", "a/c/0", "a/c/1", "7"]
    for tree in ({7: 0, "a": {"c": [0, 0], "b": 0}, "a/b": 0}, {7: 0}):
        variables = tree_map(Variable, tree)
        restore_variables(variables, tmp_path / "v.npz")
        assert tree_map(int, variables) == {key: values[key] for key in tree}


def test_a_key_that_the_file_lacks_changes_nothing(tmp_path):
    save_variables({"scale": Variable(1), "offset": Variable(2)}, tmp_path / "v.npz")
    variables = {"scale": Variable(0), "offsets": Variable(0)}
    with pytest.raises(tracefuse.Error, match="no variable 'offsets'; did you mean 'offset'"):
        restore_variables(variables, tmp_path / "v.npz")
    assert variables["scale"] == 0


def test_a_file_without_keys_fills_a_dict_in_order(tmp_path):
    save_variables([Variable(1), [Variable(2)]], tmp_path / "v.npz")
    variables = {"z": Variable(0), "a": Variable(0)}
    restore_variables(variables, tmp_path / "v.npz")
    assert tree_map(int, variables) == {"z": 1, "a": 2}

    stored = pathlib.Path(__file__).parents[1] / "release/0.1/variables.npz"
    weights, calls = Variable(np.zeros((3, 3), "f4"), name="weights"), Variable(0, name="calls")
    variables = {"w": weights, "n": calls, "flags": Variable([False, True])}
    restore_variables(variables, stored)
    assert (weights[0, 1], calls, variables["flags"].tolist()) == (-1, 7, [True, False])


def test_threads_lose_no_update():
    total = Variable(np.zeros(1000, np.int32))
    compiled = tracefuse.function(lambda: total.assign_add(1))
    updates = [
        compiled,
        compiled,
        lambda: total.assign_add(1),
        lambda: total.assign_sub(-1),
        lambda: total.__iadd__(np.int32(1)),
    ]
    with concurrent.futures.ThreadPoolExecutor(len(updates)) as pool:
        list(pool.map(lambda update: [update() for _ in range(300)], updates))
    assert total.min() == total.max() == 1500


def test_a_variable_can_update_itself():
    x = Variable([1, 2])
    x += x
    assert x.tolist() == [2, 4]


def test_a_failed_update_changes_nothing():
    x = Variable([1, 2])
    with pytest.raises(tracefuse.Error, match="division by zero"):
        x //= 0
    x += 1
    assert x.tolist() == [2, 3]
