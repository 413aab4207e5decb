"""The search for a chain of rewrites, on targets whose answer to each chain is scripted."""

import asyncio
from types import SimpleNamespace

import pytest

from ortmatrix.commands.fix import search
from ortmatrix.records.intervention import Intervention, RewriteStep
from ortmatrix.records.target import Target
from sample_runs import cell

FIRST, SECOND = Target.parse("onnxruntime@1.20.1:cpu"), Target.parse("onnxruntime-web@1.20.1:wasm")
A, B, C = STEPS = ("lower-ir-version", "lower-opset", "fill-empty-inputs")
AT_FIRST = "load_error", "It does not load"
CURED = "pass", ""


class ScriptedBench:
    """Gives a target's scripted outcome for a chain, and its first failure for any other chain."""

    def __init__(self, outcomes):
        self.outcomes, self.notes = outcomes, []

    async def trial(self, target, chain):
        status, message = self.outcomes[target].get(tuple(step.name for step in chain), AT_FIRST)
        return SimpleNamespace(
            target=target,
            cell=cell("model", str(target), status, message=message),
            cured=status == "pass",
            intervention=Intervention("rewrite", "", target, rewrites=chain),
            original=self,
            checked=SimpleNamespace(index=0),
        )


@pytest.fixture(autouse=True)
def every_step_is_a_candidate(monkeypatch):
    async def candidate_steps(*_):
        yield [RewriteStep(name) for name in STEPS]

    monkeypatch.setattr(search, "candidate_steps", candidate_steps)


def chain_for(outcomes):
    found = search.ChainSearch(ScriptedBench(outcomes), list(outcomes))
    asyncio.run(found.cure_all(list(outcomes), []))
    return [step.name for step in found.chain], found.needed_by


def test_it_starts_over_when_a_first_step_leads_to_a_fault_with_no_cure():
    outcomes = {(A,): ("run_error", "No cure"), (B,): ("run_error", "A second fault"), (B, C): CURED}
    assert chain_for({FIRST: outcomes}) == ([B, C], [[FIRST], [FIRST]])


def test_a_step_that_only_changes_the_fault_is_not_kept():
    assert chain_for({FIRST: {(A,): ("run_error", "No cure")}}) == ([], [])


def test_a_target_gets_the_first_choice_when_anothers_cure_rules_out_its_own():
    assert chain_for({FIRST: {(A,): CURED, (B,): CURED}, SECOND: {(B,): CURED}}) == ([B], [[SECOND]])


def test_a_cure_is_not_given_up_for_one_that_leaves_its_target_broken():
    assert chain_for({FIRST: {(A,): CURED}, SECOND: {(B,): CURED}}) == ([A], [[FIRST]])
