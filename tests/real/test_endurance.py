"""Interrupts, kills, hangs, a lost network and an unwritable folder, on real processes."""

import contextlib
import functools
import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from making import (
    COMMAND,
    LOOPS_FOREVER,
    NATIVE,
    OLD_NATIVE,
    WASM,
    WEBGPU,
    X,
    case_folder,
    model,
    normal,
    ortmatrix,
    relu_case,
    save,
)
from ortmatrix.commands.run.reuse import JOURNAL_FILE
from ortmatrix.inputs.protobufs import write_value
from ortmatrix.records.case import Port
from ortmatrix.records.target import Target
from ortmatrix.runtimes.table import runtime_named

PATIENCE = 120


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def start(cwd, *words):
    return psutil.Popen(
        [*COMMAND, "run", "cases", *words], cwd=cwd, stdout=subprocess.DEVNULL, start_new_session=True
    )


def finished_cells(cwd):
    journal = cwd / "reports" / "latest" / JOURNAL_FILE
    return journal.read_bytes().count(b"\n") if journal.is_file() else 0


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def command_of(process):
    """A browser's helper or a retired worker may end at any moment."""
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_an_interrupted_run_keeps_its_cells_leaves_nothing_and_resumes(tmp_path, sent):
    relu_case(tmp_path / "cases" / "a")
    case_folder(tmp_path / "cases" / "b", model(LOOPS_FOREVER), ({"x": X}, {"y": X}))
    with start(tmp_path, "-t", NATIVE, "-t", WASM, "--jobs", "2") as run:
        wait_for(lambda: finished_cells(tmp_path) == 2)
        children = run.children(recursive=True)
        words = " ".join(map(command_of, children))
        profile = Path(re.search(r"--user-data-dir=(\S+)", words)[1])
        assert profile.is_dir()
        # A terminal and `timeout` signal the whole group, Playwright's driver included.
        (os.kill if sent is signal.SIGKILL else os.killpg)(run.pid, sent)
        assert run.wait(PATIENCE) == (-sent if sent is signal.SIGKILL else 130)
    wait_for(lambda: all(map(is_gone, children)))
    if sent is not signal.SIGKILL:
        written = json.loads((tmp_path / "reports/latest/results.json").read_bytes())
        assert (written["complete"], len(written["cells"])) == (False, 2)
    wait_for(lambda: not list(Path(tempfile.gettempdir()).glob(f"ortmatrix-run-{run.pid}-*")))
    wait_for(lambda: not profile.exists())
    relu_case(tmp_path / "cases" / "b")
    resumed = ortmatrix(tmp_path, "run", "cases", "--reuse", "reports/latest", targets=[NATIVE, WASM])
    assert resumed.status == 0
    assert {(case, cell.get("reused", False)) for (case, _), cell in resumed.cells.items()} == {
        ("a", True),
        ("b", False),
    }


@pytest.mark.parametrize(
    ("target", "mark"), [(NATIVE, "python_worker"), (WASM, "--type=renderer"), (WASM, "--ortmatrix-browser")]
)
def test_a_worker_killed_from_outside_costs_no_result(tmp_path, target, mark):
    slow = model(LOOPS_FOREVER.replace('("", go', "(turns, go"), turns=np.int64(100_000))
    for name in "abcd":
        case_folder(tmp_path / "cases" / name, slow, ({"x": X}, {"y": X}))
    with start(tmp_path, "-t", target) as run:
        wait_for(lambda: finished_cells(tmp_path))
        victims = [child for child in run.children(recursive=True) if mark in command_of(child)]
        for victim in victims:
            with contextlib.suppress(psutil.NoSuchProcess):  # it may end with an earlier victim
                victim.kill()
        assert victims
        assert finished_cells(tmp_path) < 4
        assert run.wait(PATIENCE) == 0


@pytest.mark.slow
def test_a_model_that_hangs_or_asks_for_100_gb_costs_its_own_cell(tmp_path):
    greedy = model(
        """(float[1,4] x, int64[1] size) => (float y) {
            all = ConstantOfShape <value = float[1] {1}> (size)
            y = ReduceSum <keepdims = 0> (all)
        }"""
    )
    case_folder(
        tmp_path / "cases" / "a",
        greedy,
        ({"x": X, "size": np.array([25 * 10**9])}, {"y": np.float32(25e9)[...]}),
    )
    case_folder(tmp_path / "cases" / "b", model(LOOPS_FOREVER), ({"x": X}, {"y": X}))
    relu_case(tmp_path / "cases" / "c")
    statuses = ortmatrix(tmp_path, "run", "cases", "--timeout", "3", targets=[NATIVE, WASM]).statuses
    for target in (NATIVE, WASM):
        assert statuses["a", target] in ("run_error", "crash", "timeout")
        assert (statuses["b", target], statuses["c", target]) == ("timeout", "pass")


def test_reuse_takes_only_what_is_unchanged(tmp_path):
    made = model("(float[1,4] x) => (float[1,64] y) { y = MatMul (x, w) }", w=np.zeros((4, 64), np.float32))
    for name in ("same", "data", "inputs"):
        case_folder(tmp_path / "cases" / name, made, ({"x": X}, {"y": np.zeros((1, 64), np.float32)}))
    save(tmp_path / "cases/data/model.onnx", made, save_as_external_data=True, location="w", size_threshold=0)

    def reused(*words, target=NATIVE):
        cells = ortmatrix(tmp_path, "run", "cases", "--reuse", "first", *words, targets=[target]).cells
        return {case for (case, _), cell in cells.items() if cell.get("reused")}

    ortmatrix(tmp_path, "run", "cases", "--out", "first", targets=[NATIVE])
    assert reused() == {"same", "data", "inputs"}
    assert reused("--atol", "1") == reused(target=OLD_NATIVE) == set()
    (tmp_path / "cases/data/w").write_bytes(b"\1" * 1024)
    write_value(tmp_path / "cases/inputs/test_data_set_0/input_0.pb", -X, Port("x"))
    assert reused() == {"same"}


