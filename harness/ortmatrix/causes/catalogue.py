"""The known causes of failure: the TOML files in `data/`, then those named in ORTMATRIX_CAUSES.

That variable lists files as PATH lists folders. Its causes win a tie, and replace those with the same id.

    [[cause]]
    id = "strided-pool"
    title = "A strided MaxPool is wrong on WebGPU"
    explanation = "Seen in our detector."
    remedies = ["Pool with a stride of 1, and slice.", { provider = "cpu" }]

    [[cause.signs]]
    provider = ["webgpu"]
    versions = "<1.29"
    pattern = [{ operator = "MaxPool", rank = 4, attributes = { strides = ">1" } }]
"""

import functools
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from ortmatrix.causes.found import Found
from ortmatrix.causes.patterns import CatalogueRecord, NodePattern
from ortmatrix.causes.phrases import pieces
from ortmatrix.causes.platforms import PLATFORMS
from ortmatrix.causes.remedies import Advice
from ortmatrix.records.case import ModelFacts
from ortmatrix.records.errors import UsageError, unknown
from ortmatrix.records.files import read_toml, validated
from ortmatrix.records.results import CauseInfo
from ortmatrix.records.status import Status
from ortmatrix.records.target import parse_range
from ortmatrix.runtimes.install import cache

DATA = Path(__file__).with_name("data")
# When two causes fit a failure equally well, the one that comes first wins.
FILES = (
    "bindings",
    "model-file",
    "arm-float16",
    "processors",  # before operators, so that a division that overflows is not taken for one by zero
    "float16-defects",  # before operators too, since a missing kernel may be an optimizer's fault
    "operators",
    "inputs-and-outputs",
    "cpu-wrong-values",
    "cpu-defects",
    "classical-defects",
    "embedding-fusion",
    "webgpu-layers",  # before the general causes of an invalid shader
    "webgpu",
    "webgpu-defects",
    "webgl",
    "browser-setup",
    "installation",
    "warnings",
    "optimizer-errors",
    "loading-libraries",
    "gpus-and-npus",
    "bundlers",
    "web-apps",
    "calling-the-api",
    "programs",
    "proved-by-diagnosis",
    "shown-by-experiment",
)
Strength = Literal["certain", "likely", "general", "possible"]
# What `graph.facts` can find. They are named here so that `explain` need not import onnx.
TRAITS = {
    "batch-norm-mixed-types": "a BatchNormalization with both float16 and float32 inputs",
    "cast-integer-then-bool": "a Cast from float to integer that feeds a Cast to bool",
    "conv-same-pad-shifted": "a strided Conv with SAME padding whose length is no multiple of its stride",
    "conv-same-pad-strided": "a strided Conv with SAME padding",
    "conv-twins-differ-in-activation": "two Convs of the same shapes with different activations",
    "dequantize-8-bit-per-tensor": "a DequantizeLinear of 8-bit values with one scale",
    "dequantized-weight-matmul": "a MatMul by a dequantised weight",
    "einsum-implicit-unsorted": "an Einsum with no arrow whose output letters are out of order",
    "empty-optional-input": "a node with an empty optional input",
    "gemm-beside-idle-transpose": "a Gemm beside a Transpose that swaps nothing",
    "int64-branch-beside-float-branch": "a branch in int64 beside one in float",
    "int64-input": "an int64 input",
    "integer-division": "an integer Div or Mod",
    "non-tensor-port": "an input or output that is not a tensor",
    "pad-before-maxpool": "a Pad before a MaxPool",
    "repeated-key": "a LabelEncoder that lists a key twice",
    "split-at-whitespace": "a StringSplit with no delimiter and no maxsplit",
    "symbolic-dimension": "an axis of free length",
    "tree-log-odds-never-negative": "a two-class tree ensemble with LOGISTIC and no negative leaf",
    "tree-missing-is-not-unequal": "a BRANCH_NEQ whose missing values should take the false branch",
    "tree-set-beyond-31": "a TreeEnsemble with a set that holds a value below 0 or above 31",
    "tree-two-independent-scores": "a two-class tree ensemble whose two scores are not opposites",
    "tree-two-scores-other-labels": "a tree ensemble with two scores, and other integer labels than 0 and 1",
    "uint8-times-int8": "a product of uint8 by int8",
    "undeclared-shape": "an input or output with no declared shape",
}


