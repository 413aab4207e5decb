"""The cases and targets of a run, in the order that every view shows them."""

from ortmatrix._records.results import CaseInfo, Results, TargetInfo
from ortmatrix._records.target import Target


def cases_of(results: Results) -> list[CaseInfo]:
    """Only `cells` is required of a results file, so a case that it alone names gets a bare entry."""
    cases = {case.name: case for case in results.cases}
    for cell in results.cells:
        if cell.case not in cases:
            cases[cell.case] = CaseInfo(name=cell.case)
    return list(cases.values())


def targets_of(results: Results) -> list[TargetInfo]:
    """By runtime and provider, then options, with releases in order."""
    targets = {info.target: info for info in results.targets}
    for name in {cell.target for cell in results.cells} - targets.keys():
        target = Target.parse(name)
        targets[name] = TargetInfo(
            target=name,
            runtime=target.runtime,
            version=target.version,
            provider=target.provider,
            options=dict(target.options),
        )
    return sorted(targets.values(), key=lambda info: Target.parse(info.target).sort_key)


def path_twins(targets: list[TargetInfo]) -> dict[str, str]:
    """For each `load=buffer` target, the same target loading by path, where the run has that too."""
    names = {info.target for info in targets}
    twins = {
        info.target: str(Target.parse(info.target).with_option("load", None))
        for info in targets
        if info.options.get("load") == "buffer"
    }
    return {name: twin for name, twin in twins.items() if twin in names}
