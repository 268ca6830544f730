"""Gives products, convolutions and embeddings weights of 4 and 8 bits.

`floats` rounds a model's own weights. `integers` finds those that came quantised, from ONNX or from
torchao. Both lay them out with `packing`, and write their nodes with `writer`.
"""
