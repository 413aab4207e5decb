"""What the catalogue records about a fault that the hunt found. `docs/findings.md` is written from it.

[cause.found]
case = "attention-softcap"
where = ["C++"]
tested_on = ["com.microsoft.GroupQueryAttention"]
emitted = { by = "onnxruntime-genai's builder, for Gemma 2", default = true, source = "its `gemma.py`" }
"""

from typing import Annotated, Literal

from pydantic import Field

from ortmatrix.causes.patterns import CatalogueRecord
from ortmatrix.records.emitter import Emitter

UNTESTED = "seen with"  # in the title of a fault whose trigger was not tested, or did not hold


class Found(CatalogueRecord):
    """A fault that the hunt found."""

    case: str
    """The corpus case that shows it."""
    where: Annotated[
        tuple[Literal["C++", "CPU", "ARM", "WASM", "optimizer", "JSEP"], ...], Field(min_length=1)
    ]
    """The code that has it. "C++" and "JSEP" are the two WebGPU implementations."""
    tested_on: tuple[str, ...] = ()
    """The generator's operators or graphs on which the signs were tested. Without any, it was only seen."""
    emitted: Emitter | None = None
    """Who writes models of that form. Without it, that is not known."""
    upstream: str = ""
    """The address of a thread that already has it. Without it, a search found none."""
    upstream_note: str = ""
    """How that thread differs, such as "for DirectML"."""
    mended_in: str = ""
    """The first release that was run and is right."""
    adapters: str = ""
    """What differs between the software adapters, if the fault is not on both."""

    @property
    def is_deprecated(self) -> bool:
        return self.where == ("JSEP",)
