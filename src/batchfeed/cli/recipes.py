"""`--recipe`: the ops that a command runs."""

from __future__ import annotations

import argparse
import ast
import difflib
import re
import runpy
from typing import Any

import numpy as np

import batchfeed.recipes as built_in
from batchfeed.audit.summary import example
from batchfeed.core.types import Sample
from batchfeed.engine.stages import Stages
from batchfeed.sources.base import Source

_NAMES = [name for name in built_in.__all__ if callable(getattr(built_in, name))]
_FORM = re.compile(r"(?:(.+\.py):)?(\w+)(\(.*\))?")


def add_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--recipe",
        metavar="NAME",
        help=f"one of {', '.join(_NAMES)}, with any arguments as in 'imagenet_train(128)'; "
        "FILE.py:NAME for your own list of ops, or a function that returns one; or none "
        "(default: a training recipe that suits the fields)",
    )


def suited(source: Source, sample: Sample) -> str:
    """The name of a training recipe for samples like this one."""
    if "video" in sample:
        return "video_train"
    if "image" not in sample:
        return "none"
    is_rgb = np.shape(sample["image"])[2:] == (3,)
    if "boxes" in sample and "label" not in sample and is_rgb:
        cannot_mirror = "keypoints" in sample and getattr(source, "keypoint_pairs", None) is None
        return "faster_rcnn_eval" if cannot_mirror else "faster_rcnn_train"
    if "mask" in sample:
        return "segmentation_train" if is_rgb else "segmentation_eval"
    return "imagenet_train" if is_rgb else "digits"


def chosen(arguments: argparse.Namespace, source: Source) -> tuple[str, Any]:
    """The recipe as it is written, and its ops."""
    text = suited(source, example(source)) if arguments.recipe is None else arguments.recipe
    if text == "none":
        return text, []
    if not (form := _FORM.fullmatch(text.strip())):
        raise ValueError(f"--recipe {text!r} is not NAME, NAME(ARGUMENTS) or FILE.py:NAME")
    file, name, call = form.groups()
    found = _from_file(file, name) if file else _built_in(name)
    positional, named = _arguments(text, call or "()")
    try:
        ops = found(*positional, **named) if callable(found) else found
        Stages.of(ops)
    except Exception as error:  # it may be the user's code
        raise ValueError(f"--recipe {text}: {_told(error)}") from error
    return text, ops


def _told(error: Exception) -> str:
    is_plain = type(error) in (ValueError, TypeError)
    return str(error) if is_plain else f"{type(error).__name__}: {error}"


def _built_in(name: str) -> Any:
    if name not in _NAMES:
        near = difflib.get_close_matches(name, _NAMES, 1)
        hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(_NAMES)}"
        raise ValueError(f"there is no recipe {name!r}; {hint}")
    return getattr(built_in, name)


def _from_file(file: str, name: str) -> Any:
    try:
        defined = runpy.run_path(file)
    except OSError:
        raise
    except Exception as error:
        raise ValueError(f"{file}: {_told(error)}") from error
    if name not in defined:
        raise ValueError(f"{file} does not define {name!r}")
    return defined[name]


def _arguments(text: str, call: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        tree: Any = ast.parse("f" + call, mode="eval").body
        positional = [ast.literal_eval(value) for value in tree.args]
        return positional, {word.arg: ast.literal_eval(word.value) for word in tree.keywords}
    except (SyntaxError, ValueError, TypeError, AttributeError):
        raise ValueError(
            f"--recipe {text}: arguments must be numbers, quoted strings or lists of those"
        ) from None
