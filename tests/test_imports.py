"""`import batchfeed` loads nothing heavy, and is for users alone."""

import re
from collections import Counter
from pathlib import Path

import pytest
from support.streams import python

import batchfeed as bf


def test_no_module_imports_from_the_package_itself():
    paths = set(Path(bf.__file__).parent.rglob("*.py")) - {Path(bf.__file__)}
    front = re.compile(r"^\s*(from batchfeed import|import batchfeed(?![.\w]))", re.MULTILINE)
    assert len(paths) > 50
    assert [str(path) for path in paths if front.search(path.read_text("utf-8"))] == []


def test_no_two_classes_have_one_name():
    texts = (path.read_text("utf-8") for path in Path(bf.__file__).parent.rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"^class (\w+)", text, re.M))
    assert {name for name, count in names.items() if count > 1} <= {"Pad"}  # both are public


def test_names_are_imported_on_first_use():
    program = """
        import sys, batchfeed as bf
        print("batchfeed.ops" in sys.modules, {"Loader", "ops"} <= {*dir(bf)}, hasattr(bf, "Loder"))
    """
    assert python(program).split() == ["False", "True", "False"]


@pytest.mark.parametrize("name", [*bf.__all__, "compat", "detection", "extend", "viz", "writers"])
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
