"""Release numbers as PyPI, npm and Go write them, and ranges of them."""

import functools
import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from ortmatrix._records.errors import UsageError

_RELEASE = re.compile(r"(\d+(?:\.\d+)*)(.*)")
ONE_PRERELEASE = re.compile(r"\d+\.\d+\.\d+[-.]?[A-Za-z][\w.+-]*")


@functools.cache
def version_key(version: str) -> tuple[tuple[int, ...], bool, str]:
    """Sorts releases in order, each pre-release before its release. `packaging` cannot parse npm's."""
    parts = _RELEASE.fullmatch(version)
    if parts is None:
        return (), False, version
    numbers = tuple(int(number) for number in parts[1].split("."))
    return numbers + (0,) * (3 - len(numbers)), not parts[2], parts[2]


def is_prerelease(version: str) -> bool:
    return not version_key(version)[1]


def at_least(version: str, minimum: str) -> bool:
    """A pre-release counts as the release that it leads to."""
    return version_key(version)[0] >= version_key(minimum)[0]


@functools.cache
def parse_range(text: str) -> SpecifierSet:
    """A range such as `>=1.20,<1.24` or `==1.20.*`. A bare `1.20` is that minor, and `*` is every release."""
    spelled = text.strip()
    if spelled == "*":
        spelled = ""
    elif re.fullmatch(r"\d+\.\d+(\.\*)?", spelled):
        spelled = f"=={spelled.removesuffix('.*')}.*"
    elif re.fullmatch(r"\d+\.\d+\.\d+", spelled):
        spelled = f"=={spelled}"
    try:
        return SpecifierSet(spelled)
    except InvalidSpecifier:
        raise UsageError(f"{text!r} is not a version range. Write it like >=1.20,<1.24 or 1.20.1.") from None


@functools.cache
def in_range(version: str, text: str) -> bool:
    """A pre-release counts as the release that it leads to, and its full name matches it alone."""
    if ONE_PRERELEASE.fullmatch(text):
        return version == text
    numbers = version_key(version)[0]
    return bool(numbers) and Version(".".join(map(str, numbers))) in parse_range(text)
