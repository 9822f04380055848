"""Graphs that write and read variables, in an order that only control edges give.

No trace makes such graphs, so they are written as text, and NumPy says what they should give. Each
call first assigns every variable, and so gives the same results. All numbers are small and whole.
"""

import dataclasses
import functools
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from generator import Generator
from program import Value, source

SHAPE = (3, 2)
FLOAT = "type: DT_FLOAT"
INDICES = {"Tindices": "type: DT_INT32"}
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
COMBINERS: dict[str, Any] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
}


@dataclasses.dataclass
class Variable:
    is_reference: bool
    container: str
    shared_name: str


@dataclasses.dataclass
class Action:
    op: str  # As it is named for a reference variable.
    variable: int
    other: int  # A second variable of the same kind, or the first again if there is none.
    numbers: np.ndarray
    indices: np.ndarray
    flag: bool


def _dims(shape: Sequence[int]) -> str:
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def _node(name: str, op: str, inputs: Sequence[str], attrs: dict[str, str]) -> str:
    fields = [f'input: "{each}"' for each in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items()]
    return f'{{ name: "{name}" op: "{op}" {" ".join(fields)} }}'


def _function(name: str, *nodes: str) -> str:
    """A function of a variable and a tensor, whose one result is that tensor."""
    arguments = 'input_arg { name: "v" type: DT_RESOURCE } input_arg { name: "x" type: DT_FLOAT }'
    body = "".join(f" node_def {node}" for node in nodes)
    result = 'output_arg { name: "y" type: DT_FLOAT }'
    effects = ' control_ret { key: "write" value: "write" }' * len(nodes)
    listed = ' control_output: "write" is_stateful: true' * len(nodes)
    signature = f'signature {{ name: "{name}" {arguments} {result}{listed} }}'
    return f'function {{ {signature}{body} ret {{ key: "y" value: "x" }}{effects} }}'


LIBRARY = _function("keep") + _function(
    "add", _node("write", "AssignAddVariableOp", ["v", "x"], {"dtype": FLOAT})
)


class Writer:
    """Writes the nodes of some actions, and follows what they do."""

    def __init__(self, variables: list[Variable]) -> None:
        self.variables = variables
        self.nodes: list[str] = []
        self.ops: set[str] = set()
        self.feeds: dict[str, Value] = {}
        self.outputs: list[Value] = []
        self.values: dict[int, np.ndarray] = {}
        self.last: list[str] = []
        self.handles = [self._handle(variable) for variable in variables]
        # These are made before any write but the first, and share a reference's memory.
        self.reads: dict[int, str] = {}

    def _add(self, op: str, *inputs: str, **attrs: str) -> str:
        name = f"n{len(self.nodes)}"
        self.ops.add(op)
        self.nodes.append(_node(name, op, inputs, attrs))
        return name

    def _then(self, op: str, *inputs: str, **attrs: str) -> str:
        name = self._add(op, *inputs, *self.last, **attrs)
        self.last = [f"^{name}"]
        return name

    def _feed(self, array: Any) -> str:
        name, value = f"x{len(self.feeds)}", source(array, False)
        dtype = {"f": FLOAT, "i": "type: DT_INT32", "b": "type: DT_BOOL"}[value.dtype.kind]
        attrs = {"dtype": dtype, "shape": f"shape {{ {_dims(value.shape)} }}"}
        self.nodes.append(_node(name, "Placeholder", [], attrs))
        self.feeds[name] = value
        return name

    def _handle(self, variable: Variable) -> str:
        return self._add(
            "VariableV2" if variable.is_reference else "VarHandleOp",
            dtype=FLOAT,
            shape=f"shape {{ {_dims(SHAPE)} }}",
            container=f's: "{variable.container}"',
            shared_name=f's: "{variable.shared_name}"',
        )

    def _read(self, a: Action) -> None:
        if self.variables[a.variable].is_reference:
            value = self.reads[a.variable] if a.flag else self.handles[a.variable]
        else:
            value = self._then("ReadVariableOp", self.handles[a.variable], dtype=FLOAT)
        negated = self._then("Neg", value, T=FLOAT)
        self.nodes.append(_node(f"y{len(self.outputs)}", "Identity", [negated], {"T": FLOAT}))
        self.outputs.append(source(-self.values[a.variable], False))
        self.outputs[-1].allowed = np.zeros(SHAPE)

    def act(self, a: Action) -> None:
        is_reference, handle = self.variables[a.variable].is_reference, self.handles[a.variable]
        prefix = "" if is_reference else "Resource"
        typed = {"T" if is_reference else "dtype": FLOAT}
        old = self.values.get(a.variable, np.zeros(SHAPE, "f4"))
        if a.op == "Read":
            self._read(a)
        elif a.op.startswith("Assign"):
            self._then(
                a.op + "VariableOp" * (not is_reference), handle, self._feed(a.numbers), **typed
            )
            combine = COMBINERS.get(a.op.removeprefix("Assign"), lambda _, new: new)
            self.values[a.variable] = combine(old, a.numbers)
            if is_reference and a.variable not in self.reads:
                self.reads[a.variable] = self._then("Identity", handle, T=FLOAT)
        elif a.op.startswith("Scatter"):
            operands = self._feed(a.indices), self._feed(a.numbers)
            self._then(prefix + a.op, handle, *operands, **typed, **INDICES)
            self.values[a.variable] = old.copy()
            COMBINERS[a.op.removeprefix("Scatter")].at(
                self.values[a.variable], a.indices, a.numbers
            )
        elif a.op == "ApplyMomentum" and a.other != a.variable:
            rate, momentum = self._feed(np.float32(2)), self._feed(np.float32(-1))
            operands3 = rate, self._feed(a.numbers), momentum
            self._then(prefix + a.op, handle, self.handles[a.other], *operands3, T=FLOAT)
            self.values[a.other] = a.numbers - self.values[a.other]
            self.values[a.variable] = old - 2 * self.values[a.other]
        elif a.op == "If" and not is_reference:
            self._then(
                "If",
                self._feed(a.flag),
                handle,
                self._feed(a.numbers),
                Tcond="type: DT_BOOL",
                Tin="list { type: [DT_RESOURCE, DT_FLOAT] }",
                Tout="list { type: DT_FLOAT }",
                then_branch='func { name: "add" }',
                else_branch='func { name: "keep" }',
            )
            self.values[a.variable] = old + a.numbers * a.flag


