import io
import time
from pathlib import Path

from rich.console import Console

from ortmatrix.cli.console import LiveProgress
from ortmatrix.records.results import CaseInfo, DataSetInfo, Problem, Results
from ortmatrix.views.lines import verdict_line
from ortmatrix.views.markdown import run_summary
from ortmatrix.views.terminal import print_summary
from sample_runs import (
    GPU,
    JSEP,
    NATIVE,
    NO_KERNEL,
    ON_CPU,
    WASM,
    cell,
    huge_run,
    mixed_run,
    model_run,
    run_of,
    variants_run,
)

HOSTILE = "[bold]x[/oops] :smile: \x1b]0;title\x07 \x9b2J \u202e\r\nReport: elsewhere"


def summary(results, encoding="utf-8"):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding=encoding, newline="\n")
    print_summary(results, Path("out"), Console(file=pipe, width=40, force_terminal=False))
    pipe.seek(0)
    return pipe.read().strip()


def test_it_leads_with_what_is_unexpected_and_ends_with_the_report():
    text = summary(mixed_run())
    in_order = [
        "3 unexpected failures",
        "divide: crash on onnxruntime 1.20.1 cpu\n    SIGFPE",
        "Why: Cause not recognised.",
        "Why: The release has no kernel for an operator (missing-kernel).",
        "Try: Use a newer release.",
        "wholly on CPU",
        "Fell back to the CPU: LSTM",
        f"no longer failing: add on {WASM}",
        "An expectation matches no case.",
        "Not run: Safari; a real GPU.",
        f"ortmatrix diagnose divide.onnx -t {NATIVE} --out reports/diagnosis",
    ]
    places = [text.index(words) for words in in_order]
    assert places == sorted(places)
    assert places[0] == 0
    assert text.endswith(f"Report: {Path('out/index.html')}")
    assert "ceil_mode" not in text  # a known failure is only counted


def test_the_tally_counts_each_target():
    rows = [row.split() for row in summary(mixed_run()).splitlines()]
    assert [GPU, "5", "1", "-", "1"] in rows
    assert [NATIVE, "5", "-", "2", "-"] in rows


def test_one_model_leads_with_its_answer():
    text = summary(model_run())
    remarks = "1 wholly on the CPU; 1 only within the model's own noise"
    assert text.startswith(f"speech: Works on 6 of 8 targets ({remarks}); fails on 2.")
    for words in (
        "1.17.0 to 1.32.0 (4 tested)",
        "relative L2 0.06, the model's own noise 0.11, SNR 24.4 dB",
        "(wholly on the CPU)",
        "ids: token ids below 100",
        "Reference: onnxruntime@1.32.0:cpu,opt=disabled",
        "The reference may be the one that is wrong.",
    ):
        assert words in text


def shipped(cells, **fields):
    """A run of one generated model, with the usual list of what was not run."""
    case = CaseInfo(
        name="m",
        arguments=["m.onnx"],
        reference=f"{NATIVE},opt=disabled",
        data_sets=[DataSetInfo(name=f"set {n}", chosen=["x: float32[1, 8], normal"]) for n in (1, 2)],
    )
    commands = {"phones": ["m.onnx", "--preset", "mobile"], "browsers": ["m.onnx", "--preset", "browsers"]}
    return run_of(cells, cases=[case], not_run=list(commands), would_run=commands, **fields)


def test_a_passing_model_takes_a_few_lines():
    results = shipped([cell("m", target, rel_l2=1e-7) for target in (NATIVE, WASM, GPU, JSEP)])
    lines = summary(results).splitlines()
    assert lines[0] == "m: Works on 4 of 4 targets."
    assert len(lines) <= 6
    assert "Not run: phones; browsers." in lines
    assert "ortmatrix run" not in summary(results) + run_summary(results)


def test_a_failure_on_several_targets_is_reported_once():
    failure = {"message": "No Conv(22)", "cause": "missing-kernel"}
    cells = [
        cell("m", target, "load_error", notes=[f"It passes on {target},opt=disabled."], **failure)
        for target in (WASM, GPU, JSEP)
    ]
    results = shipped([cell("m", NATIVE), *cells], causes={"missing-kernel": NO_KERNEL})
    text = summary(results)
    assert len(text.splitlines()) <= 12
    assert "load_error on onnxruntime-web 1.20.1 wasm, webgpu, webgpu (bundle=all)" in text
    for view in (text, run_summary(results)):
        assert "m: Works on 1 of 4 targets; fails on 3." in view.splitlines()[0]
        for fact in ("fails on 3", "No Conv(22)", NO_KERNEL.title, "ortmatrix diagnose", "Not run"):
            assert view.count(fact) == 1
    for fact in (NO_KERNEL.explanation, "Try: Cast to float32", "It passes on"):
        assert text.count(fact) == 1


