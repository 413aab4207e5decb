"""Bundles scripts, styles and JSON data into one HTML file that works offline."""

import base64
import hashlib
import html
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from string import Template

from ortmatrix.records.locations import asset_folder

# `import { a, b } from "./file.js";` and `@import "./file.css";`
_IMPORT = re.compile(r'^(?:import \{[^}]*\} from|@import) "(\.[^"]+)";\n', re.MULTILINE)
_NEEDS_SCRIPT = (
    "<noscript>This page needs JavaScript. The JSON file beside it holds the same facts.</noscript>"
)


def render_page(
    title: str, script: Path, style: Path, data: Mapping[str, str], *, body: str = "", description: str = ""
) -> str:
    """Return the whole page. The script reads each JSON text of `data` with `embedded(name)` in `dom.js`.

    The modules that `script` imports end up in one scope, so their top-level names must differ. `body` is
    markup, for a page that can be read without its script.
    """
    code, rules = _joined(script, set()), _joined(style, set())
    template = Template((asset_folder("web") / "report" / "page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=html.escape(title),
        description=html.escape(description or title),
        body=body or _NEEDS_SCRIPT,
        policy=(
            f"default-src 'none'; script-src {_hash(code)}; style-src {_hash(rules)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        ),
        style=f"<style>{rules}</style>",
        data="\n".join(_data_block(name, text) for name, text in data.items()),
        script=f'<script type="module">{code}</script>',
    )


def _joined(path: Path, seen: set[Path]) -> str:
    """Return the file's text, preceded by all that it imports, with each file included once."""
    path = Path(os.path.normpath(path))
    if path in seen:
        return ""
    seen.add(path)
    text = path.read_text(encoding="utf-8")
    return "".join(_joined(path.parent / name, seen) for name in _IMPORT.findall(text)) + _IMPORT.sub(
        "", text
    )


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _data_block(name: str, json_text: str) -> str:
    # With no `<` left, nothing in the data can end the element or open a comment in it.
    inert = json_text.replace("<", "\\u003c")
    return f'<script type="application/json" id="data-{html.escape(name)}">{inert}</script>'


class Pool:
    """Keeps a page's data small by storing each distinct JSON value once, under a number."""

    def __init__(self) -> None:
        self.items: list[object] = []
        self._numbers: dict[str, int] = {}

    def add(self, value: object) -> int:
        number = self._numbers.setdefault(json.dumps(value), len(self.items))
        if number == len(self.items):
            self.items.append(value)
        return number
