"""A suite's case that comes from its stored, parsed form must equal the one read from its folder."""

import shutil
from dataclasses import replace

import pytest

from making import relu_case
from ortmatrix.commands.selection import select_suite
from ortmatrix.inputs.case_folders import read_case_folder
from ortmatrix.inputs.options import InputOptions
from ortmatrix.oracle.digest import case_digest
from ortmatrix.records.wire import encode
from ortmatrix.suites import parsed
from ortmatrix.suites.folders import conformance_folder, corpus_folder


def comparable(case):
    def as_bytes(values):
        blob = bytearray()
        return values and ([(name, encode(value, blob)) for name, value in values.items()], blob)

    data_sets = [replace(d, inputs=as_bytes(d.inputs), outputs=as_bytes(d.outputs)) for d in case.data_sets]
    return replace(case, data_sets=data_sets)


@pytest.mark.parametrize("suite", [corpus_folder, conformance_folder])
def test_every_stored_case_equals_its_folder(suite, monkeypatch):
    root = suite()
    fresh = {path.name: replace(read_case_folder(path, path.name), exact=True) for path in root.glob("*/")}
    for name in fresh:
        parsed.read_suite_case(root, name)
    stored = [name for name in fresh if (root / f"{name}.parsed").is_file()]
    assert len(stored) > 0.8 * len(fresh)
    monkeypatch.delattr(parsed, "read_case_folder")
    for name in stored:
        case, digest = parsed.read_suite_case(root, name)
        assert comparable(case) == comparable(fresh[name])
        assert digest in ("", case_digest(fresh[name]))


@pytest.mark.parametrize("kept", [0, 5, 100, -3])
def test_a_stored_case_that_was_cut_off_is_written_again(tmp_path, kept):
    expected = comparable(replace(read_case_folder(relu_case(tmp_path / "relu"), "relu"), exact=True))
    parsed.read_suite_case(tmp_path, "relu")
    stored = tmp_path / "relu.parsed"
    size = stored.stat().st_size
    stored.write_bytes(stored.read_bytes()[:kept])
    assert comparable(parsed.read_suite_case(tmp_path, "relu").case) == expected
    assert stored.stat().st_size == size


def test_a_case_that_other_code_parsed_is_read_again(tmp_path, monkeypatch):
    relu_case(tmp_path / "relu", "before")
    parsed.read_suite_case(tmp_path, "relu")
    shutil.rmtree(tmp_path / "relu")
    relu_case(tmp_path / "relu", "after")
    monkeypatch.setattr(parsed, "_reader_digest", lambda: "another release")
    assert list(parsed.read_suite_case(tmp_path, "relu").case.data_sets[0].inputs) == ["after"]


def test_a_stored_digest_is_used_only_for_a_case_that_no_flag_changes():
    select_suite("conformance", InputOptions(), ["test_relu"])
    plain = select_suite("conformance", InputOptions(), ["test_relu"])
    assert plain.digests == {"test_relu": case_digest(plain.cases[0])}
    assert select_suite("conformance", InputOptions.from_flags(atol=["0.5"]), ["test_relu"]).digests == {}
