"""What is public is promised for good, so it changes only on purpose, and is all in the manual."""

import importlib
import inspect
import re
from pathlib import Path

from outlast.agent.functions import ToolOptions
from tests.docs.reference import DOCS

MODULES = ("outlast", "outlast.client", "outlast.models", "outlast.testing")
PINNED = Path(__file__).with_name("public.txt")
# Other layers of the host use these, so they have no underscore. The manual leaves them out.
INTERNAL = {
    "Agent": "aclose end_hooks models open toolbox",
    "Caller": "label require sees",
    "MCPServer": "aclose tools",
}
NO_CONSTRUCTOR = ("Model", "Refusal", "SetupError", "ToolError", "TurnHandle", "TurnResult")


def members(kind):
    """Its methods, its fields and whatever its methods assign, but none of a library's base."""
    names = set()
    for base in kind.__mro__:
        if base.__module__.startswith("outlast."):
            names |= {*vars(base), *inspect.get_annotations(base)}
            names |= set(re.findall(r"self\.(\w+)(?:: [^=\n]+)? = ", inspect.getsource(base)))
    names -= set(INTERNAL.get(kind.__name__, "").split())
    return sorted(name for name in names if not name.startswith("_"))


def parameters(function):
    """In order, with `=` after those that may be left out."""
    shown = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in shown:
            shown.append("*")
        if each.kind is each.VAR_KEYWORD:  # only the two tool decorators have one
            shown += ["*", *(f"{option}=" for option in ToolOptions.__annotations__)]
        elif each.name != "self":
            shown.append(each.name + ("" if each.default is each.empty else "="))
    return f"({', '.join(shown)})"


def describe(name, value):
    if inspect.isfunction(value):
        yield name + parameters(value)
    elif not inspect.isclass(value) or name == "Settings":  # which has a generated page
        yield name
    else:
        arguments = "" if name in NO_CONSTRUCTOR else parameters(value)
        yield name + arguments
        for member in members(value):
            if inspect.isfunction(method := getattr(value, member, None)):
                yield f"  .{member}{parameters(method)}"
            elif member not in re.findall(r"\w+", arguments):
                yield f"  .{member}"


def surface():
    for module in map(importlib.import_module, MODULES):
        yield f"[{module.__name__}]"
        if module.__name__ == "outlast.client":  # Client is above, and makes all the rest
            yield from module.__all__
        else:
            for name in module.__all__:
                yield from describe(name, getattr(module, name))


def test_the_public_names_and_their_arguments_are_those_that_were_promised():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_the_manual_names_the_public_modules_and_everything_in_them():
    section = (DOCS / "agents.md").read_text().partition("## What is public")[2]
    assert tuple(re.findall(r"^\| `([\w.]+)` \|", section, re.MULTILINE)) == MODULES
    manual = "\n".join(page.read_text() for page in DOCS.glob("*.md"))
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    assert set(re.findall(r"\w+", PINNED.read_text())) - set(re.findall(r"\w+", code)) == set()
