"""Whatever mirrors a picture exchanges its left and right keypoints."""

import numpy as np
import pytest

import batchfeed as bf
from batchfeed import ops, recipes

# A nose, a left hand and a right hand. Their order turns one way, whatever a rigid person does.
PERSON = np.float32([[[30, 15, 2], [36, 26, 1], [24, 26, 2]]])


def people(pairs=((1, 2),)):
    fields = {
        "image": np.zeros((40, 60, 3), np.uint8),
        "boxes": np.float32([[20, 10, 40, 30]]),
        "labels": np.array([0]),
        "keypoints": PERSON,
    }
    source = bf.sources.Arrays(**{name: [value] * 32 for name, value in fields.items()})
    source.keypoint_pairs = pairs
    return source


def handedness(source, chain):
    batch = bf.Loader(source, chain, batch_size=32).peek()
    points = batch["keypoints"][batch["labels"] >= 0][..., :2].astype(float)
    return set(np.sign(np.linalg.det(points[:, 1:] - points[:, :1])).tolist())


class Transpose(ops.base.Geometric):
    def plan(self, scene, draws):
        scene.transpose()


class MirroringWarp(ops.base.Geometric):
    def plan(self, scene, draws):
        with scene.only(draws.chance(0.5)):
            scene.warp(np.tile([[-1, 0.1, 60], [0, 1, 0], [0, 0, 1]], (len(scene), 1, 1)))


MIRRORS = [
    ops.RandomHorizontalFlip(),
    ops.RandomVerticalFlip(),
    [ops.RandomHorizontalFlip(), ops.RandomVerticalFlip(), ops.RandomQuarterTurn()],
    [ops.RandomHorizontalFlip(), ops.Mosaic(120), ops.RandomHorizontalFlip()],
    [dict.copy, ops.RandomApply(ops.RandomHorizontalFlip(1))],
    Transpose(),
    MirroringWarp(),
    recipes.faster_rcnn_train(40, 60),
    recipes.yolo3_train(64),
]


@pytest.mark.parametrize("chain", MIRRORS)
def test_the_source_s_pairs_are_used_or_asked_for(chain):
    assert handedness(people(), chain) == handedness(people(), []) == {1}
    assert -1 in handedness(people([]), chain)
    with pytest.raises((ValueError, bf.SampleError), match="keypoint_pairs"):
        handedness(people(None), chain)


@pytest.mark.parametrize(
    "chain",
    [
        ops.RandomHorizontalFlip(keypoint_pairs=[(1, 2)]),
        recipes.faster_rcnn_train(40, 60, keypoint_pairs=[(1, 2)]),
        recipes.yolo3_train(64, keypoint_pairs=[(1, 2)]),
        recipes.faster_rcnn_train(40, 60, flip=0),
        [ops.RandomQuarterTurn(), ops.RandomRotation(180, expand=True)],
    ],
)
def test_the_source_need_not_know_if_the_op_does_or_nothing_mirrors(chain):
    assert handedness(people(None), chain) == {1}


def test_keypoints_that_are_not_delivered_need_no_pairs():
    loader = bf.Loader(people(None), ops.RandomHorizontalFlip(1), keys=("image", "boxes"))
    assert loader.peek()[1].tolist() == [[[20, 10, 40, 30]]]
