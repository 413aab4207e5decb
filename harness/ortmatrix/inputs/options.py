"""The options that say how to make a model's inputs and how to compare its outputs.

Flags, the configuration and the Python API all end in `InputOptions.from_user`, so each option is checked in
one place. To add an option that is a number, a switch or a text, add a field to `InputOptions`, and declare
the same name in `cli/flags.py`, `config.InputKeys` and `api.Options`. Passing it on, merging it and writing
it back as a flag need no more code.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

from ortmatrix.inputs.python_samples import PythonSamples
from ortmatrix.judge.requirements import checked_requirements, parse_requirements
from ortmatrix.records.case import Tolerance
from ortmatrix.records.errors import UsageError
from ortmatrix.records.text import as_argument, from_argument


@dataclass(frozen=True)
class InputOptions:
    """The input options of one source: the flags, a table of the configuration, or a call of `check`.

    None or an empty mapping means that the source does not set the option.
    """

    files: tuple[str, ...] = ()  # each is FILE or INPUT=FILE
    values: Mapping[str, Any] = field(default_factory=dict)  # by input: an array, or nested lists
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    seed: int | None = None
    steps: int | None = None
    feed: Mapping[str, str] = field(default_factory=dict)  # by output: the input of the next step
    samples: str | PythonSamples | None = None  # a text is the path of a folder or a stacked file
    expected: Any = None  # a callable, its address as FILE.py:NAME, or the outputs themselves
    tolerance: Tolerance = field(default_factory=Tolerance)
    output_tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    strict: bool | None = None
    edges: bool | None = None
    against: str | None = None  # the baseline's PATH
    require: Mapping[str, float] = field(default_factory=dict)
    class_axis: Mapping[str, int] = field(default_factory=dict)  # by output
    metrics: tuple[Any, ...] = ()  # each is a callable, or its address as FILE.py:NAME
    python: str | None = None  # the interpreter that runs the code at those addresses
    embed_samples: bool | None = None
    # The `files` and `values` of the sources that this one overrides, highest priority first. They cannot
    # be merged until a model shows which input each file is for.
    fallbacks: tuple[tuple[tuple[str, ...], Mapping[str, Any]], ...] = ()

    @classmethod
    def from_user(cls, **given: Any) -> Self:
        """Check and convert options that are named like the fields. Names of other things are ignored."""
        names = {option.name for option in fields(cls)}
        return cls(
            **{n: _CONVERTERS[n](v) if n in _CONVERTERS else v for n, v in given.items() if n in names}
        )

    @classmethod
    def from_flags(cls, **flags: Any) -> Self:
        """Parse the values of command-line flags. A repeated flag is a list of texts such as `batch=2`."""
        given = {name: value for name, value in flags.items() if value is not None and value is not False}
        for name, (flag, form) in _NAMED_FLAGS.items():
            given[name] = _split_pairs(flag, form, given.get(name, ()))
        given["feed"] = {output: into.strip() for output, into in given["feed"].items()}
        texts, given["require"] = given.get("require", ()), {}
        for text in texts:
            for key, limit in parse_requirements([text]).items():
                _set_once(given["require"], key, limit, "--require")
        limits = (_parse_tolerances(f"--{name}", given.get(name, ())) for name in ("atol", "rtol"))
        return cls.from_user(**given, **tolerance_fields(*limits))

    @property
    def replaces_data(self) -> bool:
        """Whether these options change the data sets even of a case that has stored ones."""
        return bool(self.edges) or self.samples is not None or self.expected is not None

    @property
    def is_from_python(self) -> bool:
        """Whether these options hold Python objects, which no flag can express."""
        objects = (self.samples, self.expected, *self.metrics)
        return bool(self.values) or not all(isinstance(x, str | None) for x in objects)

    @property
    def names_code(self) -> bool:
        """Whether these options name code by its address, which then runs in the user's interpreter."""
        return any(isinstance(x, str) for x in (self.expected, *self.metrics))

    def over(self, base: "InputOptions") -> "InputOptions":
        """Return these options, with `base` supplying the rest. Mappings merge by key, and metrics add up."""
        merged: dict[str, Any] = {}
        for option in fields(self):
            own, other = getattr(self, option.name), getattr(base, option.name)
            is_mapping = option.default_factory is dict
            merged[option.name] = {**other, **own} if is_mapping else other if own is None else own
        for name, tolerance in self.output_tolerances.items():
            merged["output_tolerances"][name] = tolerance.over(base.output_tolerances.get(name, Tolerance()))
        return replace(
            InputOptions(**merged),
            values=self.values,
            metrics=tuple(dict.fromkeys((*base.metrics, *self.metrics))),
            tolerance=self.tolerance.over(base.tolerance),
            fallbacks=(*self.fallbacks, (base.files, base.values), *base.fallbacks),
        )

    def as_flags(self) -> list[str]:
        """Write the options as command-line arguments, for the command that runs a case again.

        Python objects are left out, since such a case is run again from its kept folder. `Variants` adds
        --against and --require, because it translates their output names for each variant.
        """
        left_out = ("against", "require") if self.names_code else ("against", "require", "python")
        given = [(n, value) for n, value in vars(self).items() if value is not None and n not in left_out]
        return [word for name, value in given for flag in _flags_for(name, value) for word in flag]


