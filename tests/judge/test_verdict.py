from pathlib import Path

import numpy as np
import pytest

from making import normal
from ortmatrix._judge.noise import Noise
from ortmatrix._judge.ties import Ranking
from ortmatrix._judge.verdict import Sensitivity, Verdict, deciding, judge
from ortmatrix._records.case import Case, DataSet
from ortmatrix._records.facts import Facts, Port
from ortmatrix._records.status import Status

SIGNAL = normal(1, 5000)


def verdict(actual, expected, known=None, generated=False, **facts):
    data_set = DataSet("set", {}, expected, generated=generated)
    return judge(Case("case", Path(), Facts(**facts), (data_set,)), data_set, actual, known or Sensitivity())


def with_noise(actual, *samples):
    noise = Noise()
    for sample in samples:
        noise.include(sample, SIGNAL)
    return verdict({"y": actual}, {"y": SIGNAL}, Sensitivity(noise={"y": noise}))


def off_by(share, seed=1):
    return SIGNAL + share * normal(1, 5000, seed=seed)


def test_a_missing_output_is_a_mismatch():
    assert verdict({}, {"y": SIGNAL}).message == "y is missing"


def test_drift_shows_both_figures():
    drifted = with_noise(off_by(0.1), off_by(0.05, seed=2))
    assert drifted.status == "drift"
    assert drifted.message == "y: relative L2 0.1, against 0.05 from the model's own noise"


def spiked(value):
    wrong = SIGNAL.copy()
    wrong[0, 7] += value
    return wrong


@pytest.mark.parametrize("actual", [off_by(0.3), spiked(3), spiked(np.nan), SIGNAL * 0, SIGNAL[:, :-1]])
def test_noise_does_not_excuse_a_fault(actual):
    assert with_noise(actual, off_by(0.05, seed=2)).status == "mismatch"


def test_noise_as_large_as_the_signal_proves_nothing_but_still_does_not_excuse_silence():
    assert with_noise(off_by(1), off_by(1, seed=2)).status == "unjudged"
    assert with_noise(off_by(60), off_by(17, seed=2)).status == "unjudged"
    assert with_noise(SIGNAL * 1e8, off_by(17, seed=2)).status == "mismatch"
    assert with_noise(SIGNAL * 0, off_by(1, seed=2)).status == "mismatch"


def test_a_length_may_move_as_far_as_the_noise_moves_it():
    sample = off_by(0.05, seed=2)[:, :4500]
    assert with_noise(off_by(0.05)[:, :4000], sample).status == "drift"
    assert with_noise(off_by(0.05)[:, :2000], sample).status == "mismatch"


def test_a_plausible_length_alone_is_no_proof_that_a_model_works():
    chaos = normal(1, 5500, seed=2)
    assert with_noise(normal(1, 4000, seed=3), chaos).status == "unjudged"
    assert with_noise(normal(1, 2000, seed=3), chaos).status == "mismatch"


@pytest.mark.parametrize(
    ("actual", "status"),
    [
        (SIGNAL, "unjudged"),
        (normal(1, 4000, seed=1), "unjudged"),
        (normal(2, 5000), "mismatch"),
        (spiked(np.nan), "mismatch"),
        (SIGNAL * 0, "mismatch"),
    ],
)
def test_a_random_output(actual, status):
    ports = (Port("y", shape=(1, "n")),)
    assert verdict({"y": actual}, {"y": SIGNAL}, Sensitivity(random={"y"}), outputs=ports).status == status


def test_a_detector_that_finds_nothing():
    nothing = {"boxes": np.zeros((0, 4), np.float32), "count": np.zeros(1, np.int64)}
    assert verdict(nothing, nothing, operators={"NonMaxSuppression"}).status == "unjudged"
    assert verdict(nothing, nothing).status == "pass"
    assert verdict({**nothing, "count": np.ones(1, np.int64)}, nothing, generated=True).status == "mismatch"


@pytest.mark.parametrize(
    ("indices", "left_out", "status"),
    [
        ([0, 2, 1, 3], 0, "pass"),
        ([1, 0, 2, 3], 0, "mismatch"),
        ([0, 1, 1, 3], 0, "mismatch"),
        ([0, 1, 2, 9], 0, "mismatch"),
        ([0, 1, 2, 9], 0.1, "pass"),
    ],
)
def test_only_tied_rows_may_change_places(indices, left_out, status):
    ranking = Ranking(np.array([[0.9, 0.5, 0.5, 0.1]]), np.array([left_out]), frozenset({"i"}))
    assert (
        verdict({"i": np.array([indices])}, {"i": np.arange(4)[None]}, Sensitivity(rankings=[ranking])).status
        == status
    )


def test_tied_rows_must_move_together_in_every_output():
    known = Sensitivity(
        rankings=[Ranking(np.array([[0.5, 0.5]]), np.array([0.0]), frozenset({"label", "box"}))]
    )
    expected = {"label": np.array([3, 4]), "box": normal(2, 4)}
    assert verdict({name: rows[::-1] for name, rows in expected.items()}, expected, known).status == "pass"
    assert verdict({**expected, "label": np.array([4, 3])}, expected, known).status == "mismatch"


def test_the_data_set_that_decides():
    passed, drifted, wrong = (Verdict(status) for status in (Status.PASS, Status.DRIFT, Status.MISMATCH))
    assert deciding([drifted, wrong, Verdict(Status.CRASH)]) == 1
    assert deciding([passed, drifted]) == 1
    assert deciding([Verdict(Status.UNJUDGED, blank=True), passed]) == 1
    assert deciding([passed, Verdict(Status.UNJUDGED)]) == 1
