"""Combine what the user asked for with the project's configuration, into the `Request` for a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ortmatrix.causes.known import Expectations
from ortmatrix.commands.run.matrix import Request
from ortmatrix.commands.run.plan import RunTarget, resolve_columns
from ortmatrix.commands.selection import Selection, select_paths, select_suite
from ortmatrix.commands.tables import ConfiguredPath, ModelTable
from ortmatrix.config import Settings, beside, find_config, read_settings
from ortmatrix.inputs.options import InputOptions
from ortmatrix.records.case import Case
from ortmatrix.records.errors import UsageError, unknown
from ortmatrix.records.expectations import read_expectations
from ortmatrix.records.locations import asset_folder
from ortmatrix.runtimes.pinned import asks_for_pin, pinned_targets, with_pinned_releases
from ortmatrix.runtimes.resolve import built_in_presets

DEFAULT_OUT = Path("reports/latest")
# The keys that ask for a check of the user's own models, which a run of the corpus would not make.
_CHECKS_OF_MODELS = ("require", "against", "metrics", "expected", "samples", "steps", "feed", "edges")


@dataclass(frozen=True)
class Project:
    """A project's settings, and the folder that the paths in them are relative to."""

    settings: Settings
    folder: Path

    @classmethod
    def find(cls, config: Path | None = None) -> "Project":
        """Read `config`, or else the nearest configuration. Without either, every setting has its default."""
        path = config or find_config()
        return cls(read_settings(path), path.parent) if path else cls(Settings.model_construct(), Path())

    def out(self, named: Path | None) -> Path:
        """Return the output folder: `named`, or else the configured one, or else the default."""
        return named or (Path(beside(self.folder, self.settings.out)) if self.settings.out else DEFAULT_OUT)

    def targets(
        self, named: Sequence[str], preset: str | None, fallback: str, pinned: Sequence[Path] = ()
    ) -> tuple[list[str], list[str]]:
        """Return the targets that must be available, and those that may be skipped if they are not.

        Only a built-in preset's targets may be skipped. `fallback` is the preset to use when nothing names a
        target. `pinned` holds the lock files that --pinned names.
        """
        settings, optional = self.settings, list[str]()
        configured = [Path(beside(self.folder, file)) for file in settings.pinned]
        if not (named or preset is not None or pinned):
            named, preset, pinned = settings.targets, settings.preset, configured
        if preset in settings.presets:
            named = [*named, *settings.presets[preset]]
        elif preset is not None:
            if preset.lower() not in (presets := built_in_presets()):
                raise unknown("preset", preset, [*presets, *settings.presets])
            optional = presets[preset.lower()].targets
        elif not (named or pinned):
            optional = built_in_presets()[fallback].targets
        if any(map(asks_for_pin, named)):
            named = with_pinned_releases(named, pinned or configured)
        elif pinned:
            named = [*named, *pinned_targets(pinned)]
        if not (named or optional):
            raise UsageError(f"The preset {preset} lists no target. Add one.")
        return list(named), optional

    def select(
        self, paths: Sequence[str], suite: str | None, flags: InputOptions, keywords: Sequence[str]
    ) -> Selection:
        """Gather the cases to run. Raises UsageError if there are none."""
        if paths and suite:
            raise UsageError("Give either PATHs or --suite, not both.")
        tables = [ModelTable(n, entry, self.folder) for n, entry in enumerate(self.settings.models, 1)]
        if suite or not (paths or tables):
            if not suite and (keys := [key for key in _CHECKS_OF_MODELS if getattr(self.settings, key)]):
                raise UsageError(
                    f"The configuration sets {keys[0]}, but lists no `models`. List them, or give a PATH."
                )
            selection = select_suite(suite or "corpus", flags, keywords)
        else:
            sources = [ConfiguredPath(path) for path in paths] or [table.source for table in tables]
            selection = select_paths(sources, flags, self.settings.options(self.folder), keywords, tables)
        if not selection.cases:
            raise UsageError("\n".join(problem.message for problem in selection.problems))
        return selection

    def select_one(
        self, path: str | None, suite: str | None, flags: InputOptions, keywords: Sequence[str]
    ) -> Case:
        """Select exactly one case, for commands such as `diagnose`."""
        cases = self.select([path] if path else [], suite and suite.lower(), flags, keywords).cases
        if len(cases) > 1:
            some = ", ".join(case.name for case in cases[:5])
            raise UsageError(
                f"That is {len(cases)} models, such as {some}. Name one, by its PATH or with -k NAME."
            )
        return cases[0]


