import pytest

from ortmatrix.commands.redaction import redacted
from ortmatrix.records.paths import hide_paths, portable
from ortmatrix.records.results import CaseInfo, DataSetInfo, Results, WorstSample
from sample_runs import NATIVE, cell


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("Load model from /home/ann/x/m.onnx failed", "Load model from .../m.onnx failed"),
        ("/onnxruntime_src/core/graph/model.cc:181 no", ".../model.cc:181 no"),
        ('open "/srv/secret/w.onnx": no', 'open ".../w.onnx": no'),
        (r"D:\a\_work\1\s\op.cc:12 and C:/Users/ann/m.bin", ".../op.cc:12 and .../m.bin"),
        (r"at \\server\share\m.onnx", "at .../m.onnx"),
        ("at file:///Users/ann/app/main.mjs:3", "at file://.../main.mjs:3"),
    ],
)
def test_absolute_paths_lose_their_folders(text, hidden):
    assert (hide_paths(text), hide_paths(hidden)) == (hidden, hidden)


@pytest.mark.parametrize(
    "text",
    [
        "node /model/layers.0/attn/MatMul_output_0, '/proc/Conv' and /lib/Add",
        "https://github.com/microsoft/onnxruntime/blob/main/core/model.cc",
        "models/a/b.onnx, ../c/d.onnx, ~/e/f.onnx, NaN/inf and 1 / 2",
        r"</script> // a comment, and 'a\\b'",
    ],
)
def test_node_names_addresses_and_relative_paths_stay(text):
    assert hide_paths(text) == text


def test_a_folder_with_spaces_goes_whole_and_a_command_gets_a_path_that_works(tmp_path, monkeypatch):
    (folder := tmp_path / "Ann Lee/secret (new) project").mkdir(parents=True)
    assert hide_paths(f"Cannot read {folder}/m.onnx or x/y.") == "Cannot read .../m.onnx or x/y."
    monkeypatch.chdir(folder)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder.parent))
    assert hide_paths(f"in {folder.parent}.") == "in ~."
    paths = [folder / "m.onnx", folder / "-m", folder.parent / "m.onnx", tmp_path / "m.onnx"]
    assert [portable(str(path)) for path in paths] == ["m.onnx", "./-m", "../m.onnx", None]


def test_an_earlier_releases_run_is_cleaned_and_models_named_by_path_stay_apart(tmp_path):
    names = [str(tmp_path / folder / "model.onnx") for folder in "ab"]
    worst = [WorstSample(data_set=name, output="y") for name in ("MARK 1.png", "MARK 77.png")]
    listed = [DataSetInfo(name="MARK 0.png", chosen=["x: from MARK 0.png"]), DataSetInfo(name="MARK 1.png")]
    fields = {"arguments": ["m", "--samples", "s"], "thumbnails": {"MARK 1.png": "MARK"}, "data_sets": listed}
    cells = [cell(name, NATIVE, worst_samples=worst) for name in names]
    safe = redacted(Results(format=1, cells=cells, cases=[CaseInfo(name=n, **fields) for n in names]))
    assert not any(marker in safe.model_dump_json() for marker in ("MARK", tmp_path.name))
    assert [w.data_set for w in safe.cells[0].worst_samples] == ["sample 1", "a sample file"]
    assert safe.cases[0].name == safe.cells[0].case != safe.cells[1].case


@pytest.mark.parametrize("path", ["/home/MARK/m.onnx", r"C:\Users\MARK\m.onnx"])
def test_a_path_goes_from_any_part_of_a_cell_and_the_original_keeps_it(path):
    parts = [
        {"log": path},
        {"notes": [path]},
        {"experiments": {path: "pass"}},
        {"worst_samples": [WorstSample(data_set="a", output=path)]},
        {"from_a_later_release": [path]},
    ]
    run = Results(format=1, cells=[cell("abs", NATIVE, **part) for part in parts])
    assert "MARK" not in redacted(run).model_dump_json()
    assert all("MARK" in own.model_dump_json() for own in run.cells)
