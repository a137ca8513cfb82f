"""Draw augmented samples with their annotations, as a model would be given them."""

from __future__ import annotations

import argparse
import os

from batchfeed.audit.summary import example
from batchfeed.cli import opening, recipes
from batchfeed.cli.terminal import Result, add_number, counted
from batchfeed.loader import Loader
from batchfeed.sources import Subset
from batchfeed.storage.derived import atomic

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_SAMPLES, _TILES = 16, 48  # shown by default, at most


def configure(parser: argparse.ArgumentParser) -> None:
    opening.add_arguments(parser)
    recipes.add_argument(parser)
    output = "a .png, .jpg or .webp file (default: %(default)s)"
    parser.add_argument("-o", "--output", default="preview.png", metavar="FILE", help=output)
    which = parser.add_mutually_exclusive_group()
    add_number(which, "-n --count", f"random samples (default: up to {_SAMPLES})")
    which.add_argument("--index", type=int, nargs="+", metavar="I", help="these; each may repeat")
    add_number(parser, "--seed", "of the choice and the ops", 0, least=0)
    add_number(parser, "--columns", "pictures side by side (default: about as many as rows)")
    add_number(parser, "--size", "of each picture (default: 256)", unit="PIXELS")


def run(arguments: argparse.Namespace) -> Result:
    from batchfeed.viz.sheet import grid, pictures_in

    output = os.path.expanduser(arguments.output)
    if (format := _FORMATS.get(os.path.splitext(output)[1].lower())) is None:
        raise ValueError(f"{output} must end in one of {', '.join(_FORMATS)}")
    if not os.path.isdir(folder := os.path.dirname(output) or os.curdir):
        raise ValueError(f"cannot write {output}: there is no folder {folder}")
    source = opening.opened(arguments)
    recipe, ops = recipes.chosen(arguments, source)
    chosen = Subset(source, arguments.index) if arguments.index else source
    # Some sources give their polygons only if `keys` names them.
    keys = [*example(source), "polygons"] if "polygons" in source.on_request else None
    with Loader(
        chosen,
        ops,
        batch_size=len(chosen) if arguments.index else arguments.count or _SAMPLES,
        shuffle=not arguments.index,
        seed=arguments.seed,
        shard=(0, 1),
        keys=keys,
        collate=lambda samples: samples,
        prefetch=0,
    ) as loader:
        samples, kinds = loader.peek(), loader.kinds
    if not (arguments.index or arguments.count):
        samples = samples[: max(_TILES // max(pictures_in(samples[0], kinds), 1), 1)]
    classes = getattr(source, "classes", None)
    sheet = grid(
        samples,
        ops,
        classes=classes,
        kinds=kinds,
        columns=arguments.columns,
        size=arguments.size,
        limit=None,
    )
    with atomic(output) as file:
        sheet.save(file, format, quality=90)
    report = {
        "source": repr(source),
        "recipe": recipe,
        "output": output,
        "samples": len(samples),
        "keys": [str(sample["key"]) for sample in samples if "key" in sample],
        "width": sheet.width,
        "height": sheet.height,
    }
    what = f"{counted(len(samples), 'sample')}, recipe {recipe}"
    return report, [f"wrote {output} ({sheet.width}x{sheet.height}): {what}"]