@dataclass(frozen=True)
class RunArguments:
    """The arguments of `ortmatrix run`. The configuration supplies those that are not set."""

    paths: Sequence[str] = ()
    targets: Sequence[str] = ()
    preset: str | None = None
    suite: str | None = None
    keywords: Sequence[str] = ()
    options: InputOptions = field(default_factory=InputOptions)
    expect: Path | None = None
    timeout: float | None = None
    jobs: int | None = None
    isolate: bool = False
    shard: tuple[int, int] | None = None
    reuse: Path | None = None
    measure: bool | None = None
    in_turns: tuple[str, str] | None = None
    columns: Sequence[RunTarget] = ()  # in place of `targets` and `preset`, when they are resolved already
    pinned: Sequence[Path] = ()


def build_request(arguments: RunArguments, project: Project, out: Path | None) -> Request:
    """Resolve the targets, read the expectations and gather the cases.

    This blocks, and may use the network to list releases and to download models.
    """
    settings = project.settings
    suite = (
        arguments.suite.lower()
        if arguments.suite
        else None
        if arguments.paths or settings.models
        else "corpus"
    )
    fallback = "default" if suite == "corpus" else "quick"
    columns = arguments.columns or resolve_columns(
        *project.targets(arguments.targets, arguments.preset, fallback, arguments.pinned)
    )
    shipped = asset_folder("models") / (
        "expectations.toml" if suite == "corpus" else f"expectations-{suite}.toml"
    )
    configured = Path(beside(project.folder, settings.expect)) if settings.expect and not suite else None
    notes = []
    if (
        configured and not arguments.expect and not configured.exists()
    ):  # normal before the first run is accepted
        notes.append(
            f"{configured} does not exist yet, so no failure is known. `ortmatrix accept` writes it."
        )
        configured = None
    expect = arguments.expect or configured or (shipped if suite and shipped.is_file() else None)
    expectations = Expectations(read_expectations(expect) if expect else ())
    selection = project.select(
        arguments.paths, arguments.suite and suite, arguments.options, arguments.keywords
    )
    notes += [
        f"The expectation for {p!r} matches no case." for p in expectations.unmatched(selection.all_names)
    ]
    cases = selection.cases
    if not (arguments.columns or arguments.targets or arguments.preset or arguments.pinned):
        cases, columns = _with_own_targets(selection, columns, project)
    return Request(
        cases,
        columns,
        out,
        problems=selection.problems,
        notes=[*notes, *selection.notes],
        expectations=expectations,
        timeout=arguments.timeout or settings.timeout,
        jobs=arguments.jobs or settings.jobs,
        isolate=arguments.isolate,
        shard=arguments.shard,
        reuse=arguments.reuse,
        measure=settings.measure if arguments.measure is None else arguments.measure,
        checks=selection.checks,
        digests=selection.digests,
        in_turns=arguments.in_turns,
    )


def _with_own_targets(
    selection: Selection, usual: Sequence[RunTarget], project: Project
) -> tuple[list[Case], Sequence[RunTarget]]:
    """Limit each case to its own `targets` or `preset`, or else the usual ones.

    Also returns all the targets.
    """
    own = {name: (s.targets, s.preset) for name, s in selection.sources.items() if s.targets or s.preset}
    if not own:
        return selection.cases, usual
    resolved = {key: resolve_columns(*project.targets(*key, "quick")) for key in dict.fromkeys(own.values())}
    cases, columns = list[Case](), list[RunTarget]()
    for case in selection.cases:
        chosen = resolved[own[case.name]] if case.name in own else usual
        cases.append(replace(case, targets=frozenset(str(column.target) for column in chosen)))
        columns += chosen
    # A target that one model requires is required.
    return cases, list({c.target: c for c in sorted(columns, key=lambda column: column.required)}.values())
