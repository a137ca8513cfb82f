"""The examples of a multi-label competition and of masks with depth learn what is in the files."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.images import noise

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize("name", ["multi_label.py", "masks_and_depth.py"])
def test_they_are_short(name):
    assert len((EXAMPLES / name).read_text().splitlines()) < 60


def save(path, pixels):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)


def test_the_submission_has_the_true_tags(example, tmp_path):
    tags = {}
    for number in range(48):
        lit = np.array([number & 1, number >> 1 & 1, number >> 2 & 1], np.uint8)
        folder = "train" if number < 40 else "test"
        save(tmp_path / folder / f"{number:03}.jpg", noise(20, 24, seed=number) // 4 + lit * 170)
        names = np.array(["red", "green", "blue"])[lit > 0]
        tags[f"{number:03}"] = " ".join(sorted(names))
    train, test = list(tags)[:40], list(tags)[:39:-1]
    Path("train.csv").write_text("id,labels\n" + "".join(f"{n},{tags[n]}\n" for n in train))
    Path("sample_submission.csv").write_text("id,labels\n" + "".join(f"{n},red\n" for n in test))
    example("multi_label").main(tmp_path, size=8, epochs=20)
    with open("submission.csv") as file:
        assert list(csv.reader(file)) == [["id", "labels"], *([name, tags[name]] for name in test)]


def test_classes_and_depth_are_learnt(example, tmp_path):
    colours = np.uint8([[70, 130, 180], [128, 64, 128], [220, 20, 60]])
    Path("labelmap.txt").write_text("sky:70,130,180::\nroad:128,64,128::\nperson:220,20,60::\n")
    for number in range(10):
        classes = (np.mgrid[:24, :32][0] > 6 + number).astype(np.uint8)
        classes[8:20, 2 * number : 2 * number + 10] = 2
        depth = np.uint16([3000, 2000, 1000])[classes]
        depth[::3, ::2] = 0
        save(tmp_path / f"images/{number}.png", np.eye(3, dtype=np.uint8)[classes] * 200)
        save(tmp_path / f"masks/{number}.png", colours[classes])
        save(tmp_path / f"depth/{number}.png", depth)
    accuracy, error = example("masks_and_depth").main(tmp_path, size=16, epochs=60)
    assert accuracy > 0.9 and error < 0.25
