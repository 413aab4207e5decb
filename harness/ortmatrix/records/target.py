"""Targets, written RUNTIME@VERSION:PROVIDER[,OPTION=VALUE]..., and the release numbers and ranges in them."""

import functools
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote

from packaging.version import Version

from ortmatrix.records.errors import UsageError

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

_RELEASE = re.compile(r"(\d+(?:\.\d+)*)(.*)")
ONE_PRERELEASE = re.compile(r"\d+\.\d+\.\d+[-.]?[A-Za-z][\w.+-]*")
_SPELLING = re.compile(r"(@?[^@:,\s]+)@([^@:,\s]+):([^@:,\s]+)\s*(?:,(.*))?", re.DOTALL)


@functools.cache
def version_key(version: str) -> tuple[tuple[int, ...], bool, str]:
    """Sort releases in order, each pre-release before its release. `packaging` cannot parse npm's."""
    parts = _RELEASE.fullmatch(version)
    if parts is None:
        return (), False, version
    numbers = tuple(int(number) for number in parts[1].split("."))
    return numbers + (0,) * (3 - len(numbers)), not parts[2], parts[2]


def is_prerelease(version: str) -> bool:
    return not version_key(version)[1]


def at_least(version: str, minimum: str) -> bool:
    """Compare two releases. A pre-release counts as the release that it leads to."""
    return version_key(version)[0] >= version_key(minimum)[0]


@functools.cache
def parse_range(text: str) -> "SpecifierSet":
    """Parse a range such as `>=1.20,<1.24`. A bare `1.20` means that minor, and `*` means every release."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet  # slow, and most runs have no range

    specifier = text.strip()
    if specifier == "*":
        specifier = ""
    elif re.fullmatch(r"\d+\.\d+(\.\*)?", specifier):
        specifier = f"=={specifier.removesuffix('.*')}.*"
    elif re.fullmatch(r"\d+\.\d+\.\d+", specifier):
        specifier = f"=={specifier}"
    try:
        return SpecifierSet(specifier)
    except InvalidSpecifier:
        raise UsageError(f"{text!r} is not a version range. Write it like >=1.20,<1.24 or 1.20.1.") from None


@functools.cache
def in_range(version: str, text: str) -> bool:
    """Tell whether a release is in a range.

    A pre-release counts as the release that it leads to, but a range that is its full name matches it alone.
    """
    if ONE_PRERELEASE.fullmatch(text):
        return version == text
    numbers = version_key(version)[0]
    return bool(numbers) and Version(".".join(map(str, numbers))) in parse_range(text)


@dataclass(frozen=True)
class Target:
    """One release of a runtime, with a provider and options."""

    runtime: str
    version: str
    provider: str
    options: tuple[tuple[str, str], ...] = ()

    @classmethod
    @functools.lru_cache(maxsize=1024)  # the views parse the target of every cell
    def parse(cls, text: str) -> Self:
        """Parse a target, checking only its syntax. `runtimes.resolve` checks the names and makes it
        canonical.
        """
        parts = _SPELLING.fullmatch(text.strip())
        if parts is None:
            raise UsageError(
                f"{text!r} is not a target. Write RUNTIME@VERSION:PROVIDER[,OPTION=VALUE], such as "
                "onnxruntime@latest:cpu or onnxruntime-web@1.20.1:webgpu; `ortmatrix targets` lists them."
            )
        options: dict[str, str] = {}
        for option in parts[4].split(",") if parts[4] else ():
            name, equals, value = (part.strip() for part in option.partition("="))
            if not (name and equals):
                raise UsageError(
                    f"{option!r} in {text!r} is not OPTION=VALUE. Give each target its own -t, "
                    "and write a comma in a value as %2C."
                )
            if name in options:
                raise UsageError(f"{text!r} sets {name} twice. Keep one.")
            options[name] = unquote(value)
        return cls(parts[1], parts[2], parts[3], tuple(sorted(options.items())))

    def __str__(self) -> str:
        options = "".join(f",{name}={_escape(value)}" for name, value in self.options)
        return f"{self.runtime}@{self.version}:{self.provider}{options}"

    def option(self, name: str, default: str = "") -> str:
        return dict(self.options).get(name, default)

    def prefixed(self, prefix: str) -> dict[str, str]:
        """Return the `config.KEY` or `provider.KEY` options, by KEY."""
        return {name.removeprefix(prefix): value for name, value in self.options if name.startswith(prefix)}

    def with_option(self, name: str, value: str | None) -> Self:
        """Return a copy with the option set, or dropped if the value is None."""
        others = [option for option in self.options if option[0] != name]
        return replace(self, options=tuple(sorted(others if value is None else [*others, (name, value)])))

    @property
    def family(self) -> str:
        """The target with `*` for its release. Reports fold the targets of one family into ranges of
        releases.
        """
        return str(replace(self, version="*"))

    @property
    def sort_key(self) -> tuple[object, ...]:
        """A key that sorts by runtime, provider, options and then release."""
        return self.runtime, self.provider, self.options, version_key(self.version)


def _escape(value: str) -> str:
    return value.replace("%", "%25").replace(",", "%2C")
