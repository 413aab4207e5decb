"""Every command that reads a run refuses a bad `results.json` in one line, and leaves it as it was."""

import pytest

from making import NATIVE, ortmatrix, relu_case

BAD_FILES = {
    '{"format": 1, "cells": [{"case": "a", "tar': "is cut off",
    '{"name": "another tool"}': "was not written by ortmatrix",
    '{"format": 2, "cells": []}': "Upgrade ortmatrix",
}


@pytest.mark.parametrize(
    "words",
    [
        ["report", "bad"],
        ["diff", "bad", "bad"],
        ["merge", "bad", "--out", "merged"],
        ["accept", "bad", "--expect", "known.toml"],
        ["run", "case", "-t", NATIVE, "--reuse", "bad"],
    ],
    ids=lambda words: words[0],
)
def test_it_is_refused_with_the_reason(tmp_path, words):
    relu_case(tmp_path / "case")
    path = tmp_path / "bad" / "results.json"
    path.parent.mkdir()
    for text, reason in BAD_FILES.items():
        path.write_text(text)
        ran = ortmatrix(tmp_path, *words)
        assert (ran.status, ran.err.count("\n")) == (2, 1)
        assert reason in ran.err
        assert path.read_text() == text
