import pytest

from ortmatrix._causes.catalogue import catalogue
from ortmatrix._records.results import CaseInfo
from ortmatrix._report.operators import LACKING, NEWER_THAN_RELEASE, operator_table, standings_of
from report.sample_runs import GPU, NATIVE, ON_CPU, cell, mixed_run, run_of

TAGS = {"operator": "Add", "opset": "14", "dtype": "int8"}
OUTCOMES = {
    ".": {},
    "x": {"status": "mismatch"},
    "n": {"status": "load_error", "cause": "opset-too-new"},
    "k": {"status": "load_error", "cause": "missing-kernel"},
    "f": {"status": "fault"},
}


@pytest.mark.parametrize(
    ("letters", "spans"),
    [
        ("....", [("1.0.0 to 1.3.0 (4 tested)", "works")]),
        ("nk..", [("1.0.0", "too-new"), ("1.1.0", "unsupported"), ("since 1.2.0", "works")]),
        (".xx.", [("1.0.0", "works"), ("broken in 1.1.0, 1.2.0", "broken"), ("since 1.3.0", "works")]),
        (".k", [("1.0.0", "works"), ("broken in 1.1.0", "unsupported")]),
        (".f.", [("1.0.0, 1.2.0", "works")]),
        ("f", [("1.0.0", "no-result")]),
    ],
)
def test_releases_fold_into_since_and_broken_in(letters, spans):
    cells = [cell("add", f"onnxruntime@1.{n}.0:cpu", **OUTCOMES[letter]) for n, letter in enumerate(letters)]
    cells.append(cell("add_expanded", cells[0].target, "crash"))
    cases = [CaseInfo(name="add", tags=TAGS), CaseInfo(name="add_expanded", tags=TAGS | {"expanded": "true"})]
    whole, variant = operator_table(run_of(cells, cases=cases))["rows"]
    assert (whole[:3], variant[:3]) == (["Add", "", ""], ["Add", "14", "int8"])
    assert [(span["label"], span["counts"]) for span in variant[3][0]] == [(a, {b: 1}) for a, b in spans]


def test_only_a_test_that_ran_wholly_on_the_gpu_counts_for_it():
    placements = [{"webgpu": 1, "cpu": 0}, {"webgpu": 1, "cpu": 1}, ON_CPU, None]
    cells = [cell("a", GPU, placement=placement) for placement in placements]
    cells += [cell("a", NATIVE, placement={"cpu": 1}), cell("b", NATIVE)]
    assert standings_of(cells) == ["works", "cpu", "cpu", "cpu", "works", "works"]


def test_the_causes_that_it_sorts_by_exist():
    assert catalogue().keys() >= LACKING | NEWER_THAN_RELEASE


def test_other_runs_have_no_table():
    assert operator_table(mixed_run()) is None
