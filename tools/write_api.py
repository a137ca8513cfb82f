"""Write docs/api.md from the signatures and docstrings of the public names."""

import inspect
import re
from pathlib import Path

import batchfeed as bf

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

Every public name, after `import batchfeed as bf`. `help()` on a name describes its arguments.
`tools/write_api.py` writes this page from the code.
"""

_FOR_THE_LOADER = {
    "bf.Cache.attach",
    "bf.Cache.divided",
    "bf.Cache.pixels",
    "bf.generative.Preprocessor.plan",
}
MODULES = ["bf", *(f"bf.{name}" for name in bf._MODULES)]


def members(module):
    """The public objects of one of `MODULES`."""
    found = bf if module == "bf" else getattr(bf, module.removeprefix("bf."))
    things = {name: getattr(found, name) for name in sorted(found.__all__)}
    return {name: thing for name, thing in things.items() if not inspect.ismodule(thing)}


def signature(function):
    """Without annotations, and without `self`."""
    parts, is_starred = [], False
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.KEYWORD_ONLY and not is_starred:
            parts.append("*")
        is_starred |= one.kind in (one.VAR_POSITIONAL, one.KEYWORD_ONLY)
        if one.name != "self":
            parts.append(str(one.replace(annotation=one.empty)))
    return f"({', '.join(parts)})".replace("<factory>", "...")


def summary(thing):
    """The docstring's first sentence."""
    paragraph = " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split())
    return re.split(r"(?<=\.) (?=[A-Z`])", paragraph)[0]


def row(name, thing):
    is_error = inspect.isclass(thing) and issubclass(thing, BaseException)
    call = signature(thing) if callable(thing) and not is_error else ""
    text = summary(thing) if callable(thing) or isinstance(thing, property) else "A constant."
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{name}{call}`", text)) + " |"


def methods(name, thing):
    """A class's own methods and properties. Those of ops and sources serve the loader."""
    if not inspect.isclass(thing) or name.startswith(("bf.ops.", "bf.sources.", "bf.samplers.")):
        return {}
    bases = [base for base in thing.__mro__[1:] if base.__name__ == "Metric"]  # which is not public
    keys = [key for owner in (thing, *bases) for key in vars(owner) if not key.startswith("_")]
    found = {key: getattr(thing, key) for key in keys}
    return {
        key: one
        for key, one in found.items()
        if f"{name}.{key}" not in _FOR_THE_LOADER
        and (inspect.isroutine(one) or isinstance(one, property))
    }


def section(module):
    lines = [f"## `{module}`", "", "| Name | Meaning |", "|---|---|"]
    for name, thing in members(module).items():
        lines.append(row(name, thing))
        lines += [row(f"{name}.{k}", one) for k, one in methods(f"{module}.{name}", thing).items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text("\n".join([INTRODUCTION, *map(section, MODULES)]), encoding="utf-8")
