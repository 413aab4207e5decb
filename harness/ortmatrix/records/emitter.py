"""The record of a tool whose models trigger a fault. A hunt's findings and the catalogue both use it."""

from ortmatrix.records.results import Record


class Emitter(Record):
    """An exporter or quantiser that writes models of the form that meets a fault."""

    by: str
    """The tool, and for which models or with which option."""
    default: bool
    """It does so with its default settings."""
    source: str
    """The output or source code in which that was seen."""
    from_model: bool = False
    """The case is a piece of a real export, with its own sizes and attributes."""
