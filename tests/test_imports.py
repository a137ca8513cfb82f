"""Imports run one way, and `import batchfeed` loads nothing heavy."""

import ast
from pathlib import Path

import pytest
from support.streams import python

import batchfeed as bf

SOURCE = Path(__file__).parents[1] / "src" / "batchfeed"

# A module may import from its own line and from the lines below it.
LAYERS = [
    "__main__ cli",
    "__init__",
    "audit compat torch viz inference generative replay writers indexing",
    "loader",
    "delivery",
    "workers",
    "engine",
    "recipes",
    "ops",
    "sources",
    "order samplers collate",
    "detection rle",
    "codecs",
    "storage",
    "core",
    "_native",
]
DEPTH = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for package, part, *_ in (f"{name}.".split(".") for name in names):
            if package == "batchfeed":
                yield part if part in DEPTH else "__init__"


def test_no_module_imports_from_a_layer_above_it():
    paths = list(SOURCE.rglob("*.py"))
    assert len(paths) > 50
    upward = [
        f"{path.relative_to(SOURCE)} imports {part}"
        for path in paths
        for part in imported_parts(path)
        if DEPTH[part] < DEPTH[path.relative_to(SOURCE).parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_names_are_imported_on_first_use():
    program = """
        import sys, batchfeed as bf
        print("batchfeed.ops" in sys.modules, {"Loader", "ops"} <= {*dir(bf)}, hasattr(bf, "Loder"))
    """
    assert python(program).split() == ["False", "True", "False"]


@pytest.mark.parametrize("name", [*bf.__all__, "compat", "detection", "samplers", "viz", "writers"])
def test_any_name_can_be_the_first_one_used(name):
    assert (
        python(f"import batchfeed as bf; print(bf.{name}.__name__)").split(".")[-1].strip() == name
    )


def test_the_main_names_load_no_package_but_numpy():
    loaded = python("""
        import sys
        before = set(sys.modules)
        from batchfeed import *
        names = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*sorted(name for name in names - sys.stdlib_module_names if name[0] != "_"))
    """)
    assert set(loaded.split()) - {"cython_runtime"} == {"batchfeed", "numpy"}
