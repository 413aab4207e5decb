"""`ortmatrix report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")]) -> None:
    """Write a run's page again from its results.json, and print its summary."""
    from ortmatrix._cli.live import plain_console
    from ortmatrix._engine.out_folder import check_folder
    from ortmatrix._records.run_folder import read_results
    from ortmatrix._report.page import write_page
    from ortmatrix._report.terminal import print_summary

    results = read_results(folder)
    folder = folder.parent if folder.is_file() else folder
    check_folder(folder)
    write_page(results, folder)
    print_summary(results, folder, plain_console())
