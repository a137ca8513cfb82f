import csv

import numpy as np
import pytest
from PIL import Image
from support.images import scenery


def write_scene(path, seed):
    """A bright oval on a dark ground; returns its mask."""
    top, left = np.random.default_rng(seed).uniform((20, 30), (44, 66))
    y, x = np.mgrid[:64, :96]
    mask = ((y - top) / 16) ** 2 + ((x - left) / 24) ** 2 < 1
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(scenery(64, 96, seed) // 3 + mask[..., None] * np.uint8(160)).save(path)
    return mask


@pytest.mark.frameworks
def test_the_submission_matches_the_true_masks(example, tmp_path, monkeypatch):
    (tmp_path / "train_masks").mkdir()
    for i in range(20):
        mask = write_scene(tmp_path / f"train/{i}.jpg", i)
        Image.fromarray(mask * np.uint8(255)).save(tmp_path / f"train_masks/{i}_mask.gif")
    truths = {f"{i}.jpg": write_scene(tmp_path / f"test/{i}.jpg", i) for i in range(20, 23)}

    options = ["--size", "32", "--epochs", "12", "--batch-size", "4", "--device", "cpu"]
    monkeypatch.setattr("sys.argv", ["unet.py", str(tmp_path), *options])
    example("unet").main()

    with open(tmp_path / "submission.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["img"] for row in rows] == list(truths)
    for row in rows:
        guess, truth = np.zeros(64 * 96, bool), truths[row["img"]].ravel()
        for start, length in np.array(row["rle_mask"].split(), int).reshape(-1, 2):
            guess[start - 1 : start - 1 + length] = True
        assert 2 * (guess & truth).sum() / (guess.sum() + truth.sum()) > 0.9
