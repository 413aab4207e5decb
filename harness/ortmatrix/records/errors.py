"""Errors that end in a message instead of a traceback. Each message names the cause and the fix."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path


class UsageError(Exception):
    """The command was used wrongly, or an input cannot be used. The user can fix it."""


class FaultError(Exception):
    """ortmatrix itself failed, or an install did. Never counted against a runtime."""


class UnavailableError(Exception):
    """The target cannot run on this machine, or does not exist in this release."""


def cannot_write(path: Path, error: OSError) -> UsageError:
    return UsageError(
        f"Cannot write {path}: {error.strerror}. Make room, or choose a folder that you can write to."
    )


def cannot_read(path: Path, error: OSError) -> UsageError:
    fix = "Give this user permission to read it" if isinstance(error, PermissionError) else "Check the path"
    return UsageError(f"Cannot read {path}: {error.strerror or error}. {fix}.")


def unknown(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    """Make the error for a mistyped name. It suggests the nearest choice, and then lists them all."""
    valid = list(choices)
    by_lower = {choice.lower(): choice for choice in valid}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1)
    hint = f" Did you mean {by_lower[near[0]]}?" if near else ""
    return UsageError(f"Unknown {kind} {name!r}.{hint} Valid choices: {', '.join(valid) or 'none'}.")


def first_few(names: Sequence[str], most: int) -> str:
    """Join at most `most` names with commas for a message, and end in "..." if there are more."""
    return ", ".join([*names[:most], "..."] if len(names) > most else names)
