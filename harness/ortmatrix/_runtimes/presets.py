"""The built-in presets."""

from pathlib import Path
from typing import NamedTuple

from ortmatrix._records.files import read_toml


class Preset(NamedTuple):
    about: str
    targets: list[str]


def built_in_presets() -> dict[str, Preset]:
    return {
        name: Preset(**entry) for name, entry in read_toml(Path(__file__).with_name("presets.toml")).items()
    }
