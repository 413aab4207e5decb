"""Structural facts about a model that the catalogue of causes can ask for."""

import onnx


def model_traits(model: onnx.ModelProto) -> frozenset[str]:
    return frozenset()
