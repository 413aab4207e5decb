"""Removes absolute paths and the content of samples from a record, at the point where it is written.

Reports are uploaded and published, so every writer passes its record through `redacted`. The records in
memory stay whole, which lets the terminal name the file that failed. `--embed-samples` keeps the samples.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from ortmatrix.records.case import Case, DataSet
from ortmatrix.records.paths import hide_paths, may_hold_path, portable, public_name
from ortmatrix.records.results import CaseInfo, CauseInfo, Cell, OutputReport, Problem, Results
from ortmatrix.records.status import Status
from ortmatrix.records.text import HIDDEN_TEXT
from ortmatrix.records.values import Tensor

Item = TypeVar("Item")

HIDDEN_FILE = "a sample file"
HIDDEN_PROBLEM = (
    "One of its input files could not be used. The run printed which one and why; "
    "--embed-samples would store that here."
)
SHORTEST_TEXT = 4  # a shorter one is as likely to be a piece of the runtime's own words
MOST_TEXTS = 1000
MOST_IN_A_SETTING = 4

_PICTURE_TYPES = "png|jpe?g|bmp|webp|gif|tiff?"
_PICTURE = re.compile(rf"\.(?:{_PICTURE_TYPES})$", re.IGNORECASE)
_SAMPLE_TYPE = re.compile(rf"(?<=[^\s/])\.(?:{_PICTURE_TYPES}|np[yz]|pb|json|csv)\b", re.IGNORECASE)
_SAMPLE_NAME = re.compile(f".+{_SAMPLE_TYPE.pattern}", re.IGNORECASE)
_CASE_FOLDER_FILE = re.compile(r"(?:in|out)put_\d+\.pb")
# The two texts of a mismatch. A long message may have been cut off in either.
_LITERAL = r"""(?:'(?:[^'\\\n]|\\.)*(?:'|\\?$)|"(?:[^"\\\n]|\\.)*(?:"|\\?$))"""
_TEXT_PAIR = re.compile(rf"(?<=\]: ){_LITERAL}(?:, expected {_LITERAL}|[, a-z]*$)")
_FLAGS_WITH_PATHS = ("--inputs", "--samples", "--against", "--expected", "--metric", "--python", "--pinned")


def redacted(record: Item, cases: Iterable[CaseInfo] = ()) -> Item:
    """Return a copy of a record, or of plain JSON data, that is fit to publish.

    `cases` describes the cases that it is about. It is needed only if the record does not hold them itself.
    Cells that have nothing to remove are shared with the original, since a run may have 100,000 of them.
    """
    known = [*cases, *_parts(record, CaseInfo)]
    result: Item = _Redaction(known, list(_parts(record, Cell))).copy(record, None)
    return result


def redacted_results(results: Results, folder: Path | None = None) -> Results:
    """Redact a run. With its `folder`, a command that cannot name a model names the kept case instead."""
    safe = redacted(results)
    home = portable(folder.as_posix()) if folder else None
    for case, own in zip(safe.cases, results.cases, strict=True):
        if own.arguments and not case.arguments and case.kept and home:
            case.arguments = [f"{'./' * home.startswith('-')}{home}/{case.kept}"]
    would_run = {}
    for what, words in results.would_run.items():
        embeds = all(case.embeds_samples for case in results.cases)
        if own_words := _portable_arguments(words, embeds=embeds) or _with_kept_case(words, results, safe):
            would_run[what] = own_words
    safe.would_run = would_run
    return safe


def _with_kept_case(words: list[str], results: Results, safe: Results) -> list[str]:
    """Name each model of a command as its own case does. Returns no words if one command cannot."""
    paths = set(itertools.takewhile(lambda word: not word.startswith("-"), words))
    pairs = zip(results.cases, safe.cases, strict=True)
    named = [(own.arguments, case.arguments) for own, case in pairs if paths & set(own.arguments[:1])]
    if not all(new for _, new in named) or len({tuple(new[1:]) for _, new in named}) != 1:
        return []
    old, new = named[0]
    return [*dict.fromkeys(new[0] for _, new in named), *new[1:], *words[len(paths) + len(old) - 1 :]]


def sample_aliases(data_sets: Sequence[DataSet]) -> dict[str, str]:
    """Map the file name of each sample to `sample N`, where N counts the samples from 0."""
    if not (data_sets and _SAMPLE_NAME.match(data_sets[0].name)):
        return {}  # which spares reading every data set
    return _numbered(data_set.name for data_set in data_sets)


def _numbered(names: Iterable[str]) -> dict[str, str]:
    files = dict.fromkeys(found[0] for name in names if (found := _SAMPLE_NAME.match(name)))
    return {name: f"sample {number}" for number, name in enumerate(files)}


def quoted_texts(data_sets: Sequence[DataSet], cells: Iterable[Cell]) -> dict[str, str]:
    """Find the text inputs that a runtime has quoted in an error or a log, and map them to a stand-in."""
    said = "\n".join(
        f"{c.error or c.message}\n{c.log}" for c in cells if c.status is Status.RUN_ERROR or c.log
    )
    if not (said and data_sets and any(True for _ in _texts(data_sets[0]))):
        return {}
    found = (t for data_set in data_sets for t in _texts(data_set) if len(t) >= SHORTEST_TEXT and t in said)
    return {text: HIDDEN_TEXT for text, _ in zip(found, range(MOST_TEXTS), strict=False)}


def _texts(data_set: DataSet) -> Iterator[str]:
    for value in data_set.inputs.values():
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            yield from map(str, value.flat)


def may_show_values(case: Case) -> bool:
    """Tell whether a report may hold the case's values: they are not the user's, or the user allows it."""
    return case.embed_samples or not _has_own_data(case.arguments, case.suite, bool(case.data_sets[0].chosen))


def placeholder(tensor: Tensor) -> Tensor:
    """Return a tensor of the same type and shape without the content. A size, scale or switch stays."""
    if tensor.dtype.kind in "OU":
        return np.full(tensor.shape, "text", object)
    is_setting = tensor.ndim <= 1 and tensor.size <= MOST_IN_A_SETTING
    # Ones suit masks, lengths and divisors. Zeros are safe as indices, where the sample had no larger one.
    return tensor if is_setting else np.full_like(tensor, bool(np.any(tensor.astype(bool))))


def _has_own_data(arguments: Sequence[str], suite: str, is_described: bool) -> bool:
    """Tell whether any input may be the user's. Arrays have no arguments, and stored data no description."""
    if {"--inputs", "--samples"} & set(arguments):
        return True
    return not (suite or (arguments and is_described))


def _portable_arguments(words: Sequence[str], *, embeds: bool) -> list[str]:
    """Rewrite a command's paths. Returns no words if one cannot be shown, as the command would not work."""
    result = []
    for flag, word in zip(["", *words], words, strict=False):
        if flag == "--inputs" and _PICTURE.search(word) and not embeds:
            return []
        is_named = flag in _FLAGS_WITH_PATHS and not re.match(r"/|[A-Za-z]:[/\\]", word)
        name, equals, path = word.partition("=") if is_named and "=" in word else ("", "", word)
        is_path = flag in _FLAGS_WITH_PATHS or not flag.startswith("-")
        if (short := portable(path) if is_path else path) is None:
            return []
        result.append(f"{name}{equals}{short}")
    return result


def _parts(value: object, kind: type[Item]) -> Iterator[Item]:
    """Yield the records of one kind that a value is or holds."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item, kind)
    elif isinstance(value, BaseModel) and not isinstance(value, Cell | CaseInfo):
        yield from _parts(value.__dict__, kind)


class _SampleFilter:
    """Removes the names and text of some cases' samples from a string."""

    def __init__(self, aliases: Mapping[str, str]) -> None:
        self._texts = sorted(
            (t for t, alias in aliases.items() if alias == HIDDEN_TEXT), key=len, reverse=True
        )
        files = {name: alias for name, alias in aliases.items() if alias != HIDDEN_TEXT}
        self._files = {PurePosixPath(name).name: alias for name, alias in reversed(files.items())} | files
        self._lengths = sorted({len(name) for name in self._files}, reverse=True)

    def __call__(self, text: str) -> str:
        for private in self._texts:
            text = text.replace(private, HIDDEN_TEXT)
        # There may be a million names, so they are looked up from where one could end.
        for end in reversed([found.end() for found in _SAMPLE_TYPE.finditer(text)] if self._files else ()):
            names = (text[end - length : end] for length in self._lengths if length <= end)
            if name := next((name for name in names if name in self._files), None):
                text = text[: end - len(name)] + self._files[name] + text[end:]
        return _TEXT_PAIR.sub(f"{HIDDEN_TEXT}, expected {HIDDEN_TEXT}", text)


def _aliases_of(case: CaseInfo, cells: Sequence[Cell]) -> dict[str, str]:
    """Return the case's aliases, and find those of a case that was read from an older file."""
    names = [name for cell in cells for name in (cell.data_set, *(w.data_set for w in cell.worst_samples))]
    names += [check.subject for cell in cells for check in cell.checks if check.kind in ("sample", "step")]
    words = zip(case.arguments, case.arguments[1:], strict=False)
    given = [re.split(r"[/\\=]", word)[-1] for flag, word in words if flag == "--inputs"]
    unnumbered = [*_numbered(names), *filter(_PICTURE.search, given)]
    return dict.fromkeys(unnumbered, HIDDEN_FILE) | _numbered(d.name for d in case.data_sets) | case.aliases


class _Redaction:
    """Copies a record. Each string loses its paths, and the samples of the case that it is about."""

    def __init__(self, cases: Sequence[CaseInfo], cells: Sequence[Cell]) -> None:
        by_case: dict[str, list[Cell]] = {}
        for cell in cells:
            by_case.setdefault(cell.case, []).append(cell)
        described = {case.name: case for case in cases}
        infos = {name: described.get(name) or CaseInfo(name=name) for name in by_case} | described
        self._embeds = bool(infos) and all(case.embeds_samples for case in infos.values())
        private = {
            name: _aliases_of(case, by_case.get(name, ()))
            for name, case in infos.items()
            if not case.embeds_samples
            and _has_own_data(case.arguments, case.suite, any(d.chosen for d in case.data_sets))
        }
        self._filters: dict[str | None, _SampleFilter] = {n: _SampleFilter(a) for n, a in private.items()}
        if private:  # for text that belongs to no one case
            self._filters[None] = _SampleFilter({k: v for own in private.values() for k, v in own.items()})
        self._names = {name: public_name(name) for name in infos if public_name(name) != name}
        self._seen: dict[tuple[str, str | None], str] = {}

    def copy(self, value: Any, case: str | None) -> Any:
        if type(value) is str:
            return self._text(value, case)
        if isinstance(value, list | tuple):
            return type(value)(self.copy(item, case) for item in value)
        if isinstance(value, dict):
            return {self.copy(key, case): self.copy(item, case) for key, item in value.items()}
        if isinstance(value, BaseModel) and not self._is_public(value):
            return self._record(value, case)
        return value

    def _is_public(self, record: BaseModel) -> bool:
        """Tell whether a record can be published as it is. A cause holds only the catalogue's text."""
        if isinstance(record, Cell) and not (self._names or record.case in self._filters):
            return not may_hold_path(record.model_dump_json(exclude_defaults=True))
        return isinstance(record, CauseInfo)

    def _text(self, text: str, case: str | None) -> str:
        if case not in self._filters:
            case = ""
        if (text, case) not in self._seen:
            safe = self._filters[case](text) if case in self._filters else text
            for name, public in self._names.items():
                safe = safe.replace(name, public)
            self._seen[text, case] = hide_paths(safe)
        return self._seen[text, case]

    def _record(self, record: BaseModel, case: str | None) -> BaseModel:
        case = (
            record.case if isinstance(record, Cell) else record.name if isinstance(record, CaseInfo) else case
        )
        # Names that the user or the model chose identify things, and must not be mistaken for samples.
        own = {"aliases", "arguments", "would_run", "nodes", "culprits"}
        fields = {
            name: self.copy(value, case)
            for name, value in (vars(record) | (record.model_extra or {})).items()
            if value and name not in own and not isinstance(value, int | float)
        }
        if isinstance(record, Cell | Problem):
            fields["case"] = public_name(record.case)
        if isinstance(record, CaseInfo):
            arguments = _portable_arguments(record.arguments, embeds=record.embeds_samples)
            fields |= {"name": public_name(record.name), "arguments": arguments, "aliases": {}}
            fields |= {} if record.embeds_samples else {"thumbnails": {}}
        elif isinstance(record, Problem) and not self._embeds:
            # The model has no case, so its samples are unknown, and the message may quote a bad value.
            if _SAMPLE_TYPE.search(_CASE_FOLDER_FILE.sub("", record.message)):
                fields["message"] = HIDDEN_PROBLEM
        elif isinstance(record, OutputReport) and case in self._filters:
            fields |= _without_values(record)
        return record.model_copy(update=fields)


def _without_values(report: OutputReport) -> dict[str, object]:
    """Drop an output's text and waveforms, and its heat map, in which a picture can be recognised."""
    fields: dict[str, object] = {}
    if report.worst and report.worst.expected.startswith(("'", '"')):
        fields["worst"] = report.worst.model_copy(update={"actual": HIDDEN_TEXT, "expected": HIDDEN_TEXT})
    if picture := report.picture:
        fields["picture"] = type(picture)(histogram=picture.histogram) if picture.histogram else None
    return fields