def cache_with_only(folder, *targets):
    """Make a cache that holds these releases and no others, whatever the user has installed before."""
    for target in map(Target.parse, targets):
        entry = runtime_named(target.runtime).install(target)
        (folder / entry.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / entry.parent.name / entry.name).symlink_to(entry)
    return {"ORTMATRIX_CACHE": str(folder)}


def test_with_no_network_cached_targets_run_and_the_others_say_why(tmp_path):
    relu_case(tmp_path / "cases")
    own_cache = cache_with_only(tmp_path / "cache", NATIVE, WASM)
    with socket.socket() as unheard:  # bound, and never listening: every connection is refused
        unheard.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{unheard.getsockname()[1]}/"
        offline = {"UV_DEFAULT_INDEX": nowhere, "UV_HTTP_RETRIES": "0", "npm_config_registry": nowhere}
        missing = ["onnxruntime@1.16.1:cpu", "onnxruntime-web@1.16.1:wasm"]
        ran = ortmatrix(tmp_path, "run", "cases", targets=[NATIVE, WASM, *missing], env=own_cache | offline)
    assert ran.status == 3
    assert (ran.statuses["cases", NATIVE], ran.statuses["cases", WASM]) == ("pass", "pass")
    for target in missing:
        assert ran.statuses["cases", target] == "fault"
        assert "network" in ran.cells["cases", target]["message"]


def test_two_runs_share_an_empty_cache_and_a_damaged_install_is_repaired(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTMATRIX_CACHE", str(tmp_path / "cache"))
    relu_case(tmp_path / "cases")
    with (
        start(tmp_path, "-t", NATIVE, "--out", "a") as first,
        start(tmp_path, "-t", NATIVE, "--out", "b") as other,
    ):
        assert (first.wait(PATIENCE), other.wait(PATIENCE)) == (0, 0)
    next((tmp_path / "cache").rglob("onnxruntime_pybind11_state*")).write_bytes(b"damaged")
    assert ortmatrix(tmp_path, "run", "cases", targets=[NATIVE]).status == 0
    assert "python/onnxruntime-1.32.0" in ortmatrix(tmp_path, "cache", "--prune").out
    assert "removed" in ortmatrix(tmp_path, "cache", "--prune", "--days", "0").out
    assert "onnxruntime" not in ortmatrix(tmp_path, "cache").out


def test_files_in_out_that_are_not_ours_stay(tmp_path):
    save(tmp_path / "m.onnx", model("(float[1,4] x) => (float[1,4] y) { y = Relu (x) }"))
    theirs = [tmp_path / name for name in ("out/cases/m/model.onnx", "site/index.html", "file")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    ran = [
        ortmatrix(tmp_path, "run", "m.onnx", "--out", out, targets=[NATIVE])
        for out in ("out", "site", "file/x")
    ]
    assert [done.status for done in ran] == [0, 2, 2]
    assert "Cannot write" in ran[2].err
    assert [path.read_text() for path in theirs] == ["mine"] * 3


@pytest.mark.parametrize(
    "room", [200, 8000, 20_000], ids=["not for the journal", "not for the kept case", "not for the page"]
)
def test_a_disk_that_fills_up_leaves_the_earlier_run_whole(tmp_path, room):
    def contents():
        return {path: path.read_bytes() for path in out.rglob("*.*") if path.name != JOURNAL_FILE}

    made = model("(float[1,4] x) => (float[1,750] y) { y = MatMul (x, w) }", w=normal(4, 750))
    save(tmp_path / "cases" / "m.onnx", made)
    out = ortmatrix(tmp_path, "run", "cases", targets=[NATIVE]).folder
    before = contents()
    assert out / "cases/m/model.onnx" in before
    little_room = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    command = [*COMMAND, "run", "cases", "-t", f"{NATIVE},opt=basic"]
    done = subprocess.run(command, cwd=tmp_path, preexec_fn=little_room, capture_output=True, check=False)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith(b"ortmatrix: Cannot write")
    assert b"Traceback" not in done.stderr
    assert contents() == before


def test_an_input_of_300_mb_fits_in_four_times_that(tmp_path):
    save(tmp_path / "m.onnx", model("(float[76800,1024] x) => (float[1,1] y) { y = ReduceMax (x) }"))
    cap = functools.partial(resource.setrlimit, resource.RLIMIT_DATA, (1200 * 2**20,) * 2)
    command = [*COMMAND, "run", "m.onnx", "-t", NATIVE]
    done = subprocess.run(command, cwd=tmp_path, preexec_fn=cap, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    shutil.rmtree(tmp_path / "reports")


@pytest.mark.slow
def test_2000_cells_in_one_browser_target(tmp_path):
    first = relu_case(tmp_path / "cases" / "0")
    for number in range(1, 2000):
        shutil.copytree(first, first.with_name(str(number)))
    ran = ortmatrix(tmp_path, "run", "cases", "--jobs", "1", targets=[WASM])
    assert list(ran.statuses.values()) == ["pass"] * 2000


def test_a_temporary_folder_with_a_long_path_works_and_is_left_empty(tmp_path):
    temporary = tmp_path / ("long" * 20)
    temporary.mkdir()
    ran = ortmatrix(
        tmp_path, "run", relu_case(tmp_path / "relu"), targets=[WASM, WEBGPU], env={"TMPDIR": str(temporary)}
    )
    assert list(ran.statuses.values()) == ["pass", "pass"]
    assert list(temporary.iterdir()) == []
