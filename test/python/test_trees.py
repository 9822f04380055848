"""Containers of arrays, through every transformation."""

import collections
import dataclasses

import numpy as np
import pytest

import tracefuse
from tracefuse import function, grad, tree, tree_util, vmap


@dataclasses.dataclass(frozen=True)
class Layer:
    w: np.ndarray
    b: float
    power: int = dataclasses.field(default=1, metadata={"static": True})

    def __post_init__(self):
        assert isinstance(self.w, np.ndarray | tracefuse.Array)


@tree_util.register_pytree_node_class
class Scaled:
    def __init__(self, x, name):
        self.x, self.name = x, name

    def tree_flatten(self):
        return [self.x], self.name

    @classmethod
    def tree_unflatten(cls, name, children):
        return cls(*children, name)


W = np.array([1.0, 2.0])


def test_leaves_come_in_the_order_of_sorted_keys_and_go_back():
    ordered = collections.OrderedDict(z=4, y=5)
    value = {"b": [1, None, (2,)], "a": Scaled(3, "s"), "c": ordered}
    leaves, structure = tracefuse.tree_flatten(value)
    assert leaves == tracefuse.tree_leaves(value) == [3, 1, 2, 4, 5]
    assert structure == tree.structure(dict(reversed(value.items()))) != tree.structure(ordered)
    back = tracefuse.tree_unflatten(structure, "vwxyz")
    assert (back["a"].x, back["a"].name, back["b"]) == ("v", "s", ["w", None, ("x",)])
    assert back["c"] == collections.OrderedDict(z="y", y="z")
    with pytest.raises(ValueError, match="5 leaves, but gets 1"):
        structure.unflatten([0])


def test_is_leaf_stops_the_descent():
    value = {"a": (1, 2), "b": None}
    assert tree.map(repr, value, is_leaf=lambda x: not isinstance(x, dict)) == {
        "a": "(1, 2)",
        "b": "None",
    }
    assert tree.reduce(max, value) == 2


def test_a_dataclass_is_traced_anew_only_for_its_static_fields(same):
    traces = []

    @function
    def step(layer, extra):
        traces.append(layer.power)
        slopes = grad(lambda p: (p.w**p.power * p.b).sum())(layer)
        return slopes, Scaled(extra["x"].x * 2, extra["x"].name)

    for w, power, name in [(W, 2, "a"), (3 * W, 2, "a"), (W, 3, "a"), (W, 3, "b")]:
        slopes, scaled = step(Layer(w, 2.0, power), collections.OrderedDict(x=Scaled(w, name)))
        same(slopes, Layer(2 * power * w ** (power - 1), (w**power).sum(), power))
        same(scaled, Scaled(2 * w, name))
    assert traces == [2, 3, 3]


def test_a_dataclass_is_mapped_and_carried(same):
    def run(layer):
        return tracefuse.fori_loop(0, 2, lambda _, p: Layer(p.w * p.b, p.b), layer).w

    same(function(vmap(run))(Layer(W, W)), W**3)


def test_a_static_dataclass_and_self_stay_whole(same):
    @dataclasses.dataclass(frozen=True)
    class Settings:
        size: int

    @dataclasses.dataclass
    class Network:
        w: np.ndarray
        depth: int

        @function(static_argnums=1)
        def run(self, settings, x):
            return x[: settings.size] * self.w[0] * len(range(self.depth))

    network = Network(W, 3)
    for size in (1, 1, 2):
        same(network.run(Settings(size), W), 3 * W[:size])


def test_errors_name_the_field_and_the_way_out():
    with pytest.raises(TypeError, match=r"argument 0\.b is of int64"):
        grad(lambda layer: layer.w)(Layer(W, 1))
    with pytest.raises(TypeError, match="tree_util.register_pytree_node"):
        function(lambda x: x)(object())
    with pytest.raises(
        TypeError, match=r"must be a Layer of 2 with \(1,\), but is a Layer of 2 with \(2,\)"
    ):
        tree.map(max, Layer(W, 1), Layer(W, 1, 2))


def test_paths_lead_to_the_leaves():
    pair = collections.namedtuple("Pair", "x y")
    box = dataclasses.make_dataclass("Box", ["inside"])
    nested = {"b": [None, pair(1, box(2))], "a": 3}
    names = [tree_util.keystr(path) for path, _ in tree.leaves_with_path(nested)]
    assert names == ["['a']", "['b'][1].x", "['b'][1].y.inside"]
    mapped = tree.map_with_path(lambda path, x, y: path[0].key * (x + y), nested, nested)
    assert mapped == {"b": [None, pair("bb", box("bbbb"))], "a": "aaaaaa"}


def test_the_arguments_of_a_partial_are_traced(same):
    traces = []

    def scaled(w, x, shift):
        traces.append(x)
        return w * x + shift

    apply = function(lambda f, x: f(x))
    assert [apply(tree_util.Partial(scaled, w, shift=1.0), 2.0) for w in (3.0, 4.0)] == [7, 9]
    assert len(traces) == 1
    slopes = grad(lambda f: f(2.0))(tree_util.Partial(scaled, 3.0, shift=1.0))
    same((slopes.args, slopes.keywords), ((2.0,), {"shift": 1.0}))


@pytest.mark.parametrize("holder", [list, tuple, iter])
def test_a_class_gives_its_children_as_any_iterable(holder):
    class Pair:
        def __init__(self, *parts):
            self.parts = parts

    tree_util.register_pytree_node(Pair, lambda x: (holder(x.parts), None), lambda _, xs: Pair(*xs))
    swapped = function(lambda pair: Pair(*pair.parts[::-1]))
    assert [swapped(Pair(x, 0.0)).parts for x in (1.0, 2.0)] == [(0, 1), (0, 2)]
