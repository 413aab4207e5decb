"""Looking up what a model itself says of its values. It runs no shape inference and reads no weights."""

from functools import cached_property

import onnx

from ortmatrix._cases.walk import all_graphs, all_nodes, constants


def attribute(node: onnx.NodeProto, name: str) -> onnx.AttributeProto:
    """An empty one when it is absent, so that `.i`, `.s` and `.ints` are safe on any node."""
    return next((entry for entry in node.attribute if entry.name == name), onnx.AttributeProto())


class GraphIndex:
    """Each table is built on first use, since most models need none."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.nodes = list(all_nodes(model))

    @cached_property
    def _graphs(self) -> list[onnx.GraphProto]:
        return list(all_graphs(self._model))

    @cached_property
    def constants(self) -> dict[str, onnx.TensorProto]:
        return {name: tensor for graph in self._graphs for name, tensor in constants(graph).items()}

    @cached_property
    def _producers(self) -> dict[str, onnx.NodeProto]:
        return {name: node for node in self.nodes if node.input for name in node.output if name}

    @cached_property
    def _declared(self) -> dict[str, onnx.TypeProto.Tensor]:
        values = (
            value for graph in self._graphs for value in (*graph.value_info, *graph.output, *graph.input)
        )
        return {value.name: value.type.tensor_type for value in values}

    def producer(self, name: str, operator: str) -> onnx.NodeProto | None:
        """The node that makes the value, if it is of that operator."""
        node = self._producers.get(name)
        return node if node is not None and node.op_type == operator else None

    def element_type(self, name: str) -> int:
        """0 when the model does not say."""
        if name in self.constants:
            return self.constants[name].data_type
        if cast := self.producer(name, "Cast"):
            return attribute(cast, "to").i
        return self._declared[name].elem_type if name in self._declared else 0

    def shape(self, name: str) -> list[int] | None:
        """None unless every dimension is fixed."""
        if name in self.constants:
            return list(self.constants[name].dims)
        declared = self._declared.get(name)
        if declared is None or not declared.HasField("shape"):
            return None
        sizes = [dim.dim_value for dim in declared.shape.dim]
        return sizes if all(size > 0 for size in sizes) else None

    def is_zero(self, name: str) -> bool:
        """An optional input that is left out, or a constant whose bits are all zero."""
        tensor = self.constants.get(name)
        if tensor is None or tensor.external_data:
            return not name
        stored = (
            tensor.raw_data,
            tensor.int32_data,
            tensor.int64_data,
            tensor.float_data,
            tensor.double_data,
        )
        return not any(any(values) for values in stored)
