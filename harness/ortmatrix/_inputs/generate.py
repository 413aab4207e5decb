"""Sets of inputs for a model: the user's where given, and seeded ones for the rest."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortmatrix._cases.fit import declared, shape_fits
from ortmatrix._cases.options import InputOptions
from ortmatrix._inputs.fill import WORDS, Setting, fill, in_range
from ortmatrix._inputs.given import Given
from ortmatrix._inputs.sizes import Scenario, cache_axis, choose_shapes, is_cache, is_picture
from ortmatrix._inputs.uses import Use
from ortmatrix._records.case import DataSet
from ortmatrix._records.errors import UsageError
from ortmatrix._records.facts import Port
from ortmatrix._records.values import Value, Values, describe

MOST_ELEMENTS = 2**28
LINES_OF_A_KIND = 2
# Tried in turn when the reference runs nothing at the usual sizes.
SPARE_SIZES = (
    {"tokens": 4, "context": 4, "side": 256, "samples": 512},
    {"tokens": 64, "context": 64, "side": 640},
)


@dataclass(frozen=True)
class InputMaker:
    ports: Sequence[Port]  # those that must be fed
    uses: Mapping[str, Use]
    given: Mapping[str, Given]
    options: InputOptions

    def data_sets(self, **sizes: int) -> tuple[DataSet, ...]:
        """Faults hide in one set of inputs, so there are a few, unless the user gave every input."""
        if all(port.name in self.given for port in self.ports):
            return (replace(self._data_set(Scenario("given inputs"), 0), generated=False),)
        base = replace(Scenario("batch 1"), **sizes)  # type: ignore[arg-type]
        scenarios = [base, replace(base, name="batch 2", batch=2, flag=True)]
        if any(map(is_cache, self.ports)):
            scenarios = [
                replace(base, name="first step"),
                replace(base, name="cached step", tokens=1, past=base.tokens, flag=True),
                replace(base, name="first step, batch 2", batch=2),
            ]
        made = [self._data_set(scenario, number) for number, scenario in enumerate(scenarios)]
        shapes = [[describe(value) for value in data_set.inputs.values()] for data_set in made]
        if shapes[0] == shapes[-1]:  # the model, or the user, has fixed the batch
            names = (
                ("first step", "cached step", "first step, other values")
                if len(made) == 3
                else ("set 1", "set 2")
            )
            made = [replace(data_set, name=name) for data_set, name in zip(made, names, strict=True)]
        return tuple(made)

    def spare_sets(self) -> Iterator[tuple[DataSet, ...]]:
        if any(
            p.name not in self.given and not all(isinstance(d, int) for d in p.shape or (0,))
            for p in self.ports
        ):
            yield from (self.data_sets(**sizes) for sizes in SPARE_SIZES)

    def _data_set(self, scenario: Scenario, number: int) -> DataSet:
        settled = {name: g.value.shape for name, g in self.given.items() if isinstance(g.value, np.ndarray)}
        shapes = choose_shapes(
            self.ports, self.uses, scenario, self.options.dims, self._given_shapes() | settled
        )
        inputs: Values = {name: given.value for name, given in self.given.items()}
        how = {name: given.how for name, given in self.given.items()}
        for port in self.ports:
            if port.name not in inputs:
                # Seeded by name, so that giving one input leaves the others as they were.
                random = np.random.default_rng(
                    [self.options.seed or 0, number, zlib.crc32(port.name.encode())]
                )
                inputs[port.name], how[port.name] = self._value(port, shapes, scenario, random)
        return DataSet(scenario.name, inputs, chosen=_in_words(inputs, how), generated=True)

    def _given_shapes(self) -> dict[str, tuple[int, ...]]:
        for port in self.ports:
            if port.name in self.options.shapes and not shape_fits(
                port, shape := self.options.shapes[port.name]
            ):
                raise UsageError(
                    f"The shape {list(shape)} does not fit {port.name!r}: it takes {declared(port)}."
                )
        return dict(self.options.shapes)

    def _value(
        self,
        port: Port,
        shapes: Mapping[str, tuple[int, ...]],
        scenario: Scenario,
        random: np.random.Generator,
    ) -> tuple[Value, str]:
        shape = shapes[port.name]
        if not port.dtype:
            raise UsageError(f"The model does not declare a dtype for {port.name!r}. Give it with --inputs.")
        if math.prod(shape) > MOST_ELEMENTS or len(shape) > 32:
            raise UsageError(
                f"{port.name!r} would have shape {list(shape)}, over the limit of {MOST_ELEMENTS:,} "
                "generated elements. Choose a smaller one with --dim or --shape."
            )
        setting = self._setting(port, shapes, scenario)

        def tensor(size: tuple[int, ...]) -> tuple[Value, str]:
            if ends := self.options.ranges.get(port.name):
                return in_range(port, size, ends, random), f"uniform in {ends[0]}..{ends[1]}"
            return fill(port, size, self.uses[port.name], setting, random)

        if port.kind == "sequence":
            items = [tensor(shape) for _ in range(2)]
            return [item for item, _ in items], items[0][1]
        if port.kind == "map":
            keys: Sequence[int | str] = WORDS[:3] if port.key_dtype == "string" else range(3)
            return {key: tensor(())[0] for key in keys}, "random"
        return tensor(shape)

    def _setting(self, port: Port, shapes: Mapping[str, tuple[int, ...]], scenario: Scenario) -> Setting:
        caches = [p for p in self.ports if is_cache(p) and "encoder" not in p.name.lower()]
        pictures = [shapes[p.name] for p in self.ports if is_picture(p, self.uses[p.name])]
        sides = [shape[1:3] if shape[3] == 3 else shape[2:] for shape in pictures]
        return Setting(
            length=self._sequence_length(port, shapes, scenario),
            past=shapes[caches[0].name][cache_axis(caches[0])] if caches else 0,
            picture=(sides[0][0], sides[0][1]) if sides else None,
            flag=scenario.flag,
            is_picture=is_picture(port, self.uses[port.name]),
        )

    def _sequence_length(self, port: Port, shapes: Mapping[str, tuple[int, ...]], scenario: Scenario) -> int:
        """Of the sequence that `port` may hold the lengths of: `x` for `x_lengths`, else the first."""
        if shapes.get(feeds := self.uses[port.name].length_of):
            return shapes[feeds][0]  # ONNX's recurrent operators put time first
        sequences = [other for other in self.ports if len(shapes[other.name]) > 1 and not is_cache(other)]
        sequences.sort(key=lambda other: not port.name.startswith(other.name))
        for other in sequences[:1]:
            free = [axis for axis, dim in enumerate(other.shape or ()) if not isinstance(dim, int)]
            free = [axis for axis in free if "batch" not in str((other.shape or ())[axis]).lower()]
            return shapes[other.name][
                free[-1] if free and (len(free) > 1 or free[0] or "seq" in str(other.shape)) else 1
            ]
        return scenario.tokens


def _in_words(inputs: Values, how: Mapping[str, str]) -> tuple[str, ...]:
    """A decoder's dozens of caches make one line."""
    alike: dict[str, list[str]] = {}
    for name, value in inputs.items():
        alike.setdefault(f"{describe(value)}, {how[name]}", []).append(name)
    lines = []
    for words, names in alike.items():
        more = f" and {len(names) - 1} more" if len(names) > LINES_OF_A_KIND else ""
        lines.append(f"{names[0] + more if more else ', '.join(names)}: {words}")
    return tuple(lines)
