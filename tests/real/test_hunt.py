"""`ortmatrix hunt` on a real fault of a real release, and on faults planted in a real browser."""

import asyncio
import shutil
import signal
import subprocess
from pathlib import Path
from unittest.mock import AsyncMock

import onnx
import pytest
from playwright.sync_api import sync_playwright

from making import COMMAND, NATIVE, OLD_NATIVE, WASM, ortmatrix
from ortmatrix.commands.hunt.hunt import Hunt, run_hunt
from ortmatrix.commands.hunt.plan import make_plan
from ortmatrix.commands.hunt.study import FaultStudy
from ortmatrix.engine.lab import Progress
from ortmatrix.records.findings import read_findings
from ortmatrix.records.target import Target
from ortmatrix.runtimes.browser.chromium import find_browser
from ortmatrix.runtimes.table import RUNTIMES
from ortmatrix.views.hunt import write_findings

PADDED = ("hunt", "--op", "padded-window", "--seed", 1, "--count", 24, "--no-releases")


@pytest.fixture(scope="module")
def padded(tmp_path_factory):
    return ortmatrix(tmp_path_factory.mktemp("hunt"), *PADDED, targets=[OLD_NATIVE])


def pad_fusion(findings):
    (finding,) = (entry for entry in findings if entry["operators"] == ["Pad", "MaxPool"])
    return finding


def test_a_real_fault_is_reported_once_with_its_condition_and_its_cause(padded):
    written = padded.json("findings.json")
    finding = pad_fusion(written["findings"])
    assert (padded.status, written["tried"], written["complete"]) == (0, 24, True)
    assert (finding["target"], finding["status"]) == (OLD_NATIVE, "mismatch")
    assert (finding["cause"], finding["needs_optimizer"]) == ("pad-maxpool-fusion", True)
    assert "operator: MaxPool" in finding["condition"]
    assert len(finding["witnesses"]) == 2
    assert str(padded.folder) not in finding["upstream_report"]


def test_it_says_who_meets_it_how_to_avoid_it_and_that_upstream_has_it(padded):
    finding = pad_fusion(padded.json("findings.json")["findings"])
    assert "`F.pad` before a pool" in finding["emitted"]["by"]
    assert [found["kind"] for found in finding["workarounds"]] == ["rewrite"]
    assert "issues/24737" in finding["upstream_report"].partition("## What happens")[0]
    assert ("seen with" in finding["title"]) != finding["trigger"]["held"]
    assert "Workaround: " in padded.out


def test_its_reproducer_is_valid_fails_there_and_passes_where_it_was_fixed(padded, tmp_path):
    folder = padded.folder / pad_fusion(padded.json("findings.json")["findings"])["reproducer"]
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    ran = ortmatrix(tmp_path, "run", folder, targets=[OLD_NATIVE, NATIVE])
    assert ran.statuses == {(folder.name, OLD_NATIVE): "mismatch", (folder.name, NATIVE): "pass"}


def test_a_seed_replays_it_and_what_the_catalogue_has_is_not_new(padded, tmp_path):
    again = ortmatrix(tmp_path, *PADDED, "--only-new", "--jobs", 2, targets=[OLD_NATIVE])
    first, second = padded.json("findings.json"), again.json("findings.json")
    known, found = pad_fusion(second["known"]), pad_fusion(first["findings"])
    studied = {"title", "trigger", "workarounds", "upstream_report"}
    assert {name for name in found if found[name] != known[name]} <= studied
    assert (known["trigger"], known["workarounds"]) == (None, None)
    assert len(second["findings"] + second["known"]) == len(first["findings"])
    assert second["targets"] == first["targets"]


def test_a_later_hunt_finds_nothing_new_and_remembers_the_earlier_ones_faults(padded, tmp_path):
    later = ortmatrix(tmp_path, *PADDED, "--known", padded.folder, targets=[OLD_NATIVE]).json("findings.json")
    assert later["findings"] == []
    (remembered,) = padded.json("findings.json")["remembered"].values()
    assert later["remembered"]["onnxruntime@*:cpu"][: len(remembered)] == remembered


def test_it_hunts_on_the_release_that_the_project_pins(tmp_path):
    (tmp_path / "requirements.txt").write_text("onnxruntime==1.20.1\n")
    (tmp_path / "ortmatrix.toml").write_text(
        'pinned = "requirements.txt"\ntargets = "onnxruntime@pinned:cpu"\n'
    )
    ran = ortmatrix(tmp_path, "hunt", "--op", "Relu", "--seed", 1, "--count", 2, "--no-releases")
    assert [tally.target for tally in read_findings(tmp_path / "reports" / "latest").targets] == [
        OLD_NATIVE
    ], ran


def test_the_page_shows_the_finding(padded):
    finding = pad_fusion(padded.json("findings.json")["findings"])
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_browser()).new_page()
        page.goto((padded.folder / "index.html").as_uri())
        card = page.locator(f"#{finding['name']}")
        assert "The optimizer folds a zero Pad into MaxPool" in card.inner_text()
        assert card.locator(f"a[href='./{finding['standalone']}']").count() == 1


def test_an_interrupted_hunt_keeps_what_it_found(tmp_path):
    command = [*COMMAND, "hunt", "--op", "padded-window", "--seed", "1", "-t", OLD_NATIVE, "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        assert any(line.startswith("Found on") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    findings = read_findings(tmp_path)
    assert (process.returncode, findings.complete) == (130, False)
    assert (tmp_path / findings.findings[0].reproducer / "model.onnx").is_file()


def test_a_planted_fault_is_found_once_and_one_that_a_fresh_worker_lacks_is_not(tmp_path, monkeypatch):
    web, target = RUNTIMES["onnxruntime-web"], Target.parse(WASM)
    install, wanted = web.install, shutil.ignore_patterns("*jsep*", "*asyncify*", "*jspi*")
    tampered = shutil.copytree(install(target), tmp_path / "runtime", ignore=wanted)
    with (tampered / "dist" / "ort.wasm.min.js").open("a", encoding="utf-8") as script:
        script.write("\n" + Path(__file__).with_name("planted_slice.js").read_text(encoding="utf-8"))
    monkeypatch.setattr(web, "install", lambda asked: tampered if asked == target else install(asked))
    monkeypatch.setattr(FaultStudy, "find_workarounds", AsyncMock())  # it would start many more pages
    # This seed draws two faulty Slices in the first window, before the hunt can steer away from them.
    hunt = Hunt(make_plan(6, ["Slice", "Gemm"], ()), [target], tmp_path / "out", count=16, releases=False)
    found = asyncio.run(run_hunt(hunt, write_findings, Progress()))
    assert [(entry.operators, entry.condition) for entry in found.findings] == [(["Slice"], ["rank: 4"])]
    assert found.findings[0].trigger.boundaries[0].fails == ["4", "5", "6"]
    assert found.findings[0].cases > 1
    assert found.findings[0].cases + found.unconfirmed[0].cases == found.targets[0].failed
    assert [entry.operators for entry in found.unconfirmed] == [["Gemm"]]


@pytest.mark.parametrize(
    ("words", "said"),
    [(["--op", "Slise"], "Slice"), (["--minutes", "0"], "above 0"), (["--known", "nowhere"], "nowhere")],
)
def test_bad_usage_names_the_fix_and_writes_nothing(tmp_path, words, said):
    ran = ortmatrix(tmp_path, "hunt", *words)
    assert (ran.status, list(tmp_path.iterdir())) == (2, [])
    assert said in ran.err