@dataclasses.dataclass
class Program:
    variables: list[Variable]
    actions: list[Action]  # It begins with an assignment to each variable, and ends with a read.

    @functools.cached_property
    def _written(self) -> Writer:
        writer = Writer(self.variables)
        for action in self.actions:
            writer.act(action)
        return writer

    @property
    def outputs(self) -> list[Value]:
        return self._written.outputs

    def feeds(self) -> dict[str, Value]:
        return self._written.feeds

    def ops(self) -> set[str]:
        return self._written.ops

    def smaller(self) -> Iterator["Program"]:
        for i in range(len(self.variables), len(self.actions) - 1):
            yield Program(self.variables, self.actions[:i] + self.actions[i + 1 :])

    def save(self, stem: pathlib.Path, as_text: bool = True) -> pathlib.Path:
        path = stem.with_suffix(".pbtxt")
        path.write_text(str(self))
        return path

    def __str__(self) -> str:
        # The file's order must not matter.
        nodes = np.random.default_rng(len(self.actions)).permutation(self._written.nodes)
        lines = [f"node {node}" for node in nodes]
        return "\n".join([*lines, f"library {{ {LIBRARY} }}", "versions { producer: 1994 }\n"])


def generate(g: Generator) -> Program:
    # No two of them are the same variable, though they agree in part.
    keys = [("", "w"), ("a", "w"), ("b", "w"), ("a", "u"), ("", ANONYMOUS), ("", ANONYMOUS)]
    chosen = [keys[i] for i in g.random.permutation(len(keys))[: g.between(1, 3)]]
    variables = [Variable(key[1] != ANONYMOUS and g.chance(0.5), *key) for key in chosen]

    def action(op: str, i: int) -> Action:
        alike = [j for j, v in enumerate(variables) if v.is_reference == variables[i].is_reference]
        numbers = g.random.integers(-2, 3, SHAPE).astype("f4")
        indices = g.random.integers(0, SHAPE[0], SHAPE[0]).astype("i4")
        return Action(op, i, g.pick(alike), numbers, indices, g.chance(0.6))

    ops = ["Read"] * 4 + ["Assign", "AssignAdd", "AssignSub", "ApplyMomentum", "If"]
    ops += [f"Scatter{combiner}" for combiner in COMBINERS]
    middle = [g.pick(ops) for _ in range(g.between(1, 8))]
    actions = [action("Assign", i) for i in range(len(variables))]
    actions += [action(op, g.between(0, len(variables) - 1)) for op in [*middle, "Read"]]
    return Program(variables, actions)
