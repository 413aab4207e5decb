"""Write files so that a failure never leaves half of one, and read the files that users write."""

import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ortmatrix.records.errors import UsageError, cannot_read, cannot_write, unknown

MAX_TEXT_BYTES = 256 * 2**20
"""The size of one JSON or TOML file."""
Schema = TypeVar("Schema", bound=BaseModel)


def write_whole(path: Path, content: str | bytes) -> None:
    """Write a file atomically, making its folder if needed."""
    write_together({path: content})


def write_together(files: Mapping[Path, str | bytes]) -> None:
    """Write several files.

    None is replaced until all are written, so a full disk leaves the old ones intact.
    """
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.tmp") for path in files}
    try:
        with ExitStack() as cleanup:
            for path, content in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                cleanup.callback(drafts[path].unlink, missing_ok=True)
                drafts[path].write_bytes(
                    content.encode(errors="replace") if isinstance(content, str) else content
                )
            for path, draft in drafts.items():
                draft.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from None


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark. Any failure is a UsageError."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_TEXT_BYTES // 2**20} MB for a text file.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise cannot_read(path, error) from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file. A syntax error is a UsageError that quotes the line."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = (
            " In a Windows path, use / or single quotes." if "\\" in str(error) or "hex" in str(error) else ""
        )
        # The line is shown with escapes, which makes a pasted no-break space or curly quote visible.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1][:120] if place else ""
        shown = f" It reads {line!a}." if line else ""
        raise UsageError(f"{path} is not valid TOML: {error}.{shown}{hint}") from None
    except RecursionError:
        raise UsageError(f"{path} is nested hundreds of levels deep. Flatten it.") from None


def validated(schema: type[Schema], data: object, origin: object) -> Schema:
    """Validate a user's data against a schema. The first problem is raised as a one-line UsageError."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        # A mistyped key also shows as a missing one, and the typo is the better message.
        first = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
    steps = [f"#{step + 1}" if isinstance(step, int) else step for step in first["loc"]]
    if first["type"] == "extra_forbidden":
        inside = f" in {' '.join(steps[:-1])}" if steps[:-1] else ""
        keys = _keys_at(schema.model_json_schema(), first["loc"][:-1])
        raise UsageError(f"{origin}{inside}: {unknown('key', steps[-1], keys)}")
    raise UsageError(f"{origin}: {' '.join(steps)}: {first['msg'].removeprefix('Value error, ')}")


def _keys_at(schema: dict[str, Any], location: tuple[int | str, ...]) -> list[str]:
    """List the keys that a JSON schema allows in the table at `location`."""

    def follow(node: dict[str, Any]) -> dict[str, Any]:
        return schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node

    node = schema
    for step in location:
        node = follow(
            node.get("properties", {}).get(step) or node.get("items") or node["additionalProperties"]
        )
    return list(node["properties"])
