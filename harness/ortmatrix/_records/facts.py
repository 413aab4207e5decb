"""What is known of a model without running it. `_cases.graph` reads these from the file."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class Port:
    """An input or output of the model."""

    name: str
    kind: Literal["tensor", "sequence", "map"] = "tensor"
    optional: bool = False
    dtype: str = ""  # of the tensor, of a sequence's tensors or of a map's values; empty when undeclared
    shape: tuple[int | str | None, ...] | None = None  # None when even the rank is undeclared
    key_dtype: str = ""
    has_default: bool = False  # an initializer of the same name stands in when it is not fed


@dataclass(frozen=True, slots=True)
class Facts:
    """A `.ort` file tells only its size, so everything else has an empty default."""

    size: int = 0  # bytes, external data included
    ir_version: int = 0
    opsets: dict[str, int] = field(default_factory=dict)  # the default domain is ""
    nodes: int = 0  # subgraphs and functions included
    operators: frozenset[str] = frozenset()  # `Conv`, `com.microsoft.MatMulNBits`
    dtypes: frozenset[str] = frozenset()  # of inputs, outputs, initializers and Cast results
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    external_files: tuple[str, ...] = ()  # as the model spells them
    traits: frozenset[str] = frozenset()  # names from `_cases.traits`, which causes can ask for