# By field: the flags whose values have the form NAME=VALUE.
_NAMED_FLAGS = {
    "dims": ("--dim", "NAME=N"),
    "shapes": ("--shape", "INPUT=1x3x224x224"),
    "ranges": ("--range", "INPUT=LO..HI"),
    "feed": ("--feed", "OUTPUT=INPUT"),
    "class_axis": ("--class-axis", "OUTPUT=N"),
}


def _flags_for(name: str, value: Any) -> list[tuple[str, ...]]:
    if name in _NAMED_FLAGS:
        joint = {"shapes": "x", "ranges": ".."}.get(name)
        texts = {key: joint.join(map(str, item)) if joint else item for key, item in value.items()}
        return [(_NAMED_FLAGS[name][0], f"{key}={text}") for key, text in texts.items()]
    if name == "files":
        return [("--inputs", as_argument(file)) for file in value]
    if name == "metrics":
        return [("--metric", as_argument(address)) for address in value if isinstance(address, str)]
    if name == "output_tolerances":
        return [flag for output, own in value.items() for flag in _tolerance_flags(own, f"{output}=")]
    if isinstance(value, Tolerance):
        return _tolerance_flags(value, "")
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, bool):
        return [(flag,)] if value else []
    return [(flag, as_argument(str(value)))] if isinstance(value, str | Real) else []


def _tolerance_flags(tolerance: Tolerance, prefix: str) -> list[tuple[str, ...]]:
    limits = {"--atol": tolerance.atol, "--rtol": tolerance.rtol}
    return [(flag, f"{prefix}{limit}") for flag, limit in limits.items() if limit is not None]


def tolerance_fields(atol: Mapping[str, float], rtol: Mapping[str, float]) -> dict[str, Any]:
    """Turn limits by output name, where "" means every output, into the two fields that hold tolerances."""
    by_output = {name: Tolerance(atol.get(name), rtol.get(name)) for name in {**atol, **rtol}}
    return {"tolerance": by_output.pop("", Tolerance()), "output_tolerances": by_output}


def split_file(spec: str) -> tuple[str, Path]:
    """Split INPUT=FILE into its parts. The input is "" for a bare FILE, whose name may hold a "=" too."""
    name, equals, file = spec.partition("=")
    whole = from_argument(spec)
    return (name, from_argument(file)) if equals and not os.path.lexists(whole) else ("", whole)


