#!/usr/bin/env python3
"""Build further networks, which show whether speed carries over from the twelve workloads.

make_more_workloads.py --out FOLDER [NAME...]
"""

import make_workloads as base


def resnet50_b8() -> base.Workload:
    function, _ = base.application("ResNet50")
    return function, {"image": base.uniform(0, 1, 8, 224, 224, 3)}


WORKLOADS = {
    "xception": lambda: base.application("Xception"),
    "convnext_tiny": lambda: base.application("ConvNeXtTiny", brightest=255),
    "resnet50_b8": resnet50_b8,
    "bert_768_77": lambda: base.bert(depth=6, width=768, heads=12, length=77),
}

if __name__ == "__main__":
    base.main(WORKLOADS)
