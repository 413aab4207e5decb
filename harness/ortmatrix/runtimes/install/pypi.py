"""Lists the releases of a Python distribution, and installs each in a virtual environment made by uv."""

import functools
import os
import platform
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from ortmatrix.records.errors import UnavailableError
from ortmatrix.records.target import at_least, version_key
from ortmatrix.runtimes.install import cache
from ortmatrix.runtimes.install.cache import listing
from ortmatrix.runtimes.install.tools import run_tool

NIGHTLY_VARIABLE = "ORTMATRIX_NIGHTLY_INDEX"
_NIGHTLY_FEED = "https://aiinfra.pkgs.visualstudio.com/PublicPackages/_packaging/ORT-Nightly/pypi/simple"
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_NAMED = re.compile(r"([\w.-]+)=(.+)")
OLDEST_PYTHON = 8  # the minor version that the worker script needs
_WHEEL = re.compile(r"[\w.]+-(\d[\w.+]*)-(?:\d\w*-)?(?:cp3(\d+)|py3)-(cp3\d+m?|abi3|none)-([\w.]+)\.whl")


def named_index() -> str:
    """Return the index that the user's environment names, as a URL or uv's NAME=URL, or ""."""
    return next((os.environ[name].strip() for name in _INDEX_VARIABLES if os.environ.get(name)), "")


def listed_wheels(distribution: str, *, refresh: bool = False) -> dict[str, bool]:
    """Map the name of each wheel on the index to whether it was yanked."""
    page = f"{_address(named_index() or 'https://pypi.org/simple')}/{distribution}/"
    fix = "Check the network, or set UV_DEFAULT_INDEX to your mirror."
    what = f"releases of {distribution}"
    return listing(f"wheels-{distribution}", lambda: _fetch(page, what, fix), refresh=refresh)


def nightly_wheels(distribution: str, *, refresh: bool = False) -> dict[str, bool]:
    """Do as `listed_wheels` does, for the separate feed on which Microsoft publishes nightly builds."""
    fix = f"Check the network, set {NIGHTLY_VARIABLE} to your mirror of the ORT-Nightly feed, or use from=."
    page, what = nightly_page(distribution), f"nightly builds of {distribution}"
    return listing(f"nightly-{distribution}", lambda: _fetch(page, what, fix), refresh=refresh)


def nightly_page(distribution: str) -> str:
    return f"{_address(os.environ.get(NIGHTLY_VARIABLE) or _NIGHTLY_FEED)}/{distribution}/"