def _checked_feed(feed: Mapping[str, str]) -> dict[str, str]:
    for output, into in feed.items():
        if not output.count("*") == into.count("*") <= 1:
            raise UsageError(f"The feed {output}={into} needs one * on each side, or none.")
    return dict(feed)


def _size(size: str | int) -> int:
    if isinstance(size, str) and not re.fullmatch(r"\s*[0-9]{1,12}\s*", size):
        raise UsageError(f"{size!r} is not the size of a dimension. Write a whole number, such as 128.")
    return int(size) if isinstance(size, str) else size


def _axis(axis: object) -> int:
    if not re.fullmatch(r"\s*-?[0-9]{1,2}\s*", str(axis)):
        raise UsageError(f"{axis!r} is not an axis. Write a whole number, such as 1 or -1.")
    return int(str(axis))


def _shape(shape: str | Iterable[int]) -> tuple[int, ...]:
    if not isinstance(shape, str):
        return tuple(shape)
    sizes = shape.strip().strip("[]()").strip(", ")
    return tuple(map(_size, re.split(r"[xX,\u00d7]", sizes))) if sizes else ()


def _range(bounds: str | Iterable[float]) -> tuple[float, float]:
    try:
        low, high = map(_number, bounds.split("..")) if isinstance(bounds, str) else bounds
    except ValueError:
        raise UsageError(f"{bounds!r} is not a range. Write LO..HI, such as 0..255 or -1.5..1.5.") from None
    if not -1e300 < low <= high < 1e300:
        raise UsageError(f"{low}..{high} is not a range. Give two finite numbers, the lower first.")
    return low, high


def _number(text: str) -> float:
    """Parse a number. A whole one stays an int, since a float cannot hold every int64."""
    return int(text) if re.fullmatch(r"\s*-?\d+\s*", text) else float(text)


def _split_pairs(flag: str, form: str, texts: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not name:
            raise UsageError(f"{flag} {text!r} is not {form}.")
        _set_once(pairs, name.strip(), value, flag)
    return pairs


def _set_once(settings: dict[str, Any], name: str, value: object, flag: str) -> None:
    """Store a flag's value for a name. A second, different value is refused, or the first would be lost."""
    if settings.setdefault(name, value) != value:
        subject = f"{flag} {name}".rstrip()
        raise UsageError(f"{subject} is given twice, as {settings[name]} and as {value}. Keep one.")


def _parse_tolerances(flag: str, texts: Iterable[str]) -> dict[str, float]:
    """Parse each [OUTPUT=]X into a limit by output name, where "" means every output."""
    limits: dict[str, float] = {}
    for text in texts:
        name, _, number = text.rpartition("=")
        try:
            limit = float(number)
        except ValueError:
            limit = -1
        if not 0 <= limit < 1e300:
            raise UsageError(
                f"{flag} {text!r} is not a tolerance. Write a number such as 1e-3, or OUTPUT=1e-3."
            )
        _set_once(limits, name, limit, flag)
    return limits


def _path(flag: str, path: str | os.PathLike[str] | None) -> str | None:
    if path == "":  # usually a variable that was not set, and the check must not vanish with it
        raise UsageError(f"{flag} is empty. Give it a path, or leave it out.")
    return None if path is None else os.fspath(path)


# By field: what checks and converts the user's value. Other fields are taken as they are.
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "files": tuple,
    "dims": lambda dims: {name: _size(size) for name, size in dims.items()},
    "shapes": lambda shapes: {name: _shape(shape) for name, shape in shapes.items()},
    "ranges": lambda ranges: {name: _range(bounds) for name, bounds in ranges.items()},
    "feed": _checked_feed,
    "against": lambda path: _path("--against", path),
    "require": checked_requirements,
    "class_axis": lambda axes: {output: _axis(axis) for output, axis in axes.items()},
    "metrics": lambda named: (named,) if isinstance(named, str) or callable(named) else tuple(named),
    "python": lambda path: _path("--python", path),
}
