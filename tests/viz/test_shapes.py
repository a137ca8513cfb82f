import numpy as np
import pytest
from PIL import Image
from support.commands import text
from support.painted import painted_set

import batchfeed as bf

MARGIN = 4
DIAMOND = [(50, 10), (90, 50), (50, 90), (10, 50)]


@pytest.mark.parametrize(
    "fields",
    [
        {"rotated_boxes": np.array([[50, 50, 56.57, 56.57, 45], [-1] * 5])},
        {"rotated_boxes": np.array([[50, 50, 56.57, 56.57, 45]]), "boxes": [[10, 10, 90, 90]]},
        {"polygons": np.array([[*DIAMOND, [np.nan] * 2], np.full((5, 2), np.nan)])},
        {"polygons": [DIAMOND]},
    ],
)
def test_only_the_outline_is_drawn(fields):
    sheet = np.array(bf.viz.grid({"image": np.zeros((100, 100, 3), np.uint8), **fields}, size=100))
    y, x = np.nonzero(sheet[MARGIN : MARGIN + 100, MARGIN : MARGIN + 100].any(axis=2))
    assert len(x) > 160
    np.testing.assert_allclose(np.abs(x - 49.5) + np.abs(y - 49.5), 40, atol=2.5)


@pytest.mark.parametrize("task", ["segment", "obb"])
def test_preview_outlines_each_object(tmp_path, capsys, task):
    data, output = painted_set(tmp_path / "set", task, 1), tmp_path / "sheet.png"
    text(capsys, "preview", data, "--recipe", "none", "--size", 128, "-o", output)
    sheet = np.array(Image.open(output))[MARGIN:, MARGIN:]
    sample = bf.open(data)[0]
    middles = (sample["polygons"][:, 0] + sample["polygons"][:, 1]).reshape(-1, 2) / 2
    original = np.asarray(sample["image"])
    for x, y in middles.astype(int):
        assert (sheet[y - 1 : y + 2, x - 1 : x + 2] != original[y - 1 : y + 2, x - 1 : x + 2]).any()


@pytest.mark.parametrize("task", ["detect", "obb", "pose"])
def test_a_models_layout_looks_like_the_plain_batch(tmp_path, task):
    source, recipe = bf.open(painted_set(tmp_path, task, 2)), bf.recipes.yolo_eval(128)

    def sheet(collate):
        batch = bf.Loader(source, recipe, batch_size=2, collate=collate).peek()
        return np.array(bf.viz.grid(batch, recipe))

    for collate in (bf.collate.Ultralytics(task), bf.collate.DETR()):
        assert (sheet(collate) != sheet(None)).any(axis=2).mean() < 0.01