def _address(index: str) -> str:
    """Return the index's URL. For uv's NAME=URL, add the credentials from the UV_INDEX_NAME_* variables."""
    if named := _NAMED.fullmatch(index):
        prefix, index = f"UV_INDEX_{re.sub('[^0-9A-Z]', '_', named[1].upper())}", named[2]
        login = [quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")]
        if any(login) and "@" not in index:
            index = index.replace("://", f"://{':'.join(login)}@", 1)
    return index.rstrip("/")


def _fetch(page: str, what: str, fix: str) -> dict[str, bool]:
    from ortmatrix.runtimes.install.package_index import wheels_at  # aiohttp is slow to import

    return wheels_at(page, what, fix)


def releases(distribution: str, *, refresh: bool = False) -> list[str]:
    """List the releases that have a wheel for this machine, or all if none has. Yanked ones are left out."""
    wheels = listed_wheels(distribution, refresh=refresh)
    return list(_releases_of(tuple(name for name, yanked in wheels.items() if not yanked)))


def nightlies(distribution: str, *, refresh: bool = False) -> list[str]:
    wheels = nightly_wheels(distribution, refresh=refresh)
    return list(_releases_of(tuple(name for name, yanked in wheels.items() if ".dev" in name and not yanked)))


def has_release(distribution: str, version: str) -> bool:
    """Tell whether the release exists at all, even yanked, for another platform or as a nightly build."""
    return bool(_find(distribution, version)[0])


def entry_name(distribution: str, version: str) -> str:
    return f"{distribution}-{version}"


def install(
    distribution: str,
    version: str,
    wheel: Path | None = None,
    name: str = "",
    extras: str = "",
    also: Sequence[str] = (),
) -> Path:
    """Return a virtual environment with the release in it, or with `wheel` under the cache name `name`.

    `also` lists further requirements.
    """

    def fill(folder: Path) -> None:
        wheels, source = ([wheel.name], []) if wheel else _find(distribution, version)
        pythons = {minor for each in wheels for minor in _pythons_of(each)}
        if not pythons:
            raise UnavailableError(
                f"{distribution} {version} has no wheel for {sys.platform} on {platform.machine()} and "
                f"Python 3.{OLDEST_PYTHON} or later. `ortmatrix targets {distribution}` lists those that do."
            )
        # Old releases have no wheels for new Pythons. uv finds or fetches one that fits.
        wanted = f">=3.{min(pythons)},<3.{max(pythons) + 1}"
        python = sys.executable if sys.version_info.minor in pythons else wanted
        fix = f"It needs Python {wanted}: install one, or let uv download it."
        venv: list[str | Path] = [_uv(), "venv", "--quiet", "--no-project", "--python", python, folder]
        run_tool(venv, f"install {distribution} {version}", fix=fix)
        _add(
            distribution, version, wheel, extras, folder, [*source, *also, "--python", str(python_in(folder))]
        )

    return cache.ensure("python", name or entry_name(distribution, version), fill)


def install_for(
    architecture: str, minor: int, distribution: str, version: str, wheel: Path | None, name: str
) -> Path:
    """Install the release for Python 3.`minor` on another Linux architecture, as a folder of packages."""

    def fill(folder: Path) -> None:
        wheels, source = ([wheel.name], []) if wheel else _find(distribution, version)
        if not any(re.search(rf"-cp3{minor}-.*linux\w*_{architecture}\.", each) for each in wheels):
            raise UnavailableError(
                f"{wheel.name if wheel else f'{distribution} {version}'} has no build for Linux on "
                f"{architecture} and Python 3.{minor}, which the emulator runs. Name one that has."
            )
        place = [f"--python-platform={architecture}-manylinux_2_36", f"--python-version=3.{minor}"]
        options = [*source, *place, "--python", sys.executable, "--target", str(folder)]
        _add(distribution, version, wheel, "", folder, options)

    return cache.ensure("python", name, fill)


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _add(
    distribution: str, version: str, wheel: Path | None, extras: str, folder: Path, options: Sequence[str]
) -> None:
    numpy = "numpy" if at_least(version, "1.19") else "numpy<2"
    requirement = f"{wheel}{extras}" if wheel else f"{distribution}{extras}=={version}"
    mirror = {"UV_DEFAULT_INDEX": named} if (named := named_index()) else {}
    # Copies, not links: a damaged file would otherwise damage uv's own cache, and come back from it.
    command = [_uv(), "pip", "install", "--quiet", "--link-mode=copy", "--only-binary=:all:", *options]
    run_tool([*command, requirement, numpy], f"install {distribution} {version}", env=mirror, cwd=folder)


def _uv() -> str:
    import uv

    return uv.find_uv_bin()


def _find(distribution: str, version: str) -> tuple[list[str], list[str]]:
    """Return the release's wheels, and the options that uv needs to find them."""
    wheels = _by_release(listed_wheels(distribution))[version]
    if wheels or ".dev" not in version:
        return wheels, []
    # Only this package comes from the feed: as an index, it would serve the dependencies too.
    links = ["--find-links", nightly_page(distribution)]
    return _by_release(nightly_wheels(distribution))[version], links


def _by_release(names: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for wheel in filter(None, map(_WHEEL.fullmatch, names)):
        found[wheel[1]].append(wheel[0])
    return found


@functools.lru_cache(maxsize=8)
def _releases_of(names: tuple[str, ...]) -> list[str]:
    wheels = _by_release(names)
    here = [version for version, own in wheels.items() if any(map(_pythons_of, own))]
    return sorted(here or wheels, key=version_key)


@functools.cache
def _platforms() -> frozenset[str]:
    from packaging.tags import platform_tags

    return frozenset({"any", *platform_tags()})


def _pythons_of(wheel_name: str) -> range:
    """Return the minor versions of Python 3 that can use the wheel on this machine."""
    wheel = _WHEEL.fullmatch(wheel_name)
    if wheel is None or _platforms().isdisjoint(wheel[4].split(".")):
        return range(0)
    minor = int(wheel[2] or sys.version_info.minor)
    last = max(minor, sys.version_info.minor) if wheel[3] == "abi3" else minor
    return range(max(minor, OLDEST_PYTHON), last + 1)
