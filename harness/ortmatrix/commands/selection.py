"""Gather the cases of a run, from PATHs or from a built-in suite.

A model that cannot be used is recorded as a problem, and does not stop the others.
"""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ortmatrix.commands.ort_ports import read_ort_facts
from ortmatrix.commands.tables import ConfiguredPath, ModelTable, PlannedCase, plan_cases
from ortmatrix.config import read_settings
from ortmatrix.graph.facts import read_facts
from ortmatrix.graph.model_file import is_ort_format
from ortmatrix.inputs.case_builder import CaseBuilder, check_flags, check_used
from ortmatrix.inputs.case_folders import case_model, read_case_folder
from ortmatrix.inputs.hub import hub_name
from ortmatrix.inputs.loops import account_for_loop
from ortmatrix.inputs.options import InputOptions
from ortmatrix.inputs.paths import FoundModel, find_cases
from ortmatrix.inputs.user_python import UserPython
from ortmatrix.inputs.variants import Variants, with_kept_baseline
from ortmatrix.records.case import Case
from ortmatrix.records.checks import Check, Obstacle
from ortmatrix.records.errors import UsageError, cannot_read, first_few, unknown
from ortmatrix.records.locations import asset_folder
from ortmatrix.records.results import Problem
from ortmatrix.records.text import printable

SUITES = ("corpus", "conformance", "operators", "hub", "large")


@dataclass
class Selection:
    """The cases to run, and the models that could not be used."""

    cases: list[Case] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    all_names: list[str] = field(default_factory=list)  # including the cases that -k left out
    notes: list[str] = field(default_factory=list)
    sources: dict[str, ConfiguredPath] = field(default_factory=dict)  # by the name of the case
    checks: list[Check] = field(default_factory=list)  # one for each table of the configuration that applies
    digests: dict[str, str] = field(default_factory=dict)  # by case name, where a suite has stored one


def selected(names: Sequence[str], keywords: Sequence[str]) -> list[str]:
    """Return the names that -k selects.

    A keyword that is a whole name selects only that case, so that one cell can be run again. Any other
    keyword selects the names that contain it. Raises UsageError for a keyword that selects nothing.
    """
    whole = set(keywords).intersection(names)
    for keyword in keywords:
        if keyword not in whole and not any(keyword.lower() in name.lower() for name in names):
            some = ", ".join(names[:8])
            raise UsageError(f"No case's name contains {keyword!r}. The first names are: {some}.")
    parts = [keyword.lower() for keyword in keywords if keyword not in whole]
    return [name for name in names if not keywords or name in whole or any(p in name.lower() for p in parts)]


def select_paths(
    sources: Sequence[ConfiguredPath],
    flags: InputOptions,
    defaults: InputOptions,
    keywords: Sequence[str],
    tables: Sequence[ModelTable] = (),
) -> Selection:
    """Build the cases below these PATHs. Flags override a model's tables, which override `defaults`."""
    everything = plan_cases(sources, tables)
    selection = Selection(all_names=[plan.model.name for plan in everything])
    wanted = set(selected(selection.all_names, keywords))
    planned = [plan for plan in everything if plan.model.name in wanted]
    python, made = functools.cache(UserPython), dict[object, tuple[CaseBuilder, Variants | None]]()
    builders: dict[str, CaseBuilder] = {}  # by case
    for plan in planned:
        model, options = plan.model, flags.over(plan.source.options).over(defaults)
        # Variants with the same options share one copy of their baseline, so that it runs only once.
        key = repr(plan.source.options) if options.against else plan.tables or model.path_index
        if key not in made:
            builder = CaseBuilder(options, python(options.python))
            made[key] = builder, _variants_for(builder)
        builders[model.name], variants = made[key]
        selection.sources[model.name] = plan.source
        try:
            case = _read_case(model, builders[model.name], variants, plan.source.summary)
            arguments = case.arguments and (*case.arguments, *plan.selector)
            selection.cases.append(account_for_loop(replace(case, arguments=arguments), options))
        except UsageError as error:
            selection.problems.append(_problem(model, error))
        except OSError as error:
            selection.problems.append(_problem(model, cannot_read(error.filename or model.path, error)))
    selection.checks = _table_checks(tables, planned, selection.problems)
    if selection.cases and not selection.problems:
        check_flags(flags, list(builders.values()))
        is_whole = len(planned) == len(everything) and list(sources) == [table.source for table in tables]
        selection.notes += _check_configuration(tables, defaults, planned, builders, is_whole=is_whole)
    return selection


def _check_configuration(
    tables: Sequence[ModelTable],
    defaults: InputOptions,
    planned: Sequence[PlannedCase],
    builders: Mapping[str, CaseBuilder],
    *,
    is_whole: bool,
) -> list[str]:
    """Raise UsageError for a key that applies to none of its models, and return any notes.

    A key may be meant for a model that this run leaves out, so it is checked only if none was left out.
    """
    models = [plan.model for plan in planned]
    whole = [table for table in tables if is_whole or table.is_within(models)]
    for table in whole:
        own = [builders[plan.model.name] for plan in planned if table in plan.tables]
        with _in_configuration(f"In the table for {table.written}"):
            check_used(table.source.options, own)
    try:
        with _in_configuration("At the top of the configuration"):
            if len(whole) == len(tables):
                check_used(defaults, list(builders.values()))
    except UsageError as error:
        if tables or (defaults.steps or 1) > 1 or defaults.feed:
            raise
        return [str(error)]  # the file lists no models, so its names may be those of another model
    return []


