"""One line of a runtime's own words, less what only its developers need."""

import re

from ortmatrix._causes.phrases import without_colours

MAX_READ = 20_000
MAX_LENGTH = 400

_STACK_FRAME = re.compile(r"\n[ \t]+at \S[^\n]*")
_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Load model from .{0,1000}? failed: ?"
    r"|(?:Can't create a session|failed to call OrtRun\(\))\. (?=ERROR_CODE)"
    r"|ERROR_CODE: \d+, ERROR_MESSAGE: "
    r"|Exception during (?:initialization|loading): "
    r"|^(?:Uncaught (?:\(in promise\) )?)?Error: "
)
_NODE = re.compile(
    r"Non-zero status code returned while running (\S{1,200}) node\. Name:'(.{0,300}?)' Status Message: "
)
_LOCATION = re.compile(r"(?:(?<![\w/\\.+-])(?:[A-Z]:)?[\w/\\.+-]{0,300})\.(?:cc|cpp|cu|h|hpp|mm):\d+ ")
# What may stand between a location and the opening bracket of a signature: a return type and a name.
_DECLARATOR = re.compile(r"(?:[\w:<>,*&~]{1,200} ){0,8}?[*&]?[\w<>,*&~]{0,200}::[\w:<>,*&~]{1,300}(?=\()")
_QUALIFIERS = re.compile(r"(?: const\b)?(?:::<lambda\([^()]{0,300}\)>)* ?")
_TEMPLATE_ARGUMENTS = re.compile(r"\[(?:with )?\w{1,40} = .{0,1000}?\] ")
_BARE_FUNCTION = re.compile(
    r"(?:\w{1,80}::)+[\w~]+ |operator\(\) |(?:Compute|Run|Load|Model|Initialize) (?=[A-Z])"
)
_CAMEL_FUNCTION = re.compile(r"(?:[A-Z][a-z0-9]+){2,} (?=[A-Z])")
_OPSET_LECTURE = re.compile(
    r"ONNX Runtime only \*guarantees\* support for models stamped with .{0,60}? opset versions\. "
    r"| and support for this is limited\. The operator schemas .{0,300}? backward compatibility(?=\.)"
)


def headline(text: str) -> str:
    whole = " ".join(_STACK_FRAME.sub("", without_colours(text[:MAX_READ])).split())
    line = _NODE.sub(lambda node: f"{node[1]} node '{node[2]}': " if node[2] else f"{node[1]} node: ", whole)
    line = _OPSET_LECTURE.sub("", _BOILERPLATE.sub("", line))
    first, *after_locations = _LOCATION.split(line)
    line = " ".join(" ".join([first, *map(_without_function, after_locations)]).split()) or whole
    if len(line) <= MAX_LENGTH:
        return line
    # The reason comes last when errors wrap one another, so the middle is what goes.
    return f"{line[: MAX_LENGTH // 2]} … {line[-(MAX_LENGTH // 2 - 3) :]}"


def _without_function(text: str) -> str:
    """Drops the C++ function that follows a source location, in full or by name."""
    if declarator := _DECLARATOR.match(text):
        end = _closing_bracket(text, declarator.end())
        for trailer in (_QUALIFIERS, _TEMPLATE_ARGUMENTS):
            if end and (found := trailer.match(text, end)):
                end = found.end()
        return text[end:]
    name = _BARE_FUNCTION.match(text) or _CAMEL_FUNCTION.match(text)
    return text[name.end() :] if name else text


def _closing_bracket(text: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`, or 0."""
    depth = 0
    for position in range(start, len(text)):
        depth += (text[position] == "(") - (text[position] == ")")
        if depth == 0:
            return position + 1
    return 0
