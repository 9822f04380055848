#!/usr/bin/env python3
"""Record the attrs that TensorFlow defines for each op that tracefuse supports, for the tests.

    build/bin/tracefuse ops --json | record_op_definitions.py > test/graph/op_definitions.txt

Each line is an op and then its attrs, as `name:kind:default:choices`. The last two are given only
for bools, numbers, strings and types, and choices are joined by `|`.
"""

import json
import sys
import urllib.parse
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

FIELDS = {"bool": "b", "int": "i", "float": "f", "string": "s", "type": "type"}


def text(kind: str, value: Any) -> str:
    if kind == "string":
        return "'" + urllib.parse.quote(value) + "'"
    if kind == "type":
        return str(tf.as_dtype(value).name)
    return f"{value:g}" if kind == "float" else str(value).lower()


def attr_text(attr: Any, is_implied: bool) -> str:
    default, choices = "", []
    if (field := FIELDS.get(attr.type)) and not is_implied:
        if attr.HasField("default_value"):
            default = text(attr.type, getattr(attr.default_value, field))
        choices = [text(attr.type, value) for value in getattr(attr.allowed_values.list, field)]
    return f"{attr.name}:{attr.type}:{default}:{'|'.join(choices)}"


def main() -> None:
    print("# Recorded from TensorFlow", tf.__version__, "by tools/check/record_op_definitions.py.")
    for name in (op["name"] for op in json.load(sys.stdin)):
        definition = op_def_registry.get(name)
        implied = {key for x in definition.input_arg for key in (x.type_attr, x.number_attr)}
        print(name, *(attr_text(attr, attr.name in implied) for attr in definition.attr))


if __name__ == "__main__":
    main()
