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


def modules():
    """Each public module under the name that users write, with its public objects."""
    members = {name: getattr(bf, name) for name in sorted({*bf.__all__, *bf._TASK_MODULES})}
    found = {"bf": {name: one for name, one in members.items() if not inspect.ismodule(one)}}
    for name, module in members.items():
        if inspect.ismodule(module):
            found[f"bf.{name}"] = {one: getattr(module, one) for one in sorted(module.__all__)}
    return found


def signature(function):
    """Without annotations, and without `self`."""
    parts, is_starred = [], False
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.KEYWORD_ONLY and not is_starred:
            parts.append("*")
        is_starred |= one.kind in (one.VAR_POSITIONAL, one.KEYWORD_ONLY)
        if one.name != "self":
            parts.append(str(one.replace(annotation=one.empty)))
    return f"({', '.join(parts)})"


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
    """A class's own documented methods. Those of ops, sources and samplers serve the loader."""
    if not inspect.isclass(thing) or name.startswith(("bf.ops.", "bf.sources.", "bf.samplers.")):
        return {}
    members = {key: getattr(thing, key) for key in vars(thing) if not key.startswith("_")}
    return {
        key: member
        for key, member in members.items()
        if inspect.isroutine(member) or isinstance(member, property)
    }


def page():
    lines = [INTRODUCTION]
    for module, members in modules().items():
        lines += [f"## `{module}`", "", "| Name | Meaning |", "|---|---|"]
        for name, thing in members.items():
            lines.append(row(name, thing))
            for key, member in methods(f"{module}.{name}", thing).items():
                lines.append(row(f"{name}.{key}", member))
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
