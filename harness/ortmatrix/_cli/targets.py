"""`ortmatrix targets`."""

import textwrap
from typing import Annotated

import typer

from ortmatrix._records.errors import FaultError
from ortmatrix._records.versions import is_prerelease


def targets(
    runtime: Annotated[
        str | None, typer.Argument(metavar="RUNTIME", help="Only this one, with its pre-releases.")
    ] = None,
) -> None:
    """List the runtimes, releases, providers, options and presets that can be named."""
    from concurrent.futures import ThreadPoolExecutor

    from ortmatrix._project.ask import Project
    from ortmatrix._runtimes.presets import built_in_presets
    from ortmatrix._runtimes.table import RUNTIMES, runtime_named

    names = [runtime_named(runtime.lower()).name] if runtime else list(RUNTIMES)
    print(
        "A target is RUNTIME@VERSION:PROVIDER[,OPTION=VALUE]... VERSION may be a minor (1.20), latest or dev."
    )
    with ThreadPoolExecutor() as pool:
        for lines in pool.map(lambda name: _runtime_lines(name, prereleases=bool(runtime)), names):
            print("", *lines, sep="\n")
    if runtime:
        return
    own = {
        name: ("From your configuration", listed) for name, listed in Project.find().settings.presets.items()
    }
    for name, (about, listed) in {**built_in_presets(), **own}.items():
        print(f"\nPreset {name}: {about}", *(f"  {target}" for target in listed), sep="\n")


def _runtime_lines(name: str, *, prereleases: bool) -> list[str]:
    from ortmatrix._runtimes.table import runtime_named

    runtime = runtime_named(name)
    options = [
        f"{option}KEY=TEXT" if option.endswith(".") else f"{option}={'|'.join(choices) if choices else '...'}"
        for option, choices in runtime.options(runtime.providers[0]).items()
    ]
    rows = {"note": runtime.caveat, "providers": " ".join(runtime.providers), "options": " ".join(options)}
    try:
        releases = runtime.releases()
        rows["releases"] = " ".join(release for release in releases if not is_prerelease(release))
        rows["pre-releases"] = " ".join(filter(is_prerelease, releases)) if prereleases else ""
    except FaultError as error:
        rows["releases"] = str(error)
    wrapped = (
        textwrap.fill(
            text, 110, initial_indent=f"  {label:14}", subsequent_indent=" " * 16, break_on_hyphens=False
        )
        for label, text in rows.items()
        if text
    )
    return [name, *wrapped]
