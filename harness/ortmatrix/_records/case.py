"""A model with the inputs to give it and, where they are known, the outputs to expect."""

from dataclasses import dataclass, field
from pathlib import Path

from ortmatrix._records.facts import Facts
from ortmatrix._records.values import Values


@dataclass(frozen=True, slots=True)
class Tolerance:
    """A value passes when |actual - expected| <= atol + rtol * |expected|. None keeps the dtype's own."""

    atol: float | None = None
    rtol: float | None = None

    def over(self, fallback: "Tolerance") -> "Tolerance":
        return Tolerance(
            fallback.atol if self.atol is None else self.atol,
            fallback.rtol if self.rtol is None else self.rtol,
        )


@dataclass(frozen=True, slots=True)
class DataSet:
    name: str
    inputs: Values
    outputs: Values | None = None  # None until a reference has supplied them
    chosen: tuple[str, ...] = ()  # how each input came to be, in words
    generated: bool = False  # ortmatrix made up some input, so a failure may be the input's


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    model: Path
    facts: Facts
    data_sets: tuple[DataSet, ...]
    arguments: tuple[str, ...] = ()  # what follows `ortmatrix run` to run this case alone
    summary: str = ""
    source: str = ""  # the public report behind it
    suite: str = ""
    both_ways: bool = False  # every target also loads it from a buffer
    random: bool = False  # its values prove nothing
    strict: bool = False  # its outputs are right by construction, so no measured noise excuses a difference
    tolerance: Tolerance = Tolerance()
    output_tolerances: dict[str, Tolerance] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)  # a suite's own labels, copied into the results
    notes: tuple[str, ...] = ()

    def tolerance_for(self, output: str) -> Tolerance:
        return self.output_tolerances.get(output, Tolerance()).over(self.tolerance)