@contextlib.contextmanager
def _in_configuration(where: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


def _table_checks(
    tables: Sequence[ModelTable], planned: Sequence[PlannedCase], problems: Sequence[Problem]
) -> list[Check]:
    """Account for each table that covers a model of this run. It is met when it reached all their cases."""
    unusable, checks = {problem.case for problem in problems}, []
    for table in tables:
        names = [plan.model.name for plan in planned if table in plan.tables]
        check = Check(kind="table", outcome="met", subject=table.written)
        if failed := [name for name in names if name in unusable]:
            check.outcome, check.obstacle = "not_checked", Obstacle.BAD_INPUT
            check.reason = f"{first_few(failed, 3)} could not be used."
        checks += [check] if names else []
    return checks


def _problem(model: FoundModel, error: UsageError) -> Problem:
    return Problem(case=model.name, message=printable(str(error)))


def _read_case(model: FoundModel, builder: CaseBuilder, variants: Variants | None, summary: str) -> Case:
    if variants:
        case = variants.case(
            read_case_folder(model.path, model.name) if model.path.is_dir() else _case_without_data(model)
        )
    elif model.path.is_dir():
        case = builder.folder_case(read_case_folder(model.path, model.name))
        case = with_kept_baseline(case, model.path, builder)
    else:
        facts = read_ort_facts(model.path) if is_ort_format(model.path) else None
        case = builder.model_case(model.path, model.name, facts)
    if builder.options.metrics and not case.against:  # a kept case may bring its own baseline
        raise UsageError("--metric needs a baseline. Add --against MODEL, such as the float32 one.")
    # No command can repeat data that came from Python, so such a case is run again from its kept folder.
    arguments = () if builder.options.is_from_python else (model.argument, *case.arguments)
    return replace(case, arguments=arguments, summary=summary or case.summary)


def select_suite(suite: str, flags: InputOptions, keywords: Sequence[str]) -> Selection:
    if suite not in SUITES:
        raise unknown("suite", suite, SUITES)
    if flags.against or flags.require or flags.metrics:
        raise UsageError("A suite has no baseline. With --against, name the variants as PATHs.")
    return _select_hub(flags, keywords) if suite == "hub" else _select_built(suite, flags, keywords)


def _select_hub(flags: InputOptions, keywords: Sequence[str]) -> Selection:
    entries = {
        hub_name(entry.path): entry for entry in read_settings(asset_folder("models") / "hub.toml").models
    }
    sources = [ConfiguredPath.of(entries[name], Path()) for name in selected(list(entries), keywords)]
    selection = select_paths(sources, flags, InputOptions(), ())
    selection.cases = [_in_suite(case, "hub", flags.as_flags()) for case in selection.cases]
    selection.all_names = list(entries)
    return selection


def _select_built(suite: str, flags: InputOptions, keywords: Sequence[str]) -> Selection:
    """Select from a suite whose case folders are generated on this machine."""
    from ortmatrix.suites.folders import (
        conformance_folder,
        corpus_folder,
        coverage_of,
        large_folder,
        operators_folder,
    )
    from ortmatrix.suites.parsed import read_suite_case

    if flags.replaces_data:
        raise UsageError(
            f"The {suite} suite has its own inputs and outputs, so --edges, --samples and --expected do not "
            "apply to it. Name a model or a case folder."
        )
    folders = {"corpus": corpus_folder, "conformance": conformance_folder, "operators": operators_folder}
    root = folders.get(suite, large_folder)()
    selection = Selection(all_names=sorted(entry.name for entry in os.scandir(root) if entry.is_dir()))
    selection.notes += [coverage_of(root)] if suite == "operators" else []
    builder = CaseBuilder(flags)
    for name in selected(selection.all_names, keywords):
        stored = read_suite_case(root, name)
        case = builder.with_tolerances(stored.case)
        if case is stored.case:  # no flag has changed it
            selection.digests[name] = stored.digest
        selection.cases.append(_in_suite(case, suite, case.arguments))
    if selection.cases:
        check_flags(flags, [builder])
    return selection


def _in_suite(case: Case, suite: str, flags: Sequence[str]) -> Case:
    return replace(case, suite=suite, arguments=("--suite", suite, "-k", case.name, *flags))


def _case_without_data(found: FoundModel) -> Case:
    model = case_model(found.path) if found.path.is_dir() else found.path
    assert model
    facts = read_ort_facts(model) if is_ort_format(model) else None
    return Case(found.name, model, facts or read_facts(model), ())


def _variants_for(builder: CaseBuilder) -> Variants | None:
    """Read the baseline that --against names. Returns None if there is none."""
    against, require = builder.options.against, builder.options.require
    if against is None:
        if require:
            raise UsageError("--require needs a baseline. Add --against MODEL, such as the float32 one.")
        return None
    try:
        found = find_cases([against])
        if len(found) > 1:
            raise UsageError(f"{against} is {len(found)} models. Name one, such as {found[0].argument}.")
        return Variants(_case_without_data(found[0]), found[0].argument, builder)
    except OSError as error:
        raise cannot_read(Path(against), error) from None
    except UsageError as error:
        raise UsageError(f"--against: {error}") from None
