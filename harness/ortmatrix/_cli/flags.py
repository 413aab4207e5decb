"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

_PATH_HELP = "A model, a case folder, a folder of those, or hf://OWNER/REPO[@REVISION][/FILE or GLOB]."

Paths = Annotated[list[str] | None, typer.Argument(metavar="PATH", help=_PATH_HELP, show_default=False)]
Suite = Annotated[
    str | None, typer.Option(metavar="NAME", help="Built-in cases: corpus, conformance, hub or large.")
]
Keywords = Annotated[
    list[str] | None,
    typer.Option("-k", metavar="TEXT", help="Only the case of that name, or those containing TEXT."),
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. [default: reports/latest]")]
Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="In place of the nearest ortmatrix.toml or [tool.ortmatrix]."),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        min=0.001,
        max=999_999,
        help="For each load and run. [default: fitted to the model]",
    ),
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Workers side by side. [default: the cores, up to 8]")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(metavar="[INPUT=]FILE", help="Some or all inputs: .npz, .npy, .pb, JSON or a picture."),
]
Dims = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=N", help="The size of a symbolic dimension.")
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", metavar="INPUT=1x3x224x224", help="An input's shape.")
]
Ranges = Annotated[
    list[str] | None,
    typer.Option("--range", metavar="INPUT=LO..HI", help="An input's values, both ends included."),
]
Seed = Annotated[int | None, typer.Option(metavar="N", min=0, help="For generated inputs. [default: 0]")]
Atol = Annotated[
    list[str] | None, typer.Option(metavar="[OUTPUT=]X", help="Absolute tolerance. [default: by dtype]")
]
Rtol = Annotated[
    list[str] | None, typer.Option(metavar="[OUTPUT=]X", help="Relative tolerance. [default: by dtype]")
]