def _known_platforms(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in PLATFORMS:
            raise ValueError(str(unknown("platform", name, PLATFORMS)))
    return names


Platforms = Annotated[tuple[str, ...], AfterValidator(_known_platforms)]


class Sign(CatalogueRecord):
    """One way to recognise a cause. It matches when every key that is given matches.

    A list matches if any entry does, except for `traits` and `has_features`, which need all. A sign with no
    phrase and no `status` matches only mismatches.
    """

    strength: Strength = "certain"
    """How sure a match makes `explain`. `run` uses only `certain` and `general` signs."""
    unconfirmed: Literal["likely", "possible", "omit"] = "possible"
    """The strength of a sign that needs facts about the model, when `explain` is given no model."""
    explain: bool = True
    """False hides the sign from `explain`."""

    error: tuple[str, ...] = ()
    """Phrases in the error. `...` skips up to 300 letters."""
    log: tuple[str, ...] = ()
    """Phrases in the error or the log."""
    near: tuple[str, ...] = ()
    """Phrases of which one must be within 500 letters of the `error` or `log` phrase."""
    unless: tuple[str, ...] = ()
    """Phrases that must not be in the error."""
    doubt: tuple[str, ...] = ()
    """Phrases with which the text has another meaning too, so that `explain` calls the sign only likely."""
    platform: Platforms = ()
    """Replaces the cause's `platform` for this sign."""
    bare_number: bool = False
    """The error is only a number."""

    status: tuple[Status, ...] = ()
    runtime: tuple[str, ...] = ()
    provider: tuple[str, ...] = ()
    versions: str = "*"
    implementation: Literal["", "JSEP", "C++"] = ""
    optimizer: str = ""
    """The optimizer at fault. The sign does not match a target that switches it off."""
    level: Literal["disabled", "basic", "extended", "all"] = "disabled"
    """The lowest `opt` at which it happens."""
    unless_options: dict[str, str] = {}
    lacks_features: tuple[str, ...] = ()
    """Features that the cell's processor must not have, such as `avx2`."""
    has_features: tuple[str, ...] = ()
    on_provider: str = ""
    """An operator that must not have fallen back to the CPU, or `*`."""
    browser: tuple[str, ...] = ()

    pattern: tuple[NodePattern, ...] = ()
    """Nodes, each feeding the next. A condition is a value, a comparison such as `"%4 != 0"`, or a list."""
    traits: tuple[str, ...] = ()
    """Properties of the model, such as `integer-division`. A misspelt one gets a list of the valid ones."""
    operators: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    external_data: bool = False
    min_ir_version: int = 0
    min_opset: int = 0
    max_nodes: int = 0
    """In a larger model, a match is only a suspicion. A pattern with no phrase allows three extra nodes."""

    inputs: tuple[Literal["lowest-float", "large-mean", "beyond-float32", "beyond-int32"], ...] = ()
    """Kinds of extreme value, of which some input must have one."""
    symptom: tuple[
        Literal["dtype", "shape", "values", "zeros", "overflow", "rounding", "slight", "gross"], ...
    ] = ()
    """How the output is wrong. `rounding` is a relative L2 error under 1e-6, and `slight` under 0.03."""

    @field_validator("error", "log", "near", "unless", "doubt")
    @classmethod
    def _have_words(cls, phrases: tuple[str, ...]) -> tuple[str, ...]:
        for phrase in phrases:
            if not all(pieces(phrase)):
                raise ValueError(f"{phrase!r} needs Latin letters or digits, on both sides of any `...`")
        return phrases

    @field_validator("traits")
    @classmethod
    def _are_known(cls, traits: tuple[str, ...]) -> tuple[str, ...]:
        for trait in traits:
            if trait not in TRAITS:
                raise ValueError(str(unknown("trait", trait, TRAITS)))
        return traits

    @field_validator("versions")
    @classmethod
    def _is_range(cls, text: str) -> str:
        try:
            parse_range(text)
        except UsageError as error:
            raise ValueError(str(error)) from None
        return text

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.has_text or self.asks_of_model):
            raise ValueError("a sign needs `error`, `log` or a fact of the model, or it would match anything")
        return self

    @property
    def has_text(self) -> bool:
        return bool(self.error or self.log or self.bare_number)

    @property
    def asks_of_model(self) -> bool:
        lists = self.pattern or self.traits or self.operators or self.dtypes
        return bool(lists or self.external_data or self.min_ir_version or self.min_opset)

    def fits_model(self, facts: ModelFacts) -> bool:
        """Whether the model's facts match the sign. Of a pattern, only the operators are checked here."""
        present = _with_bare_names(facts.operators)
        return (
            facts.traits.issuperset(self.traits)
            and not any(present.isdisjoint(part.operator) for part in self.pattern)
            and (not self.operators or not facts.operators.isdisjoint(self.operators))
            and (not self.dtypes or not facts.dtypes.isdisjoint(self.dtypes))
            and (not self.external_data or bool(facts.external_files))
            and facts.ir_version >= self.min_ir_version
            and facts.opsets.get("", 0) >= self.min_opset
        )


