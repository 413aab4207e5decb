"""Takes absolute paths out of text that may be published, since they name users, machines and projects."""

import hashlib
import os
import re
import tempfile
from pathlib import Path

ELIDED = "..."
# Where a path may start: at a slash that follows no word, at a drive, or at a share on a network.
_START = re.compile(
    r"(?:(?<![\w./\\~<>)\]}*%-])|(?<=file://))/(?=[^\s/\\])"
    r"|(?<![\w\\])[A-Za-z]:(?:\\|/(?!/))"
    r"|(?<![\w\\:])\\\\(?=[\w.-]{2,}\\\w)"
)
_PART = r"[^\s/\\'\"`<>|:;,()\[\]{}]+"
_FOLDERS = re.compile(rf"(?:[/\\]*{_PART}(?=[/\\]))*[/\\]*")
_WHOLE = re.compile(rf"(?:/{_PART}){{2,}}")
# A node's name, such as /encoder/layer.0/MatMul, looks like a path. These mark a path of another machine.
_ROOTS = ("/home/", "/Users/", "/root/", "/tmp/", "/private/", "/mnt/", "/usr/", "/onnxruntime_src/")
_FILE_TYPE = re.compile(r"\.(?:cc|cpp|cu|h|hpp|py|go|[cm]?js|ts|so|dll|dylib|wasm|onnx|ort)\.?$")
_NEXT_FOLDER = re.compile(r"[/\\]+([^/\\\n]{1,255})(?=[/\\])")


def may_hold_path(text: str) -> bool:
    """Tell quickly whether `hide_paths` could change the text."""
    return "/" in text or "\\" in text


def hide_paths(text: str) -> str:
    """Replace the folders of each absolute path with `...`, and the home folder alone with `~`."""
    if not may_hold_path(text):
        return text
    parts, done = [], 0
    for found in _START.finditer(text):
        start = found.start()
        if start < done or not (found[0] != "/" or _is_path(text, start)):
            continue
        parts.append(text[done:start])
        if home := re.compile(_home_pattern() + r"(?![\w/\\-]|\.\w)").match(text, start):
            parts.append("~")
            done = home.end()
        else:
            folders = _FOLDERS.match(text, max(_existing_folders(text, start), found.end() - 1))
            assert folders
            parts.append(f"{ELIDED}/")
            done = folders.end()
    return "".join([*parts, text[done:]])


def _home_pattern() -> str:
    home = os.path.expanduser("~")  # noqa: PTH111
    return re.escape(home) if os.path.dirname(home) != home else "(?!)"  # noqa: PTH120


def _is_path(text: str, start: int) -> bool:
    if text.startswith((*_ROOTS, tempfile.gettempdir() + os.sep), start):
        return True
    if whole := _WHOLE.match(text, start):
        first_two = "/".join(whole[0].split("/")[:3]).rstrip(".")
        if _FILE_TYPE.search(whole[0]) or os.path.lexists(first_two):
            return True
    return text.count("/", start, _existing_folders(text, start)) > 1


def _existing_folders(text: str, start: int) -> int:
    """Return where the folders that exist on this machine end. Only that tells how far a space reaches."""
    end = start + 2 * (text[start + 1 : start + 2] == ":")
    while (folder := _NEXT_FOLDER.match(text, end)) and os.path.isdir(text[start : folder.end()]):  # noqa: PTH112
        end = folder.end()
    return end


def portable(path: str) -> str | None:
    """Write a path so that a command run from this folder finds it, or return None if that would reveal it.

    The result is relative to this folder or starts with `~`. A relative path is returned as it is.
    """
    if not os.path.isabs(path):  # noqa: PTH117
        return path
    here, home = Path.cwd(), Path(os.path.expanduser("~"))  # noqa: PTH111
    for whole in (Path(os.path.normpath(path)), Path(os.path.realpath(path))):
        for base in (here, *here.parents):
            # From the root or from above the home folder, the relative path would spell out the absolute one.
            if base == base.parent or base in home.parents or (base != here and len(base.parts) < 3):
                break
            if whole.is_relative_to(base):
                relative = Path(os.path.relpath(whole, here)).as_posix()
                return f"./{relative}" if relative.startswith(("-", "~")) else relative
        if home != home.parent and whole.is_relative_to(home):
            return f"~/{whole.relative_to(home).as_posix()}"
    return None


def public_name(case: str) -> str:
    """Return a case's name as it is stored. Models that share a file name are named by their whole paths."""
    digest = hashlib.sha256(case.encode(errors="replace")).hexdigest()[:6] if os.path.isabs(case) else ""  # noqa: PTH117
    return f"{digest}/{Path(case).name}" if digest else case
