"""Keeps what a hunt has found. It is on disk after every change, so the hunt can stop at any time."""

import contextlib
import copy
import itertools
import re
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ortmatrix.causes.catalogue import catalogue
from ortmatrix.commands.diagnose.reproducer import graph_text
from ortmatrix.commands.hunt.faults import (
    Fault,
    condition_of,
    is_particular,
    is_same,
    software_adapter,
    symptom_of,
)
from ortmatrix.commands.hunt.refusals import blame_optimizer
from ortmatrix.commands.hunt.report import title_of, upstream_report
from ortmatrix.commands.out_folder import replacing
from ortmatrix.commands.snippets.render import write_standalone
from ortmatrix.engine.cells import Checked
from ortmatrix.engine.lab import Lab, Progress
from ortmatrix.fuzz.draw import Generated
from ortmatrix.fuzz.pieces.rules import origin_of
from ortmatrix.inputs.case_folders import EARLIER_FOLDER, read_case_folder, write_data_sets
from ortmatrix.oracle.opinions import Consensus
from ortmatrix.records.emitter import Emitter
from ortmatrix.records.findings import Doubt, Elsewhere, Finding, Findings, Fingerprint, TargetTally
from ortmatrix.records.target import Target, at_least
from ortmatrix.suites.writing import write_case

SAVE_SECONDS = 10
_SHADER_ERROR = re.compile(r"(?::\d+:\d+ error|validation error[^:\n]*): (?!Error while parsing)(.*)")
_THREAD = re.compile(r"/(issues|pull)/\d+")

PublishFindings = Callable[[Findings, Path], None]


@dataclass(frozen=True)
class SolvedCase:
    """A generated case, with what the second opinions say that it should output."""

    generated: Generated
    consensus: Consensus


def _name_for(subject: str, taken: Container[str] = ()) -> str:
    stem = subject.rpartition(".")[2].lower()
    return next(name for n in itertools.count(1) if (name := f"{stem}-{n}" if n > 1 else stem) not in taken)


def _write(folder: Path, solved: SolvedCase) -> None:
    case = solved.consensus.case
    settings = {
        "summary": f"From ortmatrix hunt, with the outputs of {' and '.join(solved.consensus.agreeing)}.",
        "outputs": {
            name: {key: limit for key, limit in asdict(tolerance).items() if key in ("atol", "rtol")}
            for name, tolerance in case.output_tolerances.items()
        },
    }
    write_case(folder, solved.generated.model, [], settings)
    write_data_sets(folder, case.facts, case.data_sets)
    if earlier := solved.generated.earlier:
        write_case(folder / EARLIER_FOLDER, earlier.model, [(feed, {}) for feed in earlier.feeds], {})


def _keep_case(out: Path, place: str, solved: SolvedCase) -> str:
    """Write a case folder, and return its path relative to `out`."""
    with replacing(out / place) as draft:
        _write(draft.folder, solved)
    return draft.home.relative_to(out).as_posix()


def _keep_reproducer(out: Path, place: str, solved: SolvedCase, checked: Checked) -> tuple[str, str]:
    """Write a case folder with a script that needs only the runtime. Returns both, relative to `out`."""
    with replacing(out / place) as draft:
        _write(draft.folder, solved)
        script = write_standalone(checked.oracle.case, checked.target, draft.folder)
    folder = draft.home.relative_to(out).as_posix()
    return folder, f"{folder}/{script.name}"


async def _run_as_a_user_would(lab: Lab, solved: SolvedCase, target: Target) -> Checked:
    """Run the case from a folder in a fresh worker, where the model's measured noise may still excuse it."""
    _write(folder := lab.new_folder(), solved)
    oracle = await lab.oracle(read_case_folder(folder, solved.generated.subject))
    return await blame_optimizer(lab, await lab.check(oracle, target, fresh=True))


def _shader_error(checked: Checked) -> str:
    found = _SHADER_ERROR.search(f"{checked.cell.error}\n{checked.cell.message}\n{checked.seen.log}")
    return found[1] if found else ""


