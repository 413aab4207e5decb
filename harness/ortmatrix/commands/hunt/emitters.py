"""Knows which forms of a model exporters and quantisers write. The forms are in `emitters.toml`."""

import functools
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ortmatrix.causes.patterns import CatalogueRecord
from ortmatrix.fuzz.draw import Generated, rebuild
from ortmatrix.records.emitter import Emitter
from ortmatrix.records.files import read_toml, validated

FORMS_FILE = Path(__file__).with_name("emitters.toml")


class Form(CatalogueRecord):
    """What one tool writes for some operators, in terms of the generator's choices."""

    subjects: tuple[str, ...]
    by: str
    default: bool = True
    source: str
    has: dict[str, Any] = {}
    """The choices that it always makes."""
    may: dict[str, tuple[Any, ...]] = {}
    """The other values that a choice can have, depending on the model."""
    free: tuple[str, ...] = ()
    """The choices that can have any value. `*` stands for any letters."""


class Forms(CatalogueRecord):
    free: tuple[str, ...]
    """The choices that are free in every form."""
    form: tuple[Form, ...]


@functools.cache
def known_forms() -> Forms:
    return validated(Forms, read_toml(FORMS_FILE), FORMS_FILE)


def exported_cases(shrunk: Generated) -> Iterator[tuple[Emitter, Generated]]:
    """Yield the shrunk case as each tool would write it, if that tool can write all that the case needs."""
    forms = known_forms()
    for form in sorted(forms.form, key=lambda form: not form.default):
        if shrunk.subject in form.subjects and all(
            (name, value) in form.has.items()
            or value in form.may.get(name, ())
            or any(fnmatchcase(name, free) for free in (*forms.free, *form.free))
            for name, value in shrunk.unusual.items()
        ):
            case = rebuild(shrunk.subject, shrunk.seed, form.has | shrunk.unusual)
            yield Emitter(by=form.by, default=form.default, source=form.source), case
