"""`ortmatrix run`."""

import asyncio
import contextlib
import gc
import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortmatrix.cli import flags
from ortmatrix.records.errors import UsageError
from ortmatrix.runtimes.workers.head_start import run_in_loop

if TYPE_CHECKING:
    from ortmatrix.commands.request import Project, RunArguments
    from ortmatrix.commands.run.matrix import Publish
    from ortmatrix.inputs.options import InputOptions
    from ortmatrix.records.results import Results

# This many seconds into a run, the workers are starting and the harness has nothing else to do.
PREPARE_AFTER_SECONDS = 0.08


@flags.with_input_options
def run(
    paths: flags.Paths = None,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            "-t",
            metavar="TARGET",
            help="Where to run the models, as RUNTIME@VERSION:PROVIDER, such as onnxruntime@1.20.1:cpu. "
            "Repeat it for several. `ortmatrix targets` lists the choices and their options.",
        ),
    ] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="A named list of targets.")] = None,
    pinned: flags.Pinned = None,
    suite: flags.Suite = None,
    keywords: flags.Keywords = None,
    out: flags.Out = None,
    expect: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Do not fail for the known failures that this file lists. `ortmatrix accept` writes it.",
        ),
    ] = None,
    timeout: flags.Timeout = None,
    jobs: flags.Jobs = None,
    isolate: Annotated[bool, typer.Option("--isolate", help="Give every cell a worker of its own.")] = False,
    shard: Annotated[
        str | None,
        typer.Option(
            metavar="I/N",
            help="Split the run into N parts for N machines, and run only part I, such as 1/4. "
            "`ortmatrix merge` joins their results.",
        ),
    ] = None,
    reuse: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Take unchanged cells from an earlier or interrupted run."),
    ] = None,
    measure: flags.Measure = False,
    config: flags.Config = None,
    *,
    options: "InputOptions",
) -> None:
    """Run models on targets, and compare what they give.

    With no PATH it runs the configured models, or else the built-in corpus. With no target, the corpus runs
    on the `default` preset and a PATH on `quick`.

    Exit status: 0 all as expected, 1 an unexpected failure, 2 unusable input, 3 a fault, 130 interrupted.
    """
    with _without_garbage_collection():
        from ortmatrix.commands.request import Project, RunArguments

    ask = RunArguments(
        paths or (), targets or (), preset, suite, keywords or (), options, expect, timeout, jobs,
        isolate, parse_shard(shard) if shard is not None else None, reuse, measure or None,
        pinned=pinned or (),
    )  # fmt: skip
    project = Project.find(config)
    results = run_with_progress(ask, project, project.out(out), _write_run)
    from ortmatrix.cli.console import plain_console
    from ortmatrix.views.terminal import print_summary

    print_summary(results, project.out(out), plain_console())
    raise typer.Exit(results.exit_status)


def _write_run(results: "Results", folder: Path) -> None:
    with _without_garbage_collection():
        from ortmatrix.views.run_page import write_run

        write_run(results, folder)


def run_with_progress(ask: "RunArguments", project: "Project", out: Path, publish: "Publish") -> "Results":
    """Run the matrix while showing progress. On Ctrl-C it says how to resume, and exits with 130."""
    with _without_garbage_collection():
        from ortmatrix.cli.console import LiveProgress
        from ortmatrix.commands.request import build_request
        from ortmatrix.commands.run.matrix import run_matrix

    async def run_request() -> "Results":
        if not request.reuse:  # a run that reuses every cell never waits for a worker
            asyncio.get_running_loop().call_later(PREPARE_AFTER_SECONDS, _prepare_to_report)
        return await run_matrix(request, publish, progress)

    with LiveProgress() as progress:
        progress.doing("plan", "finding releases and reading models")
        request = build_request(ask, project, out)
        progress.doing("plan", "")
        try:
            return run_in_loop(run_request())
        except KeyboardInterrupt:
            progress.say(f"Interrupted. Finished cells are in {out}; add --reuse {out} to go on from there.")
            raise typer.Exit(130) from None


def _prepare_to_report() -> None:
    """Load the modules and schemas that writing the report needs, so that the run's end need not wait."""
    from ortmatrix.records.results import Record, Results

    # Subclasses are listed in the order of their definition, so each schema reuses those of its fields.
    for record in Record.__subclasses__():
        if record.__module__ == Results.__module__:
            record.model_rebuild()
    for module in ("ortmatrix.views.run_page", "ortmatrix.views.terminal", "psutil", "tomlkit"):
        importlib.import_module(module)


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector, and afterwards exempt every existing object from it.

    Use this only around work whose objects live until the command ends, such as imports.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def parse_shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if parts is None or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard {text!r} is not I/N with I from 1 to N. Write it like 2/3.")
    return int(parts[1]), int(parts[2])