def test_a_range_of_releases_never_spans_one_with_another_outcome():
    cells = [cell("m", f"onnxruntime@1.{n}.0:cpu", "crash" if n == 14 else "pass") for n in range(10, 17)]
    assert "pass on onnxruntime 1.10.0 to 1.13.0 (4 tested), 1.15.0, 1.16.0 cpu" in summary(run_of(cells))


def test_variants_lead_with_the_answer_and_say_why_the_run_still_fails():
    for text in (summary(variants_run()), run_summary(variants_run())):
        assert "Smallest that is good enough on all 2 targets: fp16" in text.splitlines()[0]
        assert "The run still fails, because of int8." in text
        assert "unexpected" not in text


def test_piped_progress_leaves_the_verdicts_to_the_summary(capsys):
    with LiveProgress() as progress:
        progress.planned(1, 1)
        progress.finished(cell("m", NATIVE, "crash"))
    assert capsys.readouterr().err == ""


def test_piped_progress_counts_the_cells_of_a_long_run(capsys, monkeypatch):
    monkeypatch.setattr("ortmatrix.cli.console.FIRST_WAIT", 0.01)
    progress, printed = LiveProgress(), ""
    progress.planned(9, 1)
    progress.finished(cell("m", NATIVE, "crash"))
    with progress:
        while not printed:
            time.sleep(0.05)
            printed = capsys.readouterr().err
    assert printed.startswith("1/9 cells, 1 failed")


def test_a_live_verdict_that_is_too_wide_shows_that_it_is_cut():
    progress = LiveProgress()
    progress.planned(1, 1)
    progress.finished(cell("m", NATIVE, rel_l2=1.9e-7))
    whole = verdict_line(cell("m", NATIVE, rel_l2=1.9e-7)).plain
    console = Console(width=len(whole) - 3)
    first, *_ = console.render_lines(progress._render(), console.options.update(no_wrap=True))
    assert "".join(segment.text for segment in first) == f"{whole[:-4]}…"


def test_a_fault_and_its_fix_are_reported_once():
    cells = [cell(name, target, "fault", message="Run setup.") for name in "abc" for target in (WASM, GPU)]
    text = summary(run_of(cells, problems=[Problem(case="d", message="It is empty.")], complete=False))
    assert text.count("Run setup.") == 1
    assert "d: It is empty." in text
    assert "No results, incomplete run, 6 faults, 1 unusable model" in text


def test_a_message_is_not_wrapped():
    message = "a long message " * 20 + "ends"
    assert message in summary(run_of([cell("m", NATIVE, "crash", message=message)]))


def test_markup_and_control_characters_stay_inert():
    hostile = cell(HOSTILE, f"{NATIVE},config.a=[red]\x1b", "crash", message=HOSTILE, notes=[HOSTILE])
    for text in (summary(run_of([hostile], notes=[HOSTILE])), verdict_line(hostile).plain):
        assert r"[bold]x[/oops] :smile: \x1b]0;title\x07" in text
        assert text.replace("\n", "").isprintable()
        assert "\nReport: elsewhere" not in text


def test_a_narrow_code_page_does_not_end_the_run():
    assert "caf\xe9 ?: Works on 1 of 1 target." in summary(run_of([cell("caf\xe9 \u6a21", NATIVE)]), "cp1252")


def test_a_huge_run_gives_a_short_summary():
    text = summary(huge_run(cases=150, releases=60))
    assert len(text.splitlines()) < 40
    assert "44 other causes in the report" in text


def test_results_with_nothing_but_cells_are_enough():
    assert "m: Works on 1 of 1 target." in summary(Results(format=1, cells=[cell("m", NATIVE)]))


def test_a_verdict_line_says_when_the_gpu_did_nothing():
    words = verdict_line(cell("m", GPU, placement=ON_CPU, rel_l2=2e-6)).plain.split()
    assert " ".join(words) == f"pass m on {GPU} (wholly on the CPU) relative L2 2e-06"
