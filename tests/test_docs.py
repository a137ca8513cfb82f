"""The manual's code runs, and its links lead somewhere."""

import ast
import functools
import inspect
import re
import socket
import textwrap
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support import columnar, pages, tiling

import batchfeed as bf

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}

# The pages that are run, with what prepares each. The others are only checked against the API.
SET_UPS = {
    "README": pages.photos,
    "architecture": pages.photos,
    "command-line": dict,
    "concepts": pages.photos,
    "convert": pages.photos,
    "detection": pages.detection,
    "detection-data": pages.detection_data,
    "folders": pages.photos,
    "from-gluoncv": pages.voc,
    "from-pytorch": pages.photos,
    "from-tensorflow": pages.tensorflow,
    "generative": pages.generative,
    "images": pages.photos,
    "limits": pages.photos,
    "loader": pages.photos,
    "modern-data": columnar.page,
    "ops": pages.photos,
    "performance": pages.photos,
    "records": pages.record_files,
    "replay": pages.replay,
    "resume": pages.photos,
    "samplers": pages.samplers,
    "scoring": pages.detection,
    "segmentation": pages.segmentation,
    "sizing": dict,
    "small-data": pages.digits,
    "tables": pages.tables,
    "tiles": tiling.page,
    "video": pages.video,
    "workers": pages.workers,
}

# A block that needs an object store, a cluster, a GPU, a hub or TensorFlow is never run.
NOT_RUN = re.compile(r"://|bf\.Ray\(|torch\.distributed|cuda|load_dataset|\btf\.")
NEEDS_A_FRAMEWORK = re.compile("torch|jax")


def blocks_of(page):
    """Each block of Python, after enough empty lines for its line numbers to be the page's."""
    text = PAGES[page].read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, found.start(1)) + textwrap.dedent(found[1])
        for found in re.finditer(r"^ *```python\n(.*?)^ *```", text, re.M | re.S)
    ]


def cases(names):
    for page in names:
        if blocks := blocks_of(page):
            is_heavy = NEEDS_A_FRAMEWORK.search("".join(b for b in blocks if not NOT_RUN.search(b)))
            yield pytest.param(page, marks=[pytest.mark.frameworks] if is_heavy else [])


class Enough(Exception):
    """Ends a training loop where it reaches the `...` that stands for the reader's step."""


class EndAtEllipsis(ast.NodeTransformer):
    def visit_Expr(self, node):
        if ast.unparse(node) == "...":
            return ast.copy_location(ast.Raise(ast.Name("Enough", ast.Load()), None), node)
        return node


@pytest.fixture
def empty_folder_offline(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail(f"the manual's code reaches for the network: {arguments}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tensorflow_datasets"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", list(cases(SET_UPS)))
def test_the_code_runs(page, empty_folder_offline):
    names = {"__name__": __name__, "bf": bf, "np": np, "Enough": Enough, **SET_UPS[page]()}
    for block in blocks_of(page):
        for statement in [] if NOT_RUN.search(block) else ast.parse(block).body:
            if isinstance(statement, (ast.For, ast.While)):
                statement = ast.fix_missing_locations(EndAtEllipsis().visit(statement))
            with suppress(Enough):
                exec(compile(ast.Module([statement], []), str(PAGES[page]), "exec"), names)


def named_by(node):
    """What an expression such as `bf.ops.Resize` names, or None if it is of another kind."""
    if re.fullmatch(r"bf(\.\w+)+", text := ast.unparse(node)):
        return functools.reduce(getattr, text.split(".")[1:], bf)
    return None


def check_calls(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Attribute):
            named_by(node)
        elif isinstance(node, ast.Call) and (function := named_by(node.func)):
            options = dict.fromkeys(word.arg for word in node.keywords if word.arg)
            inspect.signature(function).bind_partial(*node.args, **options)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)])
def test_the_code_uses_names_and_options_that_exist(page):
    for block in blocks_of(page):
        check_calls(block)


def test_a_wrong_name_or_option_is_noticed():
    with pytest.raises(AttributeError, match="Resise"):
        check_calls("bf.ops.Resise(3)")
    with pytest.raises(TypeError, match="num_workers"):
        check_calls("bf.Loader(source, num_workers=2)")


def test_the_test_files_named_for_contributors_exist():
    names = re.findall(r"`(\w+/[\w/]*test_\w+\.py)`", PAGES["CONTRIBUTING"].read_text("utf-8"))
    assert names
    assert [n for n in names if not (ROOT / "tests" / n.removeprefix("tests/")).is_file()] == []


def prose_of(path):
    return re.sub(r"^ *```.*?^ *```", "", path.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors_of(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ +(.*?) *$", prose_of(path), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    prose, broken = re.sub(r"`[^`\n]*`", "", prose_of(PAGES[page])), []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / name if name else PAGES[page]
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []
