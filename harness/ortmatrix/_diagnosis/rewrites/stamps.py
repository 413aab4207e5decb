"""Rewrites of how a model is stamped and stored. Each returns what it did, or nothing if it did nothing."""

import onnx
from onnx import NodeProto, defs, helper

from ortmatrix._cases.external_data import data_span
from ortmatrix._cases.model_file import PROTOBUF_LIMIT
from ortmatrix._cases.walk import all_nodes, all_tensors
from ortmatrix._cases.weights import inline, is_external, read_external
from ortmatrix._diagnosis.rewrites.edit import Edit, remove_where


def lower_ir_version(edit: Edit, to: int) -> str:
    before = edit.model.ir_version
    if to >= before:
        return ""
    if to < 8:
        edit.inline_functions()
    edit.model.ir_version = to
    return f"Lower the IR version from {before} to {to}"


def inline_external_data(edit: Edit) -> str:
    external = list(filter(is_external, all_tensors(edit.model)))
    if not external:
        return ""
    if sum(data_span(tensor)[2] for tensor in external) >= PROTOBUF_LIMIT:
        raise ValueError("the weights are over the 2 GB that one ONNX file can hold")
    for tensor in external:
        inline(tensor, read_external(tensor, edit.folder))
    return "Inline the external data"


def lower_opset(edit: Edit, to: int, domain: str = "") -> str:
    if (before := _stamp(edit.model, domain)) <= to:
        return ""
    edit.inline_functions()  # the converter drops them
    for version in range(before, to, -1):
        _step_down(edit, domain, version)
    return f"Lower the {domain + ' ' if domain else ''}opset from {before} to {to}"


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _stamp(model: onnx.ModelProto, domain: str) -> int:
    return max((entry.version for entry in model.opset_import if _domain(entry.domain) == domain), default=0)


def _step_down(edit: Edit, domain: str, version: int) -> None:
    nodes = [node for node in all_nodes(edit.model) if _domain(node.domain) == domain]
    if reshaped := [node for node in nodes if _changed_form(node, domain, version)]:
        if not domain:
            try:
                edit.model = onnx.version_converter.convert_version(edit.model, version - 1)
                return
            except (RuntimeError, onnx.version_converter.ConvertError):
                pass  # it has no way down for many operators that only gained an optional attribute
        for node in reshaped:
            _use_older_form(node, domain, version)
    for entry in edit.model.opset_import:
        if _domain(entry.domain) == domain:
            entry.version = version - 1


def _changed_form(node: NodeProto, domain: str, version: int) -> bool:
    """Whether that opset gave the operator other inputs or attributes. Most changes only add types."""
    if not defs.has(node.op_type, version, domain):
        return False  # a runtime's own operator, or one newer than the installed onnx
    if not defs.has(node.op_type, version - 1, domain):
        raise ValueError(f"{node.op_type} does not exist before opset {version}")
    new, old = (defs.get_schema(node.op_type, stamp, domain) for stamp in (version, version - 1))
    return _form(new) != _form(old)


def _form(schema: defs.OpSchema) -> object:
    defaults = {name: entry.default_value.SerializeToString() for name, entry in schema.attributes.items()}
    return [(port.name, port.option) for port in schema.inputs], defaults


def _use_older_form(node: NodeProto, domain: str, version: int) -> None:
    new, old = (defs.get_schema(node.op_type, stamp, domain) for stamp in (version, version - 1))
    while node.input and not node.input[-1]:
        del node.input[-1]
    lacking = [port.name for port in new.inputs[old.max_input : len(node.input)]]
    given = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    for name, declared in new.attributes.items():
        default = helper.get_attribute_value(declared.default_value)
        if name not in old.attributes and given.get(name, default) != default:
            lacking.append(name)
        elif (
            name in old.attributes
            and name not in given
            and old.attributes[name].default_value != declared.default_value
        ):
            lacking.append(f"default {name}")
    if lacking:
        raise ValueError(f"{node.op_type} has no such {' or '.join(lacking)} before opset {version}")
    remove_where(node.attribute, lambda entry: entry.name not in old.attributes)
