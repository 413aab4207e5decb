"""Reads the file of known failures, which docs/reference/known-failures.md describes."""

import functools
import re
from pathlib import Path
from typing import Annotated, Final, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat

from ortmatrix.records.errors import UsageError
from ortmatrix.records.files import read_toml, validated
from ortmatrix.records.results import Cell
from ortmatrix.records.status import Status
from ortmatrix.records.target import ONE_PRERELEASE, Target, in_range, parse_range

UNDEFINED: Final = "undefined"
Measured = FiniteFloat | Literal["undefined"]
_TARGET_PATTERN = re.compile(r"([^@:,]+)@([^:]+):([^,]+)(,.*)?")


@functools.cache
def _glob(pattern: str) -> re.Pattern[str]:
    """Compile a pattern in which only `*` and `?` are special, because file names hold brackets."""
    parts = re.findall(r"\\[*?]|.", pattern, re.DOTALL)
    return re.compile("".join({"*": ".*", "?": "."}.get(p) or re.escape(p[-1]) for p in parts), re.DOTALL)


def exactly(name: str) -> str:
    """Return the pattern that matches only this name."""
    return re.sub(r"[*?]", r"\\\g<0>", name)


def name_matches(pattern: str, name: str) -> bool:
    return _glob(pattern).fullmatch(name) is not None


@functools.cache
def _parse_pattern(pattern: str) -> tuple[Target, bool]:
    """Return the pattern as a target whose version is a range, and whether it allows other options."""
    parts = _TARGET_PATTERN.fullmatch("*@*:*,*" if pattern == "*" else pattern.strip())
    if parts is None:
        raise UsageError(f"{pattern!r} is not RUNTIME@RANGE:PROVIDER, such as onnxruntime@>=1.20,<1.24:cpu.")
    if not ONE_PRERELEASE.fullmatch(parts[2]):
        parse_range(parts[2])
    options = parts[4] or ""
    parsed = Target.parse(f"{parts[1]}@0:{parts[3]}{options.removesuffix(',*')}")
    return Target(parsed.runtime, parts[2], parsed.provider, parsed.options), options.endswith(",*")


@functools.cache
def target_matches(pattern: str, target_text: str) -> bool:
    wanted, allows_others = _parse_pattern(pattern)
    target = Target.parse(target_text)
    options = dict(target.options)
    return (
        name_matches(wanted.runtime, target.runtime)
        and name_matches(wanted.provider, target.provider)
        and in_range(target.version, wanted.version)
        and all(name in options and name_matches(value, options[name]) for name, value in wanted.options)
        and (allows_others or len(options) == len(wanted.options))
    )


def _valid_pattern(pattern: str) -> str:
    try:
        _parse_pattern(pattern)
    except UsageError as error:
        raise ValueError(str(error)) from None
    return pattern


def _failure(text: object) -> Status:
    failures = [status for status in Status if status.failed]
    if str(text).lower() not in failures:
        raise ValueError(f"{text!r} cannot be listed. Valid choices: {', '.join(failures)}.")
    return Status(str(text).lower())


OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class Expectation(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    case: Annotated[list[str], OneOrMore]
    target: Annotated[list[Annotated[str, AfterValidator(_valid_pattern)]], OneOrMore]
    status: Annotated[list[Annotated[Status, BeforeValidator(_failure)]], OneOrMore, Field(min_length=1)]
    reason: str
    link: str = ""
    cause: str | None = None
    sometimes: bool = False
    worst: dict[str, Measured] = {}
    error: Annotated[list[str], OneOrMore] = []
    except_case: Annotated[list[str], OneOrMore] = []
    except_target: Annotated[list[Annotated[str, AfterValidator(_valid_pattern)]], OneOrMore] = []

    def names_case(self, case: str) -> bool:
        named = any(name_matches(pattern, case) for pattern in self.case)
        return named and not any(name_matches(pattern, case) for pattern in self.except_case)

    def names_target(self, target: str) -> bool:
        named = any(target_matches(pattern, target) for pattern in self.target)
        return named and not any(target_matches(pattern, target) for pattern in self.except_target)

    def lists(self, cell: Cell) -> bool:
        """Tell whether the entry has this cell's status and cause, whatever its case and target."""
        return cell.status in self.status and self.cause in (None, cell.cause)


class ExpectationsFile(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    format: Literal[1] = 1
    expect: list[Expectation] = []


def read_expectations(path: Path) -> list[Expectation]:
    return validated(ExpectationsFile, read_toml(path), path).expect
