"""`ortmatrix hunt`."""

import asyncio
import contextlib
import secrets
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortmatrix.cli import flags
from ortmatrix.cli.flags import with_visitor_flags
from ortmatrix.records.errors import FaultError, UsageError

if TYPE_CHECKING:
    from ortmatrix.commands.hunt.pieces import Sites
    from ortmatrix.commands.request import Project
    from ortmatrix.engine.lab import Progress
    from ortmatrix.inputs.options import InputOptions
    from ortmatrix.records.case import ModelFacts

DEFAULT_MINUTES = 5
DEFAULT_TARGETS = ("onnxruntime@latest:cpu", "onnxruntime-web@latest:webgpu")  # JSEP is deprecated


@with_visitor_flags
def hunt(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH",
            help="Models to cut pieces from, and whose operators and types to draw on.",
            show_default=False,
        ),
    ] = None,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            "-t",
            metavar="TARGET",
            help=f"Where to hunt. [default: the configuration's `targets`, or {', '.join(DEFAULT_TARGETS)}]",
        ),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(metavar="N", help=f"How long. [default: {DEFAULT_MINUTES}, unless --count is given]"),
    ] = None,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, max=10**12, help="How many cases.")] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=2**53, help="Replays a hunt. [default: a new one]")
    ] = None,
    operators: Annotated[
        list[str] | None,
        typer.Option("--op", metavar="NAME", help="Only this operator, or a graph such as conv-block."),
    ] = None,
    grounds: Annotated[
        list[str] | None,
        typer.Option(
            "--ground",
            metavar="NAME",
            help="Only this kind of case, such as ml, or pieces of real models. Repeat it for several.",
        ),
    ] = None,
    files: Annotated[
        flags.Repeated,
        typer.Option(
            "--inputs", metavar="[INPUT=]FILE", help="Run the model on these inputs before it is cut."
        ),
    ] = None,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    ranges: flags.Ranges = None,
    own_weights: Annotated[
        bool,
        typer.Option(
            "--own-weights",
            help="Also try your model's own weights, which the hunt's folder may then hold. "
            "[default: random values with the same spread]",
        ),
    ] = False,
    out: flags.Out = None,
    only_new: Annotated[
        bool, typer.Option("--only-new", help="Do not count faults that have a known cause.")
    ] = False,
    known: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="An earlier hunt, whose faults are not new. Implies --only-new."),
    ] = None,
    releases: Annotated[bool, typer.Option(help="Try each fault on other releases, installing them.")] = True,
    jobs: flags.Jobs = None,
    timeout: flags.Timeout = None,
    config: flags.Config = None,
) -> None:
    """Find a runtime's bugs with generated models, and report each once, with a reproducer.

    Exit status: 0 done, whatever it found, 2 unusable input, 3 a target could not be hunted.
    """
    from ortmatrix.cli.console import LiveProgress, plain_console
    from ortmatrix.commands.hunt.hunt import Hunt, run_hunt
    from ortmatrix.commands.hunt.plan import make_plan
    from ortmatrix.commands.request import Project
    from ortmatrix.commands.run.plan import resolve_columns
    from ortmatrix.fuzz.pieces.rules import as_rules
    from ortmatrix.inputs.options import InputOptions
    from ortmatrix.records.findings import read_findings
    from ortmatrix.runtimes.places.machine import usable_cores
    from ortmatrix.views.hunt import summary_lines, write_findings

    if minutes is not None and not 0 < minutes < 1e6:
        raise UsageError(f"--minutes {minutes:g} is no length of time. Give a number above 0, such as 20.")
    project = Project.find(config)
    folder = project.out(out)
    paths, grounds = paths or [], [name.strip() for text in grounds or () for name in text.split(",")]
    seed = secrets.randbelow(10**6) if seed is None else seed
    options = InputOptions.from_flags(files=files, dims=dims, shapes=shapes, ranges=ranges)
    model_flags = [*options.as_flags(), *["--own-weights"] * own_weights]
    cuts = "pieces" in grounds if grounds else bool(paths)
    if model_flags and not (paths and cuts):
        raise UsageError(
            f"{model_flags[0]} applies only to the pieces of your own model. "
            + ("Add --ground pieces, or leave it out." if paths else "Give the model's PATH.")
        )
    models = _facts_of(paths)
    earlier = [read_findings(path) for path in known or ()]
    with LiveProgress() as progress, contextlib.ExitStack() as stack:
        named = targets or project.settings.targets or DEFAULT_TARGETS
        columns = resolve_columns(*project.targets(named, None, "quick"))
        if fault := next((column.fault for column in columns if column.fault), ""):
            raise FaultError(fault)
        notes = []
        if cuts:
            cut = _cut(project, paths, options, seed, progress, own_weights=own_weights)
            # A model that cannot be cut still chooses the operators to generate, so that is an error only
            # if the user asked for its pieces.
            lost_a_model = bool(paths and cut.notes and (grounds or model_flags))
            if lost_a_model or (grounds and not cut.sites):
                raise UsageError("\n".join(cut.notes))
            stack.enter_context(as_rules(cut.sites))
            notes = cut.notes
        plan = make_plan(seed, operators or (), models, grounds)
        words = [*paths, *model_flags, *(word for column in columns for word in ("-t", str(column.target)))]
        words += [word for ground in grounds for word in ("--ground", ground)]
        words += [word for operator in operators or () for word in ("--op", operator)]
        words += [word for path in known or () for word in ("--known", str(path))]
        request = Hunt(
            replace(plan, notes=(*notes, *plan.notes)),
            [column.target for column in columns],
            folder,
            seconds=None if count and minutes is None else 60 * (minutes or DEFAULT_MINUTES),
            count=count,
            jobs=jobs or project.settings.jobs or min(usable_cores() // 2, 8),
            timeout=timeout or project.settings.timeout,
            known=earlier,
            only_new=only_new or bool(known),
            releases=releases,
            command=shlex.join(["ortmatrix", "hunt", *words, "--seed", str(plan.seed)]),
        )
        progress.say(
            f"Hunting with seed {plan.seed}. Ctrl-C stops it, and keeps what it has found in {folder}."
        )
        findings = asyncio.run(run_hunt(request, write_findings, progress))
    console = plain_console()
    for text in summary_lines(findings, folder):
        console.print(text)
    raise typer.Exit(3 if any(tally.stopped or not tally.tried for tally in findings.targets) else 0)


def _cut(
    project: "Project",
    paths: list[str],
    options: "InputOptions",
    seed: int,
    progress: "Progress",
    *,
    own_weights: bool,
) -> "Sites":
    """Cut the user's models, or else the hub suite's, whose weights are public."""
    from ortmatrix.commands.hunt.pieces import Sites, cut_sites

    try:
        selection = project.select(paths, None if paths else "hub", options, ())
    except UsageError as error:
        if options.as_flags() or not paths:
            raise
        return Sites(notes=[f"No piece was cut. {error}"])
    cutting = cut_sites(
        selection.cases, seed, progress, own_weights=own_weights or not paths, variants=not paths
    )
    cut = asyncio.run(cutting)
    cut.notes += [f"No piece was cut from {each.case}. {each.message}" for each in selection.problems]
    return cut


def _facts_of(paths: list[str]) -> list["ModelFacts"]:
    """Read only the models' facts, so that one whose inputs cannot be generated is accepted too."""
    from ortmatrix.graph.facts import read_facts
    from ortmatrix.inputs.case_folders import case_model
    from ortmatrix.inputs.paths import find_cases

    found = [case.path for case in find_cases(paths)] if paths else []
    return [
        read_facts((case_model(path) or path / "model.onnx") if path.is_dir() else path) for path in found
    ]
