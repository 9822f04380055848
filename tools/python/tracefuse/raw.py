"""Every supported op, under TensorFlow's names for it, its inputs and its attrs.

    raw.LeakyRelu(x, alpha=0.1)
    values, indices = raw.TopKV2(input=x, k=3)

Nothing is promoted. A Python number or list takes the dtype that the op or its other inputs imply,
and otherwise int32, float32 or bool.
"""

from tracefuse._raw import __dir__, __getattr__  # noqa: F401