@functools.lru_cache(maxsize=16)  # hundreds of signs ask about the same model
def _with_bare_names(operators: frozenset[str]) -> frozenset[str]:
    """Add each operator's name without its domain, which a pattern may leave out."""
    return operators | {name.rpartition(".")[2] for name in operators}


class Unsupported(StrEnum):
    """What a target lacks when its failure is not a defect."""

    FEATURE = "feature"
    """The build has no such operator, type or form of an operator."""
    VERSION = "version"
    """The model's opset or IR version is newer than the release, so every older release fails too."""
    MACHINE = "machine"
    """The machine or adapter lacks something, which says nothing about other machines."""


class Cause(CatalogueRecord):
    """One known reason for a failure, with its remedies and the signs that identify it."""

    id: str
    title: str
    explanation: str
    advice: tuple[Advice, ...] = Field(default=(), alias="remedies")
    """Written as `remedies`. Give each alternative an entry of its own, since a run checks each."""
    check: str = ""
    """How to tell this cause from others that give the same message."""
    platform: Platforms = ()
    """Where its errors occur, such as `webgpu` or `java`. `explain` skips it for text from elsewhere."""
    links: tuple[str, ...] = ()
    scope: Literal["node", "file", "environment"] = "node"
    """Where the fault lies. `diagnose` looks for a faulty node only when this is `node`."""
    basis: Literal["measured", "read"] = "read"
    """Whether the failure was reproduced, or only read about in source code and bug reports."""
    basis_note: str = ""
    unsupported: Unsupported | None = None
    """Set when it is not a defect, to what is lacking: a `feature`, a `version` or the `machine`."""
    broad: bool = False
    """It covers both defects and unsupported features, so the runtime's own words decide which it is."""
    other_releases: Literal["any", "newer", "none"] = "any"
    """Which other releases might not have it. `diagnose` tries only those."""
    transient: bool = False
    """It may depend on what the worker ran before."""
    adapter_limit: bool = False
    """It comes from a limit of the software WebGPU adapter, which a real GPU may not share."""
    undefined: bool = False
    """ONNX leaves the result undefined, so no target is wrong, and the reference is not doubted for it."""
    harmless: bool = False
    hides_reason: bool = False
    """It only explains why the message is missing, so it is never a cell's cause."""
    blames_model: bool = False
    """It says that the model is invalid, so it is dropped if the same target loads it unoptimised."""
    from_evidence: bool = False
    """It has no signs: it names what experiments showed, where no known fault fits."""
    found: Found | None = None
    """Set for a fault that the hunt found, which [the findings](../findings.md) then list."""
    examples: tuple[str, ...] = ()
    signs: tuple[Sign, ...] = ()

    @model_validator(mode="after")
    def _can_be_known(self) -> Self:
        if not (self.signs or self.from_evidence):
            raise ValueError("a cause needs `signs`, or nothing would ever match it")
        return self

    @property
    def remedies(self) -> list[str]:
        """The remedies in words. For a cell of a run, use `causes.advice`, which checks them first."""
        return [advice.words() for advice in self.advice]

    def info(self) -> CauseInfo:
        return CauseInfo(
            title=self.title,
            explanation=self.explanation,
            remedies=self.remedies,
            links=list(self.links),
        )

    @property
    def provenance(self) -> str:
        """Say how the cause is known."""
        if self.from_evidence:
            return "Shown by experiments on the model itself."
        stock = "Measured." if self.basis == "measured" else "Read from source code or threads, not measured."
        return f"{stock} {self.basis_note}".strip()


class CatalogueFile(CatalogueRecord):
    """One file of the catalogue."""

    subject: str = ""
    cause: tuple[Cause, ...] = ()


def read_subject(path: Path) -> CatalogueFile:
    return validated(CatalogueFile, read_toml(path), path)


def built_in() -> list[CatalogueFile]:
    """Read the files in `data/`. Their parsed form is cached, because parsing so much TOML is slow."""
    paths = [DATA / f"{name}.toml" for name in FILES]
    tables = cache.derived(
        "causes", b"\0".join(map(Path.read_bytes, paths)), lambda: [*map(read_toml, paths)]
    )
    return [validated(CatalogueFile, table, path) for table, path in zip(tables, paths, strict=True)]


def catalogue() -> dict[str, Cause]:
    """Return every cause by its id, with the user's own causes first."""
    return _load(os.environ.get("ORTMATRIX_CAUSES", ""))


@functools.cache
def _load(extra_files: str) -> dict[str, Cause]:
    extras = [read_subject(Path(name)) for name in extra_files.split(os.pathsep) if name]
    causes: dict[str, Cause] = {}
    for subject in [*extras, *built_in()]:
        for cause in subject.cause:
            causes.setdefault(cause.id, cause)
    return causes
