"""Shows progress while a command works: redrawn in a terminal, and as an occasional line when piped."""

import functools
import threading
import time
from typing import TYPE_CHECKING, Self

from ortmatrix.engine.lab import FEW_CASES, Progress
from ortmatrix.records.results import Cell

if TYPE_CHECKING:  # a run starts its workers first, and imports rich while it waits for them
    from rich.console import Console, RenderableType

FIRST_WAIT, LONGEST_WAIT = 15, 60
"""The seconds before the first line of progress in a pipe, and between later ones as the wait doubles."""
MOST_VERDICTS = 12


def plain_console(*, stderr: bool = False) -> "Console":
    """Make a console that never reads a model's or a runtime's text as markup."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class LiveProgress(Progress):
    """Shows the count of finished cells and what each worker is doing, on standard error.

    For a few models, a terminal also shows each verdict as it arrives, and erases them when the summary
    takes their place. A search, which has no planned count, keeps a line for each cell that it tried.
    """

    def __init__(self) -> None:
        self._total = self._done = self._failed = self._known = 0
        self._each_verdict = False
        self._verdicts: list[Cell] = []
        self._doing: dict[str, tuple[str, float]] = {}
        self._started = time.monotonic()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    @functools.cached_property
    def _console(self) -> "Console":
        return plain_console(stderr=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def planned(self, cells: int, cases: int) -> None:
        self._total, self._each_verdict = cells, cases <= FEW_CASES

    def doing(self, who: str, what: str) -> None:
        # Replaced whole, because the drawing thread reads it.
        printable = "".join(c if c.isprintable() else "?" for c in what) if not what.isprintable() else what
        self._doing = {**self._doing, who: (printable, time.monotonic())}

    def finished(self, cell: Cell) -> None:
        self._done += 1
        self._failed += cell.status.failed
        self._known += cell.status.failed and cell.expected
        if self._each_verdict and self._total:
            self._verdicts = [*self._verdicts, cell][-MOST_VERDICTS:]
        elif self._each_verdict:
            from ortmatrix.views.lines import verdict_line

            self._console.print(verdict_line(cell))

    def say(self, line: str) -> None:
        self._console.print("".join(c if c.isprintable() else "?" for c in line))

    def _lines(self) -> list[str]:
        now = time.monotonic()
        known = f" ({self._known} known)" if self._known else ""
        count = f"{self._done}/{self._total} cells, {self._failed} failed{known}, " if self._total else ""
        busy = [f"{what} ({now - since:.0f} s)" for what, since in self._doing.values() if what]
        return [f"{count}{now - self._started:.0f} s", *busy]

    def _render(self) -> "RenderableType":
        from rich.console import Group
        from rich.text import Text

        from ortmatrix.views.lines import verdict_line

        first, *others = self._lines()
        busy = [Text(f"  {line}", "dim", overflow="fold") for line in others]
        # A line that is simply cut off could show an error of 1.9e-07 as 1.9.
        verdicts = [Text.assemble(verdict_line(cell), overflow="ellipsis") for cell in self._verdicts]
        return Group(*verdicts, Text(first, "bold"), *busy)

    def _show(self) -> None:
        if self._over.wait(0.5):  # a run this short needs no progress
            return
        if self._console.is_terminal:
            from rich.live import Live

            with Live(console=self._console, get_renderable=self._render, transient=True):
                self._over.wait()
        wait = FIRST_WAIT
        while not self._over.wait(wait):
            self._console.print("; ".join(self._lines()))
            wait = min(2 * wait, LONGEST_WAIT)
