"""Runs the `ortmatrix` command: finds the subcommand, and turns errors into messages and exit statuses."""

import atexit
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
import traceback
from typing import Annotated

import typer

from ortmatrix.cli.flags import StrictCommand
from ortmatrix.records.errors import FaultError, UnavailableError, UsageError
from ortmatrix.records.text import escape_workflow_commands
from ortmatrix.version import __version__

# Each is `module:function` in this package. Only the one that is called is imported.
COMMANDS = {
    "run": "run:run",
    "record": "record:record",
    "exec": "execute:execute",
    "app": "app:app",
    "bisect": "bisect:bisect",
    "diagnose": "diagnose:diagnose",
    "fix": "fix:fix",
    "hunt": "hunt:hunt",
    "explain": "explain:explain",
    "compare": "compare:compare",
    "oldest": "oldest:oldest",
    "accept": "accept:accept",
    "diff": "diff:diff",
    "merge": "merge:merge",
    "report": "report:report",
    "nightly": "nightly:nightly",
    "targets": "setup:targets",
    "setup": "setup:setup",
    "cache": "setup:cache",
}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ortmatrix {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Will my ONNX model load and give the same answers everywhere I ship it?"""


def build_app(only: str | None = None) -> typer.Typer:
    """Build the command line. If `only` names a subcommand, import just that one, to start quickly."""
    app = typer.Typer(
        callback=_top,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, place in COMMANDS.items():
        if only not in COMMANDS or only == name:
            module, _, function = place.partition(":")
            command = getattr(importlib.import_module(f"ortmatrix.cli.{module}"), function)
            if isinstance(command, typer.Typer):
                for subcommand in command.registered_commands:
                    subcommand.cls = StrictCommand
                app.add_typer(command, name=name)
            else:
                # Whatever follows a program's name is that program's, even without `--`.
                settings = {"allow_interspersed_args": name not in ("record", "exec")}
                app.command(name, cls=StrictCommand, context_settings=settings)(command)
    return app


def main() -> None:
    # The harness does no linear algebra, and a pool of threads for it takes longer to start than a small run.
    if "OPENBLAS_NUM_THREADS" not in os.environ:  # the second name keeps the limit from a recorded program
        os.environ.update(OPENBLAS_NUM_THREADS="1", ORTMATRIX_LIMITED_BLAS="1")
    # Imports and cases make many objects that live to the end, and searching them for cycles frees nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    guard_streams()
    # A shell starts a background job with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # An Objective-C error, pasted for `explain`, starts with "-[" and would be read as a flag.
    is_explain = sys.argv[1:2] == ["explain"]
    words = [f" {word}" if is_explain and word.startswith("-[") else word for word in sys.argv[1:]]
    try:
        with _head_start_for(words):
            build_app(words[0] if words else None)(words, prog_name="ortmatrix")
    except KeyboardInterrupt:
        sys.exit(130)
    except (UsageError, FaultError, UnavailableError) as error:
        shown = "".join(c if c.isprintable() or c == "\n" else "?" for c in str(error))
        print(f"ortmatrix: {shown}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 3)
    except Exception:
        traceback.print_exc()
        print(
            "ortmatrix: this is a fault in ortmatrix itself, not in your model or a runtime.", file=sys.stderr
        )
        sys.exit(3)


def _head_start_for(words: list[str]) -> contextlib.AbstractContextManager[None]:
    """Start the side process early for a run that is likely to need it. A wrong guess only costs time."""
    if words[:1] != ["run"] or any(word.startswith(("--suite", "--help", "-h")) for word in words):
        return contextlib.nullcontext()
    from ortmatrix.runtimes.workers.head_start import head_start

    return head_start()


class _SafeStream(io.TextIOWrapper):
    """An output stream that escapes GitHub's workflow commands, and survives a closed pipe."""

    _mid_line = False

    def write(self, text: str) -> int:
        # In mid-line, a leading `::` is harmless.
        safe = escape_workflow_commands(f".{text}")[1:] if self._mid_line else escape_workflow_commands(text)
        _, ended, rest = text.rpartition("\n")
        self._mid_line = bool(rest.strip()) or (self._mid_line and not ended)
        try:
            super().write(safe)
        except BrokenPipeError:
            self._give_up()
        return len(text)

    def flush(self) -> None:
        try:
            super().flush()
        except BrokenPipeError:
            self._give_up()

    def _give_up(self) -> None:
        """Discard output once the reader has left, as `head` does, so that the work can still finish."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())


def guard_streams() -> None:
    """Make standard output and error safe for any text, any encoding and any reader."""
    for name in ("stdout", "stderr"):
        if type(stream := getattr(sys, name)) is io.TextIOWrapper:
            # `replace`: a model's names may not fit the console's encoding.
            guarded = _SafeStream(
                stream.buffer, stream.encoding, "replace", line_buffering=stream.line_buffering
            )
            setattr(sys, name, guarded)
