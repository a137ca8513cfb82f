"""The examples of docs/extending.md, as modules outside the package."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import stores
from support.images import encode, noise
from support.streams import python

import batchfeed as bf

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
*OP_BLOCKS, FORMAT = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)
GRADES = {"train": {"c.jpg": 3, "a.jpg": 1, "d.jpg": 4}, "val": {"b.jpg": 2}}


@pytest.fixture(scope="module")
def random_half(tmp_path_factory):
    """Running the blocks also runs the page's own assertions."""
    path = tmp_path_factory.mktemp("ops") / "my_ops.py"
    path.write_text("\n".join(OP_BLOCKS))
    return runpy.run_path(str(path))["RandomHalf"]


def test_the_examples_are_short_and_use_only_public_names():
    assert len(OP_BLOCKS[0][OP_BLOCKS[0].index("@dataclass") :].splitlines()) <= 15
    assert len(FORMAT.splitlines()) <= 40
    assert "batchfeed." not in "".join([*OP_BLOCKS, FORMAT])


def test_the_op_fuses_and_takes_masks_and_boxes_along(random_half):
    image, mask = noise(8, 20), np.arange(160, dtype=np.uint8).reshape(8, 20)
    boxes = [[1, 2, 4, 6], [12, 0, 19, 3]]
    source = [{"image": image, "mask": mask, "boxes": boxes, "labels": [7, 8]}] * 16
    ops = [bf.ops.RandomVerticalFlip(1), random_half(p=1), bf.ops.RandomHorizontalFlip(1)]
    loader = bf.Loader(source, ops, batch_size=16, workers=0)
    batch = loader.peek()
    expected = {7: (slice(0, 10), [6, 2, 9, 6]), 8: (slice(10, 20), [1, 5, 8, 8])}
    assert set(batch["labels"].ravel()) == {7, 8}
    for row, (label,) in enumerate(batch["labels"]):
        half, box = expected[label]
        assert np.array_equal(batch["image"][row], image[::-1, half][:, ::-1])
        assert np.array_equal(batch["mask"][row], mask[::-1, half][:, ::-1])
        assert batch["boxes"][row].tolist() == [box]
    assert re.search(r"fused .*\n.*VerticalFlip.*\n.*RandomHalf.*\n.*Horizontal", loader.explain())


def test_a_warp_that_mirrors_exchanges_keypoints():
    class Mirror(bf.extend.Geometric):
        def plan(self, scene, draws):
            scene.warp([[-1, 0, 20], [0, 1, 0], [0, 0, 1]])

    source = bf.sources.Arrays(image=noise(8, 20)[None], keypoints=[[[[2, 3, 2], [15, 4, 1]]]])
    with pytest.raises(ValueError, match="keypoint_pairs"):
        bf.Loader(source, [Mirror()]).peek()
    source.keypoint_pairs = [(0, 1)]
    batch = bf.Loader(source, [Mirror()]).peek()
    assert np.array_equal(batch["image"][0], noise(8, 20)[:, ::-1])
    assert batch["keypoints"].tolist() == [[[[5, 4, 1], [18, 3, 2]]]]


@pytest.mark.parametrize(
    ("name", "parameters", "complaint"),
    [("gamma", {}, "no instruction 'gamma'"), ("linear", {"scale": 2}, "takes .*'offset'")],
)
def test_a_wrong_instruction_is_explained(name, parameters, complaint):
    class Wrong(bf.extend.Colour):
        def plan(self, scene, draws):
            scene.recolour(name, **parameters)

    with pytest.raises(ValueError, match=f"Wrong: .*{complaint}"):
        bf.apply([Wrong()], noise(4, 4))


@pytest.fixture
def graded(tmp_path):
    (root := tmp_path / "graded").mkdir()
    for split, grades in GRADES.items():
        (root / f"{split}.grades").write_text(json.dumps(grades))
        for name, grade in grades.items():
            (root / name).write_bytes(encode(np.full((64, 64, 3), 50 * grade, np.uint8)))
    return root


# Each photo's grey level tells its grade.
SERVED = """
import sys

path, options = sys.argv[1], json.loads(sys.argv[2])
assert bf.open(path, split="val", **options).labels.tolist() == [2]
source, cache = bf.open(path, **options), bf.Cache(memory="10MB", disk="10MB")
bf.index(source)
with bf.Loader(source, [bf.ops.CenterCrop(8)], batch_size=3, cache=cache, epochs=2) as loader:
    for batch in loader:
        assert batch["label"].tolist() == [3, 1, 4]
        assert np.round(batch["image"].mean(axis=(1, 2, 3)) / 50).tolist() == [3, 1, 4]
assert cache.stats()["hits"]
"""


def test_the_format_is_opened_and_cached(graded):
    python(FORMAT + SERVED, graded, "{}")


@pytest.mark.frameworks
def test_the_format_is_served_from_s3(graded):
    s3fs = pytest.importorskip("s3fs")
    if stores.weed() is None:
        pytest.skip("SeaweedFS is not installed; `make test-all` does that")
    with stores.seaweed() as server:
        options = stores.options(server.port)
        s3fs.S3FileSystem(**options).put(str(graded), "data/graded", recursive=True)
        python(FORMAT + SERVED, "s3://data/graded", json.dumps({"storage_options": options}))


def test_the_commands_find_the_format_by_its_entry_point(graded, tmp_path):
    (tmp_path / "my_package.py").write_text(FORMAT.replace("bf.extend.register(Grades())", ""))
    (info := tmp_path / "my_package-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-package\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[batchfeed.formats]\ngrades = my_package:Grades\n")

    def check():
        command = [sys.executable, "-m", "batchfeed", "check", str(graded)]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    assert check().returncode == 0
    (graded / "d.jpg").write_bytes(b"no photo")
    assert (damaged := check()).returncode == 1 and "d.jpg" in damaged.stdout
