"""The test of a trigger, on faults that are planted as conditions on the generator's choices."""

import asyncio

import pytest

from ortmatrix.commands.hunt.emitters import exported_cases, known_forms
from ortmatrix.commands.hunt.report import adapters_text, title_of
from ortmatrix.commands.hunt.triggers import TriggerTest
from ortmatrix.fuzz.draw import rebuild
from ortmatrix.records.emitter import Emitter
from ortmatrix.records.findings import Finding


def trigger_of(given, is_faulty):
    async def has_fault(case):
        return is_faulty({name: choice.value for name, choice in case.choices.items()})

    return asyncio.run(TriggerTest(rebuild("Gemm", 1, given), has_fault, lambda _: False).run())


def finding(**fields):
    return Finding(
        target="t", status="mismatch", operators=["Gemm"], cases=1, reproducer="", cause=None, **fields
    )


@pytest.mark.parametrize(
    ("given", "is_faulty", "clauses"),
    [
        ({"columns": 33}, lambda c: c["columns"] >= 15, ["columns: 15 or more"]),
        ({"columns": 16}, lambda c: c["columns"] % 4 == 0, ["columns: a multiple of 4"]),
        ({"columns": 8}, lambda c: 7 <= c["columns"] <= 17, ["columns: 7 to 17"]),
        ({"transA": 1}, lambda c: c["transA"] == 1, ["transA: 1"]),
        # Shrinking cannot see a need for what the simplest case has anyway.
        ({"transA": 1}, lambda c: c["transA"] == 1 and c["rows"] <= 3, ["transA: 1", "rows: at most 3"]),
    ],
)
def test_it_finds_where_a_fault_starts_and_stops(given, is_faulty, clauses):
    trigger = trigger_of(given, is_faulty)
    assert (trigger.held, trigger.clauses) == (True, clauses)
    assert title_of(finding(trigger=trigger)) == f"Gemm gives wrong results when {'; '.join(clauses)}"


@pytest.mark.parametrize(
    ("is_faulty", "doubt"),
    [
        (lambda c: c["columns"] >= 16 or c["rows"] > 2, "also fails with"),
        (lambda c: c["columns"] >= 16 and (c["rows"] < 3 or c["inner"] < 4), "passes with"),
        (lambda c: None, "Too few"),
    ],
)
def test_a_condition_that_does_not_hold_is_only_seen(is_faulty, doubt):
    trigger = trigger_of({"columns": 16}, is_faulty)
    assert not trigger.held
    assert doubt in trigger.doubt
    assert title_of(finding(trigger=trigger, condition=["columns: 16"])).endswith(", seen with columns: 16")


def test_a_form_is_credited_only_to_a_tool_that_can_write_all_of_it():
    def tools(subject, given):
        return [(tool.by, tool.default) for tool, _ in exported_cases(rebuild(subject, 1, given))]

    assert "`nn.Linear`" in tools("Gemm", {"transB": 1, "columns": 16})[0][0]
    assert tools("Gemm", {"transA": 1}) == []
    assert tools("Conv", {"kernel_shape is left out": True}) == []
    assert [default for _, default in tools("com.microsoft.MatMulNBits", {"block_size": 64})] == [False]


def test_every_form_is_in_the_generators_terms():
    lacking = []
    for form in known_forms().form:
        others = [(name, value) for name, values in form.may.items() for value in values]
        variants = [form.has, *(form.has | {name: value} for name, value in others)]
        cases = [rebuild(subject, 1, given) for subject in form.subjects for given in variants]
        made = {(name, choice.value) for case in cases for name, choice in case.choices.items()}
        lacking += [(form.by, choice) for choice in {*form.has.items(), *others} - made]
    assert lacking == []


def test_findings_rank_by_who_writes_them_with_jsep_last():
    default, option = (Emitter(by="a tool", default=flag, source="") for flag in (True, False))
    ranked = [finding(emitted=default), finding(emitted=option), finding()]
    ranked.append(finding(emitted=default, implementation="JSEP"))
    assert sorted(ranked[2:] + ranked[:2], key=lambda found: found.rank) == ranked


def test_a_software_adapter_is_named():
    assert "No real GPU" in adapters_text(finding(software_adapters={"SwiftShader": True}))
    differing = finding(software_adapters={"SwiftShader": True, "lavapipe": False})
    assert "only on the software adapter SwiftShader" in adapters_text(differing)