class FindingStore:
    """The faults, doubts and counts of every target. `start` holds what is known before the first case."""

    def __init__(
        self,
        out: Path,
        targets: Sequence[Target],
        start: Findings,
        progress: Progress,
        publish: PublishFindings,
        *,
        only_new: bool,
    ) -> None:
        self.faults: dict[Target, list[Fault]] = {target: [] for target in targets}
        self.tallies = {target: TargetTally(target=str(target)) for target in targets}
        self._out, self._start, self._progress, self._only_new = out, start, progress, only_new
        self._publish = publish
        self._details: dict[Target, Mapping[str, str]] = {}
        self._disputed: dict[str, Doubt] = {}
        self._unconfirmed: dict[tuple[Target, str], Doubt] = {}
        self._began = self._saved = time.monotonic()

    def progressed(self, target: Target, doing: str = "") -> None:
        counts = f"{self.tallies[target].tried} cases, {len(self.faults[target])} faults"
        self._progress.doing(str(target), f"{target}: {counts}{doing}")
        if time.monotonic() - self._saved > SAVE_SECONDS:
            self.save()

    def met_again(self, fault: Fault, generated: Generated) -> None:
        fault.finding.cases += 1
        fault.operators.update(generated.operators if len(generated.operators) == 1 else ())

    def dispute(self, solved: SolvedCase) -> None:
        if (subject := solved.generated.subject) not in self._disputed:
            opinions = (
                dict.fromkeys(solved.consensus.agreeing, "the outputs in the example")
                | solved.consensus.dissent()
            )
            example = _keep_case(self._out, f"disputed/{_name_for(subject)}", solved)
            self._disputed[subject] = Doubt(
                operators=solved.generated.operators, cases=0, opinions=opinions, example=example
            )
        self._disputed[subject].cases += 1

    @contextlib.contextmanager
    def examining(self, target: Target, solved: SolvedCase, checked: Checked | None) -> Iterator[None]:
        """Keep the failure as unconfirmed if the hunt is stopped while it is being shrunk."""
        self.progressed(target, f"; shrinking a failure of {solved.generated.subject}")
        try:
            yield
        except BaseException:
            said = checked.cell.message if checked else ""
            self._doubt(target, solved, f"The hunt stopped before it was confirmed: {said}")
            raise

    async def confirm(
        self,
        lab: Lab,
        target: Target,
        solved: SolvedCase,
        fingerprint: Fingerprint,
        culprit: str,
        needs_optimizer: bool,
        instead_of: Fault | None,
    ) -> Fault | None:
        """Make a shrunk failure a new fault, if its case folder fails again in a fresh worker."""
        checked, generated = await _run_as_a_user_would(lab, solved, target), solved.generated
        if not symptom_of(checked):
            again = f"{checked.cell.status}. {checked.cell.message}".strip()
            self._doubt(target, solved, f"{fingerprint.symptom}, but a fresh worker gave {again}")
            return None
        # A warm worker may have failed because of an earlier case.
        fingerprint = fingerprint.model_copy(update={"symptom": symptom_of(checked)})
        others = [fault for fault in self.faults[target] if fault is not instead_of]
        for fault in others:
            has_its_cause = is_particular(checked.cell.cause) and checked.cell.cause == fault.finding.cause
            if has_its_cause or is_same(fault.fingerprint, fingerprint):
                self.met_again(fault, generated)
                return None
        taken = {fault.finding.name for faults in self.faults.values() for fault in faults}
        name = _name_for(generated.subject, taken)
        folder, script = _keep_reproducer(self._out, f"findings/{name}", solved, checked)
        cell = checked.cell
        finding = Finding(
            target=str(target),
            status=cell.status,
            operators=[culprit] if culprit else generated.operators,
            cases=1 + (instead_of.finding.cases if instead_of else 0),
            reproducer=folder,
            cause=cell.cause,
            name=name,
            message="\n".join(filter(None, (cell.message, _shader_error(checked)))).replace(
                str(checked.oracle.model.parent), "."
            ),
            condition=list(condition_of(generated)),
            needs_optimizer=needs_optimizer,
            witnesses=list(solved.consensus.agreeing),
            dissent=solved.consensus.dissent(),
            releases={target.version: True},
            graph=graph_text(copy.deepcopy(generated.model)),
            standalone=script,
            fingerprint=fingerprint,
            implementation=checked.seen.details.get("implementation", ""),
            software_adapters={adapter: True} if (adapter := software_adapter(target)) else {},
        )
        _add_what_is_known(finding, target)
        _add_origin(finding, generated)
        finding.title = title_of(finding)
        self._details[target] = checked.seen.details
        self.faults[target][:] = [
            *others,
            new := Fault(target, fingerprint, generated, checked.oracle, finding),
        ]
        if not (self._only_new and self._is_known(target, finding)):
            self._progress.say(f"Found on {target}: {finding.title}")
        self.save()
        return new

    def _doubt(self, target: Target, solved: SolvedCase, message: str) -> None:
        if (key := (target, solved.generated.subject)) not in self._unconfirmed:
            place = f"unconfirmed/{_name_for(key[1])}-{len(self._unconfirmed) + 1}"
            self._unconfirmed[key] = Doubt(
                operators=solved.generated.operators,
                cases=0,
                target=str(target),
                message=message,
                example=_keep_case(self._out, place, solved),
            )
        self._unconfirmed[key].cases += 1

    def earlier(self, target: Target) -> Sequence[Fingerprint]:
        return self._start.remembered.get(target.family, ())

    def _is_known(self, target: Target, finding: Finding) -> bool:
        if finding.fingerprint and any(is_same(finding.fingerprint, old) for old in self.earlier(target)):
            return True
        return is_particular(finding.cause)

    def wanted(self) -> list[Fault]:
        """Return the faults that will be listed as findings, each under the first target that has it."""
        return [
            first
            for first, *_ in self._groups()
            if not (self._only_new and self._is_known(first.target, first.finding))
        ]

    def _groups(self) -> list[list[Fault]]:
        """Group the faults that different targets share, and rank the groups. JSEP's fault never leads."""
        groups: list[list[Fault]] = []
        for target, faults in self.faults.items():
            for fault in faults:
                alike = (
                    group
                    for group in groups
                    if is_same(group[0].fingerprint, fault.fingerprint) and group[-1].target != target
                )
                if group := next(alike, None):
                    group.append(fault)
                else:
                    groups.append([fault])
        groups = [sorted(group, key=lambda fault: fault.finding.is_deprecated) for group in groups]
        return sorted(groups, key=lambda group: group[0].finding.rank)

    def _merged(self, group: list[Fault]) -> Finding:
        first = group[0]
        finding = first.finding.model_copy()
        finding.cases = sum(fault.finding.cases for fault in group)
        finding.also_on = [
            Elsewhere(**other.finding.model_dump(include=set(Elsewhere.model_fields))) for other in group[1:]
        ]
        finding.other_operators = sorted(
            {name for fault in group for name in fault.operators} - set(finding.operators)
        )
        finding.upstream_report = upstream_report(finding, self._details[first.target], self._start)
        return finding

    def save(self, *, complete: bool = False) -> Findings:
        wanted = {id(fault) for fault in self.wanted()}
        merged = [(id(group[0]) in wanted, self._merged(group)) for group in self._groups()]
        record = self._start.model_copy()
        record.tried = max(tally.tried for tally in self.tallies.values())
        record.findings = [finding for is_wanted, finding in merged if is_wanted]
        record.known = [finding for is_wanted, finding in merged if not is_wanted]
        record.targets = list(self.tallies.values())
        record.disputed, record.unconfirmed = list(self._disputed.values()), list(self._unconfirmed.values())
        record.causes = {
            name: catalogue()[name].info()
            for name in sorted({finding.cause for _, finding in merged if finding.cause})
        }
        record.remembered = dict(record.remembered)
        for target, faults in self.faults.items():
            earlier = record.remembered.get(target.family, [])
            new = [f.fingerprint for f in faults if not any(is_same(f.fingerprint, old) for old in earlier)]
            record.remembered[target.family] = earlier + new
        record.replay = f"{record.replay} --count {record.tried}"
        record.complete, record.seconds = complete, round(time.monotonic() - self._began, 1)
        self._publish(record, self._out)
        self._saved = time.monotonic()
        return record


def _add_origin(finding: Finding, generated: Generated) -> None:
    """Say where a piece of a model came from. Only `origin` names the model, whose name may be private."""
    if origin := origin_of(generated):
        finding.origin, finding.own_weights = str(origin), origin.own_weights
        if origin.own_form:
            by = "the model that this piece was cut from"
            finding.emitted = Emitter(by=by, default=True, source="its file", from_model=True)


def _add_what_is_known(finding: Finding, target: Target) -> None:
    """Take from the catalogue the threads about a known fault, and the release that mends it."""
    if not (finding.cause and is_particular(finding.cause)):
        return
    cause = catalogue()[finding.cause]
    threads = [cause.found.upstream if cause.found else "", *cause.links]
    finding.threads = [link for link in dict.fromkeys(threads) if _THREAD.search(link)]
    if cause.found and cause.found.mended_in and not at_least(target.version, cause.found.mended_in):
        finding.mended_in = cause.found.mended_in
