"""Read which releases of some packages a lock or requirements file pins.

The kind of file is told from its content, since projects rename them. Only the entries of the wanted packages
are interpreted, so nothing else in the file can stop a run.
"""

import codecs
import json
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from packaging.utils import canonicalize_name

from ortmatrix.records.errors import UsageError
from ortmatrix.records.files import MAX_TEXT_BYTES, read_text

_Pins: TypeAlias = Iterator[tuple[str, str]]  # a package, and its release or whatever stands in for that
_RELEASE = re.compile(r"\d+\.\d+(\.\d+([-.]?[a-z][\w.-]*)?)?")
_KINDS = "package-lock.json, pnpm-lock.yaml, yarn.lock, uv.lock, poetry.lock or a requirements file"
_LOCAL = ("file:", "link:", "git", "workspace:", "portal:")


def read_pins(path: Path, packages: Collection[str]) -> dict[str, list[str]]:
    """Return the releases of each of these packages that the file has.

    Raises UsageError if it has one of them without an exact release from a registry, or has none of them.
    """
    wanted, pins = {canonicalize_name(name): name for name in packages}, dict[str, list[str]]()
    try:
        found = [
            (wanted[key], pin) for name, pin in _pins_in(path) if (key := canonicalize_name(name)) in wanted
        ]
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged, or is not {_KINDS}: {error!s:.200}") from None
    for name, release in dict.fromkeys(found):
        if not _RELEASE.fullmatch(release):
            raise UsageError(
                f"{path} pins no published release of {name}: it has {release[:80] or 'any release'!r}. "
                "Give a lock file or the output of `pip freeze`, or name the target with -t."
            )
        pins.setdefault(name, []).append(release)
    if not pins:
        raise UsageError(
            f"{path} pins neither onnxruntime nor transformers.js. Give your project's {_KINDS}."
        )
    return pins


def _pins_in(path: Path) -> _Pins:
    text = _text_of(path)
    if re.search(r"^(<{7}|>{7}) ", text, re.MULTILINE):
        raise UsageError(f"{path} holds a merge conflict. Resolve it first.")
    if text.lstrip().startswith("{"):
        return _npm(json.loads(text), path)
    if re.search(r"^lockfileVersion:", text, re.MULTILINE):
        return _pnpm(text)
    if re.search(r"^(# yarn lockfile|__metadata:)", text, re.MULTILINE):
        return _yarn(text)
    if re.search(r"^\[\[?[\w.-]+\]", text, re.MULTILINE):
        return _python_lock(tomllib.loads(text))
    return _requirements(path, set())


def _text_of(path: Path) -> str:
    """Read a text file, also in the UTF-16 that `pip freeze > FILE` writes in PowerShell."""
    try:
        return read_text(path)
    except UsageError:
        data = path.read_bytes() if path.is_file() and path.stat().st_size < MAX_TEXT_BYTES else b""
        if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise
        return data.decode("utf-16").replace("\r\n", "\n")


def _npm(lock: dict[str, Any], path: Path) -> _Pins:
    if "lockfileVersion" not in lock:
        raise UsageError(f"{path} is not a lock file. Give your project's {_KINDS}.")
    if "packages" not in lock:
        yield from _npm_version_1(lock)
    for place, entry in lock.get("packages", {}).items():
        if "node_modules/" in place:
            source = entry.get("resolved", "")
            is_local = entry.get("link") or source.startswith(_LOCAL)
            name = entry.get("name") or place.rpartition("node_modules/")[2]  # `name` is there for an alias
            yield name, source if is_local else entry.get("version", "")


def _npm_version_1(tree: dict[str, Any]) -> _Pins:
    for name, entry in tree.get("dependencies", {}).items():
        version = entry.get("version", "")
        yield _split(version.removeprefix("npm:")) if version.startswith("npm:") else (name, version)
        yield from _npm_version_1(entry)


def _pnpm(text: str) -> _Pins:
    """Read the keys below `packages`. They are `/name/1.0.0_peer`, `/name@1.0.0(peer)` or `name@1.0.0`."""
    for section in re.findall(r"^packages:\n((?:[ \n].*\n?|\n)*)", text, re.MULTILINE):
        for key in re.finditer(
            r"""^  ['"]?/?((?:@[^/\s]+/)?[^@/\s]+)[@/](\S+?)(?:[_(].*)?['"]?:$""", section, re.M
        ):
            yield key[1], key[2]


def _yarn(text: str) -> _Pins:
    for header, body in re.findall(r"^([^\s#].*):\n((?:  .*\n?)+)", text, re.MULTILINE):
        fields = dict(re.findall(r'^  (version|resolution):? "?([^"\n]*)"?$', body, re.MULTILINE))
        # Berry names the real package in `resolution`. Classic has only the header, where an alias shows it.
        name, source = _split(fields.get("resolution") or header.split(", ")[0].strip('"'))
        if "resolution" not in fields and source.startswith("npm:"):
            name = _split(source.removeprefix("npm:"))[0]
        yield name, source if source.startswith(_LOCAL) else fields.get("version", "")


def _split(specifier: str) -> tuple[str, str]:
    """Split `name@rest`. A scoped name starts with an @ of its own."""
    name, _, rest = specifier[1:].partition("@")
    return specifier[:1] + name, rest


def _python_lock(lock: dict[str, Any]) -> _Pins:
    """Read uv.lock, poetry.lock, pdm.lock or pylock.toml."""
    for package in lock.get("package") or lock.get("packages", ()):
        source = package.get("source", {})
        is_published = not source or "registry" in source or source.get("type") == "legacy"
        is_published &= not package.keys() & {"archive", "directory", "vcs"}
        yield package["name"], package.get("version", "") if is_published else "a build of your own"


def _requirements(path: Path, seen: set[Path]) -> _Pins:
    """Read a pip requirements file, and those that it includes. A pin overrides a looser mention."""
    exact, loose = list[tuple[str, str]](), list[tuple[str, str]]()
    for name, specifier in _requirement_lines(path, seen):
        pinned = re.fullmatch(r"===?(\d[\w.]*?)(\.\*)?", specifier)
        if not pinned:
            loose.append((name, specifier))
        else:  # to pip `1.20` is 1.20.0, while as a target it is the newest patch, which pip writes `1.20.*`
            is_short = not pinned[2] and pinned[1].count(".") == 1
            exact.append((name, f"{pinned[1]}.0" if is_short else pinned[1]))
    yield from exact
    yield from (entry for entry in loose if entry[0] not in dict(exact))


def _requirement_lines(path: Path, seen: set[Path]) -> _Pins:
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    from packaging.requirements import InvalidRequirement, Requirement  # imported late, to start sooner

    for line in _text_of(path).replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*|\s--(hash|config-settings)\b.*", "", line).strip()
        if included := re.fullmatch(r"(?:-[rc]|--requirement|--constraint)[\s=]*(.+)", line):
            if "://" in included[1]:
                raise UsageError(
                    f"{path} includes a URL, which is not fetched. Give the output of `pip freeze`."
                )
            yield from _requirement_lines(path.parent / included[1], seen)
            continue
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # an option, a path or an empty line
            continue
        yield canonicalize_name(requirement.name), "a URL" if requirement.url else str(requirement.specifier)
